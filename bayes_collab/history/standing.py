"""The calls as they now stand: each once, in its latest version, inside the slots and window."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data.arrays import values, with_columns
from bayes_collab.data.ids import TEXT
from bayes_collab.data.kept import unpacked
from bayes_collab.history.segments import SEGMENT, Segment, export_numbers
from bayes_collab.history.view import PLACING, View

_ENTRY = ["call", "version", "weight"]
_TYPES = {"attempt": "Int64", "call_id": TEXT, "unreachable": "Int8", "engaged": "Int8"}
COLUMNS = ("user", "arm", "reward", "time", *_TYPES, "propensity", "export")  # and the kept ones


def as_frame(segments: Sequence[Segment], view: View, users: pd.Index) -> pd.DataFrame:
    parts = list(batches(segments, view, ["row", "user", "reward", "propensity", "kept", *_TYPES]))
    rows = pa.concat_tables(parts or [_placed(SEGMENT.empty_table(), view)])
    if rows["row"].null_count:  # corrected calls go back to their places
        rows = rows.sort_by("call")
    columns = {
        "user": users.take(values(rows["user"])),
        "arm": view.arms.take(values(rows["position"])),
        "reward": values(rows["reward"]).astype(np.int64),
        "time": values(rows["time"]),
        **{name: rows[name].to_pandas().astype(kind) for name, kind in _TYPES.items()},
        "propensity": values(rows["propensity"]),
        "export": export_numbers(segments, values(rows["call"])),
    }
    return pd.DataFrame(columns | unpacked(rows["kept"]))


def batches(segments: Sequence[Segment], view: View, columns: list[str]) -> Iterator[pa.Table]:
    """Batches with these columns, and `position` among the arms."""
    for batch in entries(list(filter(view.reaches, segments)), columns):
        yield _in_view(batch, view)


def entries(segments: Sequence[Segment], columns: list[str]) -> Iterator[pa.Table]:
    """The same whatever their slot or day, and without `position`."""
    replaced = _versions_of(segments, -1)
    for segment in segments:
        for batch in segment.batches(list(dict.fromkeys([*columns, *PLACING, *_ENTRY]))):
            kept = (values(batch["weight"]) > 0) & ~np.isin(_versions(batch), replaced)
            yield batch if kept.all() else batch.filter(kept)


def withdrawn(segments: Sequence[Segment], view: View, columns: list[str]) -> Iterator[pa.Table]:
    """The same for the calls that stood before these segments, and that they have corrected."""
    own = _versions_of(segments, 1)
    for segment in segments:
        for batch in _corrections(segment, [*columns, *PLACING]):
            kept = (values(batch["weight"]) < 0) & ~np.isin(_versions(batch), own)
            kept &= values(batch["call"]) < segments[0].source.first_call
            yield _in_view(batch.filter(kept), view)


def _corrections(segment: Segment, columns: list[str]) -> Iterator[pa.Table]:
    for batch in segment.batches([*columns, *_ENTRY, "row"]) if segment.has_corrections else ():
        yield batch.filter(batch["row"].is_null())


def _versions_of(segments: Sequence[Segment], weight: int) -> np.ndarray:
    """Those that corrections withdrew, or put in their place."""
    parts = (batch for segment in segments for batch in _corrections(segment, []))
    found = [_versions(batch)[values(batch["weight"]) == weight] for batch in parts]
    return np.concatenate([np.zeros(0, np.int64), *found])


def _in_view(batch: pa.Table, view: View) -> pa.Table:
    batch = _placed(batch, view)
    kept = (values(batch["position"]) >= 0) & view.in_window(batch) & ~view.in_outage(batch)
    return batch if kept.all() else batch.filter(kept)


def _placed(batch: pa.Table, view: View) -> pa.Table:
    """With each call's arm, and the time of those whose order of day and month is now known."""
    batch = with_columns(batch, position=view.arm_positions(batch).astype(np.int16))
    if view.date_order is None or batch["unsure_time"].null_count == len(batch):
        return batch
    time, unsure = values(batch["time"]), values(batch["unsure_time"])
    day = np.nan_to_num(view.days(batch)[0]).astype(int).astype("datetime64[D]")
    settled = np.where(np.isnat(time), day + (unsure - unsure.astype("datetime64[D]")), time)
    return with_columns(batch, time=pa.array(settled, from_pandas=True))


def _versions(batch: pa.Table) -> np.ndarray:
    return (values(batch["call"]) << 20) + values(batch["version"])
