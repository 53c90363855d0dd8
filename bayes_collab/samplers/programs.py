"""The three compiled programs of a chain, the same for every sampler and model."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.stages import Lowered
from jaxtyping import Array, Float, PyTree, Scalar, UInt32

from bayes_collab.models.blocks import BLOCK_USERS, in_batches
from bayes_collab.models.draws import GeneratedQuantities
from bayes_collab.models.sites import Arrays, Position, Sites
from bayes_collab.models.target import (
    Target,
    ThetaByBlock,
    block_baselines,
)
from bayes_collab.samplers.compiling import QuickCompile, compiled, lowered, program_of
from bayes_collab.samplers.keys import Seed, key_of
from bayes_collab.samplers.protocol import Sampler, State

_LONGEST_CHUNK = 25  # draws between returns to Python
_CHUNK_VALUES = 2**20
_POINTS_A_CALL = 64
_FEW_CELLS = 2048  # up to here, where users sum out, a quick compile does not slow the draws


class Moments(NamedTuple):
    """Of theta, by block: the running mean and sum of squared deviations. None if not drawn."""

    draws: Scalar
    local: tuple[ThetaByBlock, ThetaByBlock] | None


class Chunk(NamedTuple):
    """Some draws, on the first axis; but `local` has them on its second, after the blocks."""

    generated: GeneratedQuantities
    statistics: dict[str, PyTree]
    shared: dict[str, PyTree]
    local: dict[str, PyTree]


class Programs(NamedTuple):
    start: Callable[..., tuple[State, Moments]]
    retune: Callable[..., tuple[State, Array]]  # also the target's new baselines
    advance: Callable[..., tuple[State, Moments, Chunk]]
    chunk: int
    retunes_while_sampling: bool

    @classmethod
    def of(cls, sampler: Sampler, target: Target, *, progress: bool = False) -> "Programs":
        sampler = replace(sampler, chains=1, warmup=0, draws=1)  # the code depends on none of these
        chunk = int(np.clip(_CHUNK_VALUES // target.local.capacity, 1, _LONGEST_CHUNK))

        def trace() -> Iterator[Lowered | QuickCompile]:
            seed, number, rate = np.zeros(2, np.uint32), np.int32(0), np.float32(0)
            state, moments = jax.eval_shape(partial(_start, sampler), target, seed)
            seeds = np.zeros((chunk, 2, 2), np.uint32)
            step = lowered(partial(_advance, sampler), target, seeds, state, moments, number, rate)
            is_small = 0 < np.size(target.local.data.inputs.get("trials", ())) <= _FEW_CELLS
            yield QuickCompile(step) if is_small and not state.position.local else step
            retune = lowered(partial(_retune, sampler), target, state)
            yield QuickCompile(retune) if target.local.capacity <= BLOCK_USERS else retune
            yield QuickCompile(lowered(partial(_start, sampler), target, seed))

        advance, retune, start = compiled(sampler, target, trace, progress=progress)
        return cls(start, retune, advance, chunk, sampler.retunes_while_sampling)


def log_likelihoods(target: Target, shared: Arrays) -> Float[np.ndarray, "chains draws"]:
    """What a draw would record at each of these points, for a model with only shared sites."""
    (chains, draws), target = next(iter(shared.values())).shape[:2], jax.device_put(target)

    def at(rows: np.ndarray) -> Array:
        points = {name: x[np.divmod(rows, draws)] for name, x in shared.items()}
        return program_of(_log_likelihoods, target, points)(target, points)

    return in_batches(at, chains * draws, _POINTS_A_CALL).reshape(chains, draws)


def _log_likelihoods(target: Target, points: Sites) -> Array:
    key = key_of(jnp.zeros(2, jnp.uint32))
    return jax.lax.map(lambda x: target.generate(key, Position(x, {}))[0].log_likelihood, points)


def _start(sampler: Sampler, target: Target, seed: Seed) -> tuple[State, Moments]:
    position = target.start(key_of(seed))
    # A kernel may start with Python's numbers.
    tuning = jax.tree.map(jnp.asarray, sampler.kernel(target).init(position))
    theta = jnp.zeros(target.local.data.inputs["trials"].shape) if target.draws_theta else None
    sums = None if theta is None else (theta, theta)
    return State(position, tuning), Moments(jnp.zeros(()), sums)


def _retune(sampler: Sampler, target: Target, state: State) -> tuple[State, Array]:
    tuning = sampler.kernel(target).retune(state)
    return state._replace(tuning=tuning), block_baselines(target, state.position)


def _advance(
    sampler: Sampler,
    target: Target,
    seeds: UInt32[Array, "draws 2 2"],
    state: State,
    moments: Moments,
    draws: Array,
    rate: Scalar,
) -> tuple[State, Moments, Chunk]:
    """Up to one draw per pair of `seeds`. How many is no part of the compiled code."""

    @jax.jit  # so that finding its shapes does not trace it a second time
    def draw(seeds: Array, state: State, moments: Moments) -> tuple[State, Moments, Chunk]:
        state, statistics = sampler.kernel(target).step(key_of(seeds[0]), state, rate)

        @jax.jit
        def generate(position: Position) -> tuple[GeneratedQuantities, Moments]:
            generated, theta = target.generate(key_of(seeds[1]), position)
            return generated, _updated(moments, theta)

        skipped = _zeros(generate.eval_shape(state.position)[0]), moments
        generated, moments = jax.lax.cond(rate > 0, lambda _: skipped, generate, state.position)
        return state, moments, Chunk(generated, statistics, *state.position)

    def record(index: Array, carry: tuple) -> tuple:
        state, moments, one = draw(seeds[index], *carry[:2])
        chunk = jax.tree.map(lambda kept, new: kept.at[index].set(new), carry[2], one)
        return state, moments, chunk

    empty = _zeros(draw.eval_shape(seeds[0], state, moments)[2], len(seeds))
    state, moments, chunk = jax.lax.fori_loop(0, draws, record, (state, moments, empty))
    local = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), chunk.local)
    return state, moments, chunk._replace(local=local)


def _zeros(shapes: PyTree, *leading: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape), leaf.dtype), shapes)


def _updated(moments: Moments, theta: ThetaByBlock | None) -> Moments:
    if moments.local is None or theta is None:
        return moments
    (mean, squares), draws = moments.local, moments.draws + 1
    moved = mean + (theta - mean) / draws
    return Moments(draws, (moved, squares + (theta - mean) * (theta - moved)))
