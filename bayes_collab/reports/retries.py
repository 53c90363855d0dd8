"""The report's section on retries, for a model of calls in order."""

from collections import Counter

import numpy as np
from matplotlib.figure import Figure

from bayes_collab.data.days import last_sound_day
from bayes_collab.data.ordered import DAY, WEEK
from bayes_collab.inference.checks.sequences import ATTEMPT
from bayes_collab.inference.findings import Check
from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.models.prospects import LooksAhead, Prospects
from bayes_collab.models.rates import spaced
from bayes_collab.reports.figures import BLUE, INK, PALE, as_percent, side_by_side

_TAILS = [0.05, 0.5, 0.95]
_USERS, _DATED_USERS, _DRAWS = 128, 2048, 40
_FIRST_CALL = 9 * 60
_HOURS = np.array([0.1, 0.25, 0.5, 1, 2, 4, 8, 24, 48])


def retries_section(posterior: Posterior, check: Check) -> dict[str, object]:
    """`check` is from `sequence_check`."""
    first, retries = _chances(posterior.fit)
    by_gap = dict(zip(_HOURS.tolist(), retries.T, strict=True))
    findings = [
        f"A first call in a random slot is answered {_range(first)} of the time.",
        f"After a miss, a retry is answered {_range(by_gap[0.25])} of the time 15 minutes "
        f"later, {_range(by_gap[2])} two hours later, and {_range(by_gap[24])} the next day.",
    ]
    return {"findings": findings, "plot": _plot(first, retries, check)}


def _chances(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """By draw: of a first call to a sample of the users, and of a retry after each gap."""
    assert isinstance(fit.rates, LooksAhead) and fit.observations.ordered is not None
    users = fit.table.users[spaced(len(fit.table.users), _USERS)]
    days = fit.observations.ordered.take(spaced(len(fit.table.users), _DATED_USERS)).minute // DAY
    minute = (last_sound_day(Counter(days[days > 0].tolist())) or 0) * DAY + WEEK + _FIRST_CALL
    arm, when = np.arange(len(users))[None] % len(fit.arms), np.array([[minute]])

    def under(state: Prospects) -> list[float]:
        first, missed = state.chance(arm, when)[0], state.after_miss(arm, when)
        retries = [missed.chance(arm, when + int(60 * hours))[0] for hours in _HOURS]
        return [first.mean(), *np.average(retries, axis=1, weights=1 - first)]

    table = np.array([under(x) for x in fit.rates.plan_start(users, minute).drawn(_DRAWS)])
    return table[:, 0], table[:, 1:]


def _range(draws: np.ndarray) -> str:
    low, median, high = np.quantile(draws, _TAILS)
    return f"{median:.0%} ({low:.0%} to {high:.0%})"


def _plot(first: np.ndarray, retries: np.ndarray, check: Check) -> Figure:
    figure, (gaps, attempts) = side_by_side(3.0, "A retry after a miss", "Answers by attempt")
    low, median, high = np.quantile(retries, _TAILS, axis=0)
    gaps.fill_between(_HOURS, low, high, color=PALE, linewidth=0)
    gaps.plot(_HOURS, median, color=BLUE)
    gaps.axhline(first.mean(), color=INK, linestyle=":", linewidth=1, label="a first call")
    gaps.set(xscale="log", xlabel="hours later", ylabel="answered", ylim=(0, 1.3 * first.max()))
    gaps.set_xticks([0.25, 1, 4, 24], ["0.25", "1", "4", "24"])
    table = check.table[check.table.index.str.startswith(ATTEMPT)]
    numbers = table.index.str.removeprefix(ATTEMPT).astype(int)
    attempts.fill_between(numbers, table["low"], table["high"], color=PALE, label="expected")
    attempts.plot(numbers, table["observed"], "o", color=INK, markersize=4, label="the log")
    attempts.set(xlabel="attempt", ylabel="answered", xticks=numbers, ylim=(0, None))
    for axes in (gaps, attempts):
        axes.legend(frameon=False, fontsize=9)
        as_percent(axes.yaxis)
    return figure
