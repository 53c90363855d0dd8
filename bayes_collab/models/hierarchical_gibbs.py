"""Exact Gibbs sweeps for HierarchicalMixture, with every user summed out.

A sweep moves all shared sites together, then redraws `routine_spread` given the routines. With few
calls a user, drawing each user's class would hold the routines almost still.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from bayes_collab.models.distributions import log_gamma_draw
from bayes_collab.models.moves import blended, covariance_root, hamiltonian_move
from bayes_collab.models.protocol import Density, Position, Sites

_LEAPS = 12


class Tuning(NamedTuple):
    log_step: jax.Array
    precision: jax.Array
    root: jax.Array


@dataclass(frozen=True, eq=False)
class HierarchicalConditionals:
    spread_prior: dist.Distribution
    sweeps_per_draw: int = 1

    def start(self, density: Density, position: Position) -> Tuning:
        size = len(ravel_pytree(position.shared)[0])
        return Tuning(jnp.full(1, -1.3), jnp.zeros((size, size)), jnp.zeros((size, size)))

    def retune(self, density: Density, position: Position, tuning: Tuning) -> Tuning:
        precision = blended(tuning.precision, density.curvature(position))
        return Tuning(tuning.log_step, precision, covariance_root(precision))

    def sweep(
        self, density: Density, key: jax.Array, position: Position, tuning: Tuning, rate: jax.Array
    ) -> tuple[Position, Tuning]:
        move_key, spread_key = jax.random.split(key)
        point, unravel = ravel_pytree(position.shared)

        def value_and_grad(column: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, gradient = density.value_and_grad(Position(unravel(column[:, 0]), {}))
            return value[None], ravel_pytree(gradient.shared)[0][:, None]

        move = hamiltonian_move(
            move_key, point[:, None], value_and_grad, tuning.log_step, _LEAPS, tuning.root[None]
        )
        shared = self._redraw_spread(spread_key, unravel(move.point[:, 0]))
        return Position(shared, {}), tuning._replace(log_step=move.adapted(tuning.log_step, rate))

    def _redraw_spread(self, key: jax.Array, shared: Sites) -> Sites:
        """Rescale z against routine_spread, which leaves the likelihood as it is.

        The proposal is the exact conditional under a flat prior on the log, so only the true
        prior's ratio is left to accept on.
        """
        draw_key, accept_key = jax.random.split(key)
        z, log_spread = shared["z"], shared["routine_spread"]
        log_chi_square = jnp.log(2) + log_gamma_draw(draw_key, jnp.array(z.size / 2))
        shift = (jnp.log((z**2).sum()) - log_chi_square) / 2
        gain = self.spread_prior.log_prob(jnp.exp(log_spread + shift)) + shift
        gain -= self.spread_prior.log_prob(jnp.exp(log_spread))
        shift = jnp.where(jnp.log(jax.random.uniform(accept_key)) < gain, shift, 0)
        return shared | {"z": z * jnp.exp(-shift), "routine_spread": log_spread + shift}
