"""A log in a DataFrame, as the rows of a segment."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import values
from bayes_collab.data.clock import local_times
from bayes_collab.data.counts import factorized
from bayes_collab.data.kept import packed_frame
from bayes_collab.history.segments import FACTS
from bayes_collab.history.view import SLOT_LABEL, arm_names


def is_identified(log: pd.DataFrame) -> bool:
    """Whether its calls could be known again. Those of a file could, by their order."""
    return "id_rules" in log.attrs or any(name in log for name in ("time", "date", "call_id"))


def facts_of(log: pd.DataFrame, user: np.ndarray, kept: pd.DataFrame | None) -> pa.Table:
    """`log` is valid, and `user` has each row's number."""
    local, utc_offset = local_times(log)
    second = (local - local.dt.normalize()).dt.total_seconds() // 1
    codes, arms = factorized(log["arm"], "arm")
    columns = {
        "row": np.arange(len(log)),
        "user": user,
        "time": local,
        # A frame cannot show what was left unwritten, so take it that zeros may have been.
        "second_of_day": second.where(second > 0),
        "has_seconds": second % 60 > 0,
        "utc_offset": utc_offset,
        "arm": arm_names(arms).take(codes),
        "call_id": _call_ids(log),
        "reward": (log["reward"] == 1).to_numpy(bool),
        "kept": None if kept is None else packed_frame(kept),
        "in_balance": np.zeros(len(log), bool),
    }
    for name in ("attempt", "unreachable", "engaged", "propensity"):
        if name in log:
            number = pd.to_numeric(log[name], errors="coerce").astype(float)
            most = 2**31 - 1 if name == "attempt" else 1
            columns[name] = number.where(number.between(0, most))
    arrays = [
        pa.array(columns[name], from_pandas=True).cast(kind, safe=False)
        if columns.get(name) is not None
        else pa.nulls(len(log), kind)
        for name, kind in zip(FACTS.names, FACTS.types, strict=True)
    ]
    return pa.table(arrays, schema=FACTS)


def as_written(log: pd.DataFrame, facts: pa.Table) -> pa.Table:
    """The cells that a state of format 1 would have hashed, had the log come from a plain file."""
    is_derived = pc.match_substring_regex(facts["arm"], SLOT_LABEL)
    seconds = pc.divide(facts["time"].cast(pa.int64()), 1_000_000)
    columns = {
        "row": facts["row"],
        "written_user": pa.array(log["user"].astype(str)),
        "written_arm": pc.if_else(is_derived, None, facts["arm"]),
        "written_call_id": facts["call_id"],
        "written_time": pa.nulls(len(log), pa.string()),
        "written_instant": pc.subtract(seconds, values(facts["utc_offset"].fill_null(0))),
    }
    return pa.table(columns)


def _call_ids(log: pd.DataFrame) -> pa.Array | None:
    if "call_id" not in log:
        return None
    ids = log["call_id"]
    text = pa.array(ids.astype(str), pa.large_string(), from_pandas=True)
    text = pc.replace_substring_regex(text, r"^(\d+)\.0+$", r"\1")
    return pc.if_else(pc.and_(ids.notna().to_numpy(), pc.not_equal(text, "")), text, None)
