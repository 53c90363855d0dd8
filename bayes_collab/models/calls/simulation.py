"""Calls simulated in order, each from the simulated ones before it."""

import numpy as np
from jaxtyping import Int

from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls, Outcome, is_answer
from bayes_collab.models.calls.odds import Odds
from bayes_collab.models.calls.people import People, encoded_for
from bayes_collab.models.calls.summary import Result
from bayes_collab.models.calls.terms import expit
from bayes_collab.models.calls.timing import Timing, opens_round, timed_calls
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, UNREACHABLE
from bayes_collab.models.rates import DrawNumbers

NOT_DIALLED = -1
_BATCH = 8192  # people x draws
_RARE = 0.05  # the share of answers that a log may follow with a call in the same round


def simulated(
    own: Observations,
    calls: OrderedCalls,
    odds: Odds,
    numbers: DrawNumbers,
    timing: Timing,
    rng: np.random.Generator,
    stops_at_answer: bool,
) -> Int[np.ndarray, "draws calls"]:
    """The `Outcome` of calls at these times and in these arms, under each of these draws.

    Where rounds stop at an answer, their other calls are NOT_DIALLED.
    """
    people, encoded = People.before(own, timed_calls(own, timing)), encoded_for(own, calls)
    opens, draws, users, shape = opens_round(calls), len(numbers), len(own.users), odds.shape
    result = np.full((draws, len(calls)), NOT_DIALLED, np.int8)
    for batch in np.array_split(np.arange(draws), min(draws, -(-draws * users // _BATCH))):
        draw, user = np.repeat(batch, users), np.tile(np.arange(users), len(batch))
        everyone, is_done = people.take(user).with_mornings(), np.zeros(len(user), bool)
        sizes, starts = calls.sizes[user], calls.starts[user]
        for turn in range(sizes.max(initial=0)):
            rows = np.flatnonzero(sizes > turn)
            rows = rows[opens[starts[rows] + turn] | ~is_done[rows]]
            if not len(rows):
                continue
            places, called = starts[rows] + turn, everyone.take(rows)
            called.wait(calls.minute[places])
            terms, happens = called.terms(calls.arm[places], shape, timing, encoded[:, places]), {}
            for site in shape.sites:
                every = odds.drawn(site, terms, numbers[batch]).reshape(len(batch), -1)
                log_odds = every[draw[rows] - batch[0], np.arange(len(rows))]
                happens[site] = rng.random(len(rows)) < expit(log_odds)
            outcome = np.where(
                happens[ANSWER],
                _either(
                    happens.get(ENGAGEMENT), Outcome.ENGAGED, Outcome.HUNG_UP, Outcome.ANSWERED
                ),
                _either(
                    happens.get(UNREACHABLE), Outcome.UNREACHABLE, Outcome.RANG_OUT, Outcome.MISSED
                ),
            )
            called.call(calls.arm[places], Result.of(outcome))
            everyone.put(rows, called)
            result[draw[rows], places], is_done[rows] = outcome, stops_at_answer & happens[ANSWER]
    return result


def stops_at_an_answer(calls: OrderedCalls) -> bool:
    answered = is_answer(calls.outcome)
    return bool((answered[:-1] & ~opens_round(calls)[1:]).sum() <= _RARE * answered.sum())


def _either(happens: np.ndarray | None, yes: int, no: int, untold: int) -> np.ndarray | int:
    return untold if happens is None else np.where(happens, yes, no)
