"""One driver for every sampler: chains on threads, warm-up, warm starts and extension."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from threadpoolctl import threadpool_limits

from bayes_collab.cores import cores
from bayes_collab.models.blocks import Layout
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Position
from bayes_collab.models.target import Target
from bayes_collab.progress import logged, stage
from bayes_collab.samplers.chain import Chain, WarmStart, stacked
from bayes_collab.samplers.importance import Approximation, ImportanceRun
from bayes_collab.samplers.kernels.tempering import Tempered
from bayes_collab.samplers.particles import Particles
from bayes_collab.samplers.peers import ALONE, Peers
from bayes_collab.samplers.programs import Programs, log_likelihoods
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.samplers.warmup import Window, cold_windows, lineage_windows, warm_windows


def started(sampler: Sampler, *arguments: Any, **options: Any) -> "Run | ImportanceRun":
    """Ready to sample. The arguments are those of `Run`."""
    if not isinstance(sampler, Approximation):
        return Run(sampler, *arguments, **options)
    unused = ("warm", "progress")  # an approximation starts afresh, and is soon done
    return ImportanceRun(sampler, *arguments, **{x: options[x] for x in options if x not in unused})


class Run:
    """The chains of one fit. `sample` may be called again, to extend them."""

    def __init__(
        self,
        sampler: Sampler,
        target: Target,
        layout: Layout,
        rng: np.random.Generator,
        *,
        calls: int,
        warm: WarmStart | None = None,
        starts: Sequence[Position] = (),
        peers: Peers = ALONE,
        progress: bool = False,
    ) -> None:
        """`starts` has a point for each chain. `warm` wins over it, if it suits the target.

        The `peers` share out the chains, so all must have the same target.
        """
        self._layout, self._calls, self._rng, self._show_progress = layout, calls, rng, progress
        self._target, self._peers, self._has_sampled = target, peers, False
        # The next round's sample is another, so its likelihood cannot reweight these draws.
        self._can_resample = sampler.can_temper(target.model) and not target.local.is_anchored
        self._particles: Particles | None = None
        self._make_chains(sampler)
        if warm is not None and all(chain.can_resume(warm) for chain in self._chains):
            starts = [warm.of_chain(index) for index in range(sampler.chains)]
            windows = warm_windows(sampler.warmup, 1 - warm.calls / max(calls, 1))
            if warm.particles is not None and self._can_resample and self._branch(warm.particles):
                windows = lineage_windows(sampler.warmup)
        elif starts:  # easing the likelihood in would forget them
            windows = warm_windows(sampler.warmup, 1)
        elif target.has_one_mode:
            windows = warm_windows(sampler.warmup, 0)
        else:
            windows = cold_windows(sampler.warmup, calls)
        self._begin(starts, windows)

    @property
    def can_temper(self) -> bool:
        """Whether `temper` may be called."""
        return self._sampler.can_temper(self._target.model)

    def temper(self) -> None:
        """Go on by parallel tempering, each chain from where it is. Draws so far are dropped."""
        self._go_on_with(Tempered.of(self._sampler))

    def shorten_steps(self) -> bool:
        """The same with smaller steps. Returns False, and changes nothing, if there are none."""
        if (sampler := self._sampler.with_smaller_steps()) is not None:
            self._go_on_with(sampler)
        return sampler is not None

    def sample(self, draws: int) -> Draws:
        """Add `draws` to each chain, and return all draws so far.

        An extension begins with a short warm-up, since stale tuning is a common cause of failure.
        """
        if self._has_sampled and not self.resampled_length:
            self._warm_up(warm_windows(self._sampler.warmup, 0), draws)
        self._has_sampled = True
        self._each(draws, lambda chain, tick: chain.sample(draws, tick))
        chunk = self._of_all([chain.history() for chain in self._chains])
        stride, moments = self._chains[0].stride, self._moments()
        return Draws(chunk.generated, chunk.statistics, chunk.shared, chunk.local, stride, *moments)

    def discard(self) -> None:
        """Count every draw so far as warm-up. Each chain goes on from where it is."""
        for chain in self._chains:
            chain.discard()

    def carry(self, draws: Draws, length: int) -> None:
        """Hand `draws` on to the next round, which should start with `length` draws a chain."""
        if self._can_resample:
            self._particles = Particles.of(draws, length)

    @property
    def has_particles(self) -> bool:
        """Whether `carry` has kept any draws."""
        return self._particles is not None

    def warm_start(self) -> WarmStart:
        ends = self._of_all([jax.device_get(chain.state.position) for chain in self._chains])
        local = {
            name: np.stack([self._layout.merge(blocks) for blocks in chains])
            for name, chains in ends.local.items()
        }
        return WarmStart(ends.shared, local, self._calls, self._particles)

    def _branch(self, particles: Particles) -> bool:
        """Start from the last round's draws, unless they no longer suit the posterior."""
        like = self._chains[0].state.position.shared  # a state may be saved in another precision
        shared = {name: x.astype(like[name].dtype) for name, x in particles.shared.items()}
        particles = replace(particles, shared=shared)
        starts = particles.resampled(log_likelihoods(self._target, shared), self._rng)
        if starts is None:
            return False
        for number, chain in zip(self._numbers, self._chains, strict=True):
            chain.branch(starts[number])
        self.resampled_length = particles.length
        return True

    def _go_on_with(self, sampler: Sampler) -> None:
        ends, old = self.warm_start(), self._sampler
        self._make_chains(sampler)
        self._begin([ends.of_chain(i) for i in range(old.chains)], warm_windows(old.warmup, 1))

    def _make_chains(self, sampler: Sampler) -> None:
        programs = Programs.of(sampler, self._target, progress=self._show_progress)
        self._sampler, target = sampler, jax.device_put(self._target)
        self.resampled_length = 0  # the draws that lineages ask for, where the chains have any
        self._numbers: list[int] = self._peers.own_chains(sampler.chains)
        self._chains: list[Chain] = [
            Chain(programs, target, self._layout, np.random.default_rng(seed), sampler.chains)
            for seed in self._rng.integers(2**63, size=sampler.chains)[self._numbers]
        ]

    def _of_all(self, own: list[PyTree]) -> PyTree:
        return jax.tree.map(lambda x: x[: self._sampler.chains], self._peers.joined(stacked(own)))

    def _begin(self, starts: Sequence[Position], windows: list[Window]) -> None:
        if starts:
            for number, chain in zip(self._numbers, self._chains, strict=True):
                chain.move_to(starts[number])
        self._warm_up(windows, max(self._sampler.draws, self.resampled_length))
        self._has_sampled = False

    def _warm_up(self, windows: list[Window], coming: int) -> None:
        """The time left includes the draws that are `coming` afterwards."""
        total = sum(window.draws for window in windows)
        self._each(total, lambda chain, tick: chain.warm_up(windows, tick), coming)

    def _moments(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        moments = [jax.device_get(chain.moments) for chain in self._chains]
        if moments[0].local is None:
            return None, None
        mean = np.asarray(sum(each.local[0] for each in moments)) / len(moments)
        variance = sum(x.local[1] / x.draws + (x.local[0] - mean) ** 2 for x in moments)
        variance = np.asarray(variance) / len(moments)
        return self._layout.merge(mean), self._layout.merge(variance)

    def _each(
        self,
        draws: int,
        work: Callable[[Chain, Callable[[int], None]], None],
        coming: int = 0,
    ) -> None:
        """XLA runs a chain on one core, so chains get threads."""
        total, stopped = (draws + coming) * len(self._chains), Event()
        with (
            (stage if self._show_progress else logged)("sampling", total, "draw") as bar,
            threadpool_limits(1, "blas"),  # its idle threads would spin on the other chains' cores
            ThreadPoolExecutor(cores()) as pool,
        ):

            def tick(done: int) -> None:
                if stopped.is_set():
                    raise KeyboardInterrupt
                bar.update(done)

            try:
                list(pool.map(lambda chain: work(chain, tick), self._chains))
            finally:
                stopped.set()
