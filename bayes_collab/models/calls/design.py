"""Matrices of predictors: of a log's calls, and of the first call of people's next round."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, PyTree

from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, OrderedCalls
from bayes_collab.models.calls.people import People, encoded_for, longest_first, turns
from bayes_collab.models.calls.summary import F32, Result
from bayes_collab.models.calls.terms import (
    VARYING,
    Terms,
    Weights,
    expit,
    options_and_users,
    weighed,
)
from bayes_collab.models.calls.timing import Timing, timed_calls
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, UNREACHABLE, Regressions
from bayes_collab.models.formulas.design import Varying


class Calls(NamedTuple):
    """One regression's data. The calls are in no particular order."""

    predictors: Float[PyTree, "weights calls"]
    outcome: Float[PyTree, " calls"]
    is_seen: Bool[PyTree, " calls"]  # whether the log has this outcome of the call
    varying: Varying | None = None


FirstCalls = dict[str, tuple[Float[PyTree, "weights arms*users"], Varying | None]]


def calls_of(own: Observations, shape: Regressions, timing: Timing) -> dict[str, Calls]:
    calls, start = timed_calls(own, timing), 0
    order = np.empty(len(calls), int)
    predictors = {x: np.empty((len(shape.labels(x)), len(calls)), F32) for x in shape.sites}
    for places, terms in each_turn(own, calls, shape, timing):
        columns = slice(start, start := start + len(places))
        order[columns] = places
        for site, matrix in predictors.items():
            matrix[:, columns] = shape.predictors(site, terms)[:, 0]
    seen = observed(Result.of(calls.outcome[order]))
    varying, arm = None, calls.arm[None, order].astype(int)
    if shape.design is not None:
        varying = _flat(shape.design.varying(encoded_for(own, calls)[:, order], arm))
    return {
        site: Calls(matrix, *seen[site], varying if shape.varying_sites(site) else None)
        for site, matrix in predictors.items()
    }


def observed(result: Result) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each site's outcome, and whether it is known."""
    return {
        ANSWER: (result.answered, np.ones(result.answered.shape, bool)),
        UNREACHABLE: (result.unreachable, result.unreachable + result.rang_out > 0),
        ENGAGEMENT: (result.engaged, result.engaged + result.hung_up > 0),
    }


def each_turn(
    own: Observations, calls: OrderedCalls, shape: Regressions, timing: Timing
) -> Iterator[tuple[np.ndarray, Terms]]:
    """The places of everyone's first calls, and their terms. Then their second, and so on."""
    order, encoded = longest_first(calls), encoded_for(own, calls)
    people = People.before(own, timed_calls(own, timing)).take(order).with_mornings()
    for places in turns(calls, order):
        people = people.take(slice(len(places)))
        people.wait(calls.minute[places])
        yield places, people.terms(calls.arm[places], shape, timing, encoded[:, places])
        people.call(calls.arm[places], Result.of(calls.outcome[places]))


def next_round(people: People, timing: Timing) -> People:
    """A copy, as the first call of their next round is about to be made."""
    later = people.take(np.arange(len(people.minute)))
    rounds = 1 + (people.minute // DAY - people.opened // DAY) * DAY // timing.period
    later.opened[:] += rounds * timing.period
    later.wait(later.opened)
    return later


def first_terms(later: People, shape: Regressions, timing: Timing) -> Terms:
    """In every arm, for people from `next_round`."""
    when = np.array(timing.weekdays, F32), later.covariates, np.zeros(1, F32)
    return shape.terms(later.record, later.today, np.arange(shape.arms)[:, None], *when)


def first_chances(terms: Terms, weights: Weights) -> Float[np.ndarray, "arms users"]:
    """From `first_terms`."""
    log_odds = weighed(terms, weights)
    return expit(np.broadcast_to(log_odds.reshape(log_odds.shape[-2:]), options_and_users(terms)))


def first_calls(people: People, shape: Regressions, timing: Timing) -> FirstCalls:
    """The predictors that theta rests on."""
    terms = first_terms(next_round(people, timing), shape, timing)
    found = {site: shape.predictors(site, terms) for site in shape.sites if site != UNREACHABLE}
    return {site: (x.reshape(len(x), -1), _flat(terms.get(VARYING))) for site, x in found.items()}


def _flat(varying: Varying | None) -> Varying | None:
    if varying is None:
        return None
    place, value = (x.reshape(len(x), x[0].size) for x in varying[:2])
    return varying._replace(place=place, value=value)
