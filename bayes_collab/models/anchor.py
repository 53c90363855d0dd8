"""How a sample of the users stands in for everyone, near a point where everyone was counted.

With r = a user's likelihood over its value at that point, everyone's log likelihood is

    the sum of (log r - (r - 1))  +  the sum of (r - 1)

The first terms are of second order and never positive, so a sample estimates their sum well, and
cannot overfit it. The second sum is nearly all slope, which one pass over everyone gives exactly.
Both depend on the sites only through users' likelihoods, so they follow a mixture's curved ridges
and ignore its labels, which a Taylor series in the sites would not.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

_LARGEST_LOG_RATIO = 3.0  # beyond it r grows along its tangent, so that nothing overflows

PerUser = Float[Array, "*blocks users"]


class Anchor(NamedTuple):
    """A user adds weight x log r - coefficient x (r - 1), where r - 1 is a control variate."""

    log_likelihood: PerUser  # at the point
    weight: PerUser  # how many users each one stands for
    coefficient: PerUser  # chosen so that the slope is everyone's

    @classmethod
    def of(cls, weights: np.ndarray) -> "Anchor":
        """With no point yet, so that each user's log likelihood is only multiplied."""
        fields: PyTree = np.array([0 * weights, weights, 0 * weights], np.float32)
        return cls(*fields)

    def terms(self, log_likelihood: PerUser) -> PerUser:
        log_ratio = log_likelihood - self.log_likelihood
        bounded = jnp.minimum(log_ratio, _LARGEST_LOG_RATIO)
        rise = jnp.expm1(bounded) + jnp.exp(_LARGEST_LOG_RATIO) * (log_ratio - bounded)
        return self.weight * log_ratio - self.coefficient * rise

    def for_scores(self) -> "Anchor":
        """One whose terms' gradients, once squared, add up to everyone's information."""
        return self._replace(
            weight=jnp.sqrt(self.weight), coefficient=jnp.zeros_like(self.coefficient)
        )
