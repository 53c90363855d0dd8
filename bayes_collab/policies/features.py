"""What contextual policies learn from: validated rows with features, and their sums per arm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts, factorized, require_log
from bayes_collab.data.ids import positions
from bayes_collab.errors import InputError

Features: TypeAlias = np.ndarray | pd.DataFrame

MAX_GRAM_CELLS = 2**28  # 2 GiB
MAX_MAGNITUDE = 1e50  # fourth powers must stay finite


class Columns(NamedTuple):
    """The features that a policy has seen: their number and, if they came in a frame, names."""

    width: int
    names: tuple[str, ...] | None


def as_features(
    features: Features | None, rows: int, arms: int, known: Columns | None
) -> tuple[np.ndarray, Columns]:
    """A validated float copy of `features`, whose columns must be the `known` ones."""
    if features is None:
        raise InputError("this policy needs features=, with a row for each log row or user")
    matrix = _finite("features", features)
    if matrix.ndim != 2 or len(matrix) != rows or not matrix.shape[1]:
        raise InputError(
            f"features must be a table with a row for each of the {rows} log rows or users, "
            f"and at least one column, but its shape is {matrix.shape}"
        )
    width = matrix.shape[1]
    names = tuple(map(str, features.columns)) if isinstance(features, pd.DataFrame) else None
    if arms * width**2 > MAX_GRAM_CELLS:
        raise InputError(
            f"{width} features for {arms} arms would take over 2 GiB. If they are one-hot users, "
            "give RealBandit no features instead"
        )
    if known is None:
        return matrix, Columns(width, names)
    if width != known.width:
        raise InputError(f"features had {known.width} columns before, but now {width}")
    for name, expected in zip(names or (), known.names or (), strict=False):
        if name != expected:
            raise InputError(f"features has column {name!r} where it had {expected!r} before")
    return matrix, Columns(width, known.names or names)


def _finite(name: str, values: Features | pd.Series) -> np.ndarray:
    try:
        table = np.asarray(values)
        if table.dtype.kind not in "biufO":
            raise TypeError(f"their type is {table.dtype}")
        numbers = table.astype(float, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be real numbers: {error}") from None
    if not (is_finite := np.abs(np.atleast_1d(numbers)) <= MAX_MAGNITUDE).all():
        row, value = np.argwhere(~is_finite)[0, 0], np.atleast_1d(numbers)[~is_finite][0]
        raise InputError(
            f"{name} must be finite, and at most {MAX_MAGNITUDE:g} in size, "
            f"but row {row + 1} has {value}"
        )
    return numbers


@dataclass(frozen=True, eq=False)
class FeatureLog:
    """A row per pull, oldest first. `arms` are positions among the policy's arms."""

    arms: np.ndarray
    features: np.ndarray
    rewards: np.ndarray

    @classmethod
    def of(
        cls,
        log: pd.DataFrame | Counts,
        features: Features | None,
        arms: pd.Index,
        known: Columns | None,
    ) -> tuple["FeatureLog", Columns]:
        """Validate a log with any finite rewards, and its features, matched by position."""
        if isinstance(log, Counts):
            raise InputError("features need a log with a row per pull, not counts")
        require_log(log)
        codes, seen = factorized(log["arm"], "arm")
        matrix, columns = as_features(features, len(log), len(arms), known)
        rewards = _finite("rewards", log["reward"])
        return cls(positions(arms, seen, "arm")[codes], matrix, rewards), columns

    def __len__(self) -> int:
        return len(self.arms)

    def __getitem__(self, rows: slice | np.ndarray) -> "FeatureLog":
        return FeatureLog(self.arms[rows], self.features[rows], self.rewards[rows])

    def by_arm(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each pulled arm, with its features and rewards."""
        order = np.argsort(self.arms, kind="stable")
        arms, starts = np.unique(self.arms[order], return_index=True)
        for arm, rows in zip(arms.tolist(), np.split(order, starts[1:]), strict=False):
            yield arm, self.features[rows], self.rewards[rows]


@dataclass(eq=False)
class ArmStatistics:
    """The sufficient statistics of a linear model per arm, summed over that arm's pulls."""

    gram: np.ndarray  # arms x features x features: x x^T
    moment: np.ndarray  # arms x features: y x
    pulls: np.ndarray  # arms
    squares: np.ndarray  # arms: y^2

    @classmethod
    def empty(cls, arms: int, width: int) -> "ArmStatistics":
        return cls(
            np.zeros((arms, width, width)),
            np.zeros((arms, width)),
            np.zeros(arms, np.int64),
            np.zeros(arms),
        )

    @classmethod
    def of(cls, observations: FeatureLog, arms: int) -> "ArmStatistics":
        statistics = cls.empty(arms, observations.features.shape[1])
        statistics.add(observations)
        return statistics

    def add(self, observations: FeatureLog) -> None:
        """In place, since the Gram matrices are large."""
        for arm, features, rewards in observations.by_arm():
            self.gram[arm] += features.T @ features
            self.moment[arm] += rewards @ features
            self.pulls[arm] += len(rewards)
            self.squares[arm] += rewards @ rewards

    def gram_times(self, coefficients: np.ndarray) -> np.ndarray:
        """Each arm's Gram matrix times that arm's row of `coefficients`."""
        return (self.gram @ coefficients[:, :, None])[:, :, 0]

    def squared_error(self, coefficients: np.ndarray) -> float:
        """The sum of squared residuals under arms x features `coefficients`."""
        explained = np.vdot(coefficients, 2 * self.moment - self.gram_times(coefficients))
        return max(float(self.squares.sum() - explained), 0.0)
