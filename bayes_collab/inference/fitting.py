"""From counts to a posterior that has been through the gate."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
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
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.many_users.anchoring import AnchoredPosterior
from bayes_collab.inference.many_users.pooling import joined_rows, on_common_scales
from bayes_collab.inference.many_users.sampling import sample_anchored
from bayes_collab.inference.monitoring import Monitor, monitored_cells, population_means
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.route import Route
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.blocks import Layout
from bayes_collab.models.default import chosen_model
from bayes_collab.models.draws import Draws
from bayes_collab.models.optional import HasTerms, columns_read
from bayes_collab.models.rates import random_rows
from bayes_collab.models.regression.target import RegressionTarget, Sums
from bayes_collab.models.sites import Position
from bayes_collab.models.tracing import NumPyroModel, unconstrain
from bayes_collab.progress import shown
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.samplers.importance import ImportanceRun
from bayes_collab.samplers.peers import ALONE, Peers
from bayes_collab.samplers.protocol import Sampler
from bayes_collab.samplers.runner import Run, started

NO_DATA = "There are no observations yet, so the prior was sampled directly."

StartingValues = Mapping[str, ArrayLike] | Sequence[Mapping[str, ArrayLike]]
_Outcome = tuple[Fit, Verdict, WarmStart | None]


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
            about 260,000 calls. A number fits them exactly, on a random sample of at
            most so many users. The verdict states either approximation.
        init: Starting values by site, on their natural scales: one dict for all the chains, or a
            list with one for each. A site that is left out starts at random.
        seed: The same seed gives the same draws.
        progress: Whether to show progress bars.

    Returns:
        The posterior, with the gate's `verdict`. If the gate fails, this warns and still returns
        it, unless the gate's `on_fail` is "raise".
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
    seen = Observations.of(counts, settings.goal, covariates)
    if settings.model.reads_order and isinstance(log, pd.DataFrame):
        calls = OrderedCalls.of_log(log, counts.users, counts.arms, columns_read(settings.model))
        seen = replace(seen, ordered=calls)
    posterior, _ = fit_posterior(settings, seen, rng, init=init, progress=progress)
    settings.gate.enforce(posterior.verdict, "Use this posterior for diagnosis only.")
    return Posterior(replace(posterior.fit, seed=int(seed)), posterior.verdict)


def fit_posterior(
    settings: FitSettings,
    observations: Observations,
    rng: np.random.Generator,
    *,
    had_retries: bool = False,
    is_calendar: bool = False,
    peers: Peers = ALONE,
    **options: Any,
) -> tuple[Posterior, WarmStart | None]:
    """Pick the model, and fit it. `had_retries` and `is_calendar` are as in `chosen_model`."""
    if peers.count > 1:
        if columns_read(settings.model):
            raise InputError("a formula needs all the calls on one machine")
        observations = on_common_scales(observations, peers)
    model, reason, has_retries = chosen_model(
        settings.model,
        observations,
        had_retries=had_retries,
        is_calendar=is_calendar,
        summed=peers.summed,
    )
    chosen = replace(settings, model=model)
    posterior, ended = fit_observations(
        chosen, model.prepared(observations), rng, peers=peers, **options
    )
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
    peers: Peers = ALONE,
    progress: bool = False,
) -> tuple[Posterior, WarmStart | None]:
    """A posterior, whether or not it passed the gate, and where the next chains should start."""
    settings.model_for(observations)  # refuses a model that does not suit them
    if not observations.trials.any():
        fitted, ended = Fit.of_prior(settings, observations, rng), None
        verdict, is_sample = Verdict(passed=True, reasons=(NO_DATA,)), False
    else:
        route = Route.of(settings, observations, peers)
        is_sample = route.size < len(observations.users)
        if settings.model.reads_order:  # machines that fit one sample need the same seed
            rng = np.random.default_rng(peers.agreed(rng.integers(2**63, size=1)))
        chains = _Chains(settings, rng, warm, init, progress)
        with shown() if progress else nullcontext():
            if route.kind == "anchored":
                fitted, verdict, ended = chains.anchored(observations, route)
            elif peers.count > 1:
                fitted, verdict, ended = chains.pooled(observations, route)
            else:
                fitted, verdict, ended = chains.exact(observations, route.fitted(observations))
        verdict = _noting_bias(verdict, settings.sampler)
    if isinstance(settings.model, HasTerms):
        notes = settings.model.notes(observations, is_sample=is_sample)
        verdict = replace(verdict, notes=(*verdict.notes, *notes))
    return Posterior(fitted, verdict), ended


@dataclass(frozen=True)
class _Chains:
    """How the chains start, and the ways to run them."""

    settings: FitSettings
    rng: np.random.Generator
    warm: WarmStart | None
    init: StartingValues | None
    progress: bool

    def exact(
        self,
        observations: Observations,
        fitted: Counts,
        peers: Peers = ALONE,
        own: Observations | None = None,
    ) -> _Outcome:
        """On the users of `fitted`: everyone or a random sample. `own` are this machine's users."""
        settings, layout = self.settings, Layout.of(len(fitted.users))
        cells = monitored_cells(fitted.trials.shape, self.rng)
        target = settings.model.target(observations, fitted.users, layout, cells)
        run = started(
            settings.sampler,
            target,
            layout,
            self.rng,
            calls=int(fitted.trials.sum()),
            warm=None if target.has_one_mode else self.warm,
            starts=[target.placed(x) for x in self._starts(observations, fitted.users)],
            peers=peers,
            progress=self.progress,
        )
        is_sample = own is not None or len(fitted.users) < len(observations.users)
        means = population_means(settings, own or observations, peers, is_sample=is_sample)
        monitor = Monitor.of(settings, fitted.arms, cells, means)
        draws, verdict, ended = _sample(run, settings, monitor)
        verdict = _noting_sample(verdict, len(fitted.users), len(observations.users))
        fit = Fit(settings, observations, draws, monitor.quantities(draws))
        return fit, verdict, None if target.has_one_mode else ended

    def pooled(self, own: Observations, route: Route) -> _Outcome:
        """The machines put their samples together, and all fit that."""
        peers, rows = route.peers, random_rows(len(own.users), route.size)
        users = int(peers.summed(np.array(len(own.users))))
        pooled = self.settings.model.prepared(joined_rows(replace(own, timing=None), rows, peers))
        own = replace(own, timing=pooled.timing)
        fit, verdict, ended = self.exact(pooled, pooled.table, peers, own)
        draws = fit.draws._replace(users=users)
        verdict = _noting_sample(verdict, len(pooled.users), users)
        return replace(fit, observations=own, draws=draws), verdict, ended

    def anchored(self, observations: Observations, route: Route) -> _Outcome:
        settings, pick_cells = self.settings, partial(monitored_cells, rng=self.rng)
        posterior = AnchoredPosterior(settings.model, observations, route, pick_cells)
        means = population_means(settings, observations, route.peers, is_anchored=True)
        monitor = Monitor.of(settings, observations.table.arms, posterior.cells, means)
        draws, verdict, ended = sample_anchored(
            posterior,
            settings.sampler,
            monitor,
            self.rng,
            warm=self.warm,
            starts=self._starts(observations, posterior.users),
            progress=self.progress,
        )
        return Fit(settings, observations, draws, monitor.quantities(draws)), verdict, ended

    def _starts(self, observations: Observations, users: pd.Index) -> list[Position]:
        if self.init is None:
            return []
        settings, chains = self.settings, self.settings.sampler.chains
        each = [self.init] * chains if isinstance(self.init, Mapping) else self.init
        is_listed = isinstance(each, Sequence) and all(isinstance(x, Mapping) for x in each)
        if not is_listed or len(each) != chains:
            raise InputError(
                f"init must be a dict of values by site, or a list of {chains} such dicts"
            )
        model, inputs = settings.model_for(observations), settings.model.inputs(observations, users)
        return [unconstrain(model, inputs, values) for values in each]


def _noting_sample(verdict: Verdict, fitted: int, users: int) -> Verdict:
    note = (
        f"Approximation: the shared parameters were fitted on a random {fitted:,} of the "
        f"{users:,} users. Each user's own rates use all of their calls."
    )
    return replace(verdict, notes=(note, *verdict.notes)) if fitted < users else verdict


def _noting_bias(verdict: Verdict, sampler: Sampler) -> Verdict:
    note = f"Approximation: {type(sampler).__name__}'s draws are not exact. {sampler.caveat}"
    return verdict if sampler.is_exact else replace(verdict, notes=(note, *verdict.notes))


def fit_regression(
    settings: FitSettings,
    sums: Sums,
    arms: pd.Index,
    rng: np.random.Generator,
    *,
    warm: WarmStart | None = None,
) -> tuple[Draws, Verdict, WarmStart | None]:
    """A fit of a LowRankRegression, which has features in place of users."""
    cells = monitored_cells(sums.moment.shape, rng)
    target = RegressionTarget.of_sums(settings.model, sums, cells)
    run = started(settings.sampler, target, Layout.of(0), rng, calls=int(sums.pulls), warm=warm)
    names = [f"B[{arms[arm]}, {feature}]" for arm, feature in zip(*cells, strict=True)]
    draws, verdict, ended = _sample(run, settings, Monitor(settings.gate, [], names))
    return draws, _noting_bias(verdict, settings.sampler), ended


def _sample(
    run: Run | ImportanceRun, settings: FitSettings, monitor: Monitor
) -> tuple[Draws, Verdict, WarmStart | None]:
    """After a failure the next chains start afresh, unless these were close and only too short."""
    draws, verdict = sample_until_passed(run, settings.sampler.draws, monitor)
    goes_on = isinstance(run, Run) and (verdict.passed or run.has_particles)
    return draws, verdict, run.warm_start() if goes_on else None
