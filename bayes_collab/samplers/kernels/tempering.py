"""Parallel tempering, which carries a chain between modes that its own moves cannot leave.

A chain becomes a ladder of replicas, each with the likelihood raised to a lower power than the
last. Neighbours exchange powers by a Metropolis rule, even and odd pairs in turn, and the replica
with a power of 1 gives the draw. A ladder starts from its own chain's point and meets no other
ladder, so chains can only come to agree by really crossing between the modes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Scalar

from bayes_collab.models.sites import Position
from bayes_collab.models.target import (
    Target,
    block_baselines,
    with_baselines,
)
from bayes_collab.samplers.protocol import Kernel, Sampler, State, Statistics

_REPLICAS = 5
# The log of the ratio between neighbouring powers is tuned until this share of swaps is accepted.
_SWAP_ACCEPTANCE = 0.3
_FIRST_GAP, _WIDEST_GAP = 0.2, 1.0
_GAP_RATE = 0.25


class Ladder(NamedTuple):
    replicas: State  # stacked; each keeps its own tuning, which suits its own labels
    rungs: Int[Array, " replicas"]  # a replica's power is exp(-gap x its rung)
    gap: Scalar
    parity: Int[Array, ""]
    has_started: Bool[Array, ""]


@dataclass(frozen=True, kw_only=True)
class Tempered(Sampler):
    """Runs `sampler` at several powers. Its steps must be exact for any `target.power`."""

    sampler: Sampler

    @classmethod
    def of(cls, sampler: Sampler) -> Self:
        """With the lengths moved outside, since compiled code is shared by equal samplers."""
        inner = replace(sampler, chains=1, warmup=0, draws=1)
        return cls(sampler=inner, chains=sampler.chains, warmup=sampler.warmup, draws=sampler.draws)

    def with_smaller_steps(self) -> "Tempered | None":
        inner = self.sampler.with_smaller_steps()
        return None if inner is None else replace(self, sampler=inner)

    def kernel(self, target: Target) -> Kernel:
        cold = self.sampler.kernel(target)

        def init(position: Position) -> Ladder:
            replicas = _repeated(State(position, cold.init(position)))
            gap, parity = jnp.float32(_FIRST_GAP), jnp.int32(0)
            return Ladder(replicas, jnp.arange(_REPLICAS), gap, parity, jnp.array(False))

        def retune(state: State) -> Ladder:
            ladder = state.tuning
            positions = jax.tree.map(  # the runner may have moved the chain since `init`
                lambda own, first: jnp.where(ladder.has_started, own, first),
                ladder.replicas.position,
                state.position,
            )
            tunings = jax.lax.map(cold.retune, State(positions, ladder.replicas.tuning))
            return ladder._replace(replicas=State(positions, tunings), has_started=jnp.array(True))

        def step(key: PRNGKeyArray, state: State, rate: Scalar) -> tuple[State, Statistics]:
            ladder = state.tuning
            powers = jnp.exp(-ladder.gap * jnp.arange(_REPLICAS))

            def move(part: tuple[Array, State]) -> tuple[State, Scalar, Statistics]:
                rung, replica = part
                heated = replace(target, power=target.power * powers[rung])
                heated = with_baselines(heated, target.local.baseline * powers[rung])
                own_key = jax.random.fold_in(key, rung)
                replica, statistics = self.sampler.kernel(heated).step(own_key, replica, rate)
                by_block = block_baselines(target, replica.position) - target.local.baseline
                return replica, by_block.sum(), statistics

            replicas, log_likelihood, statistics = jax.lax.map(
                move, (ladder.rungs, ladder.replicas)
            )
            swap_key = jax.random.fold_in(key, _REPLICAS)
            rungs, acceptance = _swapped(swap_key, ladder, powers, log_likelihood)
            gap = ladder.gap * jnp.exp(_GAP_RATE * rate * (acceptance - _SWAP_ACCEPTANCE))
            gap = jnp.minimum(gap, _WIDEST_GAP).astype(jnp.float32)
            position = jax.tree.map(lambda leaf: leaf[rungs.argmin()], replicas.position)
            ladder = Ladder(replicas, rungs, gap, 1 - ladder.parity, ladder.has_started)
            own = jax.tree.map(lambda leaf: leaf[state.tuning.rungs.argmin()], statistics)
            return State(position, ladder), own | {"swap_acceptance": acceptance}

        return Kernel(step, init, retune)


def _swapped(
    key: PRNGKeyArray,
    ladder: Ladder,
    powers: Float[Array, " rungs"],
    log_likelihood: Float[Array, " replicas"],
) -> tuple[Int[Array, " replicas"], Scalar]:
    """Each replica's new rung, and the mean chance of a swap between neighbours."""
    gain = -jnp.diff(powers) * jnp.diff(log_likelihood[jnp.argsort(ladder.rungs)])
    chance = jnp.exp(jnp.minimum(gain, 0))
    is_turn = jnp.arange(len(chance)) % 2 == ladder.parity
    swaps = (is_turn & (jax.random.uniform(key, chance.shape) < chance)).astype(int)
    shift = jnp.pad(swaps, (0, 1)) - jnp.pad(swaps, (1, 0))
    return ladder.rungs + shift[ladder.rungs], chance.mean()


def _repeated(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (_REPLICAS, *jnp.shape(leaf))), tree)
