"""What a plan should deliver, and how many calls that should take."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError, require_number
from bayes_collab.planning.draft import DOUBT


def forecast(plan: pd.DataFrame, *, level: float = 0.9) -> pd.DataFrame:
    """The messages that a plan should deliver, and the calls that it should dial.

    The interval covers chance. For a plan straight from CallRegression, it also covers the
    doubt about the shared parameters. It does not cover a week that is unlike those before it.

    Args:
        plan: Columns `attempt` and `expected`, with each user's rows together and in order.
        level: The interval's probability.

    Returns:
        The rows `delivered` and `calls`, with the columns `mean`, `low` and `high`.

    Example:
        >>> plan = pd.DataFrame({"user": "ana", "attempt": [1, 2], "expected": [0.5, 0.2]})
        >>> forecast(plan)["mean"].round(2).to_dict()
        {'delivered': 0.6, 'calls': 1.5}
    """
    require_number("level", level, 0.01, 0.9999)
    if not isinstance(plan, pd.DataFrame) or not {"attempt", "expected"} <= set(plan):
        raise InputError("a forecast needs a plan, with the columns `attempt` and `expected`")
    attempt, expected = plan["attempt"].to_numpy(), plan["expected"].to_numpy()
    if attempt.dtype.kind != "i":
        attempt = plan["attempt"].to_numpy(int)
    is_first = attempt == 1
    if not (is_first[:1].all() and (is_first[1:] | (np.diff(attempt) == 1)).all()):
        raise InputError("a forecast needs each user's rows together, in the order of `attempt`")
    starts = np.flatnonzero(is_first)
    sizes, unreached = np.diff(starts, append=len(plan)), np.ones(len(starts))
    calls, squares = np.zeros((2, len(unreached)))
    for number in range(1, sizes.max(initial=0) + 1):
        who = np.flatnonzero(sizes >= number)
        calls[who] += unreached[who]
        squares[who] += (2 * number - 1) * unreached[who]
        unreached[who] *= 1 - expected[starts[who] + number - 1].astype(float).clip(0, 1)
    users, doubt = len(unreached), plan.attrs.get(DOUBT, {})
    totals = {
        "delivered": (1 - unreached, unreached * (1 - unreached), 0, users),
        "calls": (calls, squares - calls**2, users, len(plan)),
    }
    rows = {}
    for name, (means, variances, least, most) in totals.items():
        sd = np.sqrt(max(variances.sum(), 0) + (users * doubt.get(name, 0)) ** 2)
        reach = NormalDist().inv_cdf((1 + level) / 2) * sd
        rows[name] = (means.sum() + np.array([0, -reach, reach])).clip(least, most)
    return pd.DataFrame(rows, index=["mean", "low", "high"]).T
