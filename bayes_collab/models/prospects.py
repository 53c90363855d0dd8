"""What the planner asks of a model of calls in order: a call's chance, and what follows a miss."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

PerCall = Int[np.ndarray, "#options #users"]
Chances = Float[np.ndarray, "options users"]


class Prospects(Protocol):
    """Some users, who have missed any calls that were planned for them so far.

    Each row of `arm` and `minute` is an option for their next call, and all lie in one day.
    Minutes are of local time since 1970. An arm of -1 is no call.
    """

    def chance(self, arm: PerCall, minute: PerCall) -> Chances:
        """That the call is answered."""

    def after_miss(self, arm: PerCall, minute: PerCall, unreachable: Chances | None = None) -> Self:
        """With a row for each option. Only a single row can go on to a later day.

        For calls that have been made, `unreachable` is 1, 0 or, if the log does not say, NaN.
        """

    def __getitem__(self, options: Int[np.ndarray, " options"]) -> Self:
        """These rows."""


class PlanStart(NamedTuple):
    """Some users as a plan begins."""

    expected: Prospects  # under the posterior's mean
    drawn: Callable[[int], list[Prospects]]  # under so many draws of what all users share
    # With each user's rates moved by this multiple of a draw from their own uncertainty.
    explored: Callable[[float, np.random.Generator], Prospects]
    weeks_unreached: Float[np.ndarray, " users"]  # since the last answer, or else the first call
    # With engagement as the goal: the chance that an answer is engaged, against a typical one's.
    answer_worth: Float[np.ndarray, "arms users"] | None = None


@runtime_checkable
class LooksAhead(Protocol):
    """The rates of a model that knows how one call's outcome bears on the next."""

    def plan_start(self, users: pd.Index, minute: int) -> PlanStart: ...
