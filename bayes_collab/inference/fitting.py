"""From counts to a posterior that has been through the gate."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import checked, require_same_spelling
from bayes_collab.data.ids import located
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.errors import InputError
from bayes_collab.inference.convergence import sample_until_passed
from bayes_collab.inference.everyone.peaks import Peaks
from bayes_collab.inference.everyone.pooling import joined_rows, on_common_scales
from bayes_collab.inference.everyone.sampling import sample_everyone
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.monitoring import Monitor, monitored_cells
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.settings import FitSettings, sampled_rows
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.blocks import Layout
from bayes_collab.models.default import chosen_model
from bayes_collab.models.draws import Draws
from bayes_collab.models.regression.target import RegressionTarget, Sums
from bayes_collab.models.sites import Position
from bayes_collab.models.tracing import NumPyroModel, unconstrain
from bayes_collab.progress import shown
from bayes_collab.samplers import exchange, machines
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.samplers.runner import Run

NO_DATA = "There are no observations yet, so the prior was sampled directly."

StartingValues = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]]


def fit(
    log: pd.DataFrame | Counts,
    *,
    covariates: pd.DataFrame | None = None,
    model: NumPyroModel | None = None,
    sampler: Sampler | None = None,
    gate: Gate | None = None,
    goal: str = "pickup",
    max_users: int | None = None,
    init: StartingValues | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Posterior:
    """Sample the posterior of a model, and check that the chains have converged.

    Args:
        log: A row a call, with the columns `user`, `arm` and `reward`, as from `read_log`.
        covariates: Numbers and categories, indexed by user. Gaps and missing users are allowed.
        model: A built-in model or a NumPyro function. The default is CallRegression if calls are
            retried or close together, and else HierarchicalMixture. The verdict says which and why.
        sampler: The default is Gibbs, or NUTS for a model that has no conditionals.
        gate: The convergence check. The default is `Gate()`.
        goal: With "engagement", the posterior is of the log's `engaged` column, which is fitted
            beside pick-up.
        max_users: By default everyone informs the shared sites, through an approximation once
            there are several thousand users. CallRegression takes whole users at random beyond
            about 200,000 calls. A number fits them exactly, on a random sample of at
            most so many users. The verdict states either approximation.
        init: Starting values by site, on their natural scales: one dict for all the chains, or a
            list with one for each. A site that is left out starts at random.
        seed: The same seed gives the same draws.
        progress: Whether to show progress bars.

    Returns:
        The posterior, with the gate's `verdict`. If the gate fails, this warns and still returns
        it, unless the gate's `on_fail` is "raise".

    Example:
        >>> log = pd.DataFrame({"user": [1, 1, 2], "arm": ["am", "pm", "am"], "reward": [1, 0, 1]})
        >>> fit(log).mean().shape  # doctest: +SKIP
        (2, 2)
    """
    rng, settings = seeded(seed), FitSettings.of(model, sampler, gate, goal, max_users)
    counts = Counts.of(log)
    if not len(counts.arms):
        raise InputError("the log has no rows, so there are no arms to fit")
    if covariates is not None:
        covariates = checked(covariates)
        if len(counts.users) and (located(covariates.index, counts.users) < 0).all():
            require_same_spelling(covariates.index, counts.users)
            raise InputError(
                f"none of the log's users, such as {counts.users.tolist()[0]!r}, is in the index "
                "of covariates. Index them by user, with set_index"
            )
    ordered = None
    if settings.model.reads_order and isinstance(log, pd.DataFrame):
        ordered = OrderedCalls.of_log(log, counts.users, counts.arms)
    posterior, _ = fit_counts(
        settings, counts, rng, covariates=covariates, ordered=ordered, init=init, progress=progress
    )
    settings.gate.enforce(posterior.verdict, "Use this posterior for diagnosis only.")
    return Posterior(replace(posterior.fit, seed=int(seed)), posterior.verdict)


def fit_counts(
    settings: FitSettings,
    counts: Counts,
    rng: np.random.Generator,
    *,
    covariates: pd.DataFrame | None = None,
    ordered: OrderedCalls | None = None,
    had_retries: bool = False,
    is_calendar: bool = False,
    **options: Any,
) -> tuple[Posterior, WarmStart | None]:
    """Pick the model, and fit it. `had_retries` and `is_calendar` are as in `chosen_model`."""
    observations = replace(Observations.of(counts, settings.goal, covariates), ordered=ordered)
    summed = exchange.summed if exchange.OWN_USERS.is_set() else np.asarray
    if exchange.OWN_USERS.is_set():
        observations = on_common_scales(observations)
    model, reason, has_retries = chosen_model(
        settings.model,
        observations,
        had_retries=had_retries,
        is_calendar=is_calendar,
        summed=summed,
    )
    chosen = replace(settings, model=model)
    posterior, ended = fit_observations(chosen, model.prepared(observations), rng, **options)
    why = () if reason is None else (f"The default model is {type(model).__name__}, as {reason}.",)
    verdict = replace(posterior.verdict, notes=(*posterior.verdict.notes, *why))
    fitted = replace(posterior.fit, asked=settings.model, has_retries=has_retries)
    return Posterior(fitted, verdict), ended


def fit_observations(
    settings: FitSettings,
    observations: Observations,
    rng: np.random.Generator,
    *,
    warm: WarmStart | None = None,
    init: StartingValues | None = None,
    progress: bool = False,
) -> tuple[Posterior, WarmStart | None]:
    """A posterior, whether or not it passed the gate, and where the next chains should start."""
    settings.model_for(observations)  # refuses a model that does not suit them
    if not observations.trials.any():
        fitted, ended = Fit.of_prior(settings, observations, rng), None
        verdict = Verdict(passed=True, reasons=(NO_DATA,))
    elif settings.model.reads_order:
        (fitted, verdict), ended = _fit_in_order(settings, observations, rng, init, progress), None
    elif size := settings.sample_size(observations):
        with shown() if progress else nullcontext():
            fitted, verdict, ended = _fit_everyone(
                settings, observations, size, rng, warm, init, progress
            )
    else:
        fitted, verdict, ended = _fit_exactly(settings, observations, rng, warm, init, progress)
    notes = (*verdict.notes, *settings.model.notes(observations))
    return Posterior(fitted, replace(verdict, notes=notes)), ended


def _fit_exactly(
    settings: FitSettings,
    observations: Observations,
    rng: np.random.Generator,
    warm: WarmStart | None,
    init: StartingValues | None,
    progress: bool,
) -> tuple[Fit, Verdict, WarmStart | None]:
    """On everyone, or on a random sample of whole users."""
    fitted = settings.fitted_users(observations)
    layout = Layout.of(len(fitted.users), machines.count())
    cells = monitored_cells(fitted.trials.shape, rng)
    target = settings.model.target(observations, fitted.users, layout, cells)
    starts = [] if init is None else _starts(init, settings, observations, fitted.users)
    calls = int(fitted.trials.sum())
    run = Run(
        settings.sampler,
        target,
        layout,
        rng,
        calls=calls,
        warm=warm,
        starts=starts,
        progress=progress,
    )
    monitor = Monitor.of(settings, fitted.arms, cells)
    draws, verdict, ended = _sample(run, settings, monitor)
    verdict = _noting_sample(verdict, len(fitted.users), len(observations.users))
    return Fit(settings, observations, draws, monitor.quantities(draws)), verdict, ended


@machines.sharing_out_chains()
def _fit_in_order(
    settings: FitSettings,
    observations: Observations,
    rng: np.random.Generator,
    init: StartingValues | None,
    progress: bool,
) -> tuple[Fit, Verdict]:
    """Machines with users of their own pool a sample of them, and all fit that."""
    rng = np.random.default_rng(exchange.agreed(rng.integers(2**63, size=1)))
    if not exchange.OWN_USERS.is_set():
        return _fit_exactly(settings, observations, rng, None, init, progress)[:2]
    own = len(observations.users)
    users, calls = exchange.summed(np.array([own, len(observations.ordered or ())]))
    share = settings.max_users / users if settings.max_users else settings.model.most_calls / calls
    pooled = joined_rows(replace(observations, timing=None), sampled_rows(own, ceil(share * own)))
    whole = replace(settings, max_users=len(pooled.users))
    fitted, verdict, _ = _fit_exactly(
        whole, settings.model.prepared(pooled), rng, None, init, progress
    )
    observations = replace(observations, timing=fitted.observations.timing)
    fitted = Fit(settings, observations, fitted.draws._replace(users=int(users)), fitted.monitored)
    return fitted, _noting_sample(verdict, len(pooled.users), users)


def _noting_sample(verdict: Verdict, fitted: int, users: int) -> Verdict:
    note = (
        f"Approximation: the shared parameters were fitted on a random {fitted:,} of the "
        f"{users:,} users. Each user's own rates use all of their calls."
    )
    return replace(verdict, notes=(note, *verdict.notes)) if fitted < users else verdict


def _fit_everyone(
    settings: FitSettings,
    observations: Observations,
    size: int,
    rng: np.random.Generator,
    warm: WarmStart | None,
    init: StartingValues | None,
    progress: bool,
) -> tuple[Fit, Verdict, WarmStart | None]:
    peaks = Peaks(settings.model, observations, size, partial(monitored_cells, rng=rng))
    monitor = Monitor.of(settings, observations.table.arms, peaks.cells)
    starts = [] if init is None else _starts(init, settings, observations, peaks.users)
    draws, verdict, ended = sample_everyone(
        peaks, settings.sampler, monitor, rng, warm=warm, starts=starts, progress=progress
    )
    return Fit(settings, observations, draws, monitor.quantities(draws)), verdict, ended


def fit_regression(
    settings: FitSettings,
    sums: Sums,
    arms: pd.Index,
    rng: np.random.Generator,
    *,
    warm: WarmStart | None = None,
) -> tuple[Draws, Verdict, WarmStart | None]:
    """The same for a LowRankRegression, which has features in place of users."""
    cells = monitored_cells(sums.moment.shape, rng)
    target = RegressionTarget.of_sums(settings.model, sums, cells)
    run = Run(settings.sampler, target, Layout.of(0), rng, calls=int(sums.pulls), warm=warm)
    names = [f"B[{arms[arm]}, {feature}]" for arm, feature in zip(*cells, strict=True)]
    return _sample(run, settings, Monitor(settings.gate, [], names))


def _sample(
    run: Run, settings: FitSettings, monitor: Monitor
) -> tuple[Draws, Verdict, WarmStart | None]:
    """After a failure the next chains start afresh, unless these were close and only too short."""
    draws, verdict = sample_until_passed(run, settings.sampler.draws, monitor)
    return draws, verdict, run.warm_start() if verdict.passed or run.has_particles else None


def _starts(
    init: StartingValues, settings: FitSettings, observations: Observations, users: pd.Index
) -> list[Position]:
    chains = settings.sampler.chains
    each = [init] * chains if isinstance(init, Mapping) else init
    is_listed = isinstance(each, Sequence) and all(isinstance(x, Mapping) for x in each)
    if not is_listed or len(each) != chains:
        raise InputError(f"init must be a dict of values by site, or a list of {chains} such dicts")
    model, inputs = settings.model_for(observations), settings.model.inputs(observations, users)
    return [unconstrain(model, inputs, values) for values in each]
