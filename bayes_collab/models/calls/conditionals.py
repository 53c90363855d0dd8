"""Exact draws of the call model's weights, which form one block."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar
from scipy.special import ndtri

from bayes_collab.models.calls.target import NormalTarget
from bayes_collab.models.conditionals import Conditionals, Move
from bayes_collab.models.sites import Position

_BATCH, _LEAPFROG_STEPS = 30, 4
# A few proposals are far wider, or a chain could not leave a tail heavier than the normal's.
_WIDE_SHARE, _WIDTH = 0.02, 3.0


class Tuning(NamedTuple):
    """A ratio is the log of the posterior's density over the proposals'."""

    log_step: Float[Array, " 1"]
    proposals: Float[Array, "batch weights"]
    ratios: Float[Array, " batch"]
    used: Int[Array, ""]
    ratio: Scalar  # of the present point


@dataclass(frozen=True)
class CallConditionals(Conditionals[NormalTarget]):
    """Independence Metropolis from the normal approximation.

    Proposals do not depend on the present point, so one pass over the calls scores a batch of them.
    Where the approximation is poor, a Hamiltonian move in its metric follows.
    """

    def init(self, target: NormalTarget, position: Position) -> Tuning:
        size = target.normal.centre.size
        log_step, batch = jnp.full(1, -np.log(size) / 4, float), jnp.zeros((_BATCH, size))
        return Tuning(log_step, batch, batch[:, 0], jnp.int32(_BATCH), batch[0, 0])

    def retune(self, target: NormalTarget, position: Position, tuning: Tuning) -> Tuning:
        """The point may have been moved, so the next sweep scores it again."""
        return tuning._replace(used=jnp.int32(_BATCH))

    def sweep(
        self,
        target: NormalTarget,
        key: PRNGKeyArray,
        position: Position,
        tuning: Tuning,
        move: Move,
    ) -> tuple[Position, Tuning]:
        (point, unravel), normal = ravel_pytree(position.shared), target.normal
        keys = jax.random.split(key, 3)

        def log_density(point: Array) -> Scalar:
            shared = unravel(point)
            return target.log_prior(shared) + target.power * target.log_likelihood(shared)

        def ratio(point: Array) -> Scalar:
            gap = point - normal.centre
            square = gap @ normal.precision @ gap
            wide = np.log(_WIDE_SHARE / (1 - _WIDE_SHARE)) - len(point) * np.log(_WIDTH)
            return log_density(point) - jnp.logaddexp(-square / 2, wide - square / 2 / _WIDTH**2)

        def refilled() -> Tuning:
            noise = jax.random.normal(keys[0], (_BATCH, len(point) + 1))
            width = jnp.where(noise[:, :1] < float(ndtri(_WIDE_SHARE)), _WIDTH, 1)
            proposals = normal.centre + width * noise[:, 1:] @ normal.root
            ratios = jax.vmap(ratio)(jnp.concatenate([point[None], proposals]))
            return Tuning(tuning.log_step, proposals, ratios[1:], jnp.int32(0), ratios[0])

        tuning = jax.lax.cond(tuning.used == _BATCH, refilled, lambda: tuning)
        proposal, proposed = tuning.proposals[tuning.used], tuning.ratios[tuning.used]
        is_taken = jax.random.uniform(keys[1]) < jnp.exp(proposed - tuning.ratio)
        point, present = (
            jnp.where(is_taken, proposal, point),
            jnp.where(is_taken, proposed, tuning.ratio),
        )

        def value_and_grad(column: Array) -> tuple[Array, Array]:
            value, gradient = jax.value_and_grad(log_density)(column[:, 0])
            return value[None], gradient[:, None]

        log_step = tuning.log_step
        if target.is_far_from_normal:
            end, log_step = move(
                keys[2],
                point[:, None],
                value_and_grad,
                log_step,
                _LEAPFROG_STEPS,
                normal.root[None],
            )
            point, present = end[:, 0], ratio(end[:, 0])
        tuning = tuning._replace(log_step=log_step, used=tuning.used + 1, ratio=present)
        return Position(unravel(point), {}), tuning
