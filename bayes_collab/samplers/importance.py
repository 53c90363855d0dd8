"""Draws from an approximation to the posterior, corrected by importance resampling."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from bayes_collab.errors import InputError
from bayes_collab.models.blocks import Layout
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Position, flattened
from bayes_collab.models.target import Target
from bayes_collab.samplers.chain import WarmStart, moved, stacked
from bayes_collab.samplers.flat_density import FlatDensity, Point, Points, Scored
from bayes_collab.samplers.peers import ALONE, Peers
from bayes_collab.samplers.protocol import Kernel, Sampler

LOG_RATIO = "log_importance_ratio"  # a statistic of the proposals, and not of the resampled draws
_MOST_VALUES = 2048
_NO_WEIGHT = 1e3  # a log ratio this far below the highest


class Proposal(Protocol):
    def draw(self, rng: np.random.Generator, count: int) -> tuple[Points, Float[np.ndarray, " n"]]:
        """Independent points, and their log densities, up to a constant of the sampler's."""


@dataclass(frozen=True, kw_only=True)
class Approximation(Sampler):
    """A sampler that fits a distribution to the posterior. It defines `fitted`, and no kernel.

    Each chain fits its own, from its own start, so that R-hat can still find separate modes.
    """

    is_exact = False
    caveat = (
        "They are resampled from an approximate posterior, and Pareto k judges it only where it "
        "has draws. Confirm results with an exact sampler."
    )

    @abstractmethod
    def fitted(self, density: FlatDensity, start: Point, rng: np.random.Generator) -> Proposal: ...

    def kernel(self, target: Target) -> Kernel:
        raise InputError(f"{type(self).__name__} is not a Markov chain, so it has no kernel")


class ImportanceRun:
    """What `Run` is to Markov chains. Every machine does all of it, and keeps the first's draws."""

    def __init__(
        self,
        sampler: Approximation,
        target: Target,
        layout: Layout,
        rng: np.random.Generator,
        *,
        calls: int,
        starts: Sequence[Position] = (),
        peers: Peers = ALONE,
    ) -> None:
        self._layout, self._calls, self._peers = layout, calls, peers
        self._density, self._rng = FlatDensity(target), np.random.default_rng(rng.integers(2**63))
        if self._density.size > _MOST_VALUES:
            raise InputError(
                f"{type(sampler).__name__} takes up to {_MOST_VALUES:,} values, and this model has "
                f"{self._density.size:,} with the users' own. Use the default sampler"
            )

        def fitted(chain: int) -> Proposal:
            start = self._density.start(self._rng)
            start = moved(start, starts[chain], layout) if starts else start
            return sampler.fitted(self._density, flattened(start), self._rng)

        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            own = [fitted(chain) for chain in range(1 if target.has_one_mode else sampler.chains)]
        self._proposals = own * (sampler.chains // len(own))
        self._scored: list[Scored] = []

    def sample(self, draws: int) -> Draws:
        """Add `draws` proposals to each chain, and resample all so far."""
        self._scored.append(
            self._peers.agreed(stacked([self._score(x, draws) for x in self._proposals]))
        )
        ratios, *rest = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *self._scored)
        is_finite = np.isfinite(ratios)
        least = ratios[is_finite].max() - _NO_WEIGHT if is_finite.any() else np.nan
        ratios = np.maximum(np.where(is_finite, ratios, least), least)
        picked = np.arange(len(ratios))[:, None], np.stack([_resampled(x) for x in ratios])
        generated, (shared, blocks) = jax.tree.map(lambda leaf: leaf[picked], rest)
        local = {
            name: np.moveaxis(self._layout.merge(np.moveaxis(x, (0, 1), (2, 3))), 0, 2)
            for name, x in blocks.items()
        }
        return Draws(generated, {LOG_RATIO: ratios}, shared, local)

    def warm_start(self) -> WarmStart:
        """One more proposal from each chain. Only shared sites are handed on."""
        ends = stacked([self._score(x, 1).position.shared for x in self._proposals])
        return WarmStart(self._peers.agreed({n: x[:, 0] for n, x in ends.items()}), {}, self._calls)

    def _score(self, proposal: Proposal, draws: int) -> Scored:
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            points, log_proposal = proposal.draw(self._rng, draws)
        scored = self._density.scored(points, self._rng)
        return scored._replace(log_density=scored.log_density - log_proposal)


def _resampled(log_ratios: Float[np.ndarray, " draws"]) -> np.ndarray:
    """Systematic, and so in order: copies are neighbours, and the gate's ESS allows for them.

    Weights are truncated as in Ionides (2008).
    """
    count = len(log_ratios)
    totals = np.minimum(softmax(np.nan_to_num(log_ratios)), count**-0.5).cumsum()
    return np.searchsorted(totals / totals[-1], (np.arange(count) + 0.5) / count)
