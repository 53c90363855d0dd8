"""A pilot's results on one page, for a reader who knows no statistics."""

import os
from importlib.metadata import version

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.estimate import GainEstimate
from bayes_collab.evaluation.pilots.impact import Impact
from bayes_collab.io.atomic import replacing
from bayes_collab.reports import impact_words as words
from bayes_collab.reports.figures import BLUE, INK, PALE, Plot, panel
from bayes_collab.reports.html import template


def write_impact_page(
    impact: Impact, path: str | os.PathLike[str], *, estimate: GainEstimate | None = None
) -> None:
    """Write the results of `bc.impact` as one HTML file that needs no network and names nobody.

    `estimate` is from `impact.estimate`, and by default has its default prior.
    """
    verdict = words.verdict(impact)
    html = template("impact.html").render(
        impact=impact,
        estimate=estimate or impact.estimate(),
        words=words,
        verdict=verdict,
        plot=plot_impact(impact)
        if verdict not in ("too early", "withheld") and impact.weeks > 1
        else None,
        version=version("bayes-collab"),
    )
    with replacing(path) as file:
        file.write(html.encode(errors="replace"))


def plot_impact(impact: Impact) -> Figure:
    """The gain in messages delivered and its interval, as they stood after each week."""
    if not impact.weeks:
        raise InputError(
            "no week of the pilot has all its calls in yet, so there is nothing to plot"
        )
    looks = 100 * impact.looks.xs("delivered", level="measure")
    figure = Plot(5.0, 2.1)
    axes = panel(figure, 111, "The difference so far, in points")
    axes.fill_between(looks.index, looks["low"], looks["high"], color=PALE, alpha=0.6, linewidth=0)
    axes.plot(looks.index, looks["gain"], "o-", color=BLUE, markersize=3)
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.set_xlabel("week of the pilot")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
