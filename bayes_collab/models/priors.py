"""Prior parameters as users give them: numbers, arrays, or tables labelled by user or arm."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Float
from pydantic import Field, PlainValidator, ValidationInfo

from bayes_collab.config import Config
from bayes_collab.data.ids import as_distinct_ids
from bayes_collab.errors import InputError

Role = Literal["arm", "user"]
ModelT = TypeVar("ModelT", bound=Config)


@dataclass(frozen=True, eq=False)
class Prior:
    """A parameter that broadcasts to rows x columns, with labels on at most one axis.

    `role` says what the labels are: "arm" for columns, or "user" for rows. Labelled priors are
    matched by id, and an id that they leave out gets `default`. A NaN default means not set.
    """

    name: str
    role: Role
    default: float
    values: Float[np.ndarray, "rows columns"]
    labels: pd.Index | None

    @classmethod
    def of(
        cls, name: str, given: Any, role: Role, *, default: float = 1.0, positive: bool = True
    ) -> "Prior":
        """From a number, an array, a Series or dict by id, a DataFrame, or `to_json`'s result."""
        if isinstance(given, Prior):
            return replace(given, name=name)
        labels = None
        if isinstance(given, dict) and set(given) == {f"{role}s", "values"}:
            labels, given = given[f"{role}s"], given["values"]
        elif isinstance(given, dict | pd.Series):
            labels = list(given.keys())
            given = _numbers(name, [_numbers(f"{name}.{key}", given[key]) for key in labels])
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

    @property
    def is_per_user(self) -> bool:
        return self.role == "user" and (self.labels is not None or len(self.values) > 1)

    def to_json(self) -> object:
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
        if self.role == "user":
            return np.array(self.default) if self.is_per_user else values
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

    def without_users(self, users: pd.Index) -> "Prior":
        if self.role != "user" or self.labels is None:
            return self
        if not (kept := ~self.labels.isin(users)).any():
            return replace(self, values=np.full((1, 1), self.default), labels=None)
        return replace(self, values=self.values[kept], labels=self.labels[kept])

    @cached_property
    def _text(self) -> str:
        return json.dumps(self.to_json())

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self._text == other._text

    def __repr__(self) -> str:
        """It never shows an id."""
        is_short = self.labels is None and self.values.size == 1
        return repr(self.to_json()) if is_short else "..."


def priors_of(model: Config) -> dict[str, Prior]:
    """The settings that may be labelled by arm or by user."""
    return {name: value for name, value in vars(model).items() if isinstance(value, Prior)}


def for_columns(model: ModelT, arms: pd.Index, outcomes: int = 1) -> ModelT:
    """The model with its priors lined up with `arms`, and repeated for each outcome.

    Priors per user are left out, as they reach the function through `Model.inputs`.
    """
    lined_up = {name: x.for_columns(arms, outcomes) for name, x in priors_of(model).items()}
    return replace(model, **lined_up) if lined_up else model


def without_users(model: ModelT, users: pd.Index) -> ModelT:
    """The model with no trace of these ids in its priors."""
    kept = {name: prior.without_users(users) for name, prior in priors_of(model).items()}
    return replace(model, **kept) if kept else model


def treats_arms_alike(model: Config) -> bool:
    """Whether the prior is known to be the same for every arm."""
    by_arm = [prior.values for prior in priors_of(model).values() if prior.role == "arm"]
    return bool(by_arm) and all(np.allclose(x, x[:, :1], equal_nan=True) for x in by_arm)


# What follows types the fields of a model.

Numbers = Sequence[float] | np.ndarray
PriorValues: TypeAlias = float | Sequence | Mapping | np.ndarray | pd.Series | pd.DataFrame | None


def prior_by(
    role: Role, *, default: float = 1.0, positive: bool = True, vector: bool = False
) -> PlainValidator:
    """Makes a field a Prior, whose other axis has one entry or, unless a `vector`, `rank`."""

    def parse(given: object, info: ValidationInfo) -> Prior:
        prior = Prior.of(str(info.field_name), given, role, default=default, positive=positive)
        if vector and len(prior.values) > 1:
            raise InputError(f"{info.field_name} takes one number per {role}, not a matrix")
        if "rank" in info.data:
            prior.require_size(int(role == "user"), info.data["rank"], "archetypes")
        return prior

    return PlainValidator(parse)


def positive_numbers(fewest: int, most: int) -> PlainValidator:
    """Makes a field a tuple of numbers above 0."""

    def parse(given: object, info: ValidationInfo) -> tuple[float, ...]:
        values = _numbers(str(info.field_name), given)
        if values.ndim != 1 or not fewest <= len(values) <= most or not _are_positive(values):
            count = most if fewest == most else f"{fewest} to {most}"
            raise InputError(f"{info.field_name} must be {count} numbers above 0, not {given!r}")
        return tuple(values.tolist())

    return PlainValidator(parse)


def _per_archetype(given: object, info: ValidationInfo) -> float | tuple[float, ...]:
    """One number where all are the same, which then suits any rank."""
    name, rank = str(info.field_name), info.data.get("rank")
    values = _numbers(name, given)
    if values.shape not in ((), (rank,)) or not _are_positive(values):
        raise InputError(f"{name} must be one number above 0, or one for each of {rank} archetypes")
    return values.item(0) if (values == values.item(0)).all() else tuple(values.tolist())


Rank = Annotated[int, Field(ge=1, le=64)]
PerArchetype = Annotated[float | Numbers, PlainValidator(_per_archetype)]
PositivePair = Annotated[Numbers, positive_numbers(2, 2)]
PriorByArm = Annotated[PriorValues, prior_by("arm")]
ArmLogit = Annotated[PriorValues, prior_by("arm", default=np.nan, positive=False, vector=True)]
ArmLogitSd = Annotated[PriorValues, prior_by("arm", default=0.5, vector=True)]


def _are_positive(values: np.ndarray) -> bool:
    return bool((np.isfinite(values) & (values > 0)).all())


def _numbers(name: str, given: object) -> np.ndarray:
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold only numbers, in rows of equal length") from error
    for value in np.array(given, dtype=object).flat:
        if isinstance(value, str | bool):  # which NumPy has just read as a number
            raise InputError(f"{name} must hold numbers, without quotes, not {value!r}")
    return values
