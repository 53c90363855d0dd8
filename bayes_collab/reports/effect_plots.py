"""The effects of covariates, and of a formula's terms."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_collab.inference.checks.samples import require_posterior
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.reports.figures import BLUE, WIDTH, Plot, as_percent, label, name_arms, panel

_MOST_COVARIATES, _MOST_VALUES, _COLUMNS, _MOST_ROWS = 9, 6, 3, 20


def plot_effects(posterior: Posterior, *, by_arm: bool = True) -> Figure:
    """How each covariate or term changes the rate in each arm, with 90% intervals.

    There is a panel for each of the nine strongest, with up to six of its values. Without
    `by_arm`, each has a row for up to 20 values.
    """
    require_posterior(posterior)
    if not by_arm:
        return _forest(posterior.effects(by_arm=False))
    table, arms = posterior.effects(), posterior.fit.arms
    by_value = dict(list(table.groupby(level=["covariate", "value"], sort=False)))
    strongest = sorted(by_value, key=lambda key: -(by_value[key]["effect"] ** 2).sum())
    names = list(dict.fromkeys(name for name, _ in strongest))[:_MOST_COVARIATES]
    columns = min(len(names), _COLUMNS)
    rows = -(-len(names) // columns)
    figure = Plot(WIDTH, 3 * rows)
    grid, places = figure.add_gridspec(rows, columns), np.arange(len(arms))
    for index, name in enumerate(names):
        axes = panel(figure, grid[index], name)
        if index:
            axes.sharey(figure.axes[0])
        axes.axhline(0, color="black", linewidth=0.6)
        values = [value for covariate, value in strongest if covariate == name][:_MOST_VALUES]
        lines = []
        for value in values:
            found = by_value[name, value]
            lines += axes.plot(places, found["effect"].to_numpy(), marker=".")
            ends = found["low"].to_numpy(), found["high"].to_numpy()
            axes.fill_between(places, *ends, color=lines[-1].get_color(), alpha=0.15, linewidth=0)
        # A leading space keeps matplotlib from hiding a level that starts with an underscore.
        legend = axes.legend(lines, [f" {label(x)}" for x in values], frameon=False, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
        name_arms(axes, arms, WIDTH / columns - 0.6)
        as_percent(axes.yaxis)
    figure.supylabel("change in the rate", fontsize=10)
    return figure


def _forest(table: pd.DataFrame) -> Figure:
    strength = table["effect"].abs()
    names = strength.groupby(level=0, sort=False).max().nlargest(_MOST_COVARIATES).index
    is_shown = strength.groupby(level=0).rank(method="first", ascending=False) <= _MOST_ROWS
    parts = {name: table[is_shown].loc[name] for name in names}
    heights = [len(part) + 1 for part in parts.values()]
    figure = Plot(WIDTH, 0.5 + 0.2 * sum(heights) + 0.45 * len(parts))
    grid = figure.add_gridspec(len(parts), 1, height_ratios=heights)
    for index, (name, part) in enumerate(parts.items()):
        axes, places = panel(figure, grid[index], name), np.arange(len(part))
        axes.sharex(figure.axes[0])
        axes.axvline(0, color="black", linewidth=0.6)
        axes.hlines(places, part["low"], part["high"], color=BLUE)
        axes.plot(part["effect"].to_numpy(), places, "o", color=BLUE, markersize=4)
        axes.set_yticks(places, map(label, part.index), parse_math=False)
        axes.set_ylim(len(part) - 0.3, -0.7)
        as_percent(axes.xaxis)
    figure.supxlabel("change in the rate, averaged over the arms", fontsize=10)
    return figure
