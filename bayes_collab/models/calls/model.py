"""The model of calls in order: each outcome, regressed on a summary of the earlier ones."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import product
from math import ceil
from typing import Annotated, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jaxtyping import Array, PyTree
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
from bayes_collab.models.calls.design import Calls, FirstCalls, calls_of, first_calls
from bayes_collab.models.calls.odds import Odds
from bayes_collab.models.calls.people import (
    MOST_LEVELS,
    People,
    covariate_terms,
    unnamed_covariates,
)
from bayes_collab.models.calls.prior import SITUATIONS, Normal, normal_prior, situations
from bayes_collab.models.calls.rates import CallRates
from bayes_collab.models.calls.target import CallTarget, NormalTarget, WhitenedTarget
from bayes_collab.models.calls.terms import Slots
from bayes_collab.models.calls.timing import Timing, dealt
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, UNREACHABLE, Regressions, sd_of
from bayes_collab.models.draws import Draws
from bayes_collab.models.formulas.design import Design, Varying
from bayes_collab.models.formulas.parsing import parsed
from bayes_collab.models.formulas.priors import (
    FormulaPrior,
    PriorsByTerm,
    formula_prior,
    require_terms,
)
from bayes_collab.models.priors import (
    ArmLogit,
    ArmLogitSd,
    PositivePair,
    Rank,
    for_columns,
)
from bayes_collab.models.protocol import Model
from bayes_collab.models.rates import random_rows
from bayes_collab.models.sites import Arrays
from bayes_collab.models.target import Cells

MOST_SLOTS = 200
_OBSERVED = {ANSWER: "answered", UNREACHABLE: "was_unreachable", ENGAGEMENT: "engaged"}
_RESERVED = {
    *_OBSERVED,
    *SITUATIONS,
    "call",
    "cell",
    "chain",
    "column",
    "draw",
    "theta",
    "arm_mean",
}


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
        formula: Further terms for answers and engagement, from a call's own columns and from
            covariates, such as "C(agent) + bs(age) + (1 | district)". It runs no code.
        history: False leaves only the arms and the formula: a plain multilevel logistic regression.
        priors: In log odds, by term or by coefficient: an sd, or a mean and an sd. For a varying
            term it is the scale of a half-normal sd.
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

    formula: str | None = field(default=None, kw_only=False)
    history: bool = True
    priors: PriorsByTerm | None = None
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
    has_plain_terms: ClassVar[bool] = False  # as in `Design`

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (low, high) in self._beliefs.items():
            if not low < high < 1:
                raise InputError(f"{name} must be a low and a high share below 1, not {low, high}")
            if not self.history:
                raise InputError(f"{name} is about the running summary, so it needs history")
        for term in parsed(self.formula).terms if self.formula is not None else ():
            if term.name in _RESERVED:
                raise InputError(
                    f"formula has {term.name!r}, a name that fits use. Rename the column"
                )
        require_terms(self.priors or {}, self.formula)

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.formula is None else parsed(self.formula).columns()

    @property
    def description(self) -> str:
        if self.formula is None and self.history:
            return super().description
        parts = [repr(self.formula)] * (self.formula is not None) + ["history=False"] * (
            not self.history
        )
        return f"{type(self).__name__}({', '.join(parts)})"

    def __call__(self, calls: Mapping[str, Calls] | None = None) -> Array:  # type: ignore[override]
        """`calls` are from `inputs`. Where their `outcome` is None, it is simulated.

        Returns the log odds of answers. Without calls, that of a made-up one tells models apart.
        """
        found = {}
        for site in self.shape.sites:
            if calls is None or not len(calls[site].is_seen):
                made_up = np.linspace([0], [1], len(self.shape.labels(site)), dtype=np.float32)
                found[site] = self.log_odds(site, made_up, None)
                continue
            predictors, outcome, is_seen, varying = calls[site]
            found[site] = self.log_odds(site, predictors, varying)
            with numpyro.plate("call", len(is_seen)):
                each = dist.Bernoulli(logits=found[site], validate_args=False)
                numpyro.sample(_OBSERVED[site], each.mask(is_seen), obs=outcome)
        return found[ANSWER]

    def log_odds(self, site: str, predictors: PyTree, varying: Varying | None) -> Array:
        """Declare one regression's sites, and weigh these calls."""
        shape, prior, effects = self.shape, self.normal_prior(site), []
        root = np.linalg.cholesky(prior.covariance).astype(np.float32)
        law = dist.MultivariateNormal(prior.mean.astype(np.float32), scale_tril=root)
        weights = numpyro.sample(site, law)
        for name, typical in situations(shape, site).items():
            numpyro.deterministic(name, jax.nn.sigmoid(weights @ typical))
        for name, at in shape.coefficients(site).items():
            numpyro.deterministic(name, weights[at])
        sizes = shape.varying_sites(site).items()
        for (name, size), scale in zip(sizes, shape.formula_prior.scales, strict=False):
            sd = numpyro.sample(sd_of(name), dist.HalfNormal(scale))
            law = dist.Normal(0.0, sd, validate_args=False).expand([size]).to_event(1)
            effects.append(numpyro.sample(name, law))
        fixed = weights @ predictors
        return fixed if varying is None else fixed + varying.weighed(jnp.concatenate(effects))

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
        seen = replace(observations, ordered=calls, timing=observations.timing or Timing.of(calls))
        if self.formula is None or not calls:
            return seen
        users = len(seen.users)
        # Those who will be fitted, or some of their levels would be taken for new ones.
        rows = random_rows(users, ceil(users * self.most_calls / len(calls)))
        own = seen.for_users(seen.users[rows])
        design = Design.learnt(self.formula, own, is_plain=self.has_plain_terms)
        return replace(seen, coding=design.coding)

    def notes(self, observations: Observations, *, is_sample: bool) -> tuple[str, ...]:
        covariates, design, notes = unnamed_covariates(observations), Design.of(observations), []
        columns = () if covariates is None else covariates.columns
        if columns and not self.history:
            notes.append(f"The formula leaves out {', '.join(x.name for x in columns)}.")
        elif (levels := sum(len(column.shares) for column in columns)) > MOST_LEVELS:
            kept = f"{MOST_LEVELS} of the covariates' {levels:,} levels"
            notes.append(f"Only the commonest {kept} have effects.")
        if design and (unknown := design.columns("call")):
            notes.append(f"Rates and plans assume the log's average call for {', '.join(unknown)}.")
        if design and design.varying_terms and is_sample:
            notes.append("The formula's varying effects are learnt from the sampled users alone.")
        return tuple(notes)

    def for_observations(self, observations: Observations) -> Self:
        model, arms = copy(for_columns(self, observations.arms)), observations.arms
        slots = Slots(tuple(in_natural_order(arms).get_indexer(arms).tolist()), self.rank)
        sites = [ANSWER] + [UNREACHABLE] * (self.history and timing_of(observations).has_statuses)
        sites += [ENGAGEMENT] * (observations.outcomes > 1)
        terms = len(covariate_terms(unnamed_covariates(observations), observations.users[:0]))
        design = Design.of(observations)
        prior = formula_prior(design, self.priors or {}) if design else FormulaPrior()
        shape = Regressions(slots, terms, tuple(sites), self.history, design, prior)
        vars(model)["regressions"] = shape
        return model

    @property
    def takes_covariates(self) -> bool:
        return True

    def require_protocol(self, columns: int, covariates: Covariates | None = None) -> None:
        """It has a target and rates of its own."""

    def labels(self) -> dict[str, list[str]]:
        found = {site: self.shape.labels(site) for site in self.shape.sites}
        for site, kind in product(self.shape.sites, ("fixed_labels", "varying_labels")):
            found |= self.shape.term_labels(site, kind)
        return found

    def inputs(self, observations: Observations, users: pd.Index) -> dict[str, PyTree]:
        shape = self.for_observations(observations).shape
        return {"calls": calls_of(observations.for_users(users), shape, timing_of(observations))}

    @threadpool_limits.wrap(1, "blas")  # on a busy machine its threads spin more than they work
    def target(
        self, observations: Observations, users: pd.Index, layout: Layout, cells: Cells
    ) -> CallTarget:
        model, timing = self.for_observations(observations), timing_of(observations)
        watched = People.after(observations.for_users(users[cells[0]]), timing)
        calls = self.inputs(observations, users)["calls"]
        return model.target_of(calls, first_calls(watched, model.shape, timing), cells[1])

    def target_of(
        self, calls: Mapping[str, Calls], first: FirstCalls, cell_arms: np.ndarray
    ) -> CallTarget:
        kind = WhitenedTarget if self.shape.varying_sites(ANSWER) else NormalTarget
        return kind.of_calls(self, calls, first, cell_arms)

    def conditionals(self) -> CallConditionals:
        return CallConditionals()

    def rates(self, observations: Observations, draws: Draws) -> CallRates:
        odds = self.for_observations(observations).odds
        return CallRates(observations, draws, odds, timing_of(observations))

    def odds(self, sites: Arrays) -> Odds:
        return Odds(self.shape, sites)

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
