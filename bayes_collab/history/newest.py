"""The newest call of a history, after which any plan must begin."""

import numpy as np

from bayes_collab.data.ordered import DAY
from bayes_collab.history.call_history import CallHistory


def newest_call(history: CallHistory) -> np.datetime64 | None:
    """Its local minute, or its midnight if it has no clock. A stray date is ignored."""
    if (day := history.last_day) is None:
        return None
    minutes = history.ordered().minute
    return np.datetime64(int(minutes.max(initial=day * DAY, where=minutes < (day + 1) * DAY)), "m")
