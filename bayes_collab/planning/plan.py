"""A plan: its calls, what they should deliver, and what someone should know of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError, require_number

_POSTERIOR_SDS = "posterior_sds"  # in the attrs of a frame that has left the package


@dataclass(frozen=True, eq=False)
class Plan:
    """`rows` has a row for each user and attempt, with each user's together and in order.

    `posterior_sds` says how far the messages `delivered` and the `calls`, per user, vary over the
    posterior of what all users share. It is empty if the plan did not come from draws.
    """

    rows: pd.DataFrame
    posterior_sds: Mapping[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def frame(self) -> pd.DataFrame:
        """The rows as users get them, with all that the function `forecast` needs."""
        frame = self.rows.copy(deep=False)
        frame.attrs = {_POSTERIOR_SDS: dict(self.posterior_sds)} if self.posterior_sds else {}
        return frame

    def forecast(self, level: float = 0.9) -> pd.DataFrame:
        """The rows `delivered` and `calls`, with the columns `mean`, `low` and `high`."""
        expected = self.rows["expected"].to_numpy()
        starts = np.flatnonzero(self.rows["attempt"].to_numpy() == 1)
        users, sizes = len(starts), np.diff(starts, append=len(expected))
        unreached, (calls, squares) = np.ones(users), np.zeros((2, users))
        for number in range(1, sizes.max(initial=0) + 1):
            who = np.flatnonzero(sizes >= number)
            calls[who] += unreached[who]
            squares[who] += (2 * number - 1) * unreached[who]
            unreached[who] *= 1 - expected[starts[who] + number - 1].astype(float).clip(0, 1)
        totals = {
            "delivered": (1 - unreached, unreached * (1 - unreached), 0, users),
            "calls": (calls, squares - calls**2, users, len(expected)),
        }
        rows = {}
        for name, (means, variances, least, most) in totals.items():
            sd = np.sqrt(max(variances.sum(), 0) + (users * self.posterior_sds.get(name, 0)) ** 2)
            reach = NormalDist().inv_cdf((1 + level) / 2) * sd
            rows[name] = (means.sum() + np.array([0, -reach, reach])).clip(least, most)
        return pd.DataFrame(rows, index=["mean", "low", "high"]).T


def forecast(plan: pd.DataFrame, *, level: float = 0.9) -> pd.DataFrame:
    """The messages that a plan should deliver, and the calls that it should dial.

    The interval covers chance. For a plan straight from CallRegression, it also covers the
    uncertainty of the shared parameters. It does not cover a week unlike those before it.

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
    attempt = plan["attempt"].to_numpy(int)
    is_first = attempt == 1
    if not (is_first[:1].all() and (is_first[1:] | (np.diff(attempt) == 1)).all()):
        raise InputError("a forecast needs each user's rows together, in the order of `attempt`")
    rows = plan[["expected"]].assign(attempt=attempt)
    return Plan(rows, plan.attrs.get(_POSTERIOR_SDS, {})).forecast(level)
