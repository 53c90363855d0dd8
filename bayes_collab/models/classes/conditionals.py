"""Gibbs sweeps for any class model that is known only by its density: one block of all sites."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from bayes_collab.models.classes.target import ClassTarget
from bayes_collab.models.conditionals import Conditionals, Move, blended, covariance_root
from bayes_collab.models.sites import Position
from bayes_collab.models.target import empty_metric

_LEAPFROG_STEPS = 7


class Tuning(NamedTuple):
    log_step: Float[Array, " 1"]
    precision: Float[Array, "shared shared"]
    root: Float[Array, "shared shared"]


class OneBlock(Conditionals[ClassTarget]):
    def init(self, target: ClassTarget, position: Position) -> Tuning:
        empty = empty_metric(target, position)
        return Tuning(jnp.full(1, -1.3), empty, empty)

    def retune(self, target: ClassTarget, position: Position, tuning: Tuning) -> Tuning:
        precision = blended(tuning.precision, target.metric(position))
        return Tuning(tuning.log_step, precision, covariance_root(precision))

    def sweep(
        self, target: ClassTarget, key: PRNGKeyArray, position: Position, tuning: Tuning, move: Move
    ) -> tuple[Position, Tuning]:
        point, unravel = ravel_pytree(position.shared)

        def value_and_grad(column: Array) -> tuple[Array, Array]:
            value, gradient = target.value_and_grad(Position(unravel(column[:, 0]), {}))
            return value[None], ravel_pytree(gradient.shared)[0][:, None]

        moved, log_step = move(
            key, point[:, None], value_and_grad, tuning.log_step, _LEAPFROG_STEPS, tuning.root[None]
        )
        return Position(unravel(moved[:, 0]), {}), tuning._replace(log_step=log_step)
