"""The result of a fit."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import require_same_spelling
from bayes_collab.data.ids import Id, as_distinct_ids, as_ids
from bayes_collab.errors import InputError, require_number, require_one_of, require_whole
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.extending import extended
from bayes_collab.inference.findings import as_html
from bayes_collab.inference.gate import Gate
from bayes_collab.inference.outside_draws import OutsideSampler, fit_from_samples
from bayes_collab.inference.posterior import export
from bayes_collab.inference.posterior.effects import covariate_effects
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.prediction import predict
from bayes_collab.inference.posterior.users import require_known_or_strangers
from bayes_collab.inference.settings import FitSettings
from bayes_collab.inference.verdict import Verdict
from bayes_collab.models.rates import PerCell, PerDraw
from bayes_collab.models.tracing import NumPyroModel
from bayes_collab.progress import shown

_SHOWN_ARMS = 24


class Interval(NamedTuple):
    """The ends of credible intervals, each as users x arms."""

    low: pd.DataFrame
    high: pd.DataFrame


class Posterior:
    """The posterior of every user's chance of success on every arm.

    Get one from `fit` or `load_posterior`. Where a query takes them:

    - `users` are whom to describe, by default everyone in the log. Anyone else gets the
      population's prior, but an id that nearly matches a known one, as 2 does "2", is refused.
    - `covariates` are those of newcomers, if `fit` was not given them.
    - `level` is the probability inside each equal-tailed interval.
    - `draws` is about how many posterior draws to use for each user, and `seed` seeds them.

    Attributes:
        verdict: What the convergence gate concluded. Look here first.
        fit: The settings, data and draws, from which checks and reports are made.
    """

    def __init__(self, fit: Fit, verdict: Verdict) -> None:
        self.fit, self.verdict = fit, verdict

    @classmethod
    def from_samples(
        cls,
        samples: Mapping[str, ArrayLike],
        log: pd.DataFrame | Counts,
        *,
        model: NumPyroModel | None = None,
        gate: Gate | None = None,
        goal: str = "pickup",
        covariates: pd.DataFrame | None = None,
        users: Iterable[Id] | None = None,
        arms: Iterable[Id] | None = None,
        diverging: ArrayLike | None = None,
    ) -> "Posterior":
        """A posterior from draws that were made elsewhere, gated like any other.

        Draws that converged to some other posterior raise InputError.

        Args:
            samples: Chains x draws x ... of every latent site, on its natural scale.
            log, model, gate, goal, covariates: As in `fit`.
            users, arms: The ids of the rows and columns that the model was given. By default users
                are in order of first appearance in the log, and arms are sorted.
            diverging: Chains x draws flags, if the sampler has them.
        """
        settings = FitSettings.of(model, OutsideSampler(), gate, goal, None)
        fit, verdict = fit_from_samples(settings, samples, log, covariates, users, arms, diverging)
        fit.settings.gate.enforce(verdict, "Use this posterior for diagnosis only.")
        return cls(fit, verdict)

    def mean(
        self, *, users: Iterable[Id] | None = None, covariates: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """The posterior mean of each rate, as users x arms."""
        fit, ids = self._asked(users, covariates)
        return self._frame(fit.rates.moments(ids)[0], ids)

    def sd(
        self, *, users: Iterable[Id] | None = None, covariates: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """The posterior standard deviation of each rate, as users x arms."""
        fit, ids = self._asked(users, covariates)
        return self._frame(np.sqrt(fit.rates.moments(ids)[1]), ids)

    def interval(
        self,
        *,
        level: float = 0.9,
        users: Iterable[Id] | None = None,
        covariates: pd.DataFrame | None = None,
        draws: int = 1000,
        seed: int = 0,
    ) -> Interval:
        """Credible intervals for each rate: `low` and `high`, each as users x arms."""
        (fit, ids), tails = self._asked(users, covariates), _tails(level)
        ends = _reduced(fit, ids, draws, seed, 2, lambda theta: np.quantile(theta, tails, axis=0))
        return Interval(*(pd.DataFrame(end, ids, fit.arms) for end in ends))

    def best_arm_probability(
        self,
        *,
        users: Iterable[Id] | None = None,
        covariates: pd.DataFrame | None = None,
        draws: int = 1000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Users x arms: the chance that the arm has the user's highest rate. Ties are shared."""
        fit, ids = self._asked(users, covariates)
        return pd.DataFrame(_reduced(fit, ids, draws, seed, 1, best_arm_chances)[0], ids, fit.arms)

    def arm_summary(self, *, level: float = 0.9) -> pd.DataFrame:
        """Each arm's mean rate over all users, whoever was called in it.

        A row an arm: its `calls`, the `observed` rate, and the `mean` with `low` and `high`.
        """
        counts, means = self.fit.goal_counts, self.fit.arm_means
        calls = pd.Series(counts.trials.sum(axis=0), self.fit.arms)
        observed = counts.successes.sum(axis=0) / calls
        return pd.DataFrame({"calls": calls, "observed": observed, **_described(means, level)})

    def archetypes(self, *, level: float = 0.9) -> pd.DataFrame:
        """The patterns that users follow, with labels aligned across chains and draws.

        A row an archetype and arm: the `mean` rate, `low`, `high` and the archetype's `share`.
        """
        found = self.fit.archetypes
        rates = found.profiles()[..., self.fit.columns]
        levels = [pd.RangeIndex(found.rank), self.fit.arms]
        codes = np.indices(rates.shape[1:]).reshape(2, -1)
        return pd.DataFrame(
            _described(rates.reshape(len(rates), -1), level),
            pd.MultiIndex(levels, codes, names=["archetype", "arm"]),
        ).assign(share=found.shares().mean(axis=0, dtype=float)[codes[0]])

    def memberships(
        self,
        *,
        users: Iterable[Id] | None = None,
        covariates: pd.DataFrame | None = None,
        of: Literal["archetype", "reachability"] = "archetype",
    ) -> pd.DataFrame:
        """Users x archetypes: the chance that the user is of each, or else their blend of them.

        `of="reachability"` gives HierarchicalMixture's levels instead, the most reachable first.
        """
        require_one_of("of", of, ("archetype", "reachability"))
        if of == "reachability" and not self.fit.has_levels:
            raise InputError("only HierarchicalMixture has levels of reachability")
        fit, ids = self._asked(users, covariates)
        values = fit.archetypes.memberships(ids, levels=of == "reachability")
        return pd.DataFrame(values, ids, pd.RangeIndex(values.shape[1], name=of))

    def effects(self, *, level: float = 0.9, by_arm: bool = True) -> pd.DataFrame:
        """What each covariate, and each term of a formula, does to the rate in each arm.

        A sample of the log's users is given each value in turn, and keeps its other covariates.
        Each covariate, value and arm has a row with the sample's `rate`, and the `effect`, which is
        that rate less the rate with their own values, with its `low` and `high`. They count as
        newcomers, except for a call's own columns. Without `by_arm`, the arms are averaged.
        """
        return covariate_effects(self.fit, level, by_arm)

    def predict(self, calls: pd.DataFrame) -> pd.Series:
        """Each call's chance of an answer, given the fit and that user's earlier calls here.

        `calls` is a log that the fit has not seen, and the result has its index. They are taken in
        the order of `time` if all have one, and else as listed. CallRegression takes a call with no
        date or attempt number to be a first attempt, a week after the last.
        """
        return predict(self.fit, calls)

    def to_arviz(
        self,
        *,
        users: Iterable[Id] | None = None,
        log_likelihood: bool = False,
        predictive: bool = False,
        prior: bool = False,
        seed: int = 0,
    ) -> arviz_bridge.Container:
        """The draws, the sampler's statistics and the counts, for ArviZ's summaries and plots.

        With `log_likelihood`, `predictive` or `prior`, the counts and all that is said of them run
        over one dimension, `cell`: the pairs of a user and an arm that have calls.

        Args:
            users: Adds these users' `theta` and other sites, and narrows the counts to them.
            log_likelihood: Adds each cell's log likelihood, for `az.loo`.
            predictive: Adds `posterior_predictive`, for `az.loo_pit` and the predictive plots.
            prior: Adds `prior`, `prior_predictive` and `log_prior`, for sensitivity checks.
            seed: Seeds the predictions.

        Returns:
            An InferenceData under ArviZ 0.23, and a DataTree under 1.x.
        """
        ids = None if users is None else self._users(as_distinct_ids(users, "user"))
        extras = {"log_likelihood": log_likelihood, "predictive": predictive, "prior": prior}
        groups = export.groups(self.fit, ids, seeded(seed), **extras)
        return arviz_bridge.container(groups, export.attributes(self.fit, self.verdict))

    def extend(self, draws: int | None = None, *, progress: bool = False) -> "Posterior":
        """A new posterior, gated again, whose chains are longer by `draws`, or twice as long."""
        with shown() if progress else nullcontext():
            longer = Posterior(*extended(self.fit, self.verdict, draws, progress=progress))
        self.fit.settings.gate.enforce(longer.verdict, "Use this posterior for diagnosis only.")
        return longer

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a netCDF file that `load_posterior` reads. A new one is its owner's alone.

        The file is replaced atomically. It holds the users' ids and counts, and `az.from_netcdf`
        finds in it the groups that `to_arviz()` gives, but for `monitored`.
        """
        from bayes_collab.storage.posterior_file import save_posterior

        save_posterior(self, path)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        plan: pd.DataFrame | None = None,
        history: Iterable[Verdict] = (),
        show_ids: bool = False,
    ) -> None:
        """Write the diagnostic report, as one HTML file.

        Args:
            path: The file, which is replaced atomically.
            plan: A plan from `choose`, whose gain the report then forecasts.
            history: The verdicts of earlier rounds.
            show_ids: Adds a table of the first 100 users. Otherwise the report names no one.
        """
        from bayes_collab.reports.page import write_report

        write_report(self, path, plan=plan, history=history, show_ids=show_ids)

    def __repr__(self) -> str:
        return f"{self.headline()}\n{self.verdict!r}"

    def _repr_html_(self) -> str:
        verdict = self.verdict
        table = self.arm_summary().head(_SHOWN_ARMS) if self.fit.is_finite else pd.DataFrame()
        lines = [self.headline(), *verdict.reasons, *verdict.notes]
        if 0 < len(table) < len(self.fit.arms):
            lines.append(f"These are the first {len(table)} arms; arm_summary() has them all.")
        return as_html(verdict.headline(), verdict.passed, lines, table)

    def headline(self) -> str:
        """One line that says what was fitted, and how."""
        counts = self.fit.goal_counts
        goal = " of engagement" if self.fit.settings.goal == "engagement" else ""
        return (
            f"Posterior{goal} for {len(counts.users):,} users x {len(counts.arms):,} arms, from "
            f"{counts.trials.sum():,} calls: {self.fit.method}"
        )

    def _asked(
        self, users: Iterable[Id] | None, covariates: pd.DataFrame | None
    ) -> tuple[Fit, pd.Index]:
        fit, ids = self.fit.with_covariates(covariates), self._users(users)
        if users is not None and fit.observations.covariates is not None:
            require_same_spelling(fit.observations.covariates.table.index, ids)
        return fit, ids

    def _users(self, users: Iterable[Id] | None) -> pd.Index:
        if users is None:
            return self.fit.table.users
        require_known_or_strangers(ids := as_ids(users, "user"), self.fit.table.users)
        return ids

    def _frame(self, values: PerCell, users: pd.Index) -> pd.DataFrame:
        return pd.DataFrame(
            values[:, self.fit.columns], index=users, columns=self.fit.arms, dtype=float
        )


def _reduced(
    fit: Fit,
    users: pd.Index,
    count: int,
    seed: int,
    tables: int,
    reduce: Callable[[PerDraw], np.ndarray],
) -> Float[np.ndarray, "tables users arms"]:
    """From draws of theta that are held for one block at a time."""
    require_whole("draws", count, 1, 100_000)
    draws, rng = fit.rates.theta_draws(count), seeded(seed)
    result = np.empty((tables, len(users), len(fit.arms)))
    for rows in fit.rates.blocks(len(users), len(draws)):
        result[:, rows] = reduce(fit.theta(users[rows], draws, rng))
    return result


def best_arm_chances(theta: PerDraw) -> PerCell:
    is_best = theta == theta.max(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        return (is_best / is_best.sum(axis=2, keepdims=True)).mean(axis=0)


def _tails(level: float) -> tuple[float, float]:
    require_number("level", level, 0, 1)
    return (1 - level) / 2, (1 + level) / 2


def _described(draws: Float[np.ndarray, "draws rows"], level: float) -> dict[str, np.ndarray]:
    low, high = np.quantile(draws.astype(float), _tails(level), axis=0)
    return {"mean": draws.mean(axis=0, dtype=float), "low": low, "high": high}
