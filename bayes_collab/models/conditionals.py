"""What a model gives the Gibbs sampler: how to update each block of its sites given the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Generic, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from bayes_collab.models.sites import Position
from bayes_collab.models.target import Target

TargetT = TypeVar("TargetT", bound=Target)

Points = Float[Array, "dimensions groups"]
PerGroup = Float[Array, " groups"]
Roots = Float[Array, "groups dimensions dimensions"] | Float[Array, "groups dimensions"]


class Move(Protocol):
    """The Metropolis-corrected move that Gibbs hands to a block with no closed form."""

    def __call__(
        self,
        key: PRNGKeyArray,
        point: Points,
        value_and_grad: Callable[[Points], tuple[PerGroup, Points]],
        log_step: PerGroup,
        steps: int,
        root: Roots | None = None,
    ) -> tuple[Points, PerGroup]:
        """Move each column of `point` on its own log density, by so many leapfrog `steps`.

        `root` is any R with R'R close to each group's covariance, or a diagonal R's diagonal.
        Returns the new points, and the log step sizes for next time, which change only in warm-up.
        """


class Conditionals(ABC, Generic[TargetT]):
    """A sweep that leaves the posterior exactly as it is. Only `sweep` has to be written.

    The tuning is any pytree, with whatever is per block of users under a field named `local`.
    """

    sweeps_per_draw: ClassVar[int] = 1

    @property
    def can_temper(self) -> bool:
        """Whether there are only shared sites, and a sweep is exact at any `target.power`."""
        return False

    def sweeps(self, target: TargetT) -> ArrayLike:
        """How many make the next draw."""
        return self.sweeps_per_draw

    def init(self, target: TargetT, position: Position) -> PyTree:
        """The first tuning. `retune` follows before any sweep."""
        return None

    def retune(self, target: TargetT, position: Position, tuning: PyTree) -> PyTree:
        """Costly tuning, done a few times during warm-up."""
        return tuning

    @abstractmethod
    def sweep(
        self, target: TargetT, key: PRNGKeyArray, position: Position, tuning: PyTree, move: Move
    ) -> tuple[Position, PyTree]:
        """Update every site once, with the likelihood raised to `target.power`."""


def blended(earlier: Array, latest: Array, weight: ArrayLike = 0.5) -> Array:
    """A running estimate of a precision. `earlier` is all zeros at first."""
    return jnp.where(earlier.any(), earlier + weight * (latest - earlier), latest)


def covariance_root(precision: Array) -> Array:
    """R with R'R = inverse(precision), for one matrix or a stack. A vector is a diagonal."""
    if precision.ndim == 1:
        return jax.lax.rsqrt(precision)
    factor = jnp.linalg.cholesky(precision)
    identity = jnp.broadcast_to(jnp.eye(precision.shape[-1]), precision.shape)
    return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
