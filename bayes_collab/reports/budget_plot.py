"""Messages delivered against the calls that several budgets would dial."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayes_collab.reports import figures


def plot_budgets(forecasts: Sequence[pd.DataFrame], people: int) -> Figure:
    """Each has the rows `delivered`, `calls` and `hardest_fifth`, and may lack its intervals."""
    figure, panels = figures.side_by_side(3.4, "Everyone", "The hardest fifth to reach")
    calls = [each.loc["calls", "mean"] for each in forecasts]
    for axes, name, whole in zip(panels, ("delivered", "hardest_fifth"), (people, 1), strict=True):
        mean, low, high = np.array([each.loc[name] for each in forecasts], float).T / whole
        axes.vlines(calls, low, high, color=figures.PALE, linewidth=5)
        axes.plot(calls, mean, "o-", color=figures.BLUE)
        axes.set(xlabel="calls dialled", ylabel="messages delivered")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.locator_params(axis="x", nbins=5)
        figures.as_percent(axes.yaxis)
    return figure
