"""Plots of the calls, and of what a fit learnt from them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_collab.errors import InputError
from bayes_collab.inference.checks.samples import require_posterior, sampled_rows
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.reports.figures import (
    BLUE,
    GREY,
    INK,
    PALE,
    WIDTH,
    Plot,
    as_percent,
    legend_below,
    name_arms,
    panel,
    side_by_side,
)

_COLUMNS = 4
_MOST_ARCHETYPES, _MOST_SCALARS = 12, 10
_CELLS, _DRAWS = 4000, 200


def plot_data(posterior: Posterior) -> Figure:
    """The calls and the share that succeeded in each arm, and the calls a user."""
    require_posterior(posterior, finite=False)
    counts = posterior.fit.goal_counts
    if not counts.trials.any():
        raise InputError("there are no observations to plot")
    titles = ("Calls", f"Share {success_word(posterior)}", "Users, by their number of calls")
    figure, (volume, rate, effort) = side_by_side(2.9, *titles)
    calls, places = counts.trials.sum(axis=0), np.arange(len(counts.arms))
    volume.bar(places, calls, color=GREY)
    rate.bar(places, counts.successes.sum(axis=0) / np.maximum(calls, 1), color=BLUE)
    as_percent(rate.yaxis)
    for axes in (volume, rate):
        name_arms(axes, counts.arms, 2.4)
    per_user = counts.trials.sum(axis=1)
    step = -(-(int(per_user.max()) + 1) // 25)
    sizes = np.bincount(per_user // step)
    effort.bar(step * np.arange(len(sizes)) + (step - 1) / 2, sizes, 0.9 * step, color=GREY)
    effort.set_xlabel("calls")
    for axis in (volume.yaxis, effort.xaxis, effort.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
        axis.set_major_formatter("{x:,.0f}")
    return figure


def plot_archetypes(posterior: Posterior) -> Figure:
    """Each archetype's rates with their 90% intervals, the largest archetypes first."""
    require_posterior(posterior)
    table, everyone = posterior.archetypes(), posterior.arm_summary()["mean"].to_numpy()
    shares = table["share"].groupby("archetype").first().nlargest(_MOST_ARCHETYPES)
    rows = -(-len(shares) // _COLUMNS)
    columns = -(-len(shares) // rows)
    figure = Plot(WIDTH, 0.9 + 1.8 * rows)
    grid, places = figure.add_gridspec(rows, columns), np.arange(len(everyone))
    for index, (archetype, share) in enumerate(shares.items()):
        axes = panel(figure, grid[index], f"Archetype {archetype}: {share:.0%}")
        profile = table.loc[archetype]
        axes.fill_between(
            places, profile["low"], profile["high"], color=PALE, lw=0, label="90% interval"
        )
        marker = "o" if len(places) <= 30 else None
        axes.plot(
            places, profile["mean"], color=BLUE, marker=marker, markersize=3, label="archetype"
        )
        axes.plot(places, everyone, color=INK, linestyle=":", linewidth=1, label="all users")
        axes.set_ylim(0, min(1, 1.15 * table["high"].max()))
        as_percent(axes.yaxis)
        name_arms(axes, posterior.fit.arms, WIDTH / columns - 0.3)
        axes.set_ylabel("" if index % columns else success_word(posterior))
        axes.tick_params(labelleft=not index % columns)
        if index < len(shares) - columns:
            axes.tick_params(labelbottom=False)
            axes.set_xlabel("")
    legend_below(figure, axes)
    return figure


def plot_prior_posterior(posterior: Posterior) -> Figure:
    """Before and after the calls: each arm's mean, users' own rates, and the scalar parameters."""
    require_posterior(posterior)
    prior = Posterior(posterior.fit.prior, posterior.verdict)
    scalars = list(posterior.fit.scalars)[:_MOST_SCALARS]
    columns = min(5, max(len(scalars), 3))
    rows = -(-len(scalars) // columns)
    figure = Plot(WIDTH, 3.3 + 1.4 * rows)
    outer = figure.add_gridspec(1 + bool(rows), 1, height_ratios=[2.2, rows][: 1 + bool(rows)])
    top = outer[0].subgridspec(1, 2, width_ratios=(3, 2))
    means = panel(figure, top[0], "Mean rate of all users (90% intervals)")
    for fit, name, colour, shift in (
        (prior, "prior", GREY, -0.1),
        (posterior, "posterior", BLUE, 0.1),
    ):
        summary = fit.arm_summary()
        places = np.arange(len(summary)) + shift
        means.vlines(places, summary["low"], summary["high"], colour, linewidth=2)
        means.plot(places, summary["mean"], "o", color=colour, markersize=4, label=name)
    means.set_ylim(0, 1)
    as_percent(means.yaxis)
    name_arms(means, posterior.fit.arms, 4.8)

    cells = panel(figure, top[1], "Single users' rates, over all arms")
    _densities(cells, _cell_draws(prior.fit), _cell_draws(posterior.fit), (0, 1))
    as_percent(cells.xaxis)
    bottom = outer[-1].subgridspec(max(rows, 1), columns)
    for index, name in enumerate(scalars):
        before, after = (each.fit.scalars[name].ravel() for each in (prior, posterior))
        ends = np.concatenate([np.nanquantile(x, [0.01, 0.97]) for x in (before, after)])
        _densities(panel(figure, bottom[index], name), before, after, (ends.min(), ends.max()))
    legend_below(figure, means)
    return figure


def success_word(posterior: Posterior) -> str:
    return "engaged" if posterior.fit.settings.goal == "engagement" else "answered"


def _cell_draws(fit: Fit) -> np.ndarray:
    rng, users, most = seeded(0), fit.rates.users_or_strangers, max(8, _CELLS // len(fit.arms))
    return fit.theta(users[sampled_rows(len(users), most, rng)], fit.rates.spread(_DRAWS), rng)


def _densities(
    axes: Axes, prior: np.ndarray, posterior: np.ndarray, span: tuple[float, float]
) -> None:
    """Each is scaled to its own peak, or a sharp posterior would flatten the prior out of sight."""
    for values, colour, alpha in ((prior, GREY, 0.5), (posterior, BLUE, 0.6)):
        heights, edges = np.histogram(values.astype(float), 30, (float(span[0]), float(span[1])))
        scaled = heights / heights.max(initial=1)
        axes.stairs(scaled, edges, fill=True, color=colour, alpha=alpha)
        if values is prior:  # stays in sight behind the posterior
            axes.stairs(scaled, edges, color="#555555", zorder=3)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
