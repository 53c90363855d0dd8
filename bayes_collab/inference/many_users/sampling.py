"""Draws about the mode of everyone's posterior, as narrow as can be shown to be sound."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from bayes_collab.inference.convergence import sample_briefly, sample_until_passed
from bayes_collab.inference.many_users.anchoring import AnchoredPosterior
from bayes_collab.inference.many_users.optimising import Mode
from bayes_collab.inference.monitoring import Monitor
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Arrays, Position
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.samplers.runner import started

_WARMUP_SHARE = 0.4  # the chains start in the bulk, and have only their steps to learn
_CHECKED_DRAWS = 4
_LEAST_MISFIT = 0.7  # below it, the draws are too narrow by more than 15%


def sample_anchored(
    posterior: AnchoredPosterior,
    sampler: Sampler,
    monitor: Monitor,
    rng: np.random.Generator,
    *,
    warm: WarmStart | None,
    starts: Sequence[Position],
    progress: bool,
) -> tuple[Draws, Verdict, WarmStart | None]:
    """A mixture's spare archetypes can leave ridges too thin to sample. The draws are then widened,
    by a power of the likelihood, at most until they are as wide as the sample's own posterior.
    """
    mode = posterior.highest_mode(*_starts(posterior, sampler, rng, warm, starts, progress))
    users = posterior.called
    least = min(1, len(posterior.users) / users)
    sampler = replace(sampler, warmup=round(_WARMUP_SHARE * sampler.warmup))
    # A mode that was still rising is not known well enough for the narrowest draws.
    for power in dict.fromkeys([1] * mode.has_converged + [least**0.5, least]):
        run = started(
            sampler,
            posterior.target(mode.shared, mode.found, power),
            posterior.layout,
            rng,
            calls=posterior.calls,
            starts=posterior.starts(mode.shared, power, sampler.chains, rng),
            peers=posterior.peers,
            progress=progress,
        )
        sample = sample_until_passed if power == least else sample_briefly
        draws, verdict = sample(run, sampler.draws, monitor)
        misfit = _misfit(posterior, mode, draws) if verdict.passed else np.nan
        # Draws that are too wide already are widened only if they fall further than wider ones.
        if _LEAST_MISFIT < misfit < max(2, least**-0.5):
            break
    verdict = replace(verdict, notes=(_note(posterior, power, misfit), *verdict.notes))
    draws = draws._replace(anchor=mode.shared, users=users, power=power)
    return draws, verdict, run.warm_start() if verdict.passed else None


def _starts(
    posterior: AnchoredPosterior,
    sampler: Sampler,
    rng: np.random.Generator,
    warm: WarmStart | None,
    starts: Sequence[Position],
    progress: bool,
) -> tuple[list[Arrays], Arrays | None]:
    """Where fresh chains on the sample alone get to, and where the last round ended.

    Even a warm round has one fresh chain, so that an early, poor mode is not kept for good.
    """

    def ends(chains: int) -> list[Arrays]:
        own, alone = replace(sampler, chains=chains), posterior.sample.alone()
        run = started(
            own,
            alone,
            posterior.layout,
            rng,
            calls=posterior.calls,
            starts=starts,
            peers=posterior.peers,
            progress=progress,
        )
        ended = run.warm_start()
        return [ended.of_chain(chain).shared for chain in range(chains)]

    fresh, earlier = ends(1 if warm else sampler.chains), warm.of_chain(0).shared if warm else {}
    is_warm = jax.tree.map(np.shape, earlier) == jax.tree.map(np.shape, fresh[0])
    if not posterior.peers.summed(np.array(int(not is_warm))):
        return fresh, posterior.peers.agreed(
            {n: x.astype(fresh[0][n].dtype) for n, x in earlier.items()}
        )
    more = sampler.chains - len(fresh)
    return fresh + (ends(more) if more else []), None


def _misfit(posterior: AnchoredPosterior, mode: Mode, draws: Draws) -> float:
    """How far everyone's log likelihood falls from the mode, over how far the sample said."""
    checked = np.linspace(0, np.prod(draws.shape) - 1, _CHECKED_DRAWS + 1).astype(int)[1:]
    exact, claimed, anchored = 0.0, 0.0, posterior.target(mode.shared, mode.found, 1)
    for at in zip(*np.unravel_index(checked, draws.shape), strict=True):
        shared = {name: x[at] for name, x in draws.shared.items()}
        exact += mode.found.log_likelihood - posterior.full_data.at(shared).log_likelihood
        claimed -= posterior.sample.rise(anchored, shared)
    # A small fall is lost in rounding, and does no harm.
    slack = _CHECKED_DRAWS * (1 + mode.found.rounding)
    return float(posterior.peers.agreed(np.float64((exact + slack) / (claimed + slack))))


def _note(posterior: AnchoredPosterior, power: float, misfit: float) -> str:
    users, size = posterior.called, len(posterior.users)
    note = (
        f"Approximation: all {users:,} users set the peak of the shared parameters' posterior, "
        f"and the chains explored that one mode through a weighted sample of {size:,}."
    )
    if power < 1:
        note += (
            f" The draws are as wide as if there were {power * users:,.0f} users, since narrower "
            "ones could not be relied on."
        )
    if np.isfinite(misfit):
        note += (
            f" At the draws, the exact likelihood fell {misfit:.1f} times as far as the sample's. "
            "Above 1, the draws are too wide."
        )
    return note
