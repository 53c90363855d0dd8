"""What a model is, and what the rest of the package may ask of it.

A model is a NumPyro function of `(trials, successes=None)`, two users x arms arrays of counts.
Sites inside `numpyro.plate("user", ...)` are per user, and all others are shared. Given the shared
ones, users are independent, so a model can be run on any block of users.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Int, PyTree

from bayes_collab.config import Config
from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError
from bayes_collab.models.archetypes import Archetypes
from bayes_collab.models.blocks import Layout
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.covariates import CovariateValues, Design, levels_of
from bayes_collab.models.drawn_rates import DrawnRates
from bayes_collab.models.draws import Draws
from bayes_collab.models.priors import for_columns, priors_of
from bayes_collab.models.rates import Rates
from bayes_collab.models.sites import Arrays
from bayes_collab.models.target import Cells, Target
from bayes_collab.models.tracing import require_protocol

CountTable = Int[ArrayLike, "users columns"]


@dataclass(frozen=True, eq=False, repr=False)
class Model(Config):
    """The base of all models. A new one is a frozen dataclass that defines `__call__`.

    Every other method has a default that suits any NumPyro function, and `optional.py` lists what a
    model may add. Equal settings make equal models, which share compiled code.

    >>> import numpyro
    >>> import numpyro.distributions as dist
    >>> @dataclass(frozen=True)
    ... class Pooled(Model):
    ...     wins: float = 1.0
    ...     def __call__(self, trials, successes=None):
    ...         rate = numpyro.sample("rate", dist.Beta(self.wins, 1.0))
    ...         with numpyro.plate("user", len(trials)):
    ...             theta = numpyro.deterministic("theta", rate * np.ones(trials.shape))
    ...             calls = dist.Binomial(trials, theta).to_event(1)
    ...             numpyro.sample("successes", calls, obs=successes)
    >>> Pooled(wins=2).settings()
    {'wins': 2.0}
    """

    # Whether there are only shared sites, so that they can be fitted on a sample of the users.
    sums_out_users: ClassVar[bool] = False
    most_exact_users: ClassVar[int] = 4096  # with more, a sample stands in for them, if one can
    # The shared sites whose first axis runs over archetypes, whose labels mean nothing.
    archetype_sites: ClassVar[tuple[str, ...]] = ()
    user_archetype_sites: ClassVar[tuple[str, ...]] = ()  # the same, of users x archetypes
    has_levels: ClassVar[bool] = False  # of reachability
    has_archetypes: ClassVar[bool] = False  # even with no such sites
    reads_order: ClassVar[bool] = False  # whether it should be given `Observations.ordered`
    takes_design: ClassVar[bool] = False  # for its covariates, and not CovariateValues
    most_calls: ClassVar[float] = np.inf  # with more, it is fitted on a sample of whole users

    def __call__(self, trials: CountTable, successes: CountTable | None = None) -> None:
        """Declare the sites, record "theta", and observe `successes` in the plate of users."""
        raise NotImplementedError

    @property
    def description(self) -> str:
        """A few words for a report, such as "LowRankMixture of rank 4"."""
        rank = getattr(self, "rank", None)
        return type(self).__name__ + ("" if rank is None else f" of rank {rank}")

    @cached_property
    def hyperparameters(self) -> Arrays:
        """The priors' numbers as arrays, by argument. The built-in models read them from here."""
        numbers = (name for name, value in vars(self).items() if isinstance(value, float | tuple))
        arrays = {name: np.array(getattr(self, name)) for name in numbers}
        return arrays | {name: prior.values for name, prior in priors_of(self).items()}

    def for_observations(self, observations: Observations) -> Self:
        """This model lined up with their columns."""
        return for_columns(self, observations.arms, observations.outcomes)

    def prepared(self, observations: Observations) -> Observations:
        """With whatever this model adds to them, or without what it does not read."""
        return replace(observations, ordered=None)

    @property
    def takes_covariates(self) -> bool:
        return "covariates" in inspect.signature(self).parameters

    def require_protocol(self, columns: int, covariates: Covariates | None = None) -> None:
        """Raise InputError if samplers would misread this model's sites."""
        try:
            require_protocol(self, columns, None if covariates is None else levels_of(covariates))
        except (TypeError, AttributeError) as error:
            if covariates is not None or not self.takes_covariates:
                raise
            message = f"{self.description} takes covariates, and fails without them ({error})"
            raise InputError(message) from error

    def inputs(self, observations: Observations, users: pd.Index) -> dict[str, PyTree]:
        """The function's keyword arguments, each with a row for each of `users`."""
        own = observations.for_users(users)
        inputs: dict[str, PyTree] = {"trials": own.trials, "successes": own.successes}
        for name, prior in priors_of(self).items():
            if prior.is_per_user:
                inputs[name] = prior.for_users(users, observations.users)
        if observations.covariates is not None:
            form = Design if self.takes_design else CovariateValues
            inputs["covariates"] = form.of(observations.covariates, users)
        return inputs

    def target(
        self, observations: Observations, users: pd.Index, layout: Layout, cells: Cells
    ) -> Target:
        """The posterior given the calls of `users`, as a sampler sees it."""
        model = self.for_observations(observations)
        return Target.of(model, self.inputs(observations, users), layout, cells)

    def conditionals(self) -> Conditionals | None:
        """What Gibbs needs. A model without them is sampled by NUTS."""
        return None

    def rates(self, observations: Observations, draws: Draws) -> Rates:
        """How any user's theta follows from the draws."""
        return DrawnRates(self.for_observations(observations), self.inputs, observations, draws)

    def archetypes(self, observations: Observations, draws: Draws) -> Archetypes:
        """The archetypes under one labelling, if the model has `archetype_sites`."""
        raise InputError(f"the model {self!r} declares no archetypes; to_arviz() has its own sites")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class FunctionModel(Model):
    """A NumPyro function that a user wrote."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(
        self, trials: CountTable, successes: CountTable | None = None, **covariates: CovariateValues
    ) -> None:
        self.function(trials, successes, **covariates)

    @property
    def takes_covariates(self) -> bool:
        if isinstance(self.function, Model) and self.function.takes_design:
            return False
        return "covariates" in inspect.signature(self.function).parameters

    @property
    def description(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def __repr__(self) -> str:
        return self.description

    def __hash__(self) -> int:
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionModel) and self.function is other.function


def as_model(model: object) -> Model:
    """A Model from whatever was passed as `model=`. Raises InputError if it cannot be one."""
    if isinstance(model, type) or not callable(model):
        raise InputError(
            f"model must be a model such as LowRankMixture(), or a NumPyro function, not {model!r}"
        )
    # A subclass that declares its sites anew is not the model that its parent's methods assume.
    declarers = [kind for kind in type(model).__mro__ if "__call__" in vars(kind)]
    if isinstance(model, Model) and (len(declarers) <= 2 or "target" in vars(declarers[0])):
        return model
    return FunctionModel(model)
