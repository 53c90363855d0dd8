"""Stochastic gradient Langevin dynamics, on any model.

A step adds eps/2 times the preconditioned gradient, and noise. A minibatch is a block of whole
users, whose own gradients are therefore exact. The noise of each step is the average of two
successive Normal(0, eps) draws (Leimkuhler and Matthews, 2013): that removes the first-order bias
of the spread at no cost, and so allows far larger steps.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray, Scalar
from pydantic import Field

from bayes_collab.models.sites import Position, Sites
from bayes_collab.models.target import Block, Target, take_block
from bayes_collab.samplers.protocol import (
    RETUNE_GAP,
    Kernel,
    Length,
    Sampler,
    State,
    Statistics,
    Warmup,
)
from bayes_collab.samplers.scaling import Scaling, learnt

_LONGEST_DRIFT = 3.0  # in posterior sds, or 1 if that is longer; it binds only far from the bulk

Users = tuple[Sites, Sites, Sites]  # their values, precisions and last noise


class Noise(NamedTuple):
    """The last step's normal draws."""

    shared: Float[Array, " shared"]
    local: Sites


class Tuning(NamedTuple):
    scaling: Scaling
    noise: Noise
    draws: Scalar  # since warm-up


@dataclass(frozen=True, kw_only=True)
class SGLD(Sampler):
    """Approximate: its bias shrinks with `step`, which is relative to the posterior's own scale.

    Args:
        scheme: "full" moves a block's users and the shared sites together. "alternating" moves all
            blocks with the shared sites fixed, and then the shared sites.
        step: The step size.
        passes: How many passes over all the users make one draw.

    Example:
        >>> SGLD(scheme="alternating").step
        0.8
    """

    warmup: Warmup = 150
    draws: Length = 150
    scheme: Literal["full", "alternating"] = "full"
    step: Annotated[float, Field(ge=1e-6, le=2)] = 0.8
    passes: Annotated[int, Field(ge=1, le=10_000)] = 8

    is_exact = False
    # No rejection guards a step, so a preconditioner that suits only where warm-up ended would
    # make steps unstable elsewhere. It follows the mean curvature, and so changes less and less.
    retunes_while_sampling = True

    def kernel(self, target: Target) -> Kernel:
        def init(position: Position) -> Tuning:
            noise = Noise(ravel_pytree(position.shared)[0], position.local)
            no_noise = jax.tree.map(jnp.zeros_like, noise)
            return Tuning(Scaling.start(target, position), no_noise, jnp.zeros(()))

        def retune(state: State) -> Tuning:
            scaling, noise, draws = state.tuning
            weight = 1 / (2 + draws / RETUNE_GAP)
            return Tuning(scaling.retuned(target, state.position, weight), noise, draws)

        return Kernel(partial(self._draw, target), init, retune)

    def _draw(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar
    ) -> tuple[State, Statistics]:
        is_full = self.scheme == "full"
        move = self._full_step if is_full else self._alternating_step
        blocks = len(target.local.number) if is_full else 1
        # Were every draw to end on the same block, all would lean towards that block's users.
        first = jax.random.randint(jax.random.fold_in(key, 2**31 - 1), (), 0, blocks)

        def advance(index: Array, state: State) -> State:
            block = (first + index) % blocks
            return move(target, jax.random.fold_in(key, index), state, rate / 32, block)

        position, tuning = jax.lax.fori_loop(0, self.passes * blocks, advance, state)
        return State(position, tuning._replace(draws=tuning.draws + (rate == 0))), {}

    def _full_step(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar, index: Array
    ) -> State:
        """The paper's Algorithm 2. As there, the step shrinks as the number of batches grows."""
        shared, blocks = state.position.shared, len(target.local.number)
        at = index if blocks > 1 else 0
        block, number, users = take_block(
            (target.local.data, target.local.number, _users_of(state)), at
        )
        by_shared, by_local = jax.grad(target.log_users, (0, 1))(shared, users[0], block)
        moved = self._move_users(jax.random.fold_in(key, number), users, by_local, rate)
        users = jax.tree.map(lambda old, new: old.at[at].set(new), _users_of(state), moved)
        estimate = jax.tree.map(lambda leaf: blocks * leaf, by_shared)
        return self._move_shared(target, key, state, users, estimate, self.step / blocks)

    def _alternating_step(
        self, target: Target, key: PRNGKeyArray, state: State, rate: Scalar, _: Array
    ) -> State:
        """The paper's Algorithm 3."""
        shared = state.position.shared

        def visit(key: PRNGKeyArray, block: Block, users: Users) -> tuple[Users, Sites]:
            by_local = jax.grad(target.log_users, 1)(shared, users[0], block)
            users = self._move_users(key, users, by_local, rate)
            return users, jax.grad(target.log_users)(shared, users[0], block)

        users, by_shared = target.local.map(visit, key, _users_of(state))
        return self._move_shared(target, key, state, users, by_shared, self.step)

    def _move_users(self, key: PRNGKeyArray, users: Users, gradient: Sites, rate: Scalar) -> Users:
        local, precision, noise = (dict(sites) for sites in users)
        for number, name in enumerate(sorted(local)):
            precision[name] = learnt(precision[name], gradient[name], rate)
            sd = jax.lax.rsqrt(precision[name])
            limit = jnp.maximum(_LONGEST_DRIFT * sd, 1)
            drift = jnp.clip(self.step / 2 * sd**2 * gradient[name], -limit, limit)
            fresh = jax.random.normal(jax.random.fold_in(key, number), (sd.size,)).reshape(sd.shape)
            local[name] += drift + sd * self._shake(self.step, noise[name], fresh)
            noise[name] = fresh
        return local, precision, noise

    def _move_shared(
        self,
        target: Target,
        key: PRNGKeyArray,
        state: State,
        users: Users,
        by_users: Sites,
        step: float,
    ) -> State:
        scaling, noise, draws = state.tuning
        step *= target.safe_share
        point, unravel = ravel_pytree(state.position.shared)
        by_prior = jax.grad(target.log_prior)(state.position.shared)
        gradient = ravel_pytree(by_prior)[0] + ravel_pytree(by_users)[0]
        drift = step / 2 * scaling.shared_move(scaling.shared_force(gradient))
        limit = jnp.maximum(_LONGEST_DRIFT * scaling.shared_sds, 1)
        drift /= jnp.max(jnp.abs(drift) / limit, initial=1)
        # No block has this number, so the shared noise is independent of every block's.
        fresh = jax.random.normal(jax.random.fold_in(key, 2**31 - 1), point.shape)
        point += drift + scaling.shared_move(self._shake(step, noise.shared, fresh))
        local, precision, local_noise = users
        tuning = Tuning(scaling._replace(local=precision), Noise(fresh, local_noise), draws)
        return State(Position(unravel(point), local), tuning)

    def _shake(self, step: float, last: Array, fresh: Array) -> Array:
        return step**0.5 * (last + fresh) / 2


def _users_of(state: State) -> Users:
    return state.position.local, state.tuning.scaling.local, state.tuning.noise.local
