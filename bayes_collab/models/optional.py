"""What some models can do beyond `Model`. A model has one of these by defining its methods."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_collab.data.covariates import Column
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.models.calls.timing import Timing
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.protocol import Model
from bayes_collab.models.rates import DrawNumbers


@runtime_checkable
class CanSumOut(Protocol):
    """A model for which a sample of the users can stand in for everyone."""

    def summed_out(self, observations: Observations) -> Model | None:
        """A ClassModel with the same posterior of the shared sites, if there is one."""


@runtime_checkable
class CanAnchor(Protocol):
    """The model that `summed_out` gives."""

    def anchored_conditionals(self) -> Conditionals:
        """For Gibbs on such a sample, whose counts would mislead: they read only the density."""


@runtime_checkable
class HasTerms(Protocol):
    """A regression, once it is lined up with some observations."""

    def labels(self) -> dict[str, list[str]]:
        """The names of the terms in each vector site."""

    def notes(self, observations: Observations, *, is_sample: bool) -> tuple[str, ...]:
        """What the verdict should say of terms that were left out."""


@runtime_checkable
class ReadsColumns(Protocol):
    @property
    def columns(self) -> tuple[str, ...]:
        """Those that it looks for among a log's, and then among the covariates."""


def columns_read(model: Model) -> tuple[str, ...]:
    return model.columns if isinstance(model, ReadsColumns) else ()


class TermEffect(NamedTuple):
    term: str
    value: str
    rates: Float[np.ndarray, "draws columns"]  # if everyone had that value
    as_they_are: Float[np.ndarray, "draws columns"]


@runtime_checkable
class HasFormula(Protocol):
    """The rates of a model that may have one."""

    def term_effects(self, draws: DrawNumbers) -> Iterator[TermEffect]:
        """For each value of each of its columns, and of those that it crosses."""

    def unnamed_covariates(self) -> list[Column]:
        """Those that have effects outside it."""


@runtime_checkable
class FollowsCalls(Protocol):
    """The rates of a model that gives each call a chance, given the user's earlier calls."""

    @property
    def timing(self) -> Timing: ...

    def calls(self, users: pd.Index) -> OrderedCalls:
        """Their fitted calls, each with a time."""

    def fitted_chances(self, users: pd.Index) -> tuple[OrderedCalls, Float[np.ndarray, " calls"]]:
        """Their `calls`, and the chance of each."""

    def simulate(
        self, users: pd.Index, calls: OrderedCalls, draws: DrawNumbers, rng: np.random.Generator
    ) -> Int[np.ndarray, "draws calls"]:
        """A new `Outcome` for each call, or a negative number where it would not be dialled."""

    def unreachable(self, users: pd.Index, minute: int) -> Float[np.ndarray, " users"] | None:
        """The chance that a call at this minute is logged so, if the log has such statuses."""
