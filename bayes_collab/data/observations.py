"""All that a model sees of a programme."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import Covariates
from bayes_collab.data.ids import located
from bayes_collab.data.ordered import OrderedCalls, rows_of
from bayes_collab.errors import InputError

GOALS = ("pickup", "engagement")


def outcome_count(goal: str) -> int:
    """How many columns a model has for each arm."""
    return GOALS.index(goal) + 1


@dataclass(frozen=True, eq=False)
class Observations:
    """Each user's trials and successes, in a column for each arm and outcome.

    With pick-up as the goal, the columns are the arms. With engagement they are the arms' pick-up
    and then the arms' engagement, in one table so that both outcomes share a user's archetype.

    >>> log = pd.DataFrame({"user": "ana", "arm": ["am", "pm"], "reward": 1, "engaged": [0, 1]})
    >>> seen = Observations.of(Counts.of(log), "engagement")
    >>> seen.successes.tolist(), seen.goal_counts.successes.tolist()
    ([[1, 1, 0, 1]], [[0, 1]])
    """

    table: Counts  # its `arms` label the columns
    arms: pd.Index
    goal: str = "pickup"
    ordered: OrderedCalls | None = None  # the same calls in order, for a model that reads them so
    covariates: Covariates | None = None  # by id, and so of newcomers too
    timing: tuple | None = None  # such a model's `Timing`, in which other machines may have a say
    coding: dict | None = None  # the levels and scales that its formula found here, as JSON values

    @classmethod
    def of(
        cls, counts: Counts, goal: str = "pickup", covariates: pd.DataFrame | None = None
    ) -> Self:
        columns, trials, successes = counts.arms, counts.trials, counts.successes
        if goal == "engagement":
            known, engaged = counts.engagement_trials, counts.engaged
            if known is None or engaged is None:
                if trials.any():
                    raise InputError(
                        "the goal is engagement, but no log has an 'engaged' column or seconds "
                        "heard"
                    )
                known, engaged = trials, successes
            columns = pd.Index([f"{outcome} {arm}" for outcome in GOALS for arm in counts.arms])
            trials, successes = np.hstack([trials, known]), np.hstack([successes, engaged])
        table = Counts(counts.users, columns, trials, successes)
        described = None if covariates is None else Covariates.of(covariates, counts.users)
        return cls(table, counts.arms, goal, covariates=described)

    @property
    def users(self) -> pd.Index:
        return self.table.users

    @property
    def trials(self) -> Int[np.ndarray, "users columns"]:
        return self.table.trials

    @property
    def successes(self) -> Int[np.ndarray, "users columns"]:
        return self.table.successes

    @property
    def outcomes(self) -> int:
        return outcome_count(self.goal)

    @property
    def goal_columns(self) -> slice:
        return slice((self.outcomes - 1) * len(self.arms), self.outcomes * len(self.arms))

    @property
    def goal_counts(self) -> Counts:
        """The trials and successes of the goal alone."""
        columns = self.goal_columns
        return Counts(self.users, self.arms, self.trials[:, columns], self.successes[:, columns])

    def for_users(self, users: pd.Index) -> Self:
        """The rows of `users` in that order, with no calls for anyone who was never seen."""
        if users is self.users:
            return self
        ordered = None if self.ordered is None else self.ordered.take(located(self.users, users))
        return replace(self, table=self.table.for_users(users), ordered=ordered)

    def after(self, counts: Counts, calls: OrderedCalls, left_out: np.ndarray) -> Self:
        """As the same fit would read other users or a later day, less some missed calls."""
        missed = calls.where(left_out).tally(len(counts.arms)).sum(axis=0).T
        table = self.of(replace(counts, trials=counts.trials - missed), self.goal).table
        if self.ordered is not None and self.ordered.columns is not None:
            # A plan reads only the columns that never change for a person.
            last = self.ordered.take(located(self.users, counts.users), 1).last_columns
            calls = replace(calls, columns=rows_of(last, calls.rows))
        return replace(self, table=table, ordered=calls.where(~left_out))

    def without_calls(self) -> Self:
        """The same users before anyone was called."""
        zeros = np.broadcast_to(np.int32(0), self.trials.shape)
        ordered = None if self.ordered is None else OrderedCalls.none(len(self.users))
        return replace(
            self, table=Counts(self.users, self.table.arms, zeros, zeros), ordered=ordered
        )
