"""What a model gives so that its prior can be elicited: a `PriorFamily`, named in its entry."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from scipy.special import expit

from bayes_collab.data.ids import Id
from bayes_collab.errors import InputError
from bayes_collab.models.classes.model import ClassModel
from bayes_collab.models.priors import for_columns
from bayes_collab.models.protocol import Model

Hyperparameters = dict[str, np.ndarray]  # a model's numeric arguments, with a column per arm
Group = frozenset[Id]
ModelT = TypeVar("ModelT", bound=Model)

# How far an offset may go for the same cost. Those that a statement is about go freely, and the
# others only when nothing else will do.
FREE, STIFF = 1.5, 0.25
DRAW_AXIS = "draw"  # `PriorFamily.draw` runs under a `vmap` of this name
SURE_OF_SHARES = 20  # "about a quarter" is worth this many people: 11% to 42%, 90% sure
_ROUTINE_SIZE = 10  # alpha + beta, at least: a looser archetype would not keep its shape
_LEAST_SHAPE = 0.02  # below this a Beta's draws are all but 0 or 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Subjects:
    """What a set of statements is about, which decides the hyperparameters that may move.

    Stated routines take the first archetypes, in order.
    """

    has_interval: Bool[np.ndarray, " arms"]
    arm_kinds: Int[np.ndarray, " arms"]  # arms of one kind are exchangeable
    is_about_person: bool
    is_about_population: bool
    peaks: Bool[np.ndarray, "routines arms"]  # the arms in which each routine answers more
    with_shares: list[int]  # the routines whose share of everyone is stated
    groups: dict[Group, list[int]]  # the routines whose share of each group is stated
    users: pd.Index | None  # everyone, if they are listed
    hard_to_reach: tuple[float, float] | None  # the share who answer under some rate, and that rate


class Offsets:
    """The optimiser's variables, asked for by name. At zero they leave the prior as it is.

    Without a `point` they are all zero, and `scales` collects those that were asked for.
    """

    def __init__(self, point: np.ndarray | None = None) -> None:
        self._point = point
        self._places: dict[str, slice] = {}
        self.scales: list[float] = []

    def __call__(self, name: str, scale: float, size: int = 1) -> np.ndarray:
        if name not in self._places:
            self._places[name] = slice(len(self.scales), len(self.scales) + size)
            self.scales += [scale] * size
        return np.zeros(size) if self._point is None else self._point[self._places[name]]

    def by_arm(self, name: str, subjects: Subjects) -> Float[np.ndarray, " arms"]:
        """One for each kind of arm that has an interval, and 0 for the other arms."""
        kinds, position = np.unique(subjects.arm_kinds[subjects.has_interval], return_inverse=True)
        values = np.zeros(len(subjects.arm_kinds))
        values[subjects.has_interval] = self(name, FREE, len(kinds))[position]
        return values

    def lifts(self, subjects: Subjects, rank: int) -> Float[np.ndarray, "archetypes arms"]:
        """Logits that raise each stated routine in its own arms, and lower it elsewhere."""
        lifts = self("lifts", FREE, len(subjects.peaks))[:, None] * (subjects.peaks - 0.5)
        return np.pad(lifts, ((0, rank - len(lifts)), (0, 0)))

    def reweighted(self, concentration: np.ndarray, rows: list[int]) -> np.ndarray:
        """Dirichlet parameters with the shares of `rows` free to move."""
        if not rows:
            return concentration
        sizes = concentration.copy()
        sizes[rows] *= np.exp(self("shares", FREE, len(rows)))
        return sizes / sizes.sum() * max(concentration.sum(), SURE_OF_SHARES)


class Candidate(NamedTuple):
    """A prior for everyone, and what differs from it for each group of users."""

    hyperparameters: Hyperparameters
    groups: Mapping[Group, Hyperparameters] = {}


class PriorDraw(NamedTuple):
    """One programme from the prior, and one person from that programme."""

    population: Float[Array, " arms"]
    person: Float[Array, " arms"]
    archetypes: Float[Array, "archetypes arms"]
    shares: Float[Array, " archetypes"]


class PriorFamily(ABC, Generic[ModelT]):
    """The priors that elicitation may choose among, starting from `model`'s own over `arms`."""

    by_arm: ClassVar[tuple[str, ...]]  # the hyperparameters that have a column per arm
    by_archetype: ClassVar[tuple[str, ...]] = ("concentration",)  # those with one value for each

    def __init__(self, model: ModelT, arms: pd.Index) -> None:
        self.model, self.arms, self.lined_up = model, arms, for_columns(model, arms)
        self.rank: int = model.settings()["rank"]
        self.start = {name: np.array(x, float) for name, x in self.lined_up.hyperparameters.items()}
        for name in self.by_arm:
            self.start[name] = self.start[name] * np.ones(len(arms))
        for name in self.by_archetype:
            self.start[name] = self.start[name].ravel() * np.ones(self.rank)

    @staticmethod
    @abstractmethod
    def draw(model: ModelT, arms: int) -> PriorDraw:
        """A NumPyro program that runs `model` forwards."""

    def require_support(self, subjects: Subjects) -> None:
        """Raise InputError if the model has no parameter for one of the statements."""
        if subjects.groups:
            raise InputError(
                f"{type(self.model).__name__} has one prior for everyone, so it cannot take a "
                "statement about a group of users. Only LowRankMixture has priors per user"
            )

    def archetypes_needed(self, subjects: Subjects) -> int:
        return len(subjects.peaks)

    @abstractmethod
    def adjusted(self, subjects: Subjects, offsets: Offsets) -> Candidate:
        """The starting prior, moved by `offsets` wherever it bears on `subjects`."""

    @abstractmethod
    def tempered(self, sites: Mapping[str, np.ndarray], weight: float) -> Hyperparameters:
        """The prior after `weight` of a likelihood whose posterior has these draws.

        Draws are on the first axis, with labels aligned. A family fitted to them by moments is
        blended with the start in its natural parameters, which is exact where it is conjugate.
        """

    def built(self, candidate: Candidate, users: pd.Index | None = None) -> ModelT:
        """The starting model with whatever differs in `candidate`, labelled by arm."""
        changes: dict[str, Any] = {
            name: self._argument(name, values)
            for name, values in candidate.hyperparameters.items()
            if name not in self.start
            or not np.allclose(values, self.start[name], rtol=1e-4, atol=0, equal_nan=True)
        }
        return replace(self.model, **changes)

    def _argument(self, name: str, values: np.ndarray) -> list[float] | pd.DataFrame:
        if name not in self.by_arm:
            return rounded(values).tolist()
        is_set = ~np.isnan(values).any(axis=0)
        return pd.DataFrame(rounded(values[:, is_set]), columns=self.arms[is_set])


class BetaArchetypes(PriorFamily[ModelT]):
    """For a model whose archetypes' rates are V ~ Beta(alpha, beta)."""

    by_arm = ("alpha", "beta")

    def archetypes_needed(self, subjects: Subjects) -> int:
        return max(len(subjects.peaks), 1) + bool(subjects.hard_to_reach)

    def tempered(self, sites: Mapping[str, np.ndarray], weight: float) -> Hyperparameters:
        matched = zip(self.by_arm, matched_beta(sites["V"]), strict=True)
        return self.start | {name: blended(self.start[name], x, weight) for name, x in matched}

    def with_rates(self, subjects: Subjects, offsets: Offsets) -> Hyperparameters:
        """The start, with `alpha` and `beta` moved. The hard to reach take the last archetype."""
        alpha, beta = (self.start[name] * np.ones((self.rank, 1)) for name in self.by_arm)
        logit = np.log(alpha / beta) + offsets.by_arm("centre", subjects)
        logit += offsets.lifts(subjects, self.rank)
        size, routines = alpha + beta, slice(len(subjects.peaks))
        size[routines] = np.maximum(size[routines], _ROUTINE_SIZE)
        size *= np.exp(-offsets.by_arm("width", subjects))
        if subjects.is_about_person and subjects.is_about_population:
            # For a person's interval to be wider than the population's, archetypes must differ.
            gap = subjects.has_interval * (0.5 + offsets.by_arm("gap", subjects))
            logit += np.linspace(1, -1, self.rank)[:, None] * gap
        alpha = np.maximum(size * expit(logit), np.minimum(alpha, _LEAST_SHAPE))
        beta = np.maximum(size * expit(-logit), np.minimum(beta, _LEAST_SHAPE))
        if subjects.hard_to_reach:
            alpha[-1], beta[-1] = 1, 4 / subjects.hard_to_reach[1] - 1
        return self.start | {"alpha": alpha, "beta": beta}

    def rows_with_shares(self, subjects: Subjects) -> list[int]:
        return subjects.with_shares + ([self.rank - 1] if subjects.hard_to_reach else [])


def with_hyperparameters(model: ModelT, values: Mapping[str, ArrayLike]) -> ModelT:
    """An unchecked copy whose function reads `values`, which may be JAX tracers.

    It still equals `model`, so it must be called, and never fitted or saved.
    """
    changed = copy(model)
    vars(changed)["hyperparameters"] = {**model.hyperparameters, **values}
    return changed


def draw_from_classes(model: ClassModel, arms: int) -> PriorDraw:
    with numpyro.handlers.trace() as sites:
        classes = model.classes(arms)
    person = classes.rates[numpyro.sample("class", dist.Categorical(logits=classes.log_weights))]
    if (size := classes.concentration) is not None:
        person = numpyro.sample("theta", dist.Beta(size * person, size * (1 - person)))
    population = jnp.exp(classes.log_weights) @ classes.rates
    return PriorDraw(population, person, sites["V"]["value"], sites["weights"]["value"])


def blended(start: np.ndarray, matched: np.ndarray, weight: float) -> np.ndarray:
    return (1 - weight) * start + weight * matched


def matched_dirichlet(draws: Float[np.ndarray, "draws shares *rest"]) -> np.ndarray:
    """The Dirichlet with these draws' means and total variance."""
    mean = draws.mean(axis=0)
    size = (mean * (1 - mean)).sum(axis=0) / np.maximum(draws.var(axis=0).sum(axis=0), 1e-12) - 1
    return np.maximum(mean * size, 1e-2)


def matched_beta(draws: np.ndarray) -> np.ndarray:
    return matched_dirichlet(np.stack([draws, 1 - draws], axis=1))


def rounded(values: np.ndarray) -> np.ndarray:
    """To four figures, which keeps a model file readable."""
    return np.vectorize(lambda value: float(f"{value:.4g}"))(values)


def blended_normal(
    mean: np.ndarray, sd: np.ndarray, draws: np.ndarray, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and sd of a normal prior after `weight` of the way to the posterior's `draws`."""
    before, after = 1 / np.square(sd), 1 / draws.var(axis=0)
    precision = blended(before, after, weight)
    return blended(mean * before, draws.mean(axis=0) * after, weight) / precision, precision**-0.5
