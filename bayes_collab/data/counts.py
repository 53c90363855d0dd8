"""Counts per user and arm: all that a model ever sees of a log."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_collab.data.ids import as_ids, in_natural_order, joined, positions
from bayes_collab.errors import InputError


@dataclass(frozen=True, eq=False)
class Counts:
    """Users x arms int32 arrays, never changed in place.

    `engagement_trials` counts the calls whose engagement is known, and `engaged` those that were
    engaged. Both are None until a log has an `engaged` column.
    """

    users: pd.Index
    arms: pd.Index
    trials: np.ndarray
    successes: np.ndarray
    engagement_trials: np.ndarray | None = None
    engaged: np.ndarray | None = None

    @classmethod
    def empty(cls, arms: pd.Index) -> "Counts":
        zeros = np.zeros((0, len(arms)), np.int32)
        return cls(as_ids([], "user"), arms, zeros, zeros)

    @classmethod
    def of(cls, log: "pd.DataFrame | Counts", arms: pd.Index | None = None) -> "Counts":
        """Validate and count a log. Without `arms`, those of the log in natural order."""
        if isinstance(log, Counts):
            return log if arms is None else log.with_arms(arms)
        require_log(log)
        user_codes, users = factorized(log["user"], "user")
        arm_codes, seen_arms = factorized(log["arm"], "arm")
        arms = in_natural_order(seen_arms) if arms is None else arms
        cells = user_codes * len(arms) + positions(arms, seen_arms, "arm")[arm_codes]

        def tally(rows: np.ndarray | slice) -> np.ndarray:
            totals = np.bincount(cells[rows], minlength=len(users) * len(arms))
            return totals.astype(np.int32).reshape(len(users), len(arms))

        tables = [tally(slice(None)), tally(_ones(log["reward"]))]
        if "engaged" in log:
            known = log["engaged"].notna().to_numpy()
            tables += [tally(known), tally(np.flatnonzero(known)[_ones(log["engaged"][known])])]
        return cls(users, arms, *tables)

    def __add__(self, other: "Counts") -> "Counts":
        """Both histories together. `other` must have the same arms; its new users come last."""
        rows = self.users.get_indexer(other.users)
        is_new = rows < 0
        rows[is_new] = len(self.users) + np.arange(is_new.sum())
        users = joined(self.users, other.users[is_new])

        def summed(mine: np.ndarray | None, theirs: np.ndarray | None) -> np.ndarray:
            total = np.zeros((len(users), len(self.arms)), np.int32)
            if mine is not None:
                total[: len(mine)] = mine
            if theirs is not None:
                total[rows] += theirs
            return total

        tables = [summed(self.trials, other.trials), summed(self.successes, other.successes)]
        if self.engaged is not None or other.engaged is not None:
            tables.append(summed(self.engagement_trials, other.engagement_trials))
            tables.append(summed(self.engaged, other.engaged))
        return Counts(users, self.arms, *tables)

    def with_arms(self, arms: pd.Index) -> "Counts":
        """The same history over `arms`, which must include every present arm."""
        if arms.equals(self.arms):
            return self
        columns = positions(arms, self.arms, "arm")

        def widened(table: np.ndarray) -> np.ndarray:
            wide = np.zeros((len(table), len(arms)), np.int32)
            wide[:, columns] = table
            return wide

        return self._mapped(self.users, arms, widened)

    def for_users(self, users: pd.Index) -> "Counts":
        """The rows of `users` in that order, with zeros for anyone never seen."""
        rows = self.users.get_indexer(users)

        def picked(table: np.ndarray) -> np.ndarray:
            chosen = np.zeros((len(users), len(self.arms)), np.int32)
            chosen[rows >= 0] = table[rows[rows >= 0]]
            return chosen

        return self._mapped(users, self.arms, picked)

    def without_users(self, users: pd.Index) -> "Counts":
        kept = ~self.users.isin(users)
        return self._mapped(self.users[kept], self.arms, lambda table: table[kept])

    def _mapped(
        self, users: pd.Index, arms: pd.Index, change: Callable[[np.ndarray], np.ndarray]
    ) -> "Counts":
        tables = (self.trials, self.successes, self.engagement_trials, self.engaged)
        return Counts(users, arms, *(change(table) for table in tables if table is not None))


def require_log(log: object) -> None:
    if not isinstance(log, pd.DataFrame):
        raise InputError(f"a log must be a DataFrame, as from read_log, not {type(log).__name__}")
    for column in ("user", "arm", "reward"):
        if (found := list(log.columns).count(column)) != 1:
            raise InputError(f"a log needs one {column!r} column, but this one has {found}")


def factorized(column: pd.Series, role: str) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the column's distinct, validated ids."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return codes.astype(np.int64), as_ids(distinct, role)


def _ones(column: pd.Series) -> np.ndarray:
    is_binary = column.isin([0, 1]).to_numpy()
    if not is_binary.all():
        row = int(is_binary.argmin())
        value = column.iloc[row : row + 1].tolist()[0]
        raise InputError(f"{column.name} must be 0 or 1, but row {row + 1} has {value!r}")
    return column.to_numpy(dtype=bool)
