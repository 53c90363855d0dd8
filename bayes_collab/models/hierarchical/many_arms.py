"""Coordinates for many arms, in which b and z are about standard normal given the other sites.

Hundreds of arms pin mu and the two spreads down far more tightly than the calls do, so in the
model's own coordinates those would hardly move. Here a diagonal metric is enough. Any change of
coordinates leaves the sampler exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Scalar

from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.conditionals import blended
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import LEAST_CURVATURE, Metric

# Given every z, routine_spread is far narrower than it is along their ridge. Steps are short in so
# many dimensions anyway, so one stiff direction costs nothing.
_RIDGE_SHARE = 0.25

PerArm = Float[Array, " columns"]


class Standardising(NamedTuple):
    """An arm's log likelihood is taken to be evidence x b - information x b^2 / 2."""

    information: PerArm
    evidence: PerArm
    is_pooled: PerArm  # 0 for an arm with a prior of its own, whose b is left as it is
    routine_information: PerArm  # about a typical routine's log odds

    def applied(self, shared: Sites) -> Sites:
        mean, sd = self._b(shared)
        return shared | {"b": (shared["b"] - mean) / sd, "z": shared["z"] / self._z_sd(shared)}

    def undone(self, moved: Sites) -> tuple[Sites, Scalar]:
        """Also the log Jacobian."""
        (mean, sd), z_sd = self._b(moved), self._z_sd(moved)
        log_jacobian = (jnp.log(sd) + len(moved["z"]) * jnp.log(z_sd)).sum()
        return moved | {"b": mean + sd * moved["b"], "z": z_sd * moved["z"]}, log_jacobian

    def retuned(
        self, target: ClassTarget, position: Position, weight: Scalar
    ) -> tuple["Standardising", Metric]:
        """Also the latest diagonal metric in the new coordinates."""
        shared, unravel = position.shared, ravel_pytree(position.shared)[1]
        slope, information = map(unravel, target.score_sums(position))
        typical = jnp.expm1(jnp.log1p(information["z"]).mean(axis=0))
        latest = (
            information["b"],
            information["b"] * shared["b"] + slope["b"],
            _is_pooled(target, shared),
            typical * jnp.exp(-2 * shared["routine_spread"]),
        )
        new = Standardising._make(blended(*pair, weight) for pair in zip(self, latest, strict=True))
        precision = new.precision(shared, information, unravel(target.prior_precision(shared)))
        return new, ravel_pytree(precision)[0]

    def precision(self, shared: Sites, information: Sites, prior: Sites) -> Sites:
        precision = jax.tree.map(jnp.add, information, prior)
        inverse = self.is_pooled * jnp.exp(-2 * shared["arm_spread"])
        learnt = self.is_pooled * self.information * self._b(shared)[1] ** 2
        # Their own priors, without the part that comes from b's.
        of_mu = prior["mu"] - inverse.sum()
        of_spread = prior["arm_spread"] - 2 * inverse @ (shared["b"] - shared["mu"]) ** 2
        left = self._z_sd(shared) ** 2
        given_z = (shared["z"] ** 2 * (left**2 * information["z"] + 2 * (1 - left) ** 2)).sum()
        return precision | {
            "b": jnp.where(self.is_pooled, 1, precision["b"]),
            "mu": jnp.maximum(of_mu, LEAST_CURVATURE) + learnt @ inverse,
            "arm_spread": jnp.maximum(of_spread, LEAST_CURVATURE) + learnt @ learnt,
            # Routines trade places as a chain moves, so each gets some of the others' stiffness.
            "z": (1 + left * precision["z"]) / 2,
            "routine_spread": prior["routine_spread"] + _RIDGE_SHARE * given_z,
        }

    def _b(self, sites: Sites) -> tuple[PerArm, PerArm]:
        """Its mean and sd."""
        inverse = jnp.exp(-2 * sites["arm_spread"])
        variance = 1 / (self.information + inverse)
        mean = variance * (self.evidence + inverse * sites["mu"])
        return self.is_pooled * mean, jnp.where(self.is_pooled, jnp.sqrt(variance), 1)

    def _z_sd(self, sites: Sites) -> PerArm:
        return jax.lax.rsqrt(1 + self.routine_information * jnp.exp(2 * sites["routine_spread"]))


def _is_pooled(target: ClassTarget, shared: Sites) -> PerArm:
    def prior_slope(mu: Scalar) -> PerArm:
        return jax.grad(target.log_prior)(shared | {"mu": mu})["b"]

    coupling = jax.jvp(prior_slope, (shared["mu"],), (jnp.ones_like(shared["mu"]),))[1]
    return (coupling != 0).astype(float)
