"""Numbers that have long been dead, which a visit may mend and a retry will not."""

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_collab.data.ids import located
from bayes_collab.data.ordered import WEEK, OrderedCalls, Outcome, is_answer
from bayes_collab.history.call_history import CallHistory

# The fewest misses in a row, and the fewest weeks from the first to the last of them. A log that
# does not say which calls were unreachable needs more of both.
_WITH_STATUSES, _WITHOUT = (12, 5), (24, 7)
_UNREACHABLE_SHARE = 0.75
_BLOCK, _WIDTH = 2**15, 96


def is_dead(history: CallHistory, users: pd.Index) -> Bool[np.ndarray, " users"]:
    """For users as the history spells them. One answer revives a number."""
    spans = [span for each in history.segments if (span := each.contents.span())]
    if not spans or np.ptp(spans) < 7 * (_WITH_STATUSES[1] - 1):
        return np.zeros(len(users), bool)
    return np.append(have_died(history.ordered()), False)[located(history.counts.users, users)]


def have_died(calls: OrderedCalls) -> Bool[np.ndarray, " users"]:
    found = np.zeros(len(calls.sizes), bool)
    has_statuses = (calls.outcome == Outcome.UNREACHABLE).any()
    fewest, weeks = _WITH_STATUSES if has_statuses else _WITHOUT
    suspects = np.flatnonzero(calls.sizes >= fewest)
    for back in range(1, fewest + 1):
        suspects = suspects[~is_answer(calls.outcome[calls.starts[suspects + 1] - back])]
    for block in np.split(suspects, range(_BLOCK, len(suspects), _BLOCK)):
        table = calls.table(block, _WIDTH)
        answers_to_come = is_answer(table.outcome)[:, ::-1].cumsum(axis=1)[:, ::-1]
        is_missed = (table.minute > 0) & (answers_to_come == 0)
        first = table.minute.min(axis=1, initial=2**31 - 1, where=is_missed)
        # Half a week's grace, as a week's calls fall on any of its days.
        is_long = table.minute.max(axis=1) - first >= (weeks - 0.5) * WEEK
        is_off = is_missed & ((table.outcome == Outcome.UNREACHABLE) | ~has_statuses)
        found[block] = is_long & (is_off.sum(axis=1) >= _UNREACHABLE_SHARE * is_missed.sum(axis=1))
    return found
