"""A calendar plan from a model of dated calls, held to its budget and lines by prices.

A dialled call has a price, and so has each slot of each day. Prices are found on a sample. Users
are then planned in a random order, and prices are found again each time half of those left are
done, so that a sample's error is made good. A slot that fills is closed to the users who follow.

Blocks of users are planned on every core, and admitted in order. Where the posterior's draws agree,
a large programme's blocks take turns with them, and the sample says how the other draws differ.
Such a block is planned under one draw and forecast under others, which its plan cannot flatter.
"""

from bisect import bisect
from collections import deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import stdtrit
from tqdm import tqdm

from bayes_collab.cores import in_order
from bayes_collab.models.outlook import ALL, Outlook, Picked
from bayes_collab.policies.planning.best_weeks import BestWeeks, Chosen, Prices, unreached_after
from bayes_collab.policies.planning.calendar import Calendar
from bayes_collab.policies.planning.day_sets import DaySets
from bayes_collab.policies.planning.draft import Draft
from bayes_collab.policies.planning.prices import HIGHEST_PRICE, PerLimit, clearing_prices
from bayes_collab.policies.planning.scores import OutlookOf

LEAST_PRICE = 0.02  # so even with no budget, an all but hopeless call is left out
_MOST_SET_USERS, _MOST_USERS = 2**19, 2048  # in a block
_FEWEST_BLOCKS = 16  # for them to share the draws out
_CHANCE_ERROR = 0.03  # the Monte Carlo error of a call's chance, within which fewer draws will do


class _Loads(NamedTuple):
    """The calls dialled in each slot of each day. Loads of different users add up."""

    means: Float[np.ndarray, "draws slots"]
    variances: Float[np.ndarray, " slots"]  # from chance alone
    planned: Float[np.ndarray, " slots"]

    def plus(self, other: "_Loads", times: float = 1) -> "_Loads":
        return _Loads(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))

    def needs(self, calendar: Calendar) -> PerLimit:
        """The calls expected in all, and then the lines that each slot needs, with its margin."""
        draws, mean = self.means.shape[-2], self.means.mean(axis=-2)
        doubt = (1 + 1 / draws) * self.means.var(axis=-2, ddof=min(1, draws - 1))
        doubt *= stdtrit(max(1, draws - 1), calendar.overflow_risk) ** 2
        most = np.minimum(mean + np.sqrt(calendar.margin**2 * self.variances + doubt), self.planned)
        return np.concatenate([mean.sum(axis=-1, keepdims=True), most], axis=-1)


class _Weeks(NamedTuple):
    prices: Prices
    arms: Chosen
    minutes: Chosen
    propensities: Float[np.ndarray, "users attempts"]
    dialled: Float[np.ndarray, "draws users attempts"]
    unreached: Float[np.ndarray, "draws users attempts"]
    slots: Int[np.ndarray, "users attempts"]  # among those of all the days
    variances: Float[np.ndarray, "users attempts"]  # what each call adds to its slot's

    def loads(self, users: int) -> _Loads:
        """Of the first so many users."""

        def summed(values: np.ndarray) -> np.ndarray:
            return np.bincount(self.slots[:users].ravel(), values[:users].ravel(), self.prices.size)

        means = np.array([summed(chances) for chances in self.dialled])
        return _Loads(means, summed(self.variances), summed(self.arms >= 0))

    def totals(self, users: int) -> Float[np.ndarray, "2 draws"]:
        """The messages delivered to the first so many users, and the calls dialled."""
        delivered = (1 - self.unreached[:, :users, -1]).sum(axis=1, dtype=float)
        return np.array([delivered, self.dialled[:, :users].sum(axis=(1, 2), dtype=float)])


class _Block:
    """Some of the request's users."""

    def __init__(
        self, planner: "PricedPlanner", rows: np.ndarray, outlook: Outlook, rng: np.random.Generator
    ) -> None:
        self.rows, self.outlook, self._calendar = rows, outlook, planner.calendar
        self._judging = outlook
        if len(outlook.rates) < planner.draws:
            outlook, self._judging = outlook.under(slice(1)), outlook.under(slice(1, None))
        self._best = BestWeeks(outlook, planner.allowed[rows], planner.calendar, planner.days, rng)

    def weeks(self, prices: Prices, seed: int) -> _Weeks:
        calendar, rng = self._calendar, np.random.default_rng(seed)
        arms, propensities = self._best.choose(prices, rng)
        minutes = calendar.times(arms, rng)
        unreached = unreached_after(self._judging, calendar, arms, minutes)
        dialled = np.ones_like(unreached)
        dialled[..., 1:] = unreached[..., :-1]
        dialled *= arms >= 0
        others = 1 - dialled
        for attempt, day in enumerate(calendar.attempt_days):
            # A user's earlier calls in this slot were all dialled if this one is.
            for earlier in range(calendar.columns(day).start, attempt):
                is_same = arms[:, earlier] == arms[:, attempt]
                others[..., attempt] += 2 * is_same * (1 - dialled[..., earlier])
        variances = (dialled * others).mean(axis=0).clip(0)
        slots = calendar.attempt_days * prices.shape[1] + arms.clip(0)
        return _Weeks(prices, arms, minutes, propensities, dialled, unreached, slots, variances)


class PricedPlanner:
    """Fills one draft. `allowed` is users x arms."""

    def __init__(
        self, calendar: Calendar, allowed: np.ndarray, outlook: OutlookOf, rng: np.random.Generator
    ) -> None:
        self.calendar, self.allowed, self._rng, self._outlook = calendar, allowed, rng, outlook
        kinds = [
            (most, x.tobytes()) for most, x in zip(calendar.attempts, calendar.is_open, strict=True)
        ]
        distinct = {kind: DaySets.of(calendar, kinds.index(kind)) for kind in set(kinds)}
        self.days = [distinct[kind] for kind in kinds]
        self._size = min(
            _MOST_USERS, _MOST_SET_USERS // sum(len(x.arms) for x in distinct.values())
        )
        # The budget comes first in each of these, and then the slots.
        self._limits = calendar.for_each_day(calendar.limits)
        self._prices, self._is_full = np.zeros(len(self._limits)), np.zeros(len(self._limits), bool)
        self._placed, self._left = _Loads(*np.zeros((3, 1))), len(allowed)
        self._totals: list[np.ndarray] = []
        # The draws that blocks take in turn, and the sample's loads and totals under all of them.
        self._shares: list[Picked] = [ALL]
        self._sampled = np.ones((1, 1)), np.ones((1, 1))

    @property
    def draws(self) -> int:
        """How many the outlook has in all. It is 1 in a small programme, which shares none out."""
        return len(self._sampled[0])

    def demand(self) -> Callable[[PerLimit], PerLimit]:
        """What the users would need of each limit at any prices, judged by a sample."""
        rows, seed = self._rng.permutation(len(self.allowed))[: self._size], self._seed()
        sample = self._block(rows, ALL, self._rng)
        return lambda prices: self._projected(sample.weeks(self._slot_prices(prices), seed))

    def fill(self, draft: Draft, bar: tqdm) -> bool:
        """False if the lines left someone without a call, and the draft is then of no use."""
        order, size = self._rng.permutation(len(self.allowed)), self._size
        has_limits, is_large = np.isfinite(self._limits).any(), len(order) >= _FEWEST_BLOCKS * size
        while self._left:
            rest, sample = order[-self._left :], None
            if has_limits or is_large:
                sample = self._block(rest[:size], ALL, self._rng)
                weeks = self._find_prices(sample)
                if is_large:
                    self._share_draws(sample.outlook, weeks)
            # The last block is a whole one, as it has to make good the errors of all the others.
            blocks = np.split(rest, range(len(rest) % size or size, len(rest), size))
            blocks = blocks[: -(-len(blocks) // 2)] if has_limits else blocks
            if not self._place(blocks, sample, draft, bar):
                return False
        draft.draws = np.sum(self._totals, axis=0)
        return True

    def _place(
        self, blocks: list[np.ndarray], sample: _Block | None, draft: Draft, bar: tqdm
    ) -> bool:
        """Threads plan ahead at the prices of the moment. A block is redone if those go stale."""
        seeds, before = self._rng.integers(2**63, size=(len(blocks), 2)), len(self._totals)

        def planned(number: int) -> tuple[_Block, _Weeks, int]:
            rows, (first, second) = blocks[number], seeds[number]
            if sample is not None and not number and len(sample.rows) == len(rows):
                block = sample
            else:
                draws = self._shares[(before + number) % len(self._shares)]
                block = self._block(rows, draws, np.random.default_rng(first))
            return block, block.weeks(self._slot_prices(self._prices), second), second

        with closing(in_order(planned, range(len(blocks)))) as results:
            for block, weeks, seed in results:
                if not np.array_equal(prices := self._slot_prices(self._prices), weeks.prices):
                    weeks = block.weeks(prices, seed)
                if not self._admit(block, weeks, draft):
                    return False
                bar.update(len(block.rows))
        return True

    def _block(self, rows: np.ndarray, draws: Picked, rng: np.random.Generator) -> _Block:
        return _Block(self, rows, self._outlook(rows, int(self.calendar.midnights[0]), draws), rng)

    def _share_draws(self, outlook: Outlook, weeks: _Weeks) -> None:
        """From a sample's outlook and weeks, under all the draws."""
        users, draws = len(weeks.arms), len(outlook.rates)
        needed = np.ceil(outlook.first_chances().var(axis=0).mean() / _CHANCE_ERROR**2)
        turns = np.arange(draws)[:, None] + np.arange(1 + int(np.clip(needed, 1, draws)))
        self._shares = list(turns % draws) if turns.shape[1] < draws else [ALL]
        self._sampled = weeks.loads(users).means, weeks.totals(users).T

    def _slot_prices(self, prices: PerLimit) -> Prices:
        each_call = HIGHEST_PRICE if self._is_full[0] else LEAST_PRICE + prices[0]
        prices = np.where(self._is_full[1:], np.inf, each_call + prices[1:])
        return prices.reshape(self.calendar.is_open.shape).astype(np.float32)

    def _find_prices(self, sample: _Block) -> _Weeks:
        """Returns the sample's weeks at the last prices tried."""
        used = self._placed.needs(self.calendar) if self._totals else 0
        seed, tried = self._seed(), deque[_Weeks](maxlen=1)

        def needs_at(prices: PerLimit) -> PerLimit:
            tried.append(sample.weeks(self._slot_prices(prices), seed))
            return self._projected(tried[0]) - used

        self._prices = clearing_prices(self._prices, self._limits - used, needs_at)
        return tried[0]

    def _projected(self, weeks: _Weeks) -> PerLimit:
        """The needs of all the users, if those who are left are like this sample."""
        users = len(weeks.arms)
        return self._placed.plus(weeks.loads(users), self._left / users).needs(self.calendar)

    def _seed(self) -> int:
        return int(self._rng.integers(2**63))

    def _admit(self, block: _Block, weeks: _Weeks, draft: Draft) -> bool:
        """Take users in order until one would break a limit, close that, and go on."""
        while not (weeks.arms < 0).all(axis=1).any():
            if not self._broken(weeks, count := len(block.rows)).any():
                self._keep(block.rows, weeks, draft)
                return True
            count = bisect(range(1, count), False, key=partial(self._breaks_a_limit, weeks))
            self._is_full = self._is_full | self._broken(weeks, count + 1)
            if count:
                self._keep(block.rows[:count], weeks, draft)
            rest = slice(count, None)
            block = _Block(self, block.rows[rest], block.outlook.take(rest), self._rng)
            weeks = block.weeks(self._slot_prices(self._prices), self._seed())
        return False

    def _broken(self, weeks: _Weeks, users: int) -> Bool[np.ndarray, " 1+slots"]:
        """The open limits that admitting the first so many users would break."""
        needs = self._with(weeks, users).needs(self.calendar)
        needs[0] += self._left - users  # a call for each who is left
        return (needs > self._limits + 1e-6) & ~self._is_full

    def _breaks_a_limit(self, weeks: _Weeks, users: int) -> bool:
        return bool(self._broken(weeks, users).any())

    def _with(self, weeks: _Weeks, users: int) -> _Loads:
        loads = weeks.loads(users)
        return self._placed.plus(loads._replace(means=_spread(loads.means, self._sampled[0])))

    def _keep(self, rows: np.ndarray, weeks: _Weeks, draft: Draft) -> None:
        """Write the first users of `weeks` into these rows."""
        kept = slice(len(rows))
        dialled, unreached = weeks.dialled[:, kept], weeks.unreached[:, kept]
        draft.arm[rows], draft.minute[rows] = weeks.arms[kept], weeks.minutes[kept]
        draft.propensity[rows] = weeks.propensities[kept]
        misses = unreached.mean(axis=0) / np.maximum(dialled.mean(axis=0), 1e-30)
        draft.expected[rows] = (1 - misses).clip(0, 1)
        self._totals.append(_spread(weeks.totals(len(rows)).T, self._sampled[1]).T)
        self._placed, self._left = self._with(weeks, len(rows)), self._left - len(rows)


def _spread(
    own: Float[np.ndarray, "some n"], sampled: Float[np.ndarray, "draws n"]
) -> Float[np.ndarray, "draws n"]:
    """Sums under some of the draws, taken to differ between all of them as the sample's do."""
    if len(own) >= len(sampled):
        return own
    mean = sampled.mean(axis=0)
    return own.mean(axis=0) * np.divide(sampled, mean, out=np.ones_like(sampled), where=mean > 0)
