"""Exact Gibbs sweeps for LowRankMixture: every user given V, then every arm given U.

Each call's archetype is summed out, not drawn. Drawing it would make V conjugate, but it costs a
random number per call, and ties V to the last assignment so that it moves in small steps. Both
conditionals are sampled by Metropolis-corrected moves, for all users or all arms at once.

Points are x = softplus^-1(u) and y = softplus^-1(v). Arrays have users or arms last, because XLA
vectorises along the last axis.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import softmax
from jaxtyping import Array, Float, PRNGKeyArray

from bayes_collab.models.conditionals import Conditionals, Move, blended, covariance_root
from bayes_collab.models.distributions import bernoulli_log_likelihood, inside, softplus
from bayes_collab.models.sites import Position
from bayes_collab.models.target import Block, Target

_USER_LEAPFROG_STEPS = 3
_ARM_LEAPFROG_STEPS = 3
_REACH = 3.0  # in log odds
# Annealing is slowed until it costs as much as for so many users, so a large log pays nothing.
_SLOWED_USERS, _MOST_SLOWING = 1024, 8


class PerBlock(NamedTuple):
    log_step: Float[Array, "blocks users"]
    baseline: Float[Array, "blocks arms"]  # taken off the log likelihood, so that sums keep digits


class Tuning(NamedTuple):
    local: PerBlock
    log_step: Float[Array, " arms"]
    precision: Float[Array, "arms rank rank"]  # of y given U
    root: Float[Array, "arms rank rank"]


@dataclass(frozen=True, eq=False)
class LowRankConditionals(Conditionals[Target]):
    lam: Float[np.ndarray, "1 #rank"]
    alpha: Float[np.ndarray, "#rank #arms"]
    beta: Float[np.ndarray, "#rank #arms"]
    link: Callable[[Array], Array]

    sweeps_per_draw = 2

    def sweeps(self, target: Target) -> Array:
        """More while the likelihood is eased in, as a hurried chain can freeze in a rare mode."""
        slowing = jnp.clip(_SLOWED_USERS // target.local.capacity, 1, _MOST_SLOWING)
        return self.sweeps_per_draw * jnp.where(target.power < 1, slowing, 1)

    def init(self, target: Target, position: Position) -> Tuning:
        rank, arms = position.shared["v"].shape
        blocks, users, _ = position.local["u"].shape
        zeros = jnp.zeros((arms, rank, rank))
        per_block = PerBlock(jnp.full((blocks, users), -0.3), jnp.zeros((blocks, arms)))
        return Tuning(per_block, jnp.full(arms, -0.5), zeros, zeros)

    def retune(self, target: Target, position: Position, tuning: Tuning) -> Tuning:
        y = position.shared["v"]
        # From a flat tail a path soon reaches steeper ground, and would diverge there.
        inner = y - jnp.clip(y, -_REACH, _REACH)
        V, slope = self._rates(y), jax.jvp(self._rates, (inner,), (jnp.ones_like(y),))[1]

        def visit(_: Array, block: Block, x: Array) -> tuple[Array, Array]:
            U = _blends(x.T, block)
            theta = inside(V.T @ U)
            weight = target.power * block.inputs["trials"].T / (theta * (1 - theta))
            information = jnp.einsum("ji,cdi->jcd", weight, U[:, None] * U)
            return _log_likelihood(target, block, U, V, axis=1), information

        baseline, information = target.local.map(visit, None, position.local["u"])
        prior = jnp.broadcast_to(self.alpha * self.beta / (self.alpha + self.beta + 1), y.shape)
        precision = information * slope.T[:, :, None] * slope.T[:, None]
        precision += prior.T[:, :, None] * jnp.eye(len(y))
        precision = blended(tuning.precision, precision)
        local = tuning.local._replace(baseline=baseline)
        return Tuning(local, tuning.log_step, precision, covariance_root(precision))

    def sweep(
        self, target: Target, key: PRNGKeyArray, position: Position, tuning: Tuning, move: Move
    ) -> tuple[Position, Tuning]:
        user_key, arm_key = jax.random.split(key)
        y = position.shared["v"]

        def move_users(key: PRNGKeyArray, block: Block, carried: tuple) -> tuple[tuple, None]:
            x, log_step = carried
            lam = jnp.asarray(block.inputs.get("lam", self.lam)).T

            def log_density(x: Array) -> Array:
                U = _blends(x, block)
                log_likelihood = _log_likelihood(target, block, U, V, axis=0)
                return self.user_log_prior(x, lam) + log_likelihood

            x, log_step = move(
                key, x.T, _each_with_grad(log_density), log_step, _USER_LEAPFROG_STEPS
            )
            return (x.T, log_step, _blends(x, block)), None

        V = self._rates(y)
        carried = (position.local["u"], tuning.local.log_step)
        (x, user_log_step, U), _ = target.local.map(move_users, user_key, carried)

        def arms_given_users(y: Array) -> tuple[Array, Array]:
            def visit(_: Array, block: Block, carried: tuple) -> tuple[None, tuple]:
                U, baseline = carried
                return None, _each_with_grad(
                    lambda y: _log_likelihood(target, block, U, self._rates(y), axis=1) - baseline
                )(y)

            _, likelihood = target.local.map(visit, None, (U, tuning.local.baseline))
            return jax.tree.map(jnp.add, likelihood, _each_with_grad(self._arm_log_prior)(y))

        y, log_step = move(
            arm_key, y, arms_given_users, tuning.log_step, _ARM_LEAPFROG_STEPS, tuning.root
        )
        local = tuning.local._replace(log_step=user_log_step)
        return Position({"v": y}, {"u": x}), tuning._replace(local=local, log_step=log_step)

    def user_log_prior(self, x: Array, lam: Array) -> Array:
        """Exponential(lam) on u, times du/dx = exp(x - u)."""
        return (x - (lam + 1) * softplus(x)).sum(axis=0)

    def _arm_log_prior(self, y: Array) -> Array:
        """exp(-v) = sigmoid(-y) is Beta(alpha, beta), whichever link then turns v into V."""
        return (self.beta * y - (self.alpha + self.beta) * softplus(y)).sum(axis=0)

    def _rates(self, y: Array) -> Array:
        return self.link(softplus(y))


def stretch(offsets: Array) -> Array:
    """What covariates divide lam by. It is at most e^3, since softmax(u) soon saturates."""
    return jnp.exp(3 * jnp.tanh(offsets / 3))


def _blends(x: Float[Array, "rank users"], block: Block) -> Float[Array, "rank users"]:
    offsets, u = block.inputs.get("covariates"), softplus(x)
    return softmax(u if offsets is None else u * stretch(offsets.T), axis=0)


def _log_likelihood(
    target: Target,
    block: Block,
    U: Float[Array, "rank users"],
    V: Float[Array, "rank arms"],
    axis: int,
) -> Array:
    """Arms x users, summed over `axis`: by a product, or XLA would take the logarithms slowly."""
    trials, successes = block.inputs["trials"].T, block.inputs["successes"].T
    cells = bernoulli_log_likelihood(trials, successes, V.T @ U)
    return jnp.tensordot(cells, jnp.full(cells.shape[axis], target.power), (axis, 0))


def _each_with_grad(
    log_densities: Callable[[Array], Array],
) -> Callable[[Array], tuple[Array, Array]]:
    def value_and_grad(point: Array) -> tuple[Array, Array]:
        values, pullback = jax.vjp(log_densities, point)
        return values, pullback(jnp.ones_like(values))[0]

    return value_and_grad
