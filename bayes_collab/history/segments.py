"""One export's calls, as Parquet bytes that never change.

A segment holds every row of its export, so that any other export can be taken back out. `weight`
is 1 for a call that was new and 0 for a repeat. A correction to an earlier call is two more rows,
with no `row`: the old version with weight -1, and the new one with weight 1. Counts are therefore
sums of weights, whichever segments they are taken over.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bayes_collab.data.arrays import is_known, values, with_columns
from bayes_collab.data.calls import CALLS
from bayes_collab.data.days import STRAY_SHARE, first_far_day, last_sound_day
from bayes_collab.data.parquet import opened, spilled

# What an export says of a call, and whether a state of format 1 had already counted it.
FACTS = CALLS.append(pa.field("in_balance", pa.bool_()))
SEGMENT = pa.schema([*FACTS, ("call", pa.int64()), ("version", pa.int32()), ("weight", pa.int8())])
_CODED = SEGMENT.set(
    SEGMENT.get_field_index("arm"), pa.field("arm", pa.dictionary(pa.int32(), pa.string()))
)
_BIT_PACKED = ["row", "call", "user", "time", "second_of_day", "reward"]


@dataclass(frozen=True)
class Source:
    """Where a segment came from. Its calls are numbered `first_call` plus their `row`."""

    number: int
    name: str
    first_call: int
    always_counts: bool = False  # its rows with no date or id were given to `update`


@dataclass(frozen=True)
class Contents:
    """Enough to list a segment, and to know without reading it that it can be skipped."""

    rows: int = 0
    answered: int = 0
    new: int = 0
    changed: int = 0
    last_row: int = -1
    undated: int = 0
    with_ids: int = 0
    undated_with_ids: int = 0
    days: Sequence[int] = ()  # the first and last, since 1970, with unsure dates read day first
    days_month_first: Sequence[int] = ()

    def span(self, date_order: str | None = None) -> tuple[int, int] | None:
        """The first and last day, under either order if none is given."""
        spans = {"dmy": self.days, "mdy": self.days_month_first}
        days = spans[date_order] if date_order else [*self.days, *self.days_month_first]
        return (min(days), max(days)) if days else None

    def including(self, batch: pa.Table) -> "Contents":
        is_own, has_id = is_known(batch["row"]), is_known(batch["call_id"])
        day_first, month_first = day_readings(batch)
        is_undated = np.isnan(day_first)
        return replace(
            self,
            rows=self.rows + int(is_own.sum()),
            answered=self.answered + int(values(batch["reward"]).sum(where=is_own)),
            new=self.new + int(values(batch["weight"]).sum(where=is_own)),
            last_row=max(self.last_row, pc.max(batch["row"]).as_py() or 0),
            undated=self.undated + int(is_undated.sum()),
            with_ids=self.with_ids + int(has_id.sum()),
            undated_with_ids=self.undated_with_ids + int((is_undated & has_id).sum()),
            days=_widened(self.days, day_first[~is_undated]),
            days_month_first=_widened(self.days_month_first, month_first[~is_undated]),
        )


@dataclass(frozen=True, eq=False)
class Segment:
    """`parquet` is in memory, or mapped from a state's file."""

    source: Source
    contents: Contents
    parquet: pa.Buffer

    @classmethod
    def of(cls, source: Source, batches: Iterable[pa.Table], changed: int = 0) -> "Segment":
        sink, contents = pa.BufferOutputStream(), Contents(changed=changed)
        with pq.ParquetWriter(
            sink,
            _CODED,
            store_schema=False,  # so the arms read back as plain text
            write_statistics=["time"],
            compression="zstd",
            write_page_checksum=True,
            use_dictionary=["arm"],
            column_encoding=dict.fromkeys(_BIT_PACKED, "DELTA_BINARY_PACKED"),
        ) as writer:
            for batch in filter(len, batches):
                coded = with_columns(batch, arm=batch["arm"].dictionary_encode())
                writer.write_table(coded.select(SEGMENT.names).cast(_CODED))
                contents = contents.including(batch)
        return cls(source, contents, sink.getvalue())

    @classmethod
    def of_new_calls(cls, source: Source, batches: Iterable[pa.Table]) -> "Segment":
        """From batches of `FACTS`, as if no call had been seen before."""

        def numbered(batch: pa.Table) -> pa.Table:
            return with_columns(
                batch,
                call=values(batch["row"]) + source.first_call,
                version=np.zeros(len(batch), np.int32),
                weight=np.ones(len(batch), np.int8),
            )

        return cls.of(source, map(numbered, batches))

    @property
    def has_corrections(self) -> bool:
        return pq.read_metadata(pa.BufferReader(self.parquet)).num_rows > self.contents.rows

    @cached_property
    def calls_by_day(self) -> dict[str | None, Counter[int]]:
        """Its new calls, under each order of day and month. Under None, only the sure dates."""
        found: dict[str | None, Counter[int]] = {key: Counter() for key in ("dmy", "mdy", None)}
        for batch in self.batches(["time", "unsure_time", "weight"]):
            (day, other), weight = day_readings(batch), values(batch["weight"])
            readings = (day, other, np.where(day == other, day, np.nan))
            for tally, days in zip(found.values(), readings, strict=True):
                if (is_dated := ~np.isnan(days)).any():
                    whole = days[is_dated].astype(np.int32)
                    calls = np.bincount(whole - (first := int(whole.min())), weight[is_dated])
                    tally.update({first + int(n): int(calls[n]) for n in np.flatnonzero(calls)})
        return found

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Where `columns` are chosen, `arm` is dictionary-encoded, which is quicker to place."""
        with opened(self.parquet, columns and ["arm"]) as file:
            for group in range(file.num_row_groups):
                batch = file.read_row_group(group, columns, use_threads=False)
                # An earlier release wrote no such column.
                if "kept" in (columns or ["kept"]) and "kept" not in batch.column_names:
                    batch = with_columns(batch, kept=pa.nulls(len(batch), pa.string()))
                    batch = batch if columns else batch.select(SEGMENT.names)
                yield batch

    def own_batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The export's rows, without the corrections that they caused."""
        if not self.has_corrections:
            return self.batches(columns and list(set(columns)))
        batches = self.batches(columns and list({"row", *columns}))
        return (batch.filter(batch["row"].is_valid()) for batch in batches)

    def renumbered(self, numbers: np.ndarray) -> "Segment":
        """With user n as `numbers[n]`, and without those for whom that is -1."""
        users = (values(batch["user"]) for batch in self.batches(["user"]))
        if all((numbers[user] == user).all() for user in users):
            return self

        def mapped(batch: pa.Table) -> pa.Table:
            user = numbers[values(batch["user"])]
            return with_columns(batch, user=user).filter(user >= 0)

        segment = Segment.of(self.source, map(mapped, self.batches()), self.contents.changed)
        return replace(segment, parquet=spilled(segment.parquet))


def last_day(segments: Sequence[Segment], date_order: str | None) -> int | None:
    """Of the newest call that can be believed. None if a date that is still unsure may be later."""
    spans = {each: span for each in segments if (span := each.contents.span(date_order))}
    far = first_far_day(spans.values())
    waiting = [each for each in spans if far is None or spans[each][0] < far] or list(spans)
    waiting.sort(key=lambda each: spans[each][1])
    unsure = [each for each in waiting if each.contents.span("dmy") != each.contents.span("mdy")]
    calls: Counter[int] = Counter()
    while waiting:  # the newest first, until the rest are too few to make strays of them
        calls.update(waiting.pop().calls_by_day[date_order])
        end = spans[waiting[-1]][1] if waiting else 0
        most = max((each.contents.new for each in waiting), default=0)
        if sum(n for day, n in calls.items() if day > end) > STRAY_SHARE * most:
            break
    last = last_sound_day(calls)
    is_open = date_order is None and any(spans[each][1] > (last or 0) for each in unsure)
    return None if is_open else last


def export_numbers(segments: Sequence[Segment], calls: np.ndarray) -> np.ndarray:
    """The number of the export that first held each of these calls."""
    starts = [segment.source.first_call for segment in segments]
    numbers = np.array([segment.source.number for segment in segments], np.int32)
    return numbers[np.searchsorted(starts, calls, side="right") - 1]


def day_readings(batch: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each call's day since 1970, or NaN, with unsure dates read day first and month first."""
    unsure = batch["unsure_time"]
    if unsure.null_count == batch["time"].null_count == len(batch):
        return (unknown := np.full(len(batch), np.nan, np.float32)), unknown
    dates = pc.coalesce(batch["time"], unsure).cast(pa.date32(), safe=False)
    day_first = values(dates.cast(pa.int32())).astype(np.float32)
    if unsure.null_count == len(unsure):
        return day_first, day_first
    year, month, day = (values(part(unsure.drop_null())) for part in (pc.year, pc.month, pc.day))
    months = (12 * (year - 1970) + day - 1).astype("datetime64[M]")
    month_first = day_first.copy()
    month_first[is_known(unsure)] = months.astype("datetime64[D]").astype(int) + month - 1
    return day_first, month_first


def _widened(span: Sequence[int], days: np.ndarray) -> Sequence[int]:
    ends = [*span, int(days.min()), int(days.max())] if len(days) else span
    return (min(ends), max(ends)) if ends else ()
