"""A calendar plan from a model of calls in order, held to its budget and lines by prices.

A dialled call has a price, and so has each slot of each day. Prices are found on a sample. Users
are then planned in a random order, and prices are found again each time half of those left are
done, so that a sample's error is made good. A slot that fills is closed to the users who follow.

Blocks of users are planned on every core, and admitted in order. They are forecast under the
posterior's mean, and the sample says how far the posterior's draws differ from that.
"""

from bisect import bisect
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import stdtrit
from tqdm import tqdm

from bayes_collab.cores import in_order
from bayes_collab.models.prospects import Prospects
from bayes_collab.planning.best_weeks import BestWeeks, Chosen, Prices, unreached_after, worth
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.day_sets import DaySets
from bayes_collab.planning.draft import Draft
from bayes_collab.planning.prices import HIGHEST_PRICE, PerLimit, clearing_prices
from bayes_collab.planning.room import Room
from bayes_collab.planning.scores import LookAhead

LEAST_PRICE = 0.02  # so even with no budget, an all but hopeless call is left out
_MOST_SET_USERS, _MOST_USERS = 2**19, 2048  # in a block
_DRAWS = 8


class _Loads(NamedTuple):
    """The calls dialled in each slot of each day. Loads of different users add up."""

    means: Float[np.ndarray, " slots"]
    variances: Float[np.ndarray, " slots"]  # from chance alone
    planned: Float[np.ndarray, " slots"]

    def plus(self, other: "_Loads", times: float = 1) -> "_Loads":
        return _Loads(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))

    def needs(self, calendar: Calendar, ratios: Float[np.ndarray, "draws slots"]) -> PerLimit:
        """The calls expected in all, and then the lines that each slot needs, with its margin.

        `ratios` say how each draw's loads differ from these.
        """
        draws, mean = len(ratios), self.means
        shared_variance = (1 + 1 / draws) * mean**2 * ratios.var(axis=0, ddof=min(1, draws - 1))
        shared_variance *= stdtrit(max(1, draws - 1), calendar.overflow_risk) ** 2
        most = np.minimum(
            mean + np.sqrt(calendar.margin**2 * self.variances + shared_variance), self.planned
        )
        return np.append(mean.sum(), most)


class _Weeks(NamedTuple):
    prices: Prices
    arms: Chosen
    minutes: Chosen
    propensities: Float[np.ndarray, "users attempts"]
    slots: Int[np.ndarray, "users attempts"]  # among those of all the days
    dialled: Float[np.ndarray, "users attempts"]
    unreached: Float[np.ndarray, "users attempts"]
    variances: Float[np.ndarray, "users attempts"]  # what each call adds to its slot's

    def loads(self, users: int) -> _Loads:
        """Of the first so many users."""
        slots = self.slots[:users].ravel()
        parts = self.dialled, self.variances, self.arms >= 0
        return _Loads._make(np.bincount(slots, x[:users].ravel(), self.prices.size) for x in parts)

    def totals(self, users: int) -> Float[np.ndarray, " 2"]:
        """The messages delivered to the first so many users, and the calls dialled."""
        parts = 1 - self.unreached[:users, -1], self.dialled[:users]
        return np.array([x.sum(dtype=float) for x in parts])


class _Block:
    """Some of the request's users."""

    def __init__(
        self, planner: "PricedPlanner", rows: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.rows, self._calendar = rows, (calendar := planner.calendar)
        self.start = start = planner.look_ahead.start(rows, int(calendar.midnights[0]))
        explored = start.explored(planner.look_ahead.exploration, rng)
        worths = worth(start, calendar), start.answer_worth
        self._best = BestWeeks(explored, *worths, planner.room.take(rows), calendar, planner.days)

    def weeks(self, prices: Prices, seed: int) -> _Weeks:
        calendar, rng = self._calendar, np.random.default_rng(seed)
        arms, propensities = self._best.choose(prices, rng)
        minutes = calendar.times(arms, rng)
        slots = calendar.attempt_days * prices.shape[1] + arms.clip(0)
        chances = self.chances(self.start.expected, arms, minutes)
        return _Weeks(prices, arms, minutes, propensities, slots, *chances)

    def chances(self, state: Prospects, arms: Chosen, minutes: Chosen) -> list[np.ndarray]:
        """The last fields of `_Weeks`."""
        calendar = self._calendar
        unreached = unreached_after(state, calendar, arms, minutes)
        dialled = np.ones_like(unreached)
        dialled[:, 1:] = unreached[:, :-1]
        dialled *= arms >= 0
        others = 1 - dialled
        for attempt, day in enumerate(calendar.attempt_days):
            # A user's earlier calls in this slot were all dialled if this one is.
            for earlier in range(calendar.columns(day).start, attempt):
                is_same = arms[:, earlier] == arms[:, attempt]
                others[:, attempt] += 2 * is_same * (1 - dialled[:, earlier])
        return [dialled, unreached, (dialled * others).clip(0)]


class PricedPlanner:
    """Fills one draft. Any `limits` take the place of the calendar's."""

    def __init__(
        self,
        calendar: Calendar,
        room: Room,
        look_ahead: LookAhead,
        rng: np.random.Generator,
        limits: PerLimit | None = None,
    ) -> None:
        self.calendar, self.room, self._rng, self.look_ahead = calendar, room, rng, look_ahead
        kinds = [
            (most, x.tobytes()) for most, x in zip(calendar.attempts, calendar.is_open, strict=True)
        ]
        distinct = {x: DaySets.of(calendar, kinds.index(x), room.is_owed) for x in set(kinds)}
        self.days = [distinct[kind] for kind in kinds]
        self._size = min(
            _MOST_USERS, _MOST_SET_USERS // sum(len(x.arms) for x in distinct.values())
        )
        # The budget comes first in each of these, and then the slots.
        self._limits = calendar.for_each_day(calendar.limits) if limits is None else limits
        self._prices, self._is_full = np.zeros(len(self._limits)), np.zeros(len(self._limits), bool)
        self._placed, self._left = _Loads(*np.zeros((3, 1))), len(room.allowed)
        self._totals = np.zeros(2)
        # Under each draw, the sample's loads and its totals over those under the mean.
        self._load_ratios, self._total_ratios = np.ones((1, 1)), np.ones((1, 2))

    def demand(self) -> Callable[[PerLimit], PerLimit]:
        """What the users would need of each limit at any prices, judged by a sample."""
        rows, seed = self._rng.permutation(len(self.room.allowed))[: self._size], self._seed()
        sample = _Block(self, rows, self._rng)
        self._compare_draws(sample)
        return lambda prices: self._projected(sample.weeks(self._slot_prices(prices), seed))

    def fill(self, draft: Draft, bar: tqdm) -> bool:
        """False if the lines left someone without a call, and the draft is then of no use."""
        order, size = self._rng.permutation(len(self.room.allowed)), self._size
        has_limits = np.isfinite(self._limits).any()
        while self._left:
            rest = order[-self._left :]
            sample = _Block(self, rest[:size], self._rng)
            if self._left == len(order):
                self._compare_draws(sample)
            if has_limits:
                self._find_prices(sample)
            # The last block is a whole one, as it has to make good the errors of all the others.
            blocks = np.split(rest, range(len(rest) % size or size, len(rest), size))
            blocks = blocks[: -(-len(blocks) // 2)] if has_limits else blocks
            if not self._place(blocks, sample, draft, bar):
                return False
        draft.draws = (self._totals * self._total_ratios).T
        return True

    def _place(self, blocks: list[np.ndarray], sample: _Block, draft: Draft, bar: tqdm) -> bool:
        """Threads plan ahead at the prices of the moment. A block is redone if those go stale."""
        seeds = self._rng.integers(2**63, size=(len(blocks), 2))

        def planned(number: int) -> tuple[_Block, _Weeks, int]:
            rows, (first, second) = blocks[number], seeds[number]
            is_sample = not number and len(sample.rows) == len(rows)
            block = sample if is_sample else _Block(self, rows, np.random.default_rng(first))
            return block, block.weeks(self._slot_prices(self._prices), second), second

        with closing(in_order(planned, range(len(blocks)))) as results:
            for block, weeks, seed in results:
                if not np.array_equal(prices := self._slot_prices(self._prices), weeks.prices):
                    weeks = block.weeks(prices, seed)
                if not self._admit(block, weeks, draft):
                    return False
                bar.update(len(block.rows))
        return True

    def _compare_draws(self, sample: _Block) -> None:
        weeks, users = sample.weeks(self._slot_prices(self._prices), self._seed()), len(sample.rows)
        drawn = [
            _Weeks(*weeks[:5], *sample.chances(state, weeks.arms, weeks.minutes))
            for state in sample.start.drawn(_DRAWS)
        ]
        loads = np.array([x.loads(users).means for x in drawn])
        totals = [x.totals(users) for x in drawn]
        mean = loads.mean(axis=0)
        self._load_ratios = np.divide(loads, mean, out=np.ones_like(loads), where=mean > 0)
        self._total_ratios = totals / np.mean(totals, axis=0).clip(1e-30)

    def _slot_prices(self, prices: PerLimit) -> Prices:
        each_call = HIGHEST_PRICE if self._is_full[0] else LEAST_PRICE + prices[0]
        prices = np.where(self._is_full[1:], np.inf, each_call + prices[1:])
        return prices.reshape(self.calendar.is_open.shape).astype(np.float32)

    def _find_prices(self, sample: _Block) -> None:
        used, seed = self._needs(self._placed) if self._totals.any() else 0, self._seed()

        def needs_at(prices: PerLimit) -> PerLimit:
            return self._projected(sample.weeks(self._slot_prices(prices), seed)) - used

        self._prices = clearing_prices(self._prices, self._limits - used, needs_at)

    def _needs(self, loads: _Loads) -> PerLimit:
        return loads.needs(self.calendar, self._load_ratios)

    def _projected(self, weeks: _Weeks) -> PerLimit:
        """The needs of all the users, if those who are left are like this sample."""
        users = len(weeks.arms)
        return self._needs(self._placed.plus(weeks.loads(users), self._left / users))

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _admit(self, block: _Block, weeks: _Weeks, draft: Draft) -> bool:
        """Take users in order until one would break a limit, close that, and go on."""
        while not (self.room.is_owed and (weeks.arms < 0).all(axis=1).any()):
            if not self._broken(weeks, count := len(block.rows)).any():
                self._keep(block.rows, weeks, draft)
                return True
            count = bisect(range(1, count), False, key=partial(self._breaks_a_limit, weeks))
            self._is_full = self._is_full | self._broken(weeks, count + 1)
            if count:
                self._keep(block.rows[:count], weeks, draft)
            block = _Block(self, block.rows[count:], self._rng)
            weeks = block.weeks(self._slot_prices(self._prices), self._seed())
        return False

    def _broken(self, weeks: _Weeks, users: int) -> Bool[np.ndarray, " 1+slots"]:
        """The open limits that admitting the first so many users would break."""
        needs = self._needs(self._placed.plus(weeks.loads(users)))
        needs[0] += self.room.is_owed * (self._left - users)  # a call for each who is left
        return (needs > self._limits + 1e-6) & ~self._is_full

    def _breaks_a_limit(self, weeks: _Weeks, users: int) -> bool:
        return bool(self._broken(weeks, users).any())

    def _keep(self, rows: np.ndarray, weeks: _Weeks, draft: Draft) -> None:
        """Write the first users of `weeks` into these rows."""
        kept = slice(len(rows))
        dialled, unreached = weeks.dialled[kept], weeks.unreached[kept]
        draft.arm[rows], draft.minute[rows] = weeks.arms[kept], weeks.minutes[kept]
        draft.propensity[rows] = weeks.propensities[kept]
        draft.expected[rows] = (1 - unreached / np.maximum(dialled, 1e-30)).clip(0, 1)
        self._totals += weeks.totals(len(rows))
        self._placed, self._left = self._placed.plus(weeks.loads(len(rows))), self._left - len(rows)
