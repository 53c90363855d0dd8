"""When a log's calls were made: the rhythm of its rounds, and times for calls that lack them."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_collab.data.days import last_sound_day
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, WEEK, OrderedCalls, Outcome, is_answer

ROUND_BREAK = 3 * DAY  # with no call for so long, the next is a first attempt
_A_MONDAY = int(np.datetime64("2001-01-01", "m").astype(int))
_MORNING, _RETRY_GAP = 8 * 60, 120
_SAMPLED_USERS = 2048
_LONG_GAP = 0.98  # the quantile of the gaps between rounds beyond which a fit has seen too few


class Timing(NamedTuple):
    """Times are in minutes. All the machines of a fit have the same."""

    start: int  # of the first dated day
    end: int  # of the last day that is not a stray
    period: int  # from the start of one round to the next, in whole days
    longest_gap: int  # between calls: a forecast takes any longer one to be this long
    has_statuses: bool  # whether any miss is logged as unreachable, or there are no calls yet
    weekdays: tuple[float, ...]  # the shares of rounds that start on each, from Monday

    @classmethod
    def of(cls, calls: OrderedCalls) -> Self:
        users = len(calls.starts) - 1
        calls = calls.take(np.arange(0, users, max(1, users // _SAMPLED_USERS)))
        dated = calls.minute[calls.minute > 0] if calls.minute.max(initial=0) > 0 else [_A_MONDAY]
        start = int(np.min(dated)) // DAY * DAY
        minute = clocked(calls, start).minute
        opens = opens_round(replace(calls, minute=minute))
        gaps = np.diff(minute, prepend=0)[opens & ~calls.is_first]
        periods = np.diff(minute[opens] // DAY, prepend=0)[~calls.is_first[opens]]
        period = DAY * round(np.median(periods)) if len(gaps) else WEEK
        longest = np.quantile(gaps, _LONG_GAP) if len(gaps) else WEEK
        weekdays = weekday_of(minute[opens]).mean(axis=1) if len(calls) else np.zeros(7)
        has_statuses = not len(calls) or bool((calls.outcome == Outcome.UNREACHABLE).any())
        days = dict(zip(*np.unique(np.floor_divide(dated, DAY), return_counts=True), strict=True))
        ends = (
            start,
            DAY * int((last_sound_day(days) or 0) + 1),
            period,
            max(WEEK, int(longest)),
        )
        return cls(*ends, has_statuses, tuple(weekdays.tolist()))

    def age(self, minute: Int[np.ndarray, " calls"]) -> Float[np.ndarray, " calls"]:
        """In days before the end. Undated calls all count as of the start."""
        return (self.end - minute.clip(self.start, self.end)).astype(np.float32) / DAY


def weekday_of(minute: Int[np.ndarray, " calls"]) -> Float[np.ndarray, "7 calls"]:
    return np.eye(7, dtype=np.float32).take((minute - _A_MONDAY) // DAY % 7, axis=1)


def opens_round(calls: OrderedCalls) -> Bool[np.ndarray, " calls"]:
    """The first calls of days that follow an answer or a break."""
    is_new_day = np.diff(calls.minute // DAY, prepend=0) > 0
    is_fresh = np.roll(is_answer(calls.outcome), 1) | (
        np.diff(calls.minute, prepend=0) > ROUND_BREAK
    )
    return calls.is_first | (is_new_day & is_fresh)


def clocked(calls: OrderedCalls, start: int) -> OrderedCalls:
    """With a time for every call.

    Undated rounds are a week apart, and end a week before `start`. Calls that have no clock are
    two hours apart, whatever their number, as that would tell how the day ended.
    """
    minute, is_first = calls.minute, calls.is_first
    if (is_undated := minute <= 0).any():
        opens = is_undated & ((minute >= -1) | is_first | np.roll(is_answer(calls.outcome), 1))
        rounds = np.append(0, opens.cumsum())
        to_come = np.repeat(rounds[calls.starts[1:]], calls.sizes) - rounds[1:]
        minute = np.where(is_undated, start - WEEK * (1 + to_come), minute)
    if (has_no_clock := minute % DAY == 0).any():
        place = np.arange(len(minute))
        turn = place - np.maximum.accumulate(place * (is_first | (np.diff(minute, prepend=0) != 0)))
        minute = minute + has_no_clock * np.minimum(_MORNING + _RETRY_GAP * turn, DAY - 1)
    return replace(calls, minute=minute)


def timed_calls(own: Observations, timing: Timing) -> OrderedCalls:
    return clocked(own.ordered or OrderedCalls.none(len(own.users)), timing.start)


def dealt(observations: Observations) -> OrderedCalls:
    """Counts as first attempts in a random order, for a log that has no order of its own."""
    arms = len(observations.arms)
    trials, answers = observations.trials[:, :arms], observations.successes[:, :arms]
    engaged, hung_up = np.zeros((2, *trials.shape), int)
    if observations.outcomes > 1:
        engaged = np.minimum(observations.successes[:, arms:], answers)
        hung_up = (answers - engaged) * (observations.trials[:, arms:] > 0)
    codes = np.array([Outcome.MISSED, Outcome.ANSWERED, Outcome.ENGAGED, Outcome.HUNG_UP])
    counts = np.stack([trials - answers, answers - engaged - hung_up, engaged, hung_up], axis=2)
    cells = np.random.default_rng(0).permutation(np.repeat(np.arange(counts.size), counts.ravel()))
    row, arm, kind = np.unravel_index(cells, counts.shape)
    return OrderedCalls.of(row, arm, np.full(len(row), -1), codes[kind], users=len(trials))
