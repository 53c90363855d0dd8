"""Keeping apart the calls of people who share a phone."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_collab.data.arrays import earlier_equals
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.plan import Plan


def kept_apart(
    plan: Plan, phones: Int[np.ndarray, " users"], calendar: Calendar, arms: pd.Index
) -> Plan:
    """With times moved within their slots, so that each phone's calls keep the least gap.

    `phones` is equal for the people of one phone, and -1 for the rest. A retry that has no room
    is left out.
    """
    rows = plan.rows
    person = (rows["attempt"].to_numpy() == 1).cumsum() - 1
    day, minutes = (rows[name].cat.codes.to_numpy().copy() for name in ("date", "time"))
    is_kept = np.ones(len(rows), bool)
    while len(shared := np.flatnonzero((phones[person] >= 0) & is_kept)):
        shared = shared[np.lexsort((minutes[shared], day[shared], phones[person[shared]]))]
        key = phones[person[shared]].astype(np.int64) * len(calendar.dates) + day[shared]
        arm = arms.get_indexer(rows["arm"].iloc[shared])
        opens, closes = calendar.opens[arm], calendar.closes[arm]
        gaps = calendar.least_gap * earlier_equals(key)
        pushed = pd.Series(minutes[shared] - gaps).groupby(key).cummax().to_numpy()
        latest = np.minimum(pushed, closes - gaps)
        pulled = pd.Series(latest[::-1]).groupby(key[::-1]).cummin().to_numpy()[::-1]
        moved = pulled + gaps
        # A stretch of calls ends with one that no later call pulls forward. Where a call is pulled
        # out of its slot, room can be made only between it and the end of its stretch.
        stretch = np.append(0, (pulled == latest)[:-1].cumsum())
        is_in_the_way = pd.Series(moved < opens).groupby(stretch).cummax().to_numpy()
        is_spare = is_in_the_way & (rows["attempt"].to_numpy()[shared] > 1)
        if not is_spare.any():
            minutes[shared] = moved.clip(opens, closes)
            break
        is_kept[pd.Series(shared[is_spare]).groupby(stretch[is_spare]).last()] = False
    rows = rows.assign(time=pd.Categorical.from_codes(minutes, dtype=rows["time"].dtype))
    if not is_kept.all():
        rows = rows[is_kept].reset_index(drop=True)
        rows["attempt"] = (rows.groupby(person[is_kept]).cumcount() + 1).astype(np.int8)
    if len(shared) and (crowded := int((moved < opens).sum())):
        warning = (
            f"{crowded:,} first call(s) to a shared phone are too near another's, as their slot is "
            "too short for both. `due` keeps them apart"
        )
        return replace(plan, rows=rows, warnings=(*plan.warnings, warning))
    return replace(plan, rows=rows)
