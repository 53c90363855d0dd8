"""A Metropolis-corrected Hamiltonian move, for conditionals that have no closed form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# High, because tuning flatters a step: its metric was fitted to where the chain then was.
_TARGET_ACCEPTANCE = 0.8


class Move(NamedTuple):
    point: jax.Array
    acceptance: jax.Array

    def adapted(self, log_step: jax.Array, rate: jax.Array) -> jax.Array:
        """The next log step size. A `rate` of 0 leaves it as it is."""
        return log_step + rate * (self.acceptance - _TARGET_ACCEPTANCE)


class _Path(NamedTuple):
    point: jax.Array
    momentum: jax.Array
    first: jax.Array  # log densities
    last: jax.Array


def hamiltonian_move(
    key: jax.Array,
    point: jax.Array,
    value_and_grad: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    log_step: jax.Array,
    leaps: int,
    root: jax.Array | None = None,
) -> Move:
    """Move each column of `point`, dimensions x groups, on its own log density.

    `value_and_grad` gives a log density per group. `root`, groups x dimensions x dimensions, is
    any R with R'R close to each group's covariance. The step is jittered, so that a chain can
    leave a region that is stiffer than the one it was tuned in.
    """
    uniform = jax.random.uniform(key, (len(point) + 2, point.shape[1]), minval=1e-7)
    momentum = jnp.sqrt(2) * jax.lax.erf_inv(2 * uniform[2:] - 1)
    step = jnp.exp(log_step) * (0.4 + 0.9 * uniform[0])

    def leap(index: jax.Array, path: _Path) -> _Path:
        """One loop body for every gradient, since each copy of it takes seconds to compile."""
        value, gradient = value_and_grad(path.point)
        force = gradient if root is None else jnp.einsum("gab,bg->ag", root, gradient)
        is_first, is_last = index == 0, index == leaps
        moving = path.momentum + jnp.where(is_first | is_last, 0.5, 1) * step * force
        velocity = moving if root is None else jnp.einsum("gab,ag->bg", root, moving)
        point = jnp.where(is_last, path.point, path.point + step * velocity)
        return _Path(point, moving, jnp.where(is_first, value, path.first), value)

    proposal, moving, before, after = jax.lax.fori_loop(
        0, leaps + 1, leap, _Path(point, momentum, jnp.zeros_like(step), jnp.zeros_like(step))
    )
    gain = after - before - (moving**2 - momentum**2).sum(axis=0) / 2
    acceptance = jnp.where(jnp.isnan(gain), 0, jnp.exp(jnp.minimum(gain, 0)))
    return Move(jnp.where(uniform[1] < acceptance, proposal, point), acceptance)


def blended(earlier: jax.Array, latest: jax.Array, weight: Any = 0.5) -> jax.Array:
    """A running estimate of a precision. `earlier` is all zeros at first."""
    return jnp.where(earlier.any(), earlier + weight * (latest - earlier), latest)


def covariance_root(precision: jax.Array) -> jax.Array:
    """R with R'R = inverse(precision), over any leading axes."""
    factor = jnp.linalg.cholesky(precision)
    identity = jnp.broadcast_to(jnp.eye(precision.shape[-1]), precision.shape)
    return jax.scipy.linalg.solve_triangular(factor, identity, lower=True)
