"""Plots of the model checks."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from bayes_collab.errors import InputError
from bayes_collab.inference.checks.predictive import RATE_EDGES
from bayes_collab.inference.checks.sequences import ARM_RATE, ATTEMPT
from bayes_collab.inference.findings import Check
from bayes_collab.reports.figures import (
    BLUE,
    INK,
    PALE,
    RED,
    WIDTH,
    Plot,
    as_percent,
    legend_below,
    name_arms,
    panel,
    side_by_side,
)

_COLUMNS = 3


def plot_predictive(check: Check) -> Figure:
    """From `predictive_check`: each arm's rate, and users' own rates, against their replays.

    For a model of calls in order, the rate at each attempt takes the place of users' own rates.
    """
    _require(check, "expected", "predictive_check")
    attempts = check.table[check.table.index.str.startswith(ATTEMPT)]
    second = "Rate at each attempt" if len(attempts) else "Share of users, by their own rate"
    figure, (arms, other) = side_by_side(3.2, "Rate in each arm", second)
    rates = check.table[check.table.index.str.startswith(ARM_RATE)]
    _against_replays(arms, np.arange(len(rates)), rates, 0.5, rates["passed"].to_numpy())
    name_arms(arms, rates.index.str.removeprefix(ARM_RATE), 4)
    if len(attempts):
        numbers = attempts.index.str.removeprefix(ATTEMPT).astype(int).to_numpy()
        _against_replays(other, numbers, attempts, 0.5, attempts["passed"].to_numpy())
        other.set(xticks=numbers, xlabel="attempt")
    else:
        middles = (RATE_EDGES[1:] + RATE_EDGES[:-1]) / 2
        _against_replays(other, middles, check.detail, 0.08, np.ones(len(middles), bool))
        other.set(xlim=(0, 1), xlabel="a user's successes over their calls")
        as_percent(other.xaxis)
    other.set_ylim(bottom=0)
    legend_below(figure, arms)
    return figure


def plot_calibration(check: Check) -> Figure:
    """From `calibration`: held-out calls' rate against their chance, with two standard errors."""
    _require(check, "predicted", "calibration")
    figure = Plot(4.6, 4.4)
    axes = panel(figure, 111, "Held-out calls")
    axes.plot([0, 1], [0, 1], color=INK, linestyle=":", linewidth=1)
    for passed, bins in check.table.groupby("passed"):
        colour = BLUE if passed else RED
        axes.errorbar(bins["predicted"], bins["observed"], 2 * bins["se"], fmt="o", color=colour)
    axes.set(xlabel="predicted chance", ylabel="observed rate", xlim=(0, 1), ylim=(0, 1))
    for axis in (axes.xaxis, axes.yaxis):
        as_percent(axis)
    return figure


def plot_sbc(check: Check) -> Figure:
    """From `simulation_based_calibration`: ranks, over the band that holds 99% of sound bars."""
    _require(check, "bias_z", "simulation_based_calibration")
    rows, possible = -(-len(check.table) // _COLUMNS), check.detail.attrs["draws"] + 1
    figure = Plot(WIDTH, 0.3 + 1.7 * rows)
    grid = figure.add_gridspec(rows, _COLUMNS)
    edges = np.unique(np.linspace(0, possible, 8).round())
    for index, (name, ranks) in enumerate(check.detail.items()):
        axes = panel(figure, grid[index], name)
        low, high = stats.binom.interval(0.99, ranks.count(), np.diff(edges) / possible)
        axes.stairs(high, edges, baseline=low, fill=True, color=PALE)
        colour = BLUE if check.table["passed"][name] else RED
        axes.stairs(np.histogram(ranks.dropna(), edges)[0], edges, color=colour, linewidth=1.5)
    figure.supxlabel("rank of the truth among the draws", fontsize=10)
    return figure


def _against_replays(
    axes: Axes, places: np.ndarray, table: pd.DataFrame, width: float, passed: np.ndarray
) -> None:
    band = axes.bar(
        places,
        table["high"] - table["low"],
        width,
        table["low"],
        color=PALE,
        label="90% of replays",
    )
    for bar in band:  # or the axis would end flush with the lowest band
        bar.sticky_edges.y.clear()
    for rows, colour, name in ((passed, INK, "the log"), (~passed, RED, "the log, flagged")):
        if rows.any():
            axes.plot(places[rows], table["observed"][rows], "o", color=colour, ms=4, label=name)
    as_percent(axes.yaxis)


def _require(check: Check, column: str, source: str) -> None:
    if not isinstance(check, Check) or column not in check.table:
        raise InputError(f"this plot takes the result of {source}")
