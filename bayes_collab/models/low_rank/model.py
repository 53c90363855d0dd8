"""The exponential-prior low-rank Bernoulli mixture of Dasgupta et al. (AAMAS 2025)."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.errors import InputError
from bayes_collab.models.archetypes import Archetypes
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.covariates import Design
from bayes_collab.models.distributions import BernoulliCounts, NegativeLogBeta
from bayes_collab.models.draws import Draws
from bayes_collab.models.effects_model import EffectsModel
from bayes_collab.models.low_rank.archetypes import BlendedArchetypes
from bayes_collab.models.low_rank.conditionals import LowRankConditionals, stretch
from bayes_collab.models.low_rank.quadrature import degree_for
from bayes_collab.models.low_rank.summed import SummedArchetypes, SummedBlends
from bayes_collab.models.priors import PriorByArm, PriorValues, Rank, prior_by, priors_of
from bayes_collab.models.protocol import CountTable
from bayes_collab.models.rates import Rates
from bayes_collab.models.sites import SOFTPLUS, USER_PLATE

LINKS = {"exp": lambda v: jnp.exp(-v), "sigmoid": jax.nn.sigmoid}
_COVERED_SHARE = 0.99  # of the users, whose number of calls the rule is chosen for


@dataclass(frozen=True)
class LowRankMixture(EffectsModel):
    """Each user is a blend of `rank` archetypes, and each archetype has a rate per arm.

        u[i,c] ~ Exponential(lam[i,c])       U[i,:] = softmax(u[i,:])
        v[c,j] ~ Exponential(alpha[c,j])     V[c,j] = exp(-v[c,j])
        reward(i,j) ~ Bernoulli((U V)[i,j])

    A prior given as a Series, dict or DataFrame is matched by user or arm id, and an id that it
    leaves out gets 1.

    Args:
        rank: The number of archetypes.
        lam: It broadcasts to users x archetypes.
        alpha: It broadcasts to archetypes x arms. V ~ Beta(alpha, 1).
        beta: Of the same shape. A value other than 1 makes V ~ Beta(alpha, beta).
        link: "sigmoid" takes V = sigmoid(v), the paper's equation 5, which keeps every rate above
            one half.

    Example:
        >>> from numpyro.infer import Predictive
        >>> prior = Predictive(LowRankMixture(rank=2), num_samples=5)
        >>> prior(jax.random.key(0), np.full((3, 2), 10))["theta"].shape
        (5, 3, 2)
    """

    rank: Rank = 4
    _: KW_ONLY
    lam: Annotated[PriorValues, prior_by("user")] = 1.0
    alpha: PriorByArm = 1.0
    beta: PriorByArm = 1.0
    link: Literal["exp", "sigmoid"] = "exp"

    most_exact_users = 16_384
    user_archetype_sites = ("u", "U")
    archetype_sites = ("v", "V", "archetype_effect_z")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.link == "sigmoid" and not self._is_exponential:
            raise InputError("beta applies to link='exp' only, where V ~ Beta(alpha, beta)")

    def __call__(
        self,
        trials: CountTable,
        successes: CountTable | None = None,
        covariates: Design | None = None,
        *,
        lam: Float[ArrayLike, " users #rank"] | None = None,
    ) -> None:
        users, arms = np.shape(trials)
        lam = self.hyperparameters["lam"] if lam is None else lam
        u_prior = dist.Exponential(lam).expand((users, self.rank)).to_event(1)
        V, offsets = self.sample_archetypes(arms), self.sample_offsets(covariates)

        with numpyro.plate(USER_PLATE, users):
            u = numpyro.sample("u", u_prior, infer={**SOFTPLUS})
            # The same as dividing lam, but u and the effects are then independent in the prior.
            u = u if offsets is None else u * stretch(offsets)
            U = numpyro.deterministic("U", jax.nn.softmax(u, axis=-1))
            theta = numpyro.deterministic("theta", U @ V)
            numpyro.sample("successes", BernoulliCounts(trials, theta).to_event(1), obs=successes)

    def sample_archetypes(self, arms: int) -> Float[Array, "rank arms"]:
        alpha, beta = self.hyperparameters["alpha"], self.hyperparameters["beta"]
        v_prior = dist.Exponential(alpha) if self._is_exponential else NegativeLogBeta(alpha, beta)
        with numpyro.plate("archetype", self.rank, dim=-2), numpyro.plate("arm", arms, dim=-1):
            v = numpyro.sample("v", v_prior, infer={**SOFTPLUS})
            return numpyro.deterministic("V", LINKS[self.link](v))

    def summed_out(self, observations: Observations) -> SummedBlends | None:
        """Where one rule of a fair size suits all the users."""
        if self.lam_is_per_user or observations.covariates is not None:
            return None
        calls = np.quantile(np.einsum("uc->u", observations.trials), _COVERED_SHARE)
        if (degree := degree_for(self.rank, calls)) is None:
            return None
        lam = np.broadcast_to(self.hyperparameters["lam"], (1, self.rank))[0]
        return SummedBlends(self.for_observations(observations), tuple(lam.tolist()), degree)

    @property
    def _is_exponential(self) -> bool:
        beta = self.hyperparameters["beta"]
        return isinstance(beta, np.ndarray) and bool((beta == 1).all())  # a tracer has no value

    @property
    def lam_is_per_user(self) -> bool:
        return priors_of(self)["lam"].is_per_user

    def loadings(self) -> dict[str, np.ndarray]:
        return {"archetype": np.eye(self.rank)}

    def require_protocol(self, columns: int, covariates: Covariates | None = None) -> None:
        """`__call__` is known to be sound."""

    def conditionals(self) -> Conditionals:
        prior = self.hyperparameters
        own = LowRankConditionals(prior["lam"], prior["alpha"], prior["beta"], LINKS[self.link])
        return self._with_effects(own)

    def rates(self, observations: Observations, draws: Draws) -> Rates:
        if draws.anchor and (summed := self.summed_out(observations)):
            return summed.rates(observations, draws)
        return super().rates(observations, draws)

    def archetypes(self, observations: Observations, draws: Draws) -> Archetypes:
        if draws.anchor and (summed := self.summed_out(observations)):
            return SummedArchetypes(summed.rates(observations, draws), draws.generated.shared)
        return BlendedArchetypes(super().rates(observations, draws), draws.generated.shared)
