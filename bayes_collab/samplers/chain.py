"""One chain: its state, and the draws that it keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import PyTree

from bayes_collab.models.blocks import Layout
from bayes_collab.models.sites import Arrays, Position
from bayes_collab.models.target import (
    Target,
    with_baselines,
)
from bayes_collab.samplers.particles import Particles
from bayes_collab.samplers.programs import Chunk, Programs
from bayes_collab.samplers.protocol import RETUNE_GAP
from bayes_collab.samplers.warmup import Window

_KEPT_VALUES = 2**25  # of per-user draws, over all chains: beyond this they are thinned
_FEWEST_KEPT = 4  # per chain
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class WarmStart:
    """Where each chain ended, unconstrained, with chains on the first axis."""

    shared: Arrays
    local: Arrays  # chains x users x ...
    calls: int  # how many the chains had seen
    particles: Particles | None = None

    def of_chain(self, index: int) -> Position:
        return Position(*jax.tree.map(lambda leaf: leaf[index], (self.shared, self.local)))


@dataclass
class _Lineage:
    """An unbroken stretch of a chain's draws."""

    end: Position | None = None  # None where it is the whole chain
    chunks: list[Chunk] = field(default_factory=list)


class Chain:
    def __init__(
        self,
        programs: Programs,
        target: Target,
        layout: Layout,
        rng: np.random.Generator,
        chains: int,
    ) -> None:
        self._programs, self._target, self._layout, self._rng = programs, target, layout, rng
        self.state, self.moments = programs.start(target, self._seed())
        values = sum(leaf.size for leaf in self.state.position.local.values())
        self._most_kept = max(2 * _FEWEST_KEPT, _KEPT_VALUES // max(1, chains * values))
        self._lineages = [_Lineage()]
        self._kept: list[Arrays] = []
        self._drawn, self._retuned, self.stride, self._chain_count = 0, 0, 1, chains

    def can_resume(self, warm: WarmStart) -> bool:
        """Not once arms were added, or the model or the number of chains has changed."""
        shared, local = self.state.position
        chains = self._chain_count
        wanted = (
            {name: (chains, *leaf.shape) for name, leaf in shared.items()},
            {name: (chains, *leaf.shape[2:]) for name, leaf in local.items()},
        )
        return wanted == (
            {name: leaf.shape for name, leaf in warm.shared.items()},
            {name: (len(leaf), *leaf.shape[2:]) for name, leaf in warm.local.items()},
        )

    def move_to(self, start: Position) -> None:
        position = moved(jax.device_get(self.state.position), start, self._layout)
        self.state = self.state._replace(position=jax.device_put(position))

    def branch(self, starts: list[Position]) -> None:
        """Share the draws between lineages from these points, which have only shared sites."""
        self._lineages = [_Lineage(jax.device_put(start)) for start in starts]

    def warm_up(self, windows: list[Window], tick: Callable[[int], None]) -> None:
        """Lineages share one tuning, which is learnt from several without moving them."""
        for index, window in enumerate(windows):
            # Any run of windows is spread evenly over the lineages.
            self._resume(self._lineages[int(index * _GOLDEN_RATIO % 1 * len(self._lineages))])
            if window.retunes:
                target = replace(self._target, power=jax.device_put(np.float32(window.power)))
                self.state, baselines = self._programs.retune(target, self.state)
                self._target = with_baselines(target, baselines)
            for size in self._sizes(window.draws):
                self._advance(size, window.rate)
                tick(size)

    def sample(self, draws: int, tick: Callable[[int], None]) -> None:
        count = len(self._lineages)
        shares = np.diff(np.arange(count + 1) * draws // count).tolist()
        for lineage, share in zip(self._lineages, shares, strict=True):
            self._resume(lineage)
            for size in self._sizes(share):
                self._retune_if_due()
                self._keep(jax.device_get(self._advance(size, 0)), size, lineage)
                tick(size)
            if lineage.end is not None:
                lineage.end = self.state.position

    def discard(self) -> None:
        self._lineages, self._kept = [_Lineage(each.end) for each in self._lineages], []
        self._drawn, self._retuned, self.stride = 0, 0, 1
        self.moments = jax.device_put(
            jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.moments)
        )

    def history(self) -> Chunk:
        chunks = [chunk for lineage in self._lineages for chunk in lineage.chunks]
        chunk = jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)
        return chunk._replace(local=stacked(self._kept))

    def _resume(self, lineage: _Lineage) -> None:
        if lineage.end is not None:
            self.state = self.state._replace(position=lineage.end)

    def _retune_if_due(self) -> None:
        gap = max(RETUNE_GAP, self._retuned // 2)  # each one changes less than the last
        if self._programs.retunes_while_sampling and self._drawn - self._retuned >= gap:
            self.state, _ = self._programs.retune(self._target, self.state)
            self._retuned = self._drawn

    def _advance(self, draws: int, rate: float) -> Chunk:
        seeds = self._seed(self._programs.chunk, 2)
        settings = np.int32(draws), np.float32(rate)
        self.state, self.moments, chunk = jax.block_until_ready(
            self._programs.advance(self._target, seeds, self.state, self.moments, *settings)
        )
        return chunk

    def _keep(self, chunk: Chunk, size: int, lineage: _Lineage) -> None:
        lineage.chunks.append(jax.tree.map(lambda leaf: leaf[:size], chunk._replace(local={})))
        for index in range(size):
            if self._drawn % self.stride == 0:
                local = {name: blocks[:, index] for name, blocks in chunk.local.items()}
                self._kept.append({name: self._layout.merge(x).copy() for name, x in local.items()})
                if len(self._kept) > self._most_kept:
                    self._kept, self.stride = self._kept[::2], 2 * self.stride
            self._drawn += 1

    def _sizes(self, draws: int) -> list[int]:
        chunk = self._programs.chunk
        return [min(chunk, draws - done) for done in range(0, draws, chunk)]

    def _seed(self, *shape: int) -> np.ndarray:
        return self._rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def moved(position: Position, start: Position, layout: Layout) -> Position:
    """`start` is not in blocks. A site or a later user that it lacks stays where it is."""
    shared, local = map(dict, position)
    for name, values in start.shared.items():
        shared[name] = values.astype(shared[name].dtype)
    for name, values in start.local.items():
        rows = layout.merge(local[name]).copy()
        rows[: len(values)] = values
        local[name] = layout.split(rows)
    return Position(shared, local)


def stacked(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
