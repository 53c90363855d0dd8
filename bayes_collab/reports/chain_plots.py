"""Plots of convergence: this fit's diagnostics and chains, and past rounds' verdicts."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import rankdata

from bayes_collab.errors import InputError
from bayes_collab.inference.checks.samples import require_posterior
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.inference.verdict import Verdict, judged
from bayes_collab.reports.figures import (
    BLUE,
    GREEN,
    GREY,
    INK,
    PALE,
    RED,
    WIDTH,
    Plot,
    legend_below,
    panel,
    side_by_side,
)

_SHOWN = 4
_TRACE_POINTS = 400  # a chain
_NAMED_CHAINS = 7  # more would crowd the legend
_RANK_BINS = 10


def plot_convergence(posterior: Posterior) -> Figure:
    """R-hat against the lesser of bulk and tail ESS, for every quantity that the gate monitors."""
    require_posterior(posterior, finite=False)
    table, gate = posterior.verdict.table, posterior.fit.settings.gate
    if not table["rhat"].notna().any():
        raise InputError("the gate computed no R-hat for this fit; its verdict says why")
    figure, (axes,) = side_by_side(3.2, "Each monitored quantity, and the gate's limits")
    ess = table[["ess_bulk", "ess_tail"]].min(axis=1)
    for kind, name, colour, size in (
        ("cell", "one user's rate in one arm", PALE, 14),
        ("global", "a quantity of the whole population", BLUE, 28),
    ):
        rows = table["kind"] == kind
        axes.scatter(
            ess[rows], table["rhat"][rows], size, colour, linewidths=0, clip_on=False, label=name
        )
    axes.axhline(gate.rhat, label="limits: below and to the right passes", color=RED, ls="--", lw=1)
    axes.axvline(gate.ess, color=RED, ls="--", lw=1)
    axes.set(xlabel="effective draws (ESS)", ylabel="R-hat")
    axes.set_xlim(left=0)
    legend_below(figure, axes)
    return figure


def plot_chains(posterior: Posterior, *, quantities: Iterable[str] | None = None) -> Figure:
    """A trace plot and a rank plot for some of the monitored quantities.

    `quantities` are names from `verdict.table`. By default, the log likelihood and the worst.
    """
    require_posterior(posterior, finite=False)
    if not posterior.fit.monitored:
        raise InputError("there were no observations, so no chains were run")
    if quantities is None:
        worst = ["log_likelihood", *posterior.verdict.worst(_SHOWN).index]
        quantities = list(dict.fromkeys(worst))[:_SHOWN]
    names = [quantities] if isinstance(quantities, str) else list(quantities)
    if not names or not set(names) <= set(posterior.fit.monitored):
        raise InputError(f"quantities must be from the verdict's table, not {names!r}")
    figure = Plot(WIDTH, 0.7 + 1.55 * len(names))
    grid = figure.add_gridspec(len(names), 2, width_ratios=(2, 1))
    for row, name in enumerate(names):
        draws = posterior.fit.monitored[name].astype(float)
        trace, ranks = panel(figure, grid[row, 0], name), panel(figure, grid[row, 1], "ranks")
        _trace(trace, draws, posterior.fit.draws.statistics.get("diverging"))
        _ranks(ranks, draws)
    trace.set_xlabel("draw")
    ranks.set_xlabel("low to high")
    legend_below(figure, trace)
    return figure


def plot_verdicts(verdicts: Iterable[Verdict]) -> Figure:
    """The worst R-hat and the least ESS of each round, as from `policy.verdicts`."""
    rounds = verdict_table(verdicts)
    if rounds.empty:
        raise InputError("there are no verdicts to plot")
    figure, panels = side_by_side(2.6, "Worst R-hat", "Fewest effective draws (ESS)")
    for axes, column in zip(panels, ("rhat", "ess"), strict=True):
        axes.plot(rounds[column], color=GREY, linewidth=1, zorder=0)
        for passed, name, colour, marker in (
            (True, "passed", GREEN, "o"),
            (False, "failed", RED, "X"),
        ):
            points = rounds[column][rounds["passed"] == passed]
            axes.scatter(points.index, points, color=colour, marker=marker, label=name)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set(xlabel="round", xlim=(0.5, len(rounds) + 0.5))
    panels[1].set_ylim(bottom=0)
    legend_below(figure, panels[0])
    return figure


def verdict_table(verdicts: Iterable[Verdict]) -> pd.DataFrame:
    rows = []
    for verdict in verdicts:
        if not isinstance(verdict, Verdict):
            raise InputError(f"past rounds must be Verdicts, not {type(verdict).__name__}")
        table = judged(verdict.table)[["rhat", "ess_bulk", "ess_tail"]].astype(float)
        worst = table["rhat"].max(), table[["ess_bulk", "ess_tail"]].min().min()
        rows.append(
            (verdict.passed, *worst, verdict.chains, verdict.draws, " ".join(verdict.reasons))
        )
    columns = ["passed", "rhat", "ess", "chains", "draws", "reasons"]
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1), columns)


def _trace(axes: Axes, draws: np.ndarray, diverging: np.ndarray | None) -> None:
    steps = np.arange(0, draws.shape[1], -(-draws.shape[1] // _TRACE_POINTS))
    lines = axes.plot(steps, draws[:, steps].T, linewidth=0.7, alpha=0.8)
    if len(lines) > _NAMED_CHAINS:
        lines[0].set_label(f"a line for each of {len(lines)} chains")
    else:
        for number, line in enumerate(lines):
            line.set_label(f"chain {number}")
    if diverging is not None and diverging.any():
        at = np.flatnonzero(diverging.any(axis=0))
        foot = axes.get_xaxis_transform()
        axes.plot(at, np.full(len(at), 0.04), "|", color=INK, transform=foot, label="divergence")
    axes.ticklabel_format(axis="y", useOffset=False)
    if not np.isfinite(draws).any():
        axes.text(0.5, 0.5, "no finite draws", ha="center", transform=axes.transAxes)


def _ranks(axes: Axes, draws: np.ndarray) -> None:
    """Each chain's histogram of its draws' ranks among all. Chains that agree give flat ones."""
    places = (rankdata(draws, nan_policy="omit").reshape(draws.shape) - 0.5) / draws.size
    edges = np.linspace(0, 1, _RANK_BINS + 1)
    heights = np.array([np.histogram(chain, edges)[0] for chain in places])
    even = draws.shape[1] / _RANK_BINS
    scale = 0.9 / max(heights.max(), 1.5 * even)
    for number, height in enumerate(heights):
        axes.stairs(scale * height - number, edges, baseline=-number, fill=True, color=f"C{number}")
    axes.hlines(scale * even - np.arange(len(draws)), 0, 1, INK, ":", linewidth=0.8)
    axes.set(xticks=[], yticks=[], xlim=(0, 1))
    axes.spines["left"].set_visible(False)
