"""The diagnostic report: one HTML file that needs no network."""

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.ids import as_ids
from bayes_collab.inference.checks.predictive import TOO_NARROW, predictive_check
from bayes_collab.inference.checks.prior import prior_conflict
from bayes_collab.inference.checks.samples import gate_caveat
from bayes_collab.inference.checks.sequences import ARM_RATE
from bayes_collab.inference.findings import Check
from bayes_collab.inference.posterior.fit import seeded
from bayes_collab.inference.posterior.queries import Posterior, best_arm_chances
from bayes_collab.inference.posterior.users import as_in_log
from bayes_collab.inference.verdict import Verdict
from bayes_collab.io.atomic import replacing
from bayes_collab.planning.gain import Gain
from bayes_collab.reports import chain_plots, check_plots, fit_plots, plans
from bayes_collab.reports.html import template
from bayes_collab.reports.retries import retries_section

Section = dict[str, object]  # what the template needs for one part of the page

_LISTED_USERS, _LISTED_QUANTITIES, _LISTED_ROUNDS = 100, 6, 12
_DRAWS = 1000


class Headline(NamedTuple):
    value: str
    label: str
    against: list[str]


class WeeklyFigures(NamedTuple):
    """What the weekly job adds. The sentences are those of its summary."""

    figures: Sequence[Headline]  # of last week
    alerts: Sequence[str]
    actions: Sequence[str]
    last_week: Sequence[str]
    forecast: Sequence[str]
    gain: Gain | None
    has_control: bool
    reach: Mapping[str, pd.DataFrame]  # by a roster's column


def write_report(
    posterior: Posterior,
    path: str | os.PathLike[str],
    *,
    plan: pd.DataFrame | None = None,
    history: Iterable[Verdict] = (),
    show_ids: bool = False,
    reading: str = "",
    week: WeeklyFigures | None = None,
) -> Check | None:
    """See `Posterior.report`. `reading` says how the logs were read. Returns the model's check."""
    verdict, has_data = posterior.verdict, bool(posterior.fit.monitored)
    earlier = [each for each in history if each is not verdict]
    rounds = chain_plots.verdict_table([*earlier, verdict])
    forecast = None if plan is None or not len(plan) else plans.forecast(posterior, plan)
    if forecast and week:
        forecast = forecast.of_whole_week(week.gain)
    with replacing(path) as file:
        data = _data(posterior)
        check = predictive_check(posterior) if posterior.fit.is_finite and data else None
        html = template("report.html").render(
            version=version("bayes-collab"),
            method=posterior.fit.method,
            word=fit_plots.success_word(posterior),
            verdict=verdict,
            has_data=has_data,
            is_finite=posterior.fit.is_finite,
            has_levels=posterior.fit.has_levels,
            reading=reading,
            week=week,
            data=data,
            convergence=_convergence(posterior) if has_data else None,
            archetypes=_archetypes(posterior) if has_data and posterior.fit.is_finite else None,
            learnt=fit_plots.plot_prior_posterior(posterior) if posterior.fit.is_finite else None,
            conflict=check and prior_conflict(posterior),
            checks=check and _checks(posterior, check),
            plan=forecast,
            plan_plot=forecast and plans.draw_forecast(forecast),
            history=_history(rounds, [*earlier, verdict]) if earlier else None,
            users=_users(posterior, plan if forecast else None) if show_ids else None,
        )
        file.write(html.encode(errors="replace"))
    return check


def _data(posterior: Posterior) -> Section | None:
    counts = posterior.fit.goal_counts
    if not counts.trials.any():
        return None
    calls = counts.trials.sum(axis=1)
    return {
        "users": len(counts.users),
        "arms": len(counts.arms),
        "calls": int(calls.sum()),
        "rate": counts.successes.sum() / calls.sum(),
        "median_calls": np.median(calls),
        "never": np.mean(~counts.successes.any(axis=1)),
        "untried": np.mean(counts.trials == 0),
        "plot": fit_plots.plot_data(posterior),
    }


def _convergence(posterior: Posterior) -> Section:
    verdict, diverging = posterior.verdict, posterior.fit.draws.statistics.get("diverging")
    has_statistics = verdict.table["rhat"].notna().any()
    return {
        "gate": posterior.fit.settings.gate,
        "monitored": len(verdict.table),
        "outside": int((~verdict.table["passed"]).sum()),
        "worst": list(verdict.worst(_LISTED_QUANTITIES).itertuples()) if has_statistics else [],
        "divergences": None if diverging is None else int(diverging.sum()),
        "plot": chain_plots.plot_convergence(posterior) if has_statistics else None,
        "chains": chain_plots.plot_chains(posterior),
    }


def _archetypes(posterior: Posterior) -> Section | None:
    if not posterior.fit.has_archetypes:
        return None
    found, levels = posterior.fit.archetypes, []
    if posterior.fit.has_levels:
        shares, rates = found.levels()
        levels = list(zip(shares, rates[:, posterior.fit.columns].mean(axis=1), strict=True))
    return {
        "rank": found.rank,
        "are_blends": found.are_blends,
        "levels": levels,
        "plot": fit_plots.plot_archetypes(posterior),
    }


def _checks(posterior: Posterior, check: Check) -> Section:
    is_shown = ~check.table.index.str.startswith(ARM_RATE) | ~check.table["passed"]
    section: Section = {"result": check, "rows": list(check.table[is_shown].itertuples())}
    if posterior.fit.observations.ordered:
        return section | {"too_narrow": False} | retries_section(posterior, check)
    return section | {
        "too_narrow": any(reason.startswith(TOO_NARROW) for reason in check.reasons),
        "sample": " ".join(note for note in check.notes if note not in gate_caveat(posterior)),
        "plot": check_plots.plot_predictive(check),
    }


def _history(rounds: pd.DataFrame, verdicts: list[Verdict]) -> Section:
    return {
        "earlier": len(rounds) - 1,
        "failed": int((~rounds["passed"].iloc[:-1]).sum()),
        "rows": list(rounds[::-1].head(_LISTED_ROUNDS).itertuples()),
        "plot": chain_plots.plot_verdicts(verdicts) if rounds["rhat"].count() > 1 else None,
    }


def _users(posterior: Posterior, plan: pd.DataFrame | None) -> list[tuple]:
    """The first few users of the plan, or else of the log."""
    users = posterior.fit.table.users[:_LISTED_USERS]
    if plan is not None:
        first = plan.iloc[np.flatnonzero(plan["attempt"] == 1)[:_LISTED_USERS]]
        users = as_in_log(as_ids(first["user"], "user"), posterior.fit.table.users)
    if not posterior.fit.is_finite or not len(users):
        return []
    fit, rng = posterior.fit, seeded(0)
    theta = fit.theta(users, fit.rates.theta_draws(_DRAWS), rng)
    own = fit.goal_counts.for_users(users)
    chances = best_arm_chances(theta)
    best = theta[:, np.arange(len(users)), chances.argmax(axis=1)]
    low, high = np.quantile(best, [0.05, 0.95], axis=0)
    columns = {
        "calls": own.trials.sum(axis=1),
        "successes": own.successes.sum(axis=1),
        "best": fit.arms[chances.argmax(axis=1)],
        "planned": None if plan is None else first["arm"].to_numpy(),
    }
    rates = {"chance": chances.max(axis=1), "rate": best.mean(axis=0), "low": low, "high": high}
    table = pd.DataFrame(columns | rates, users)
    return list(table.itertuples())
