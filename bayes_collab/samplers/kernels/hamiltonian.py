"""A Metropolis-corrected Hamiltonian move, for conditionals that have no closed form."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.conditionals import PerGroup, Points, Roots
from bayes_collab.models.distributions import normal_quantile

_DIVERGENT_LOSS = 1000.0  # of energy, as in Stan and NumPyro


class _Path(NamedTuple):
    point: Points
    momentum: Points
    first: PerGroup  # log densities
    last: PerGroup


def hamiltonian_move(
    key: PRNGKeyArray,
    point: Points,
    value_and_grad: Callable[[Points], tuple[PerGroup, Points]],
    log_step: PerGroup,
    steps: int,
    root: Roots | None = None,
    *,
    rate: Scalar,
    diverging: PyTree,
    acceptance_aim: float,
) -> tuple[Points, PerGroup]:
    """The `Move` that Gibbs hands to a model's conditionals. Step sizes adapt at `rate`.

    `diverging` is a JAX Ref, which is set if any group's path diverges. A returned flag would have
    to be carried out of every loop in every model's sweep.

    The step is jittered, so that a chain can leave a region that is stiffer than the one it was
    tuned in.
    """
    uniform = jax.random.uniform(key, (len(point) + 2, point.shape[1]), minval=1e-7)
    momentum = normal_quantile(uniform[2:])
    step = jnp.exp(log_step) * (0.4 + 0.9 * uniform[0])

    def scaled(axes: str, vectors: Points) -> Points:
        if root is None:
            return vectors
        return root.T * vectors if root.ndim == 2 else jnp.einsum(axes, root, vectors)

    def leapfrog(index: Array, path: _Path) -> _Path:
        """One loop body for every gradient, since each copy of it takes seconds to compile."""
        value, gradient = value_and_grad(path.point)
        force = scaled("gab,bg->ag", gradient)
        is_first, is_last = index == 0, index == steps
        moving = path.momentum + jnp.where(is_first | is_last, 0.5, 1) * step * force
        velocity = scaled("gab,ag->bg", moving)
        point = jnp.where(is_last, path.point, path.point + step * velocity)
        return _Path(point, moving, jnp.where(is_first, value, path.first), value)

    proposal, moving, before, after = jax.lax.fori_loop(
        0, steps + 1, leapfrog, _Path(point, momentum, jnp.zeros_like(step), jnp.zeros_like(step))
    )
    gain = after - before - (moving**2 - momentum**2).sum(axis=0) / 2
    acceptance = jnp.where(jnp.isnan(gain), 0, jnp.exp(jnp.minimum(gain, 0)))
    log_step += rate * (acceptance - acceptance_aim)
    diverging[...] = diverging[...] | ~(gain > -_DIVERGENT_LOSS).all()
    return jnp.where(uniform[1] < acceptance, proposal, point), log_step
