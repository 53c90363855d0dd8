"""A running summary of each person's calls. It depends on no parameter, so no fit replays it.

It has two parts. The `Record` holds sums that fade over days, and a call reads it as it stood that
morning. `Today` holds what changes from one call to the next. So a planner reads a record once a
day, however many sets of calls it weighs. Users come last in every array.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_collab.data.ordered import DAY, OrderedCalls, Outcome, is_answer

F32 = np.float32

# The times in which sums fade by a factor of e. The regression learns how to mix them.
SPANS = np.array([1.5, 6, 25, np.inf], F32)  # days
SLOT_SPANS = np.array([4, 20, np.inf], F32)
TODAY_SPANS = np.array([30, 180, np.inf], F32)  # minutes
SPELLS = np.array([2, 10], F32) * DAY  # for which a phone may stay on or off

USUALLY_ON, _ON_EVIDENCE = F32(0.8), 2
_UNREACHABLE_IF_ON, _UNREACHABLE_IF_OFF = F32(0.2), F32(0.8)

_CODES = np.arange(len(Outcome))
_TOLD = Outcome.RANG_OUT, Outcome.UNREACHABLE, Outcome.ENGAGED, Outcome.HUNG_UP
_RESULTS = np.array([is_answer(_CODES), ~is_answer(_CODES), *(x == _CODES for x in _TOLD)], F32)

Shares = Float[np.ndarray, "*axes users"]


class Result(NamedTuple):
    """How a call ended, as shares, so that a planner can say what it expects of a miss."""

    answered: Shares
    missed: Shares
    rang_out: Shares  # both of these are 0 where the log does not say why a call was missed
    unreachable: Shares
    engaged: Shares  # and both of these where it does not say how an answer went
    hung_up: Shares

    @classmethod
    def of(cls, outcome: Int[np.ndarray, "*axes"]) -> Self:
        return cls._make(_RESULTS.take(outcome, axis=1))


class Usual(NamedTuple):
    """What the record says of a person's phone."""

    on: Float[np.ndarray, "spells *axes users"]  # the share of the time that it is on
    reach: Float[np.ndarray, "*axes users"]  # the chance of an answer while it is


class Record(NamedTuple):
    """A miss counts in `tries` by the chance that the phone was on, as only then does it tell."""

    outcomes: Float[np.ndarray, "spans 3 users"]  # answered, rang out or untold, and unreachable
    answers: Float[np.ndarray, "slot_spans arms users"]
    tries: Float[np.ndarray, "slot_spans arms users"]
    by_turn: Float[np.ndarray, "2 3 users"]  # answers and tries, by `Today.turn`
    phone: Float[np.ndarray, "2 spells users"]  # the spells that it was on, and all of them
    listening: Float[np.ndarray, "2 goal_arms users"]  # engaged and hung up. Empty for pick-up

    @classmethod
    def of_counts(cls, trials: np.ndarray, answers: np.ndarray, listening: np.ndarray) -> Self:
        """Before any call whose place is known. Counts, as arms x users, enter the lasting sums."""
        arms, users = trials.shape
        shapes = (len(SPANS), 3), *2 * [(len(SLOT_SPANS), arms)], (2, 3), (2, len(SPELLS))
        record = cls._make([*(np.zeros((*x, users), F32) for x in shapes), listening.astype(F32)])
        record.outcomes[-1, :2] = answers.sum(axis=0), (trials - answers).sum(axis=0)
        record.answers[-1], record.tries[-1] = answers, trials
        return record

    def copy(self) -> Self:
        return type(self)(*(x.copy() for x in self))

    def fade(self, days: Float[np.ndarray, " users"]) -> None:
        self.outcomes[:-1] *= np.exp(-days / SPANS[:-1, None])[:, None]
        kept = np.exp(-days / SLOT_SPANS[:-1, None])[:, None]
        self.answers[:-1] *= kept
        self.tries[:-1] *= kept

    def add(
        self, arm: Int[np.ndarray, " users"], result: Result, before: "Today", on: Shares
    ) -> None:
        """`on` is the chance that the phone was on, given the result. An arm of -1 is no call."""
        here, is_call = (arm == np.arange(self.answers.shape[1])[:, None]).astype(F32), arm >= 0
        tried = on[-1] * is_call
        self.outcomes[:, 0] += result.answered
        self.outcomes[:, 1] += result.missed - result.unreachable
        self.outcomes[:, 2] += result.unreachable
        self.answers[:] += here * result.answered
        self.tries[:] += here * tried
        self.by_turn[:] += stacked(result.answered, tried)[:, None] * before.turn
        redrawn = before.redrawn * is_call
        self.phone[0] += on * redrawn
        self.phone[1] += redrawn
        if self.listening.size:
            self.listening[:] += np.stack([result.engaged, result.hung_up])[:, None] * here

    def add_by_arm(self, calls: OrderedCalls, on: Shares, today: Int[np.ndarray, " users"]) -> None:
        """The sums that `add` and `fade` would leave in each arm. `on` is for each call."""
        rows, (arms, users), result = calls.rows, self.answers.shape[1:], Result.of(calls.outcome)
        cells, days = (
            calls.arm * np.int64(users) + rows,
            (today[rows] - calls.minute // DAY).astype(F32),
        )

        def summed(values: np.ndarray) -> np.ndarray:
            return np.bincount(cells, values, arms * users).reshape(arms, users)

        for answers, tries, span in zip(self.answers, self.tries, SLOT_SPANS, strict=True):
            kept = np.exp(-days / span)
            answers += summed(kept * result.answered)
            tries += summed(kept * on)
        if self.listening.size:
            self.listening[:] += [summed(result.engaged), summed(result.hung_up)]

    @property
    def usual(self) -> Usual:
        on = (self.phone[0] + _ON_EVIDENCE * USUALLY_ON) / (self.phone[1] + _ON_EVIDENCE)
        return Usual(on, (self.answers[-1].sum(axis=0) + 1) / (self.tries[-1].sum(axis=0) + 2))


class Today(NamedTuple):
    """The axes before the users are a planner's. Any of them, and the users, may be 1 long."""

    gap: Shares  # minutes since the last call
    last: Float[np.ndarray, "3 *axes users"]  # its outcome, as in `Record.outcomes`
    counts: Float[np.ndarray, "today_spans 2 *axes users"]  # today's answers and misses
    signs: Float[np.ndarray, "2 *axes users"]  # of today's last two: 1 for an answer, -1 for a miss
    run: Shares  # of misses, on any day
    on: Float[np.ndarray, "spells *axes users"]  # a fixed filter's chance that the phone is on

    @classmethod
    def of_strangers(cls, users: int) -> Self:
        zeros = (np.zeros((*x, users), F32) for x in ((), (3,), (len(TODAY_SPANS), 2), (2,), ()))
        return cls._make([*zeros, np.full((len(SPELLS), users), USUALLY_ON)])

    @property
    def turn(self) -> Float[np.ndarray, "3 *axes users"]:
        """Whether a call is the day's first, or follows an answer, or follows a miss."""
        sign = self.signs[0]
        return stacked(sign == 0, sign > 0, sign < 0)

    @property
    def redrawn(self) -> Float[np.ndarray, "spells *axes users"]:
        """The chance that the phone's state was drawn again during the gap."""
        return 1 - np.exp(-self.gap / SPELLS[_leading(self.gap)])

    def later(
        self, gap: Shares, is_same_day: Bool[np.ndarray, "*axes users"], usual: Usual
    ) -> Self:
        """As things stand so many minutes after the last call."""
        kept = np.exp(-gap / TODAY_SPANS[_leading(gap)]) * is_same_day
        counts, signs = self.counts * kept[:, None], self.signs * is_same_day
        moved = self._replace(gap=gap, counts=counts, signs=signs)
        return moved._replace(on=self.on + moved.redrawn * (usual.on - self.on))

    def after(self, result: Result, usual: Usual) -> Self:
        if_on, if_off = (
            1 - result.unreachable * (1 - chance) - result.rang_out * chance
            for chance in (_UNREACHABLE_IF_ON, _UNREACHABLE_IF_OFF)
        )
        missed_while_on = self.on * ((1 - usual.reach) * if_on)
        on = missed_while_on / (missed_while_on + (1 - self.on) * if_off)
        outcome = result.answered, result.missed - result.unreachable, result.unreachable
        return self._replace(
            last=stacked(*outcome),
            counts=self.counts + stacked(result.answered, result.missed),
            signs=stacked(result.answered - result.missed, self.signs[0]),
            run=(self.run + 1) * result.missed,
            on=np.maximum(on, result.answered),
        )


def stacked(*rows: np.ndarray) -> np.ndarray:
    """Broadcast along a new first axis. It is several times quicker than NumPy's two functions."""
    whole = np.empty((len(rows), *np.broadcast(*rows).shape), F32)
    for number, row in enumerate(rows):
        whole[number] = row
    return whole


def _leading(like: np.ndarray) -> tuple:
    """The index that puts a vector before the axes of `like`."""
    return slice(None), *[None] * like.ndim
