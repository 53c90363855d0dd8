"""Regret curves of a simulation."""

import math

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayes_collab.errors import InputError
from bayes_collab.reports.figures import Plot

_COLUMNS = 3
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_regret(curves: pd.DataFrame, *, group: str = "all", unit: str = "round") -> Figure:
    """Cumulative regret, in a panel a problem, with a band of one standard error.

    `curves` are a `Simulation`'s, `group` is whose regret to show, and `unit` labels the x axis.
    """
    shown = curves[curves["group"] == group]
    if shown.empty:
        raise InputError(f"the curves have no group {group!r}")
    problems, policies = shown["problem"].unique(), shown["policy"].unique().tolist()
    columns = min(_COLUMNS, len(problems))
    rows = math.ceil(len(problems) / columns)
    figure = Plot(3.6 * columns + 2, 3 * rows)
    lines = {}
    for position, problem in enumerate(problems):
        axes = figure.add_subplot(rows, columns, position + 1)
        for policy, curve in shown[shown["problem"] == problem].groupby("policy", sort=False):
            lines[policy] = _draw(axes, curve, policies.index(policy))
        axes.set_title(str(problem), parse_math=False)
        axes.set(xlabel=unit, ylabel="" if position % columns else "cumulative regret")
        axes.set_ylim(bottom=0)
        axes.xaxis.get_major_locator().set_params(integer=True, nbins=6)  # type: ignore[call-arg]
        axes.spines[["top", "right"]].set_visible(False)
    # Labels are set afterwards, since a legend drops those that start with an underscore.
    legend = figure.legend(
        lines.values(), ["-"] * len(lines), loc="outside right center", frameon=False
    )
    for text, policy in zip(legend.get_texts(), lines, strict=True):
        text.set(text=str(policy), parse_math=False)
    return figure


def _draw(axes: Axes, curve: pd.DataFrame, style: int) -> Line2D:
    cycle, index = divmod(style, colormaps["tab10"].N)
    colour, dashes = colormaps["tab10"](index), _LINE_STYLES[cycle % len(_LINE_STYLES)]
    rounds, mean, se = curve["round"], curve["mean"], curve["se"].fillna(0)
    axes.fill_between(rounds, mean - se, mean + se, color=colour, alpha=0.15, linewidth=0)
    return axes.plot(rounds, mean, color=colour, linestyle=dashes)[0]
