"""The covariates' effects."""

import numpy as np
from matplotlib.figure import Figure

from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.reports.figures import WIDTH, Plot, as_percent, label, name_arms, panel

_MOST_COVARIATES, _MOST_VALUES, _COLUMNS = 9, 6, 3


def plot_effects(posterior: Posterior) -> Figure:
    """How each covariate changes a newcomer's rate in each arm, with 90% intervals.

    There is a panel for each of the nine strongest covariates, with up to six of its values.
    """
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
    figure.supylabel("change in a newcomer's rate", fontsize=10)
    return figure
