"""Prior parameters as users give them: numbers, arrays, or tables labelled by user or arm."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab.data.ids import as_distinct_ids
from bayes_collab.errors import InputError

MAX_RANK = 64


@dataclass(frozen=True, eq=False)
class Prior:
    """A parameter that broadcasts to rows x columns, with labels on at most one axis.

    `role` says what the labels are: "arm" for columns, or "user" for rows. Labelled priors are
    matched by id, and an id that they leave out gets `default`. A NaN default means not set.
    """

    name: str
    role: str
    default: float
    values: np.ndarray  # two-dimensional
    labels: pd.Index | None

    @classmethod
    def of(
        cls, name: str, given: Any, role: str, *, default: float = 1.0, positive: bool = True
    ) -> "Prior":
        """From a number, an array, a Series or dict by id, a DataFrame, or `to_json`'s result."""
        labels = None
        if isinstance(given, dict) and set(given) == {f"{role}s", "values"}:
            labels, given = given[f"{role}s"], given["values"]
        elif isinstance(given, dict | pd.Series):
            labels = list(given.keys())
            given = _numbers(name, [given[label] for label in labels])
            given = given.reshape(len(labels), -1) if labels else given
            given = given if role == "user" else given.T
        elif isinstance(given, pd.DataFrame):
            labels = given.index if role == "user" else given.columns
        values = np.atleast_2d(_numbers(name, given))
        if values.ndim > 2 or not values.size:
            raise InputError(f"{name} must be a number, a vector or a matrix, and not empty")
        is_valid = np.isfinite(values) | (np.isnan(values) & np.isnan(default))
        if not is_valid.all() or (positive and (values <= 0).any()):
            raise InputError(f"{name} must be finite{' and above 0' if positive else ''}")
        if labels is not None:
            labels = as_distinct_ids(labels, role)
            if len(labels) != values.shape[role == "arm"]:
                raise InputError(f"{name} names {len(labels)} {role}s but has shape {values.shape}")
        return cls(name, role, default, values, labels)

    def to_json(self) -> Any:
        if np.isnan(self.values).all():
            return None
        if self.labels is not None:
            return {f"{self.role}s": self.labels.tolist(), "values": self.values.tolist()}
        return self.values.item() if self.values.size == 1 else self.values.tolist()

    def require_size(self, axis: int, size: int, what: str) -> None:
        if self.values.shape[axis] not in (1, size):
            raise InputError(
                f"{self.name} has {self.values.shape[axis]} {('rows', 'columns')[axis]}, "
                f"but there are {size} {what}"
            )

    def for_columns(self, arms: pd.Index, outcomes: int) -> np.ndarray:
        """A column per arm and outcome, or a single column where all arms are alike."""
        values = self.values
        if self.labels is not None:
            found = self.labels.get_indexer(arms)
            if (found < 0).all():
                raise InputError(
                    f"{self.name} is set for arms {self.labels.tolist()}, "
                    f"but the arms here are {arms.tolist()}"
                )
            values = np.where(found >= 0, values[:, found], self.default)
        elif values.shape[1] in (1, len(arms) * outcomes):
            return values
        else:
            self.require_size(1, len(arms), "arms; label it by arm if the arms may change")
        return np.tile(values, outcomes)

    def for_users(self, users: pd.Index, known: pd.Index) -> np.ndarray:
        """A row per user. Unlabelled rows follow `known`, the order of first appearance."""
        if self.labels is None:
            self.require_size(0, len(known), "users; label it by user if the users may change")
        elif len(known) and not known.isin(self.labels).any() and not users.isin(self.labels).any():
            raise InputError(
                f"{self.name} is set for users such as {self.labels.tolist()[0]!r}, "
                f"but none of them is among those here, such as {known.tolist()[0]!r}"
            )
        found = (known if self.labels is None else self.labels).get_indexer(users)
        return np.where(found[:, None] >= 0, self.values[found], self.default).astype(np.float32)


def archetype_vector(name: str, given: Any, rank: int) -> np.ndarray:
    values = _numbers(name, given)
    if values.shape not in ((), (rank,)) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"{name} must be one number above 0, or one for each of {rank} archetypes")
    return np.full(rank, values)


def positive_numbers(name: str, given: Any, fewest: int, most: int) -> np.ndarray:
    values = _numbers(name, given)
    is_sized = values.ndim == 1 and fewest <= len(values) <= most
    if not is_sized or not (np.isfinite(values) & (values > 0)).all():
        count = most if fewest == most else f"{fewest} to {most}"
        raise InputError(f"{name} must be {count} numbers above 0, not {given!r}")
    return values


def vector_to_json(values: np.ndarray) -> Any:
    return values[0].item() if (values == values[0]).all() else values.tolist()


def _numbers(name: str, given: Any) -> np.ndarray:
    try:
        return np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers, in rows of equal length") from error
