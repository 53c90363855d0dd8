"""Exact draws of the call model's weights, which form one block."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray, Scalar

from bayes_collab.models.calls.target import CallTarget
from bayes_collab.models.conditionals import Conditionals, Move
from bayes_collab.models.sites import Position

_BATCH, _TRIED, _LEAPS = 32, 2, 4  # proposals scored at once, and tried in a sweep
_TOLERABLE_MISFIT, _RARELY = 1.5, 0.03


class Tuning(NamedTuple):
    """A ratio is the log of the posterior's density over the normal approximation's."""

    log_step: Float[Array, " 1"]
    proposals: Float[Array, "batch weights"]
    ratios: Float[Array, " batch"]
    used: Int[Array, ""]
    ratio: Scalar  # of the present point


@dataclass(frozen=True)
class CallConditionals(Conditionals[CallTarget]):
    """Independence Metropolis from the normal approximation, and a Hamiltonian move in its metric.

    Proposals do not depend on the present point, so one pass over the calls scores a batch of them.
    The move is made in every sweep where the approximation is poor. Elsewhere it is made now and
    then, since only it can leave a tail that is heavier than the normal's.
    """

    def init(self, target: CallTarget, position: Position) -> Tuning:
        size = target.normal.centre.size
        log_step, batch = jnp.full(1, -np.log(size) / 4, float), jnp.zeros((_BATCH, size))
        return Tuning(log_step, batch, batch[:, 0], jnp.int32(_BATCH), batch[0, 0])

    def retune(self, target: CallTarget, position: Position, tuning: Tuning) -> Tuning:
        """The point may have been moved, so the next sweep scores it again."""
        return tuning._replace(used=jnp.int32(_BATCH))

    def sweep(
        self, target: CallTarget, key: PRNGKeyArray, position: Position, tuning: Tuning, move: Move
    ) -> tuple[Position, Tuning]:
        (point, unravel), normal = ravel_pytree(position.shared), target.normal
        keys = jax.random.split(key, 3)

        def log_density(point: Array) -> Scalar:
            shared = unravel(point)
            return target.log_prior(shared) + target.power * target.log_likelihood(shared)

        def ratio(point: Array) -> Scalar:
            gap = point - normal.centre
            return log_density(point) + gap @ normal.precision @ gap / 2

        def refilled() -> Tuning:
            noise = jax.random.normal(keys[0], (_BATCH * len(point),)).reshape(_BATCH, -1)
            proposals = normal.centre + noise @ normal.root
            ratios = jax.vmap(ratio)(jnp.concatenate([point[None], proposals]))
            return Tuning(tuning.log_step, proposals, ratios[1:], jnp.int32(0), ratios[0])

        tuning = jax.lax.cond(tuning.used + _TRIED > _BATCH, refilled, lambda: tuning)
        luck, present = jax.random.uniform(keys[1], (_TRIED + 1,)), tuning.ratio
        for tried in range(_TRIED):
            proposal, proposed = (x[tuning.used + tried] for x in (tuning.proposals, tuning.ratios))
            is_taken = luck[tried] < jnp.exp(proposed - present)
            point, present = (
                jnp.where(is_taken, proposal, point),
                jnp.where(is_taken, proposed, present),
            )
        tuning = tuning._replace(used=tuning.used + _TRIED, ratio=present)

        def value_and_grad(column: Array) -> tuple[Array, Array]:
            value, gradient = jax.value_and_grad(log_density)(column[:, 0])
            return value[None], gradient[:, None]

        def moved() -> tuple[Array, Tuning]:
            start, root = point[:, None], normal.root[None]
            end, log_step = move(keys[2], start, value_and_grad, tuning.log_step, _LEAPS, root)
            return end[:, 0], tuning._replace(log_step=log_step, ratio=ratio(end[:, 0]))

        is_due = (normal.misfit > _TOLERABLE_MISFIT) | (luck[-1] < _RARELY)
        point, tuning = jax.lax.cond(is_due, moved, lambda: (point, tuning))
        return Position(unravel(point), {}), tuning
