"""The draws of a fit, and what checks, reports and policies derive from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import checked, require_same_spelling
from bayes_collab.data.ids import located
from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError, require_whole
from bayes_collab.inference.route import Route
from bayes_collab.inference.settings import FitSettings
from bayes_collab.models.archetypes import Archetypes, relabelled
from bayes_collab.models.draws import Draws
from bayes_collab.models.optional import HasTerms
from bayes_collab.models.protocol import Model
from bayes_collab.models.rates import DrawNumbers, Rates
from bayes_collab.models.sites import Arrays
from bayes_collab.samplers.prior import prior_draws


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """The settings, data and draws behind a Posterior. All else is derived from these fields.

    `monitored` has the chains x draws of each quantity that the gate checked. It is empty if the
    draws are from the prior. `seed` is that of `fit`, and None in a policy.
    """

    settings: FitSettings
    observations: Observations
    draws: Draws
    monitored: Arrays
    seed: int | None = None
    asked: Model | None = None  # the model before any default was settled. It is not saved
    has_retries: bool = False  # whether the default found any

    @classmethod
    def of_prior(
        cls, settings: FitSettings, observations: Observations, rng: np.random.Generator
    ) -> Self:
        """For observations with no calls, where there is nothing to fit."""
        draws = prior_draws(settings.model_for(observations), observations, rng)
        return cls(settings, observations, draws, {})

    def with_covariates(self, table: pd.DataFrame | None) -> Self:
        """The same draws, with covariates for users who are not in the log."""
        if table is None:
            return self
        fitted, users = self.observations.covariates, self.observations.users
        if fitted is None:
            raise InputError("this was fitted without covariates. Pass them to fit")
        table = checked(table)
        require_same_spelling(table.index, users)
        if not table.columns.isin(fitted.table.columns).all():
            raise InputError(f"this was fitted with the covariates {fitted.table.columns.tolist()}")
        covariates, logged = fitted.updated(table), table.index[located(users, table.index) >= 0]
        before, after = fitted.values(logged), covariates.values(logged)
        for name, values in before.items():
            if not np.array_equal(values, after[name], equal_nan=True):
                raise InputError(
                    f"{name!r} has changed for a user in the log, whose rates were fitted with the "
                    "earlier value. Fit again, or give only newcomers"
                )
        return replace(self, observations=replace(self.observations, covariates=covariates))

    @cached_property
    def model(self) -> Model:
        """With its priors lined up with the columns. `settings.model` is as it was declared."""
        return self.settings.model_for(self.observations)

    @property
    def method(self) -> str:
        return f"{self.model.description}, sampled by {type(self.settings.sampler).__name__}"

    @property
    def arms(self) -> pd.Index:
        return self.observations.arms

    @property
    def table(self) -> Counts:
        """The counts in all of the model's columns."""
        return self.observations.table

    @property
    def columns(self) -> slice:
        """Those of the goal, which `mean` describes."""
        return self.observations.goal_columns

    @property
    def goal_counts(self) -> Counts:
        return self.observations.goal_counts

    @cached_property
    def fitted_users(self) -> pd.Index:
        """Those whose calls the shared sites were fitted on."""
        return Route.of(self.settings, self.observations).fitted(self.observations).users

    @property
    def worth(self) -> float:
        """The number of users whose posterior of the shared sites is as narrow as the draws."""
        return self.draws.power * (self.draws.users or len(self.fitted_users))

    @property
    def shape(self) -> tuple[int, int]:
        return self.draws.shape

    @property
    def scalars(self) -> Arrays:
        return {name: x for name, x in self.draws.generated.shared.items() if x.ndim == 2}

    @property
    def terms(self) -> dict[str, list[str]]:
        """For the vector sites whose values have names."""
        return self.model.labels() if isinstance(self.model, HasTerms) else {}

    @cached_property
    def is_finite(self) -> bool:
        groups = (self.draws.shared, self.draws.local, self.monitored)
        return all(np.isfinite(values).all() for group in groups for values in group.values())

    @cached_property
    def prior(self) -> "Fit":
        """The same model and users, before any calls."""
        return self.of_prior(self.settings, self.observations.without_calls(), seeded(0))

    @cached_property
    def rates(self) -> Rates:
        return self.settings.model.rates(self.observations, self.draws)

    @cached_property
    def arm_means(self) -> Float[np.ndarray, "draws arms"]:
        """The population's mean rate."""
        # Anchored chains saw only a sample's covariates, and the call model's a sample's calls.
        is_partial = self.draws.anchor and self.observations.covariates is not None
        is_drawn = self.monitored and not is_partial and not self.model.reads_order
        means = self.draws.generated.arm_mean if is_drawn else self.rates.population_means()
        return means[..., self.columns].reshape(-1, len(self.arms))

    @property
    def has_archetypes(self) -> bool:
        return self.model.has_archetypes or bool(self.model.archetype_sites)

    @property
    def has_levels(self) -> bool:
        return self.model.has_levels

    @cached_property
    def archetypes(self) -> Archetypes:
        return self.settings.model.archetypes(self.observations, self.draws)

    @cached_property
    def aligned_sites(self) -> Arrays:
        """The shared sites on their natural scales, with one labelling of the archetypes."""
        sites = self.draws.generated.shared
        names = [name for name in self.model.archetype_sites if name in sites]
        return sites | {name: relabelled(sites[name], self.archetypes.labels, 2) for name in names}

    def theta(
        self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator
    ) -> Float[np.ndarray, "draws users arms"]:
        """Joint draws of the goal's rates."""
        return self.rates.theta(users, draws, rng)[..., self.columns]

    def cell_log_likelihood(
        self, counts: Counts, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws cells"]:
        """Of the cells of `counts` that have calls, row by row."""
        parts = [
            self.rates.log_likelihood(counts.users[rows], draws)[..., self.columns][
                :, counts.trials[rows] > 0
            ]
            for rows in self.rates.blocks(len(counts.users), len(draws))
        ]
        return np.concatenate(parts, axis=1)


def seeded(seed: int) -> np.random.Generator:
    require_whole("seed", seed, 0)
    return np.random.default_rng(seed)
