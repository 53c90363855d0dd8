"""The preconditioner of the gradient samplers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from bayes_collab.models.conditionals import blended, covariance_root
from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import (
    LEAST_CURVATURE,
    Metric,
    Target,
    empty_metric,
)


class Scaling(NamedTuple):
    """Precisions: a metric for the shared sites, and one number for each per-user value."""

    local: Sites
    precision: Metric
    root: Metric

    @classmethod
    def start(cls, target: Target, position: Position) -> "Scaling":
        zeros = empty_metric(target, position)
        return cls(jax.tree.map(jnp.ones_like, position.local), zeros, zeros)

    def retuned(self, target: Target, position: Position, weight: ArrayLike = 0.5) -> "Scaling":
        if not self.precision.size:
            return self
        precision = blended(self.precision, target.metric(position), weight)
        return Scaling(self.local, precision, covariance_root(precision))

    def shared_move(self, offset: Array) -> Array:
        """From coordinates in which the metric is the identity."""
        return offset * self.root if self.root.ndim == 1 else offset @ self.root

    def shared_force(self, gradient: Array) -> Array:
        """A gradient, in those coordinates."""
        return self.root * gradient if self.root.ndim == 1 else self.root @ gradient

    @property
    def shared_sds(self) -> Array:
        return self.root if self.root.ndim == 1 else jnp.linalg.norm(self.root, axis=0)


def learnt(precision: Array, gradient: Array, rate: Array) -> Array:
    """A per-user precision, after one more gradient.

    In equilibrium the mean squared gradient equals the mean curvature. The cap stops one wild
    gradient, early in warm-up, from freezing a user.
    """
    square = jnp.minimum(jnp.nan_to_num(gradient**2), 20 * precision)
    return jnp.maximum(precision + rate * (square - precision), LEAST_CURVATURE)
