"""A mixture in which routines say when a person answers, and reachability says whether."""

from dataclasses import KW_ONLY, dataclass
from types import ModuleType
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from pydantic import Field

from bayes_collab.errors import InputError
from bayes_collab.models.classes.likelihood import Classes
from bayes_collab.models.classes.model import ClassModel, sample_log_weights
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.distributions import EitherArray
from bayes_collab.models.hierarchical.conditionals import HierarchicalConditionals
from bayes_collab.models.priors import (
    ArmLogit,
    ArmLogitSd,
    Numbers,
    PerArchetype,
    PositivePair,
    PriorValues,
    Rank,
    positive_numbers,
    prior_by,
)

# The mean of sigmoid(Normal(m, s)) is close to sigmoid(m / sqrt(1 + 0.35 s^2)).
LOGIT_SCALING = 0.35
EDGE = 1e-4  # keeps every Beta's parameters above 0
_STATED_USERS = 20  # the least that the prior of `hard_to_reach` is worth


@dataclass(frozen=True)
class HierarchicalMixture(ClassModel):
    """Each user has one of `rank` routines, one level of reachability, and quirks of their own.

        b[j]   ~ Normal(mu, arm_spread)            how good arm j is for everyone
        w[c,j] ~ Normal(routines[c,j], routine_spread), centred over the population
        V[c,j] = sigmoid(b[j] sqrt(1 + 0.35 var(w[:,j])) + w[c,j])
        reach[l] falls evenly from reach_spread to -reach_spread
        user i: c ~ weights ~ Dirichlet(concentration), and l ~ levels
        theta[i,j] ~ Beta(kappa p, kappa (1 - p)), where p = V[c,j] + reach[l] room(V[c,j])

    room(V) is a smooth min(V, 1 - V), so reach scales a low rate, and a high rate's misses.

    The data set the three spreads and `kappa`, and so how much arms, routines and single users
    differ. The arguments of those names are their priors.

    Args:
        rank: The number of routines.
        levels: The shares of the levels of reachability, the most reachable first.
        hard_to_reach: `(share, factor)` puts about that share of users in one more level, where p
            is about factor V[c,j]. Both numbers are prior means, which the data can move.
        concentration: Of the routines' Dirichlet weights: one number, or one for each.
        arm_logit: An arm that has one has b[j] ~ Normal(arm_logit[j], arm_logit_sd[j]), and is not
            pooled with the others. A Series or dict is matched by arm id.
        arm_logit_sd: See `arm_logit`.
        routines: The prior means of w, routines x arms. A DataFrame or dict is matched by arm id.
        mu_sd: The prior sd of mu, the typical arm's log odds, whose prior mean is 0.
        arm_spread: A log-normal's median, and the sd of its log.
        routine_spread: The same.
        reach_spread: A Beta's two parameters.
        kappa: A log-normal's median, and the sd of its log.

    Example:
        >>> HierarchicalMixture(4, arm_logit={"evening": 0.5}).description
        'HierarchicalMixture of rank 4'
    """

    rank: Rank = 8
    _: KW_ONLY
    levels: Annotated[Numbers, positive_numbers(2, 16)] = (1, 1, 1)
    hard_to_reach: PositivePair | None = None
    concentration: PerArchetype = 2.0
    arm_logit: ArmLogit = None
    arm_logit_sd: ArmLogitSd = 0.5
    routines: Annotated[PriorValues, prior_by("arm", default=0.0, positive=False)] = 0.0
    mu_sd: Annotated[float, Field(gt=0)] = 1.5
    arm_spread: PositivePair = (0.5, 0.7)
    routine_spread: PositivePair = (0.5, 0.7)
    reach_spread: PositivePair = (2.0, 2.0)
    kappa: PositivePair = (20.0, 1.0)

    archetype_sites = ("size", "weights", "z", "V", "archetype_effect_z")
    has_levels = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hard_to_reach is not None and max(self.hard_to_reach) >= 1:
            raise InputError(
                f"hard_to_reach is a share and a factor below 1, not {self.hard_to_reach!r}"
            )

    def classes(self, arms: int) -> Classes:
        prior, xp = self.hyperparameters, self._xp
        mu = numpyro.sample("mu", dist.Normal(0.0, prior["mu_sd"]))
        arm_spread = numpyro.sample("arm_spread", self._log_normal("arm_spread"))
        routine_spread = numpyro.sample("routine_spread", self._log_normal("routine_spread"))
        reach_spread = numpyro.sample("reach_spread", dist.Beta(*prior["reach_spread"]))
        kappa = numpyro.sample("kappa", self._log_normal("kappa"))
        log_weights = sample_log_weights(prior["concentration"], self.rank)
        weights = jnp.exp(log_weights)

        given, given_sd = prior["arm_logit"][0], prior["arm_logit_sd"][0]
        b_mean = jnp.where(xp.isnan(given), mu, xp.nan_to_num(given))
        b_sd = jnp.where(xp.isnan(given), arm_spread, given_sd)
        with numpyro.plate("arm", arms, dim=-1):
            b = numpyro.sample("b", dist.Normal(b_mean, b_sd))
            with numpyro.plate("archetype", self.rank, dim=-2):
                w = prior["routines"] + routine_spread * numpyro.sample("z", dist.Normal())
                # Centring and scaling leave b alone to set each arm's mean, which the data pin
                # down. Otherwise chains must crawl along a thin curved ridge.
                w = w - weights @ w
                V = jax.nn.sigmoid(b * jnp.sqrt(1 + LOGIT_SCALING * weights @ w**2) + w)
                numpyro.deterministic("V", V)

        reach = reach_spread * np.linspace(1, -1, len(prior["levels"]))
        rates = V[:, None] + reach[:, None] * room(V)[:, None]
        log_shares = xp.log(prior["levels"] / prior["levels"].sum())
        if "hard_to_reach" in prior:
            share = numpyro.sample("hard_share", _beta_about(prior["hard_to_reach"][0]))
            factor = numpyro.sample("hard_factor", _beta_about(prior["hard_to_reach"][1]))
            rates = jnp.concatenate([rates, factor * V[:, None]], axis=1)
            log_shares = jnp.append(jnp.log1p(-share) + log_shares, jnp.log(share))
        log_shares, rates = log_weights[:, None] + log_shares, rates.reshape(-1, arms)
        return Classes(log_shares.ravel(), EDGE + (1 - 2 * EDGE) * rates, kappa)

    def loadings(self) -> dict[str, np.ndarray]:
        """Covariates shift the log odds of each routine, and tilt those of the levels."""
        tilt = np.linspace(1, -1, len(self.levels))
        tilt = tilt if self.hard_to_reach is None else np.append(tilt, -2)
        routines = np.eye(self.rank).repeat(len(tilt), axis=1)
        return {"archetype": routines, "reach": np.tile(tilt, self.rank)}

    def conditionals(self) -> Conditionals:
        return self._with_effects(HierarchicalConditionals(self._log_normal("routine_spread")))

    def anchored_conditionals(self) -> Conditionals:
        return self.conditionals()

    @property
    def _xp(self) -> ModuleType:
        """NumPy keeps constants out of the compiled code, but cannot take JAX's tracers."""
        is_traced = any(isinstance(x, jax.Array) for x in self.hyperparameters.values())
        return jnp if is_traced else np

    def _log_normal(self, name: str) -> dist.Distribution:
        median, log_sd = self.hyperparameters[name]
        return dist.LogNormal(self._xp.log(median), log_sd)


def room(rate: EitherArray) -> EitherArray:
    """How far reach may move a rate either way. Even moves keep the mean apart from the spread."""
    return rate * (1 - rate) * (rate**2 + (1 - rate) ** 2) ** -0.5


def _beta_about(mean: float) -> dist.Distribution:
    """Neither parameter is below 2, or a small stated share would not tell against none."""
    size = jnp.maximum(_STATED_USERS, 2 / jnp.minimum(mean, 1 - mean))
    return dist.Beta(size * mean, size * (1 - mean))
