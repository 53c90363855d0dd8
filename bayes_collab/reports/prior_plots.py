"""What a prior implies, before any call is made."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayes_collab.elicitation.result import Elicitation
from bayes_collab.errors import InputError
from bayes_collab.reports.figures import (
    BLUE,
    PALE,
    RED,
    as_percent,
    legend_below,
    name_arms,
    side_by_side,
)

_PEOPLE = 8


def plot_prior(prior: Elicitation) -> Figure:
    """From `elicit`: each arm's intervals, some people from the prior, and how people differ."""
    if not isinstance(prior, Elicitation):
        raise InputError("plot_prior takes the result of elicit, as in elicit(arms, model=model)")
    titles = ("Pick-up by arm", f"{_PEOPLE} people from the prior", "People, by their pick-up")
    figure, (intervals, people, reach) = side_by_side(3.6, *titles, ratios=(4, 4, 3))
    _intervals(intervals, prior)
    people.plot(prior.draws.person[:, :_PEOPLE], ".-", linewidth=1)
    for axes in (intervals, people):
        name_arms(axes, prior.beliefs.arms, 2.8)
        axes.set_ylim(0, 1)
        as_percent(axes.yaxis)
    _reach(reach, prior.draws.person.mean(axis=0))
    legend_below(figure, intervals)
    return figure


def _intervals(axes: Axes, prior: Elicitation) -> None:
    table, beliefs = prior.implied.iloc[:-1], prior.beliefs
    places = np.arange(len(table))
    bars = (("person_", PALE, 0.6, "one person, 90%"), ("", BLUE, 0.25, "population, 90%"))
    for prefix, colour, width, name in bars:
        low, high = table[f"{prefix}low"], table[f"{prefix}high"]
        axes.bar(places, high - low, width, low, color=colour, label=name)
    axes.plot(places, table["mean"], "o", color="white", markeredgecolor=BLUE, label="mean")
    said = [
        (end, place - 0.4, place + 0.4)
        for statement in beliefs.pickups
        if not statement.average
        for place in np.flatnonzero(beliefs.covered(statement))
        for end in (statement.low, statement.high)
    ]
    if said:
        ends, starts, stops = np.transpose(said)
        axes.hlines(ends, starts, stops, color=RED, label="as stated")


def _reach(axes: Axes, rates: np.ndarray) -> None:
    axes.hist(rates, 20, range=(0, 1), weights=np.ones(len(rates)) / len(rates), color=BLUE)
    axes.set(xlabel="pick-up over all arms", ylabel="share of people", xlim=(0, 1))
    as_percent(axes.xaxis)
    as_percent(axes.yaxis)
