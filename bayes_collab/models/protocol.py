"""What a model is, and what the rest of the package may ask of it.

A model is a NumPyro function of `(trials, successes=None)`, two users x arms arrays of counts.
Sites inside `numpyro.plate("user", ...)` are per user, and all others are shared. Given the shared
ones, users are independent, so a model can be run on any block of users.
"""

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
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
from bayes_collab.models.covariates import CovariateValues, Design, levels_of, terms_of
from bayes_collab.models.drawn_rates import DrawnRates
from bayes_collab.models.draws import Draws
from bayes_collab.models.effects import Effects, Offsets, WithEffects, as_loading
from bayes_collab.models.priors import Prior
from bayes_collab.models.rates import Rates
from bayes_collab.models.sites import Arrays
from bayes_collab.models.target import Cells, Target
from bayes_collab.models.tracing import require_protocol

CountTable = Int[ArrayLike, "users columns"]


@dataclass(frozen=True, eq=False, repr=False)
class Model(Config):
    """The base of all models. A new one is a frozen dataclass that defines `__call__`.

    Every other method has a default that suits any NumPyro function. Equal settings make equal
    models, which share compiled code.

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

    # Not a setting: `for_observations` sets it, in a model that has `loadings`.
    effects: Effects | None = field(default=None, init=False, repr=False)

    # Whether there are only shared sites, so that they can be fitted on a sample of the users.
    sums_out_users: ClassVar[bool] = False
    most_exact_users: ClassVar[int] = 4096  # with more, a sample stands in for them, if one can
    # The shared sites whose first axis runs over archetypes, whose labels mean nothing.
    archetype_sites: ClassVar[tuple[str, ...]] = ()
    user_archetype_sites: ClassVar[tuple[str, ...]] = ()  # the same, of users x archetypes
    has_levels: ClassVar[bool] = False  # of reachability
    has_archetypes: ClassVar[bool] = False  # even with no such sites
    reads_order: ClassVar[bool] = False  # whether it should be given `Observations.ordered`
    most_calls: ClassVar[float] = np.inf  # with more, it is fitted on a sample of whole users

    def __call__(self, trials: CountTable, successes: CountTable | None = None) -> None:
        """Declare the sites, record "theta", and observe `successes` in the plate of users."""
        raise NotImplementedError

    @property
    def description(self) -> str:
        """A few words for a report, such as "LowRankMixture of rank 4"."""
        rank = getattr(self, "rank", None)
        return type(self).__name__ + ("" if rank is None else f" of rank {rank}")

    @property
    def priors(self) -> dict[str, Prior]:
        """The settings that may be labelled by arm or by user."""
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Prior)}

    @cached_property
    def hyperparameters(self) -> Arrays:
        """The priors' numbers as arrays, by argument. The built-in models read them from here."""
        numbers = (name for name, value in vars(self).items() if isinstance(value, float | tuple))
        arrays = {name: np.array(getattr(self, name)) for name in numbers}
        return arrays | {name: prior.values for name, prior in self.priors.items()}

    def with_hyperparameters(self, values: Mapping[str, ArrayLike]) -> Self:
        """An unchecked copy whose function reads `values`, which may be JAX tracers.

        It still equals this model, so it must be called, and never fitted or saved.
        """
        changed = copy(self)
        vars(changed)["hyperparameters"] = {**self.hyperparameters, **values}
        return changed

    def for_columns(self, arms: pd.Index, outcomes: int = 1) -> Self:
        """This model with its priors lined up with `arms`, and repeated for each outcome.

        Priors per user are left out, as they reach the function through `inputs`.
        """
        lined_up: dict[str, Any] = {
            name: prior.for_columns(arms, outcomes) for name, prior in self.priors.items()
        }
        return replace(self, **lined_up) if lined_up else self

    def for_observations(self, observations: Observations) -> Self:
        """This model lined up with the columns, and with any effects of the covariates."""
        model = copy(self.for_columns(observations.arms, observations.outcomes))
        if observations.covariates is not None and (loadings := self.loadings()):
            groups = tuple((name, as_loading(matrix)) for name, matrix in loadings.items())
            vars(model)["effects"] = Effects(terms_of(observations.covariates), groups)
        return model

    def prepared(self, observations: Observations) -> Observations:
        """With whatever this model adds to them, or without what it does not read."""
        return replace(observations, ordered=None)

    def notes(self, observations: Observations) -> tuple[str, ...]:
        """What the verdict should say of how this model reads them."""
        return ()

    def labels(self) -> dict[str, list[str]]:
        """For the values of any vector sites that have names."""
        return {}

    @property
    def takes_covariates(self) -> bool:
        return "covariates" in inspect.signature(self).parameters

    def loadings(self) -> dict[str, np.ndarray]:
        """By group of effects: a matrix from the effects to a user's offsets. See `Effects`.

        A model that has any gets its covariates as a Design, and others as CovariateValues.
        """
        return {}

    def sample_offsets(self, covariates: Design | Offsets | None) -> Offsets | None:
        """Sample the covariates' effects, if there are any, and return each user's offsets."""
        if self.effects is None:
            if covariates is not None:
                raise InputError(f"pass covariates to fit, and not to {self.description} itself")
            return None
        sites = self.effects.sample()
        return None if covariates is None else self.effects.offsets(sites, covariates)

    def without_users(self, users: pd.Index) -> Self:
        """This model with no trace of these ids in its priors."""
        kept: dict[str, Any] = {
            name: prior.without_users(users) for name, prior in self.priors.items()
        }
        return replace(self, **kept) if kept else self

    def treats_arms_alike(self) -> bool:
        """Whether the prior is known to be the same for every arm."""
        by_arm = [prior.values for prior in self.priors.values() if prior.role == "arm"]
        return bool(by_arm) and all(np.allclose(x, x[:, :1], equal_nan=True) for x in by_arm)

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
        priors = {
            name: prior.for_users(users, observations.users)
            for name, prior in self.priors.items()
            if prior.is_per_user
        }
        counts = {"trials": own.trials, "successes": own.successes}
        return counts | priors | self.covariate_inputs(observations, users)

    def covariate_inputs(self, observations: Observations, users: pd.Index) -> dict[str, PyTree]:
        if observations.covariates is None:
            return {}
        form = Design if self.loadings() else CovariateValues
        return {"covariates": form.of(observations.covariates, users)}

    def target(
        self, observations: Observations, users: pd.Index, layout: Layout, cells: Cells
    ) -> Target:
        """The posterior given the calls of `users`, as a sampler sees it."""
        model = self.for_observations(observations)
        return Target.of(model, self.inputs(observations, users), layout, cells)

    def conditionals(self) -> Conditionals | None:
        """What Gibbs needs. A model without them is sampled by NUTS."""
        return None

    def summed_out(self, observations: Observations) -> "Model | None":
        """A ClassModel with the same posterior of the shared sites, if there is one."""
        return None

    def anchored_conditionals(self) -> Conditionals | None:
        """Those of such a model where a sample stands in for everyone, and so counts mislead."""
        return None

    def rates(self, observations: Observations, draws: Draws) -> Rates:
        """How any user's theta follows from the draws."""
        return self._drawn_rates(observations, draws)

    def archetypes(self, observations: Observations, draws: Draws) -> Archetypes:
        """The archetypes under one labelling, if the model has `archetype_sites`."""
        raise InputError(f"the model {self!r} declares no archetypes; to_arviz() has its own sites")

    def _drawn_rates(self, observations: Observations, draws: Draws) -> DrawnRates:
        return DrawnRates(self.for_observations(observations), self.inputs, observations, draws)

    def _with_effects(self, conditionals: Conditionals) -> Conditionals:
        return conditionals if self.effects is None else WithEffects(conditionals, self.effects)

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
        if isinstance(self.function, Model) and self.function.loadings():
            return False  # it would expect a Design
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
