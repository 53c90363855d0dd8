"""Whether the planned calls came back in the exports alike for both groups of a pilot.

A lost answer looks like a person who was not reached, in a week that is short of its planned calls.
But a dialler that skips calls for everyone also leaves more short weeks in the group that answers
less. And calls that are lost for everyone are more of the unanswered weeks in the group that
answers more. A true gain thus moves the two signs in opposite ways, so only both together count.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.evaluation.intervals import Floats
from bayes_collab.evaluation.pilots.design import CONTROL, TREATMENT

_WEEKS_ERRORS, _CALLS_ERRORS = 2.5, 3  # standard errors by which each sign must differ
_MATERIAL_SHARE = 0.1  # of the gain for the weeks, and of what both groups lack for the calls
_MATERIAL_UNKNOWN = 0.01  # of those who answered


class Returns(NamedTuple):
    """For each member, over some weeks."""

    planned: Floats  # weeks
    short: Floats  # weeks with no answer, and fewer calls than were due
    extra: Floats  # weeks with more calls than were due
    due: Floats  # calls, in the weeks with no answer
    missing: Floats  # of those, less any extra ones

    @classmethod
    def of(
        cls, outcomes: Mapping[str, Floats], due: Floats, counts: NDArray[np.bool_]
    ) -> "Returns":
        """Of one week, for the members who were planned for and still count."""
        planned = counts & (outcomes["planned"] > 0)
        unreached, missing = planned & (outcomes["delivered"] == 0), due - outcomes["calls"]
        weeks = (planned, unreached & (missing > 0), planned & (missing < 0))
        return cls(*np.array([*weeks, unreached * due, unreached * missing], np.float32))

    def by_group(self, side: NDArray[np.intp]) -> pd.DataFrame:
        counts = {name: np.bincount(side, getattr(self, name), 2) for name in self._fields[:3]}
        return pd.DataFrame(counts, [CONTROL, TREATMENT]).astype(int)

    def differ(self, side: NDArray[np.intp], gain: float) -> bool:
        """Whether one group's calls came back less fully, by enough to matter to such a gain."""
        weeks, weeks_se = _gap(self.short - self.extra, self.planned, side)
        calls, calls_se = _gap(self.missing, self.due, side)
        common = abs(self.missing.sum()) / max(self.due.sum(), 1)
        return bool(
            weeks * calls > 0
            and abs(weeks) > max(_WEEKS_ERRORS * weeks_se, _MATERIAL_SHARE * gain)
            and abs(calls) > max(_CALLS_ERRORS * calls_se, _MATERIAL_SHARE * common)
        )


def engagement_differs(outcomes: Mapping[str, Floats], side: NDArray[np.intp]) -> bool:
    """Whether `engaged` is unknown for more of one group's deliveries than of the other's."""
    gap, se = _gap(np.isnan(outcomes["engaged"]) * 1.0, outcomes["delivered"], side)
    return abs(gap) > max(_CALLS_ERRORS * se, _MATERIAL_UNKNOWN)


def _gap(part: Floats, whole: Floats, side: NDArray[np.intp]) -> tuple[float, float]:
    """The difference of the groups' shares and its standard error, with people as the units."""
    totals = np.maximum(np.bincount(side, whole, 2), 1)
    shares = np.bincount(side, part, 2) / totals
    influence = (part - shares[side] * whole) / totals[side]
    return float(shares[1] - shares[0]), float(np.linalg.norm(influence))
