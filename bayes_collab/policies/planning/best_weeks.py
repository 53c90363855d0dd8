"""Each user's best week of calls at given prices, under a model of dated calls.

A week's loss is the worth of its message if that is not delivered, plus the price of each call
that is dialled. With engagement as the goal, an answer saves only some of that worth. Each day in
turn weighs all of its sets of calls exactly, given the other days.
Users come last in every array here, so that each operation runs along a long contiguous axis.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from bayes_collab.data.recent import DAY
from bayes_collab.models.outlook import Outlook
from bayes_collab.policies.planning.calendar import Calendar
from bayes_collab.policies.planning.day_sets import DaySets

# A set is drawn with odds exp(-loss / this), where an ordinary message is worth 1. That explores,
# gives every call a propensity, and lets a price move part of a crowd of similar users.
TEMPERATURE = 0.004
_SWEEPS = 2
_HARD_CALLS, _HARD_WORTH = 3, 3.0  # the worth added for someone sure to miss so many random calls
_OVERDUE_WEEKS, _OVERDUE_WORTH = 5, 1.5

PerUser = Float[np.ndarray, " users"]
PerSet = Float[np.ndarray, "sets users"]
Prices = Float[np.ndarray, "days arms"]  # infinite where a slot is full
Chosen = Int[np.ndarray, "users attempts"]  # an arm, or -1 for no call


class _ByState(NamedTuple):
    """The chance of being in each state and still unreached, or else the loss to come from it."""

    on: Float[np.ndarray, "kinds classes users"]
    off: Float[np.ndarray, "kinds classes users"]


class _Morning(NamedTuple):
    """Users as a day begins."""

    state: _ByState
    unreached: PerSet  # the chance of that after each of the day's sets


class _Misses:
    """The chance that a day's calls are missed by a phone that is on, for each class and user.

    A set's last call is missed with chance `sure - scaled x the class's rate`. So sums over the
    classes need only the sets that lead on to others, and a product with the classes' rates.
    """

    def __init__(self, sets: DaySets, outlook: Outlook, draw: Int[np.ndarray, " users"]) -> None:
        """Users of one draw stand together."""
        self._sets, self._users = sets, np.arange(len(draw))
        arms, last = np.unique(np.append(sets.last_arms[1:], 0), return_inverse=True)
        self._last = np.append(0, last[:-1])  # the last call's place among the day's arms
        rates = outlook.rates[..., arms]
        self._rates, self._offsets = (
            _users_last(rates.mT.reshape(-1, rates.shape[1])),
            draw * len(arms),
        )
        with_ones = np.concatenate([rates.mT, np.ones_like(rates.mT[:, :1])], axis=1)
        ends = np.flatnonzero(np.diff(draw, prepend=-1, append=-1))
        self._groups = [(with_ones[draw[a]], slice(a, b)) for a, b in pairwise(ends)]
        self._parents = np.searchsorted(sets.leading, sets.parents)

        scales = 1 - outlook.miss_drop * np.exp(-sets.last_gaps[:, None] / outlook.busy_hours)
        scales = scales.take(draw, axis=1)
        scales[0] = 0
        base, slope = (_users_last(x[draw, self._users])[sets.last_arms] for x in outlook[2:4])
        self._sure, self._scaled = 1 - scales * base, scales * slope
        self._leading = np.empty((len(sets.leading), rates.shape[1], len(draw)), np.float32)
        self._leading[0] = 1
        by_arm = [self._rates.take(self._offsets + arm, axis=1) for arm in range(len(arms))]
        for missed, number in zip(self._leading[1:], sets.leading[1:], strict=True):
            np.multiply(by_arm[self._last[number]], -self._scaled[number], out=missed)
            missed += self._sure[number]
            missed *= self._leading[self._parents[number]]

    def summed(self, weights: Float[np.ndarray, "classes users"]) -> PerSet:
        """Of each set's chance, over the classes."""
        shape = (len(self._leading), len(self._groups[0][0]), len(self._users))
        sums, weighted = np.empty(shape, np.float32), self._leading * weights
        for rates, users in self._groups:
            np.matmul(rates, weighted[..., users], out=sums[..., users])
        whole, by_rate = sums[self._parents, -1], sums[self._parents, self._last]
        whole *= self._sure
        by_rate *= self._scaled
        whole -= by_rate
        return whole

    def along(self, chosen: Int[np.ndarray, " users"]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each call of these sets: the set that it completes, and the chance for that set."""
        missed = np.ones((), np.float32)
        for step in self._sets.paths[chosen].T:
            cells = step * len(step) + self._users
            last = self._rates.take(self._offsets + self._last[step], axis=1)
            last *= -self._scaled.take(cells)
            last += self._sure.take(cells)
            yield step, (missed := np.multiply(last, missed, out=last))


class BestWeeks:
    """A block of users in random order. Each is planned for under one of the outlook's draws."""

    def __init__(
        self,
        outlook: Outlook,
        allowed: Bool[np.ndarray, "users arms"],
        calendar: Calendar,
        days: Sequence[DaySets],
        rng: np.random.Generator,
    ) -> None:
        self._days, self._users = days, np.arange(len(allowed))
        draw = np.sort(rng.integers(len(outlook.rates), size=len(allowed)))
        on, off = (_users_last(x[draw, self._users]) for x in outlook[:2])
        self._off_share = _users_last(outlook.off_share[draw])[:, None]
        waits = np.diff(calendar.midnights, prepend=calendar.midnights[0] - DAY // 2) / DAY
        self._redrawn = -np.expm1(-waits[:, None] / outlook.spell_days[draw]).astype(np.float32)
        self._worth = worth(outlook, calendar.lean).astype(np.float32)
        self._shortfall = None  # arms x users: the loss that an answer leaves
        if outlook.answer_worth is not None:
            self._shortfall = _users_last(1 - outlook.answer_worth) * self._worth
        self._misses = {sets: _Misses(sets, outlook, draw) for sets in set(days)}
        self._forbidden = {
            sets: None if allowed.all() else sets.uses.astype(np.float32) @ ~allowed.T > 0
            for sets in set(days)
        }
        self._uncalled = [self._morning(_ByState(on, off), 0)]
        for day in range(1, len(days)):
            self._uncalled.append(self._morning(self._uncalled[-1].state, day))

    def choose(self, prices: Prices, rng: np.random.Generator) -> tuple[Chosen, np.ndarray]:
        """Each user's calls, and their propensities. One who has no open slot gets no call."""
        mornings, last = self._uncalled.copy(), len(self._days) - 1
        arms, propensities = [], []
        for sweep in range(_SWEEPS):
            to_come, least, losses = self._backward(mornings, prices, rng)
            if not sweep:  # when no day was given a call before it
                first_losses = least
            is_called, is_final = np.zeros(len(self._users), bool), sweep == _SWEEPS - 1
            for day, sets in enumerate(self._days if is_final else self._days[:last]):
                if day:
                    losses = self._losses(day, mornings[day], to_come[day], prices[day])
                # Everyone is called, so a day may stay empty only for the sake of a later one.
                waiting = first_losses[day + 1 :].min(axis=0, initial=np.inf)
                losses[0] = np.where(is_called, losses[0], np.minimum(waiting, 1e9))
                chosen, totals = _drawn(losses, rng, np.float64 if is_final else np.float32)
                is_called |= chosen > 0
                if is_final:
                    arms.append(sets.arms[chosen])
                    propensities.append(_propensities(sets, chosen, totals))
                if day < last:
                    on, off = mornings[day].state
                    *_, (_, missed) = self._misses[sets].along(chosen)
                    mornings[day + 1] = self._morning(_ByState(on * missed, off), day + 1)
        return np.hstack(arms), np.hstack(propensities)

    def _backward(
        self, mornings: list[_Morning], prices: Prices, rng: np.random.Generator
    ) -> tuple[list[_ByState], Float[np.ndarray, "days users"], PerSet]:
        """Choose from the last day back.

        Returns the loss to come after each day, its least with a call, and the first day's losses.
        """
        on = off = np.broadcast_to(self._worth, mornings[0].state.on.shape)
        to_come, least = [], []
        for day, sets in reversed(list(enumerate(self._days))):
            to_come.append(_ByState(on, off))
            losses = self._losses(day, mornings[day], to_come[-1], prices[day])
            least.append(losses[1:].min(axis=0, initial=np.inf))
            if day:
                chosen, _ = _drawn(losses, rng, np.float32)
                spent_on: np.ndarray = np.zeros((), np.float32)
                spent_off = spent_on
                dialled = np.ones((), np.float32)
                for step, missed in self._misses[sets].along(chosen):
                    price = np.where(step > 0, prices[day, sets.last_arms[step]], 0)
                    spent_on, spent_off = spent_on + price * dialled, spent_off + price
                    if self._shortfall is not None:
                        shortfall = self._shortfall[sets.last_arms[step], self._users]
                        spent_on = spent_on + shortfall * (dialled - missed)
                    dialled = missed
                on, off = on * dialled + spent_on, off + spent_off
                moved = self._redrawn[day] * (off - on)
                on, off = on + self._off_share * moved, off + (self._off_share - 1) * moved
        return to_come[::-1], np.array(least[::-1]), losses

    def _losses(self, day: int, morning: _Morning, to_come: _ByState, prices: np.ndarray) -> PerSet:
        """Given that the user is still unreached when the day begins."""
        sets, is_full, (state, unreached) = self._days[day], np.isinf(prices), morning
        if day == len(self._days) - 1:
            losses = unreached * self._worth
        else:
            losses = self._after(sets, state.on * to_come.on, state.off * to_come.off)
        # Each call of a set is dialled if the set before it was missed.
        steps, ends = sets.ancestors.indices, sets.ancestors.indptr
        costs = np.where(is_full, 0, prices)[sets.last_arms[steps]]
        losses += csr_array((costs, sets.parents[steps], ends), sets.ancestors.shape) @ unreached
        if self._shortfall is not None:
            answered = unreached[sets.parents] - unreached
            losses += sets.ancestors @ (self._shortfall[sets.last_arms] * answered)
        losses /= np.maximum(unreached[0], 1e-30)
        losses[sets.uses @ is_full] = np.inf
        if (forbidden := self._forbidden[sets]) is not None:
            losses[forbidden] = np.inf
        return losses

    def _after(self, sets: DaySets, on: np.ndarray, off: np.ndarray) -> PerSet:
        """The sum over the states of what is left of these, once a set's calls were missed."""
        left = self._misses[sets].summed(on.sum(axis=0))
        left += off.sum(axis=(0, 1))
        return left

    def _morning(self, state: _ByState, day: int) -> _Morning:
        """From the state at the end of the day before."""
        switched = self._redrawn[day] * (self._off_share * (state.on + state.off) - state.off)
        state = _ByState(state.on - switched, state.off + switched)
        return _Morning(state, self._after(self._days[day], *state))


def worth(outlook: Outlook, lean: float) -> PerUser:
    """Of each user's message: 1, and more if they are hard to reach or have long gone without."""
    arms = outlook.base.shape[2]
    rates = outlook.base.mean(axis=2)[..., None] + outlook.slope @ outlook.rates.mT / arms
    misses = 1 - (1 - outlook.off_share)[:, None, :, None] * rates[:, :, None]
    weighted = prod([misses] * _HARD_CALLS, start=outlook.on + outlook.off)
    hardness = weighted.sum(axis=(2, 3)).mean(axis=0)
    overdue = np.minimum(outlook.weeks_unreached / _OVERDUE_WEEKS, 1) ** 2
    return 1 + lean * (_HARD_WORTH * hardness + _OVERDUE_WORTH * overdue)


def unreached_after(
    outlook: Outlook, calendar: Calendar, arms: Chosen, minutes: Chosen
) -> Float[np.ndarray, "draws users attempts"]:
    """The chance that a user has answered none of the calls so far. `minutes` are of the day."""
    on, off = (np.moveaxis(x, 1, 3).copy() for x in (outlook.on, outlook.off))
    off_share, users = outlook.off_share[..., None, None], np.arange(len(arms))
    cells, arm_count = [x.reshape(len(x), -1) for x in outlook[2:5]], outlook.base.shape[2]
    result = np.empty((len(on), *arms.shape), np.float32)
    switched = np.empty_like(on)
    clock, is_called = np.zeros(len(arms)), np.zeros(len(arms), bool)
    for attempt, day in enumerate(calendar.attempt_days):
        arm, is_call = arms[:, attempt], arms[:, attempt] >= 0
        minute = calendar.midnights[day] - calendar.midnights[0] + minutes[:, attempt]
        hours = (is_call * (minute - clock) / 60).astype(np.float32)
        np.add(on, off, out=switched)
        switched *= off_share
        switched -= off
        switched *= -np.expm1(-hours / 24 / outlook.spell_days[:, None])[:, None, None]
        on -= switched
        off += switched
        drop = outlook.miss_drop[:, None] * np.exp(-hours / outlook.busy_hours[:, None])
        base, slope, evidence = (x.take(users * arm_count + arm.clip(0), axis=1) for x in cells)
        earlier = (arms[:, :attempt] == arm[:, None]).sum(axis=1, dtype=np.float32)
        scale = is_call * (1 - is_called * drop) * evidence / (evidence + earlier)
        rates = outlook.rates.take(arm, axis=2)
        on *= ((1 - scale * base)[:, None] - (scale * slope)[:, None] * rates)[:, None]
        result[..., attempt] = on.sum(axis=(1, 2)) + off.sum(axis=(1, 2))
        clock, is_called = np.where(is_call, minute, clock), is_called | is_call
    return result.clip(1e-30, 1)


def _drawn(losses: PerSet, rng: np.random.Generator, kind: type) -> tuple[np.ndarray, PerSet]:
    """A set for each user, and the total of the odds before each set and after the last.

    Propensities are differences of those totals, and so need the more precise `kind`.
    """
    odds = losses.min(axis=0) - losses
    odds *= 1 / TEMPERATURE
    is_possible = odds > -30
    np.exp(np.maximum(odds, -30, out=odds), out=odds)
    totals: PerSet = np.zeros((len(losses) + 1, losses.shape[1]), kind)
    np.multiply(odds, is_possible, out=totals[1:])
    for before, total in pairwise(totals):  # several times faster than cumsum along this axis
        total += before
    is_before = totals[1:] < (1 - rng.random(losses.shape[1], kind)) * totals[-1]
    return is_before.sum(axis=0, dtype=np.int16).astype(np.intp), totals


def _propensities(sets: DaySets, chosen: np.ndarray, totals: PerSet) -> np.ndarray:
    """Users x calls: the chance of a call's slot, given the day's earlier calls and one more."""
    steps, users = sets.paths[chosen], np.arange(len(chosen))[:, None]
    parents = sets.parents[steps]
    own = totals[sets.stops[steps], users] - totals[steps, users]
    siblings = totals[sets.stops[parents], users] - totals[parents + 1, users]
    return np.divide(own, siblings, out=np.ones(own.shape), where=steps > 0).clip(0, 1)


def _users_last(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.moveaxis(values, 0, -1))
