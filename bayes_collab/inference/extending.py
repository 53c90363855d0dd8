"""More draws for a finished fit, from where its chains ended."""

from dataclasses import replace
from zlib import crc32

import jax
import numpy as np

from bayes_collab.errors import InputError, require_whole
from bayes_collab.inference.convergence import SHORTENED, TEMPERED, needs_tempering
from bayes_collab.inference.many_users.anchoring import AnchoredPosterior
from bayes_collab.inference.monitoring import Monitor, cells_named, population_means
from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.inference.route import Route
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.blocks import Layout
from bayes_collab.models.draws import Draws
from bayes_collab.models.sites import Position
from bayes_collab.models.target import Cells, Target
from bayes_collab.samplers.runner import Run, started


def extended(
    fit: Fit, verdict: Verdict, draws: int | None = None, *, progress: bool = False
) -> tuple[Fit, Verdict]:
    """Add `draws` to each chain, or as many as it has, and judge them all again.

    If the new draws pass the gate only without the old ones, the old ones count as warm-up.
    """
    if draws is not None:
        require_whole("draws", draws, 1, 1_000_000)
    if not fit.monitored:  # the prior was sampled directly
        return fit, verdict
    if not fit.is_finite:
        raise InputError("these chains have draws that are not finite, so they cannot go on")
    if fit.draws.users > len(fit.table.users):
        raise InputError("other machines held some of this fit's users, so it cannot go on here")
    settings, (chains, length) = fit.settings, fit.draws.shape
    draws = draws or length
    cells = cells_named(fit.monitored, fit.table.arms)
    target, layout, calls = _posterior(fit, cells)
    run = started(
        replace(settings.sampler, chains=chains),
        target,
        layout,
        np.random.default_rng([fit.seed or 0, _fingerprint(fit.draws)]),
        calls=calls,
        starts=[_last_position(fit.draws, chain) for chain in range(chains)],
        progress=progress,
    )
    # Plain draws would not keep up the pace of tempered ones.
    growth = 1 if "swap_acceptance" in fit.draws.statistics else 1 + draws / length
    cures = []
    if isinstance(run, Run):
        has_diverged = verdict.diagnosis == "divergences" or SHORTENED in verdict.notes
        if has_diverged and run.shorten_steps():
            cures.append(SHORTENED)
        if needs_tempering(run, verdict, settings.gate, growth):
            run.temper()
            cures.append(TEMPERED)
    is_sample = len(fit.fitted_users) < len(fit.table.users)
    means = population_means(
        settings, fit.observations, is_sample=is_sample, is_anchored=bool(fit.draws.anchor)
    )
    monitor, added = Monitor.of(settings, fit.table.arms, cells, means), run.sample(draws)
    kept = _joined(fit.draws, added)
    latest = monitor.judge(kept)
    if not latest.passed and (alone := monitor.judge(added)).passed:
        kept, latest = added, alone
    kept = kept._replace(anchor=fit.draws.anchor, users=fit.draws.users, power=fit.draws.power)
    notes = tuple(dict.fromkeys((*latest.notes, *verdict.notes, *cures)))
    return replace(fit, draws=kept, monitored=monitor.quantities(kept)), replace(
        latest, notes=notes
    )


def _posterior(fit: Fit, cells: Cells) -> tuple[Target, Layout, int]:
    """The target that the fit sampled, its layout, and the number of calls in it."""
    settings, observations, anchor = fit.settings, fit.observations, fit.draws.anchor
    route = Route.of(settings, observations)
    if anchor and route.kind == "anchored":
        posterior = AnchoredPosterior(settings.model, observations, route, lambda _: cells)
        anchored = posterior.target(anchor, posterior.full_data.at(anchor), fit.draws.power)
        return anchored, posterior.layout, posterior.calls
    fitted = route.fitted(observations)
    layout = Layout.of(len(fitted.users))
    target = settings.model.target(observations, fitted.users, layout, cells)
    return target, layout, int(fitted.trials.sum())


def _fingerprint(draws: Draws) -> int:
    """Differs after each extension, so that no two of them use the same random numbers."""
    return crc32(draws.generated.log_likelihood.tobytes())


def _last_position(draws: Draws, chain: int) -> Position:
    """The last draw whose per-user sites were kept."""
    shared = {name: x[chain, :: draws.stride][-1] for name, x in draws.shared.items()}
    return Position(shared, {name: x[chain, -1] for name, x in draws.local.items()})


def _joined(first: Draws, second: Draws) -> Draws:
    # Strides are powers of 2. A few draws may go, so that the second part begins on the stride.
    stride = max(first.stride, second.stride)
    if stride > first.shape[1]:
        return second
    length = first.shape[1] - first.shape[1] % stride

    def both(early: np.ndarray, late: np.ndarray) -> np.ndarray:
        return np.concatenate([early[:, :length], late], axis=1)

    local = {
        name: np.concatenate(
            [
                early[:, : length // first.stride : stride // first.stride],
                second.local[name][:, :: stride // second.stride],
            ],
            axis=1,
        )
        for name, early in first.local.items()
    }
    common = [name for name in first.statistics if name in second.statistics]
    statistics = {name: both(first.statistics[name], second.statistics[name]) for name in common}
    generated, shared = jax.tree.map(
        both, (first.generated, first.shared), (second.generated, second.shared)
    )
    return Draws(generated, statistics, shared, local, stride, *_pooled_moments(first, second))


def _pooled_moments(first: Draws, second: Draws) -> tuple[np.ndarray | None, np.ndarray | None]:
    if first.mean is None or second.mean is None:
        return None, None
    assert first.variance is not None and second.variance is not None
    share, gap = second.shape[1] / (first.shape[1] + second.shape[1]), second.mean - first.mean
    within = (1 - share) * first.variance + share * second.variance
    return first.mean + share * gap, within + share * (1 - share) * gap**2
