"""Each user's best week of calls at given prices, under a model of calls in order.

A week's loss is the worth of its message if that is not delivered, plus the price of each call
that is dialled. With engagement as the goal, an answer saves only some of that worth. Each day in
turn weighs all of its sets of calls, given the other days.

Misses on one day make the next day's calls less hopeful. So the model is asked about each day
twice: with no earlier calls, and after a typical few. The chance of still being unreached in the
evening is taken to be linear in that of the morning, through those two points. That is exact if
what the misses show is a phone that stays off, and it lets prices change without asking again.
Users come last in every array here, so that each operation runs along a long contiguous axis.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from bayes_collab.data.ordered import DAY, WEEK
from bayes_collab.models.prospects import PlanStart, Prospects
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.day_sets import DaySets
from bayes_collab.planning.room import Room

# A set is drawn with odds exp(-loss / this), where an ordinary message is worth 1. That gives every
# call a propensity, and lets a price move part of a crowd of similar users.
TEMPERATURE = 0.004
_SWEEPS = 2
_HARD_CALLS, _HARD_WORTH = 3, 8.0  # the worth added for someone sure to miss so many random calls
_OVERDUE_WEEKS, _OVERDUE_WORTH = 5, 3.0

PerUser = Float[np.ndarray, " users"]
PerSet = Float[np.ndarray, "sets users"]
Prices = Float[np.ndarray, "days arms"]  # infinite where a slot is full
Chosen = Int[np.ndarray, "users attempts"]  # an arm, or -1 for no call


class _Linear(NamedTuple):
    """A function of the chance of being unreached."""

    constant: np.ndarray
    slope: np.ndarray

    def at(self, unreached: np.ndarray) -> np.ndarray:
        return self.constant + self.slope * unreached


class BestWeeks:
    """A block of users. `start` has the chances that they are planned by."""

    def __init__(
        self,
        start: Prospects,
        worth: PerUser,
        answer_worth: Float[np.ndarray, "arms users"] | None,
        room: Room,
        calendar: Calendar,
        days: Sequence[DaySets],
    ) -> None:
        allowed, self._room = room.allowed, room
        self._days, self._users, self._worth = days, np.arange(len(allowed)), worth
        # The loss that an answer leaves.
        self._shortfall = None if answer_worth is None else (1 - answer_worth) * worth
        forbidden = {
            sets: None if allowed.all() else sets.uses.astype(np.float32) @ ~allowed.T > 0
            for sets in set(days)
        }
        self._forbidden = [forbidden[sets] for sets in days]
        for day in np.flatnonzero((room.most < calendar.attempts).any(axis=0)).tolist():
            is_too_many, others = days[day].sizes[:, None] > room.most[:, day], self._forbidden[day]
            self._forbidden[day] = is_too_many if others is None else is_too_many | others
        self._evenings: list[_Linear] = []  # for each set of each day
        called, morning = start, np.ones(len(allowed), np.float32)
        for day, (sets, midnight) in enumerate(zip(days, calendar.midnights, strict=True)):
            fresh = missed = _all_missed(start, sets, midnight, len(allowed))
            slope = fresh
            if called is not start:
                missed = _all_missed(called, sets, midnight, len(allowed))
                slope = ((fresh - morning * missed) / np.maximum(1 - morning, 1e-6)).clip(0, fresh)
                slope[0] = 1
            self._evenings.append(_Linear(fresh - slope, slope))
            if len(self._evenings) < len(days):
                typical = self._typical(day, missed)
                morning = morning * missed[typical, self._users]
                for step in sets.paths[typical].T[: max(1, sets.paths.shape[1] - 1)]:
                    minute = midnight + sets.last_minutes[step]
                    called = called.after_miss(sets.last_arms[step][None], minute[None])

    def choose(self, prices: Prices, rng: np.random.Generator) -> tuple[Chosen, np.ndarray]:
        """Each user's calls, and their propensities. One who has no open slot gets no call."""
        mornings = np.ones((len(self._days) + 1, len(self._users)), np.float32)
        arms, propensities = [], []
        for sweep in range(_SWEEPS):
            to_come, least, losses = self._backward(mornings, prices)
            if not sweep:  # when no day was given a call before it
                first_losses = least
            is_called = np.full(len(self._users), not self._room.is_owed)
            is_final = sweep == _SWEEPS - 1
            for day, sets in enumerate(self._days if is_final else self._days[:-1]):
                if day:
                    losses = self._losses(day, mornings[day], to_come[day], prices[day])
                # Everyone is called, so a day may stay empty only for the sake of a later one.
                waiting = first_losses[day + 1 :].min(axis=0, initial=np.inf)
                losses[0] = np.where(is_called, losses[0], np.minimum(waiting, 1e9))
                if is_final:
                    chosen, totals = _drawn(losses, rng)
                    arms.append(sets.arms[chosen])
                    propensities.append(_propensities(sets, chosen, totals))
                else:
                    chosen = losses.argmin(axis=0)
                is_called |= chosen > 0
                mornings[day + 1] = self._evening(day, chosen).at(mornings[day]).clip(1e-6)
        week = np.hstack(arms)
        dead = week[self._room.is_dead]
        week[self._room.is_dead] = np.where((dead >= 0).cumsum(axis=1) > 1, -1, dead)
        return week, np.hstack(propensities)

    def _typical(self, day: int, missed: PerSet) -> Int[np.ndarray, " users"]:
        """The likeliest set that leaves one of the day's calls spare."""
        sets = self._days[day]
        is_typical = sets.sizes <= max(1, sets.paths.shape[1] - 1)
        chances = missed[is_typical]
        if (forbidden := self._forbidden[day]) is not None:
            chances += forbidden[is_typical]
        return np.flatnonzero(is_typical)[chances.argmin(axis=0)]

    def _evening(self, day: int, chosen: Int[np.ndarray, " users"]) -> _Linear:
        cells = chosen * len(chosen) + self._users
        return _Linear._make(x.take(cells) for x in self._evenings[day])

    def _backward(
        self, mornings: Float[np.ndarray, "days users"], prices: Prices
    ) -> tuple[list[_Linear], Float[np.ndarray, "days users"], PerSet]:
        """Choose from the last day back.

        Returns the loss to come after each day, its least with a call, and the first day's losses.
        """
        to_come, least = [_Linear(np.zeros_like(self._worth), self._worth)], []
        for day, sets in reversed(list(enumerate(self._days))):
            losses = self._losses(day, mornings[day], to_come[-1], prices[day])
            least.append(losses[1:].min(axis=0, initial=np.inf))
            if day:
                chosen = losses.argmin(axis=0)
                slope, before = np.arange(2, dtype=np.float32)[:, None]
                for step in sets.paths[chosen].T:
                    arm, is_call = sets.last_arms[step], step > 0
                    after = np.where(is_call, self._evening(day, step).slope, before)
                    slope = slope + np.where(is_call, prices[day, arm], 0) * before
                    if self._shortfall is not None:
                        slope = slope + self._shortfall[arm, self._users] * (before - after)
                    before = after
                slope = slope + to_come[-1].slope * before
                to_come.append(
                    _Linear((losses[chosen, self._users] - slope) * mornings[day], slope)
                )
        return to_come[::-1], np.array(least[::-1]), losses

    def _losses(self, day: int, morning: PerUser, to_come: _Linear, prices: np.ndarray) -> PerSet:
        """Given that the user is still unreached when the day begins."""
        sets, is_full, (constant, slope) = self._days[day], np.isinf(prices), self._evenings[day]
        unreached = constant * (1 / morning)
        unreached += slope
        np.minimum(unreached, 1, out=unreached)
        # Each call of a set is dialled if the set before it was missed.
        steps, ends = sets.ancestors.indices, sets.ancestors.indptr
        costs = np.where(is_full, 0, prices)[sets.last_arms[steps]]
        losses = csr_array((costs, sets.parents[steps], ends), sets.ancestors.shape) @ unreached
        if self._shortfall is not None:
            answered = unreached[sets.parents] - unreached
            losses += sets.ancestors @ (self._shortfall[sets.last_arms] * answered)
        unreached *= to_come.slope
        losses += unreached
        losses += to_come.constant / morning
        losses[sets.uses @ is_full] = np.inf
        if (forbidden := self._forbidden[day]) is not None:
            losses[forbidden] = np.inf
        return losses


def worth(start: PlanStart, calendar: Calendar) -> PerUser:
    """Of each user's message: 1, and more if they are hard to reach or have long gone without.

    Hardness is judged a week ahead, when it matters less whether the phone is off just now.
    """
    arms = np.flatnonzero(calendar.is_open.any(axis=0))[:, None]
    minutes = calendar.midnights[0] + WEEK + calendar.opens[arms]
    hardness = (1 - start.expected.chance(arms, minutes).mean(axis=0)) ** _HARD_CALLS
    overdue = np.minimum(start.weeks_unreached / _OVERDUE_WEEKS, 1) ** 2
    added = _HARD_WORTH * hardness + _OVERDUE_WORTH * overdue
    return (1 + calendar.lean * added).astype(np.float32)


def unreached_after(
    state: Prospects, calendar: Calendar, arms: Chosen, minutes: Chosen
) -> Float[np.ndarray, "users attempts"]:
    """The chance that a user has answered none of the calls so far. `minutes` are of the day."""
    missed = np.ones(arms.shape[::-1], np.float32)
    attempts = np.flatnonzero((arms >= 0).any(axis=0))
    for attempt in attempts:
        midnight = calendar.midnights[calendar.attempt_days[attempt]]
        call = arms[None, :, attempt], midnight + minutes[None, :, attempt].clip(0, DAY - 1)
        missed[attempt] -= state.chance(*call)[0]
        state = state if attempt == attempts[-1] else state.after_miss(*call)
    return missed.cumprod(axis=0).T.clip(1e-30, 1)


def _all_missed(state: Prospects, sets: DaySets, midnight: int, users: int) -> PerSet:
    """The chance of that for each set, found for all the sets of one size at a time."""
    missed, leading = np.ones((len(sets.arms), users), np.float32), np.zeros(1, int)

    def last_calls(numbers: np.ndarray) -> tuple[Prospects, np.ndarray, np.ndarray]:
        before = state if len(leading) == 1 else state[leading.searchsorted(sets.parents[numbers])]
        return before, sets.last_arms[numbers, None], midnight + sets.last_minutes[numbers, None]

    for size in range(1, sets.sizes.max() + 1):
        numbers = np.flatnonzero(sets.sizes == size)
        before, *call = last_calls(numbers)
        missed[numbers] = missed[sets.parents[numbers]] * (1 - before.chance(*call))
        if len(numbers := np.intersect1d(numbers, sets.parents)):
            before, *call = last_calls(numbers)
            state, leading = before.after_miss(*call), numbers
    return missed


def _drawn(losses: PerSet, rng: np.random.Generator) -> tuple[np.ndarray, PerSet]:
    """A set for each user, and the total of the odds before each set and after the last.

    Propensities are differences of those totals, and so need double precision.
    """
    odds = losses.min(axis=0) - losses
    odds *= 1 / TEMPERATURE
    is_possible = odds > -30
    np.exp(np.maximum(odds, -30, out=odds), out=odds)
    totals = np.zeros((len(losses) + 1, losses.shape[1]))
    np.multiply(odds, is_possible, out=totals[1:])
    for before, total in pairwise(totals):  # several times faster than cumsum along this axis
        total += before
    is_before = totals[1:] < (1 - rng.random(losses.shape[1])) * totals[-1]
    return is_before.sum(axis=0, dtype=np.int16).astype(np.intp), totals


def _propensities(sets: DaySets, chosen: np.ndarray, totals: PerSet) -> np.ndarray:
    """Users x calls: the chance of a call's slot, given the day's earlier calls and one more."""
    steps, users = sets.paths[chosen], np.arange(len(chosen))[:, None]
    parents = sets.parents[steps]
    own = totals[sets.stops[steps], users] - totals[steps, users]
    siblings = totals[sets.stops[parents], users] - totals[parents + 1, users]
    return np.divide(own, siblings, out=np.ones(own.shape), where=steps > 0).clip(0, 1)
