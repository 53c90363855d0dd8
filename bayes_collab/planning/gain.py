"""What a model expects a plan to deliver, beside the same attempts in simpler slots.

These are forecasts, and only as good as the model. A control group measures the real gain.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_collab.data.ids import Id
from bayes_collab.data.observations import outcome_count
from bayes_collab.models.prospects import LooksAhead, Prospects
from bayes_collab.planning.best_weeks import unreached_after
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import slices

if TYPE_CHECKING:
    from bayes_collab.models.rates import Rates

Slots = Int[np.ndarray, "users attempts"]  # an arm, or -1 for no call
Open = Bool[np.ndarray, "users attempts arms"]

_USERS, _SEARCH_USERS, _SWEEPS = 2000, 400, 2


class Gain(NamedTuple):
    """The share of people who are to get their message, from a sample of the plan's."""

    planned: float
    random: float
    single: float  # under the best one schedule for everyone that a search found
    schedule: list[Id]

    def around(self, planned: float) -> "Gain":
        """The same differences, from the forecast for everyone in the plan."""
        random, single = (min(max(rival + planned - self.planned, 0), 1) for rival in self[1:3])
        return Gain(planned, random, single, self.schedule)

    def in_words(self, goal: str, has_control: bool = False) -> str:
        over_random, over_single = (round(100 * (self.planned - x), 1) + 0.0 for x in self[1:3])
        who = "those outside the control group" if has_control else "people"
        success = "answer" if goal == "pickup" else "engage"
        return (
            f"The planner expects {self.planned:.1%} of {who} to {success}. On the same attempts, "
            f"the model says that is {over_single:+.1f} points against the best single schedule "
            f"for everyone, and {over_random:+.1f} against random slots. Only a control group can "
            "confirm a gain."
        )


def expected_gain(
    rates: "Rates", columns: slice, goal: str, request: Request, plan: pd.DataFrame
) -> Gain:
    """`columns` of the rates are the goal's. `plan` has the rows that the request led to."""
    rng, calendar, total = np.random.default_rng(0), request.calendar, len(request.users)
    people = rng.choice(total, min(total, _USERS), replace=False)
    starts = np.flatnonzero(np.append(plan["attempt"].to_numpy() == 1, True))
    sizes, users = np.diff(starts)[people], request.users[people]
    row = np.repeat(np.arange(len(people)), sizes)
    calls = plan.iloc[(starts[people] + sizes - sizes.cumsum())[row] + np.arange(len(row))]
    planned, minutes = np.full((2, len(users), request.attempts), -1)
    is_open = np.ones((*planned.shape, len(request.arms)), bool)
    if request.allowed is not None:
        is_open &= request.allowed[people][:, None]
    column = calls["attempt"].to_numpy(int) - 1
    if calendar is not None:
        day = np.searchsorted(calendar.dates.astype(str), calls["date"].to_numpy(str))
        column = np.searchsorted(calendar.attempt_days, day)
        column += calls.groupby([row, day]).cumcount().to_numpy()
        clock = pd.to_timedelta(calls["time"].astype(str) + ":00")
        minutes[row, column] = clock // pd.Timedelta("1min")
        is_open &= calendar.is_open[calendar.attempt_days]
    planned[row, column] = request.arms.get_indexer(calls["arm"])
    is_open[planned < 0] = False
    if calendar is not None and isinstance(rates, LooksAhead):
        minute = int(calendar.midnights[0])
        states = [rates.plan_start(x, minute).expected for x in (users, users[:_SEARCH_USERS])]
        *shares, best = _on_calendar(states, calendar, planned, minutes, is_open, rng)
    else:
        *shares, best = _in_turn(rates, columns, goal, users, planned, is_open, rng)
    return Gain(*shares, request.arms.take(best).tolist())  # type: ignore[call-arg, arg-type]


def _in_turn(
    rates: "Rates",
    columns: slice,
    goal: str,
    users: pd.Index,
    planned: Slots,
    is_open: Open,
    rng: np.random.Generator,
) -> tuple[float, float, float, list[int]]:
    """Each attempt's chance is given the misses before it. The single schedule is greedy."""
    everyone, arms = np.arange(len(users)), is_open.shape[2]
    unreached, failed, best = np.ones((3, len(users))), np.zeros((3, len(users), arms), np.int8), []

    def chances(failed: np.ndarray) -> Float[np.ndarray, "users arms"]:
        failures, blocks = np.tile(failed, outcome_count(goal)), slices(len(users), rates.block)
        means = [rates.belief(users[rows], failures[rows]).mean for rows in blocks]
        return np.concatenate(means)[:, columns]

    for attempt, allowed in enumerate(is_open.transpose(1, 0, 2)):
        ours, random, single = (1 - chances(own) for own in failed)
        is_call = planned[:, attempt] >= 0
        # Averaging over the random slot, and drawing it given the miss, removes most noise.
        odds = (random * allowed).cumsum(axis=1)
        drawn = (odds > rng.random((len(users), 1)) * odds[:, -1:]).argmax(axis=1)
        worth = unreached[2] @ ((1 - single) * allowed)
        common = np.where(allowed, worth, -1).argmax(axis=1)
        best.append(int(worth.argmax()))
        missed = [
            ours[everyone, planned[:, attempt]],
            odds[:, -1] / allowed.sum(axis=1).clip(1),
            single[everyone, common],
        ]
        unreached *= np.where(is_call, missed, 1)
        for own, arm in zip(failed, (planned[:, attempt], drawn, common), strict=True):
            own[everyone, arm] += is_call
    ours, random, single = (1 - unreached.mean(axis=1)).tolist()
    return ours, random, single, best


def _on_calendar(
    starts: list[Prospects],
    calendar: Calendar,
    planned: Slots,
    minutes: Slots,
    is_open: Open,
    rng: np.random.Generator,
) -> tuple[float, float, float, list[int]]:
    """The single schedule is improved one attempt at a time, on the second start's users."""
    everyone, sample = starts
    random = np.where(planned < 0, -1, (rng.random(is_open.shape) * is_open).argmax(axis=2))
    attempts = np.arange(planned.shape[1])

    def delivered(view: Prospects, arms: Slots, times: Slots | None = None) -> float:
        if times is None:
            days = [arms[:, calendar.columns(day)] for day in range(len(calendar.dates))]
            arms = np.hstack([np.take_along_axis(x, calendar.clock_order(x), 1) for x in days])
            times = calendar.times(arms, np.random.default_rng(0))
        return float(1 - unreached_after(view, calendar, arms, times)[:, -1].mean())

    def under(schedule: np.ndarray, view: Prospects) -> float:
        rows = slice(None if view is everyone else _SEARCH_USERS)
        return delivered(view, np.where(is_open[rows, attempts, schedule], schedule, random[rows]))

    best = is_open.sum(axis=0).argmax(axis=1)
    for attempt in np.tile(attempts, _SWEEPS):
        arms = np.flatnonzero(is_open[:, attempt].any(axis=0))
        trials = [np.where(attempts == attempt, arm, best) for arm in arms]
        best = max(trials, key=lambda schedule: under(schedule, sample), default=best)
    ours = delivered(everyone, planned, minutes)
    return ours, delivered(everyone, random), under(best, everyone), best.tolist()
