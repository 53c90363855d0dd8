"""A plan's spread over the arms, and what it should gain on simpler ways of calling."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from bayes_collab.data.counts import factorized
from bayes_collab.data.ids import as_ids, positions
from bayes_collab.errors import InputError
from bayes_collab.inference.checks.samples import require_posterior, sampled_rows
from bayes_collab.inference.posterior.fit import seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.posterior.users import as_in_log
from bayes_collab.planning.gain import Gain
from bayes_collab.policies.shrinkage import shrunk_scorer
from bayes_collab.reports.figures import (
    BLUE,
    GREY,
    as_percent,
    legend_below,
    name_arms,
    side_by_side,
)

_CELLS, _DRAWS = 40_000, 200


class PlanForecast(NamedTuple):
    """Of first attempts. The rates are estimates, from `sampled` of the plan's `users`."""

    spread: pd.DataFrame  # attempts x arms, of calls
    users: int
    sampled: int
    is_fallback: bool
    planned: float = np.nan
    random: float = np.nan
    single: float = np.nan  # if everyone were called in the best one arm
    gain_interval: tuple[float, float] | None = None  # against random arms
    title: str = "First attempt succeeds"

    def of_whole_week(self, gain: Gain | None) -> "PlanForecast":
        """With these rates for all the attempts together, or else with none."""
        planned, random, single = gain[:3] if gain else (np.nan,) * 3
        return self._replace(planned=planned, random=random, single=single, title="People reached")


def plot_plan(posterior: Posterior, plan: pd.DataFrame) -> Figure:
    """The plan's calls in each arm, and its first attempts' chance beside random calling's."""
    require_posterior(posterior, finite=False)
    return draw_forecast(forecast(posterior, plan))


def forecast(posterior: Posterior, plan: pd.DataFrame) -> PlanForecast:
    if not isinstance(plan, pd.DataFrame) or not {"user", "attempt", "arm"} <= set(plan.columns):
        raise InputError("a plan must be a DataFrame with user, attempt and arm, as from choose")
    first = np.flatnonzero(plan["attempt"] == 1)
    if not len(first):
        raise InputError("the plan has no first attempts")
    codes, named = factorized(plan["arm"], "arm")
    arms, total = positions(posterior.fit.arms, named, "arm")[codes], len(posterior.fit.arms)
    steps, attempts = pd.factorize(plan["attempt"], sort=True, use_na_sentinel=False)
    calls = np.bincount(steps * total + arms, minlength=len(attempts) * total)
    spread = pd.DataFrame(calls.reshape(-1, total), attempts, posterior.fit.arms)

    rng = seeded(0)
    rows = first[sampled_rows(len(first), max(100, _CELLS // total), rng)]
    users = as_in_log(as_ids(plan["user"].iloc[rows], "user"), posterior.fit.table.users)
    is_fallback = "source" in plan and bool((plan["source"].iloc[rows] == "fallback").any())
    found = PlanForecast(spread, len(first), len(rows), is_fallback)
    if is_fallback:  # the draws that failed the gate have no say in this estimate either
        scorer = shrunk_scorer(posterior.fit.goal_counts, users, rng)
        failed = np.zeros((len(users), total), np.int32)
        theta = scorer.score(slice(None), failed, rng).expected[None]
    elif posterior.fit.is_finite:
        theta = posterior.fit.theta(users, posterior.fit.rates.spread(_DRAWS), rng)
    else:
        return found
    planned = theta[:, np.arange(len(users)), arms[rows]].mean(axis=1, dtype=float)
    random = theta.mean(axis=(1, 2), dtype=float)
    low, high = np.quantile(planned - random, [0.05, 0.95])
    return found._replace(
        planned=planned.mean(),
        random=random.mean(),
        single=theta.mean(axis=(0, 1), dtype=float).max(),
        gain_interval=None if is_fallback else (low, high),
    )


def draw_forecast(found: PlanForecast) -> Figure:
    titles = ("Calls planned in each arm", found.title)
    if np.isnan(found.planned):
        figure, (calls,) = side_by_side(3.2, titles[0])
    else:
        figure, (calls, chance) = side_by_side(3.2, *titles, ratios=(3, 1))
        rates = {"random": found.random, "same\nfor all": found.single, "this\nplan": found.planned}
        bars = chance.bar(list(rates), list(rates.values()), color=[GREY, GREY, BLUE])
        chance.bar_label(bars, fmt="{:.1%}")
        chance.margins(y=0.12)
        chance.set_xlabel("estimated")
        as_percent(chance.yaxis)
    spread = found.spread
    shades = colormaps["Blues"](np.linspace(0.8, 0.25, len(spread)))
    for (attempt, row), below, shade in zip(
        spread.iterrows(), (spread.cumsum() - spread).to_numpy(), shades, strict=True
    ):
        calls.bar(np.arange(len(row)), row, bottom=below, color=shade, label=f"attempt {attempt}")
    name_arms(calls, spread.columns, 6)
    calls.set_ylim(0, 1.05 * spread.sum().max())
    calls.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    calls.yaxis.set_major_formatter("{x:,.0f}")
    if len(spread) > 1:
        legend_below(figure, calls)
    return figure
