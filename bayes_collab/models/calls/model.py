"""The model of calls in order: each outcome, regressed on a summary of the earlier ones."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import PyTree
from pydantic import Field
from threadpoolctl import threadpool_limits

from bayes_collab.data.covariates import Covariates
from bayes_collab.data.ids import in_natural_order
from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError
from bayes_collab.models.archetypes import Archetypes
from bayes_collab.models.blocks import Layout
from bayes_collab.models.calls.archetypes import RateClusters
from bayes_collab.models.calls.conditionals import CallConditionals
from bayes_collab.models.calls.design import Calls, calls_of, first_calls
from bayes_collab.models.calls.people import MOST_LEVELS, People, covariate_terms
from bayes_collab.models.calls.prior import SITUATIONS, Normal, normal_prior, situations
from bayes_collab.models.calls.rates import CallRates
from bayes_collab.models.calls.target import CallTarget
from bayes_collab.models.calls.terms import Slots
from bayes_collab.models.calls.timing import Timing, dealt
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, UNREACHABLE, Regressions
from bayes_collab.models.draws import Draws
from bayes_collab.models.priors import (
    ArmLogit,
    ArmLogitSd,
    PositivePair,
    Rank,
    for_columns,
)
from bayes_collab.models.protocol import Model
from bayes_collab.models.target import Cells

MOST_SLOTS = 200
_OBSERVED = {ANSWER: "answered", UNREACHABLE: "was_unreachable", ENGAGEMENT: "engaged"}


@dataclass(frozen=True, kw_only=True)
class CallRegression(Model):
    """For calls that depend on each other, as retries do. It reads every call in order.

        answered[c]         ~ Bernoulli(logit = answer . x[c])
        was_unreachable[c]  ~ Bernoulli(logit = unreachable . x[c])   if c was missed
        engaged[c]          ~ Bernoulli(logit = engagement . x[c])    if c was answered

    x[c] sums up the person's calls before c, and depends on no parameter. The weights' prior is
    normal, so their posterior has one mode. The last two lines are there only if the log says which
    calls were unreachable, and if the goal is engagement.

    Args:
        rank: How many smooth curves over the slots carry one person's likings to another, and how
            many archetypes summarise the fitted rates.
        arm_logit: The prior mean of the log odds that a newcomer answers a first call in an arm.
            Arms without one are pooled. A Series or dict is matched by arm id.
        arm_logit_sd: The prior sd of an arm that has an `arm_logit`.
        mu_sd: The prior sd of the pooled arms' common log odds, whose prior mean is 0.
        retry_after_an_hour: An interval that you are 90% sure holds the share of newcomers who
            answer a call an hour after their first one rang out.
        retry_next_day: The same for a call on the next day.
        unreachable_share: The same for the share of missed first calls that are unreachable.

    Example:
        >>> CallRegression(retry_after_an_hour=(0.2, 0.4)).description
        'CallRegression of rank 8'
    """

    rank: Rank = 8
    arm_logit: ArmLogit = None
    arm_logit_sd: ArmLogitSd = 0.5
    mu_sd: Annotated[float, Field(gt=0)] = 1.5
    retry_after_an_hour: PositivePair | None = None
    retry_next_day: PositivePair | None = None
    unreachable_share: PositivePair | None = None

    # Not a setting: `for_observations` sets it.
    regressions: Regressions | None = field(default=None, init=False, repr=False)

    sums_out_users = reads_order = has_archetypes = True
    most_calls = 262_144

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (low, high) in self._beliefs.items():
            if not low < high < 1:
                raise InputError(f"{name} must be a low and a high share below 1, not {low, high}")

    def __call__(self, calls: Mapping[str, Calls] | None = None) -> None:  # type: ignore[override]
        """`calls` are from `inputs`. Where their `outcome` is None, it is simulated."""
        shape = self.shape
        for site in shape.sites:
            prior = self.normal_prior(site)
            root = np.linalg.cholesky(prior.covariance).astype(np.float32)
            law = dist.MultivariateNormal(prior.mean.astype(np.float32), scale_tril=root)
            weights = numpyro.sample(site, law)
            for name, predictors in situations(shape, site).items():
                numpyro.deterministic(name, jax.nn.sigmoid(weights @ predictors))
            if calls is not None and len(calls[site].is_seen):
                predictors, outcome, is_seen = calls[site]
                with numpyro.plate("call", len(is_seen)):
                    each = dist.Bernoulli(logits=weights @ predictors, validate_args=False)
                    numpyro.sample(_OBSERVED[site], each.mask(is_seen), obs=outcome)

    def normal_prior(self, site: str) -> Normal:
        values = self.hyperparameters
        centre, sd = values["arm_logit"][0], values["arm_logit_sd"][0]
        return normal_prior(self.shape, site, centre, sd, self.mu_sd, self._beliefs)

    def prepared(self, observations: Observations) -> Observations:
        if len(observations.arms) > MOST_SLOTS:
            raise InputError(
                f"CallRegression takes up to {MOST_SLOTS} slots, not {len(observations.arms):,}. "
                "Use wider slots, or HierarchicalMixture"
            )
        calls = observations.ordered or dealt(observations)
        return replace(observations, ordered=calls, timing=observations.timing or Timing.of(calls))

    def notes(self, observations: Observations) -> tuple[str, ...]:
        columns = () if observations.covariates is None else observations.covariates.columns
        if (levels := sum(len(column.shares) for column in columns)) <= MOST_LEVELS:
            return ()
        return (
            f"Only the commonest {MOST_LEVELS} of the covariates' {levels:,} levels have effects.",
        )

    def for_observations(self, observations: Observations) -> Self:
        model, arms = copy(for_columns(self, observations.arms)), observations.arms
        slots = Slots(tuple(in_natural_order(arms).get_indexer(arms).tolist()), self.rank)
        sites = [ANSWER] + [UNREACHABLE] * timing_of(observations).has_statuses
        sites += [ENGAGEMENT] * (observations.outcomes > 1)
        terms = len(covariate_terms(observations.covariates, observations.users[:0]))
        vars(model)["regressions"] = Regressions(slots, terms, tuple(sites))
        return model

    @property
    def takes_covariates(self) -> bool:
        return True

    def require_protocol(self, columns: int, covariates: Covariates | None = None) -> None:
        """It has a target and rates of its own."""

    def labels(self) -> dict[str, list[str]]:
        return {site: self.shape.labels(site) for site in self.shape.sites}

    def inputs(self, observations: Observations, users: pd.Index) -> dict[str, PyTree]:
        shape = self.for_observations(observations).shape
        return {"calls": calls_of(observations.for_users(users), shape, timing_of(observations))}

    @threadpool_limits.wrap(1, "blas")  # on a busy machine its threads spin more than they work
    def target(
        self, observations: Observations, users: pd.Index, layout: Layout, cells: Cells
    ) -> CallTarget:
        model, timing = self.for_observations(observations), timing_of(observations)
        watched = People.after(observations.for_users(users[cells[0]]), timing)
        return CallTarget.of_calls(
            model,
            self.inputs(observations, users)["calls"],
            {site: model.normal_prior(site) for site in model.shape.sites},
            first_calls(watched, model.shape, timing),
            cells[1],
        )

    def conditionals(self) -> CallConditionals:
        return CallConditionals()

    def rates(self, observations: Observations, draws: Draws) -> CallRates:
        shape = self.for_observations(observations).shape
        return CallRates(observations, draws, shape, timing_of(observations))

    def archetypes(self, observations: Observations, draws: Draws) -> Archetypes:
        return RateClusters(self.rates(observations, draws), self.rank)

    @property
    def shape(self) -> Regressions:
        if self.regressions is None:
            raise InputError("CallRegression takes its terms from a log. Call a fit's `fit.model`")
        return self.regressions

    @property
    def _beliefs(self) -> dict[str, tuple[float, float]]:
        return {name: x for name in SITUATIONS if (x := getattr(self, name, None)) is not None}


def timing_of(observations: Observations) -> Timing:
    assert observations.timing is not None
    return Timing(*observations.timing)
