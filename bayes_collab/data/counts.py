"""Counts per user and arm: all that a model ever sees of a log."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_collab.data.ids import as_ids, in_natural_order, joined, located, positions
from bayes_collab.data.limits import require_size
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
        require_size(0, len(arms))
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
        require_size(len(users), len(arms))
        cells = user_codes * len(arms) + positions(arms, seen_arms, "arm")[arm_codes]
        answered, engaged = _ones(log["reward"]), None
        if "engaged" in log:
            known = log["engaged"].notna().to_numpy()
            engaged = np.where(known, _ones(log["engaged"], known), np.nan)
        shape = (len(users), len(arms))
        tables = [np.zeros(shape, np.int32) for _ in range(2 if engaged is None else 4)]
        add_calls(tables, cells, answered, engaged)
        return cls(users, arms, *tables)

    def __add__(self, other: "Counts") -> "Counts":
        """Both histories together. `other` must have no other arms; its new users come last."""
        other = other.with_arms(self.arms)
        rows = located(self.users, other.users)
        is_new = rows < 0
        rows[is_new] = len(self.users) + np.arange(is_new.sum())
        users = joined(self.users, other.users[is_new])
        require_size(len(users), len(self.arms))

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
        require_size(len(self.users), len(arms))
        columns = positions(arms, self.arms, "arm")

        def widened(table: np.ndarray) -> np.ndarray:
            wide = np.zeros((len(table), len(arms)), np.int32)
            wide[:, columns] = table
            return wide

        return self._mapped(self.users, arms, widened)

    def for_users(self, users: pd.Index) -> "Counts":
        """The rows of `users` in that order, with zeros for anyone never seen."""
        require_size(len(users), len(self.arms))
        rows = located(self.users, users)

        def picked(table: np.ndarray) -> np.ndarray:
            chosen = np.zeros((len(users), len(self.arms)), np.int32)
            chosen[rows >= 0] = table[rows[rows >= 0]]
            return chosen

        return self._mapped(users, self.arms, picked)

    def without_users(self, users: pd.Index) -> "Counts":
        kept = located(users.unique(), self.users) < 0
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
    try:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    except (TypeError, NotImplementedError):
        raise InputError(f"every {role} must be a string or an integer") from None
    return codes.astype(np.int64), as_ids(distinct, role)


def add_calls(
    tables: list[np.ndarray], cells: np.ndarray, answered: np.ndarray, engaged: np.ndarray | None
) -> None:
    """Count calls into tables in the order of `Counts`. `engaged` is NaN where unknown."""
    selections: list[np.ndarray | slice] = [slice(None), answered]
    if engaged is not None:
        selections += [~np.isnan(engaged), engaged == 1]
    for table, rows in zip(tables, selections, strict=False):
        np.add.at(table.reshape(-1), cells[rows], np.int32(1))


def _ones(column: pd.Series, known: np.ndarray | None = None) -> np.ndarray:
    ones, zeros = ((column == value).to_numpy(dtype=bool, na_value=False) for value in (1, 0))
    is_bad = ~(ones | zeros) if known is None else known & ~(ones | zeros)
    if is_bad.any():
        row = int(is_bad.argmax())
        value = column.iloc[row : row + 1].tolist()[0]
        raise InputError(f"{column.name} must be 0 or 1, but row {row + 1} has {value!r}")
    return ones
