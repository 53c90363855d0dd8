"""The regressions' predictors, made from the running summary.

Every term but the slot is 0 for a newcomer's first call. A term is the outer product of two blocks,
so that it can be laid out as a matrix for a fit, or weighed without one for a plan.
"""

from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.fft import dct

from bayes_collab.data.ordered import DAY
from bayes_collab.models.calls.summary import F32, USUALLY_ON, Record, Today, Usual, stacked

GAP_KNOTS = np.array([2, 10, 40, 120, 360, DAY, 3 * DAY, 7 * DAY, 21 * DAY], F32)  # minutes
DRIFT_DAYS = np.array([14, 42, 126], F32)
CROSSED_COVARIATES, _SMOOTH_CURVES = 24, 5
_PRIOR_CALLS, _FADING_CALLS = 3, 2  # that a wider rate is worth, when a narrower one shrinks to it
_NEW_CALLS = 5
_EDGE = F32(0.02)
_TYPICAL = _EDGE + (1 - 2 * _EDGE) * USUALLY_ON

Block = Float[np.ndarray, "features *axes users"]
FORMULA, VARYING = "formula", "varying"


class Term(NamedTuple):
    """`left` should be the block that users share, if either is."""

    left: Block
    right: Block | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), 1 if self.right is None else len(self.right)

    def predictors(self, axes: tuple[int, ...]) -> Block:
        both = [
            x.reshape(len(x), *[1] * (len(axes) + 1 - x.ndim), *x.shape[1:])
            for x in self
            if x is not None
        ]
        product = both[0] if self.right is None else both[0][:, None] * both[1]
        return np.broadcast_to(
            product.reshape(-1, *product.shape[-len(axes) :]), (prod(self.shape), *axes)
        )

    def weighed(self, weights: Float[np.ndarray, "left right"]) -> np.ndarray:
        flat = weights.T @ self.left.reshape(len(self.left), -1)
        slopes = flat.reshape(-1, *self.left.shape[1:])
        return slopes[0] if self.right is None else np.einsum("f...,f...->...", slopes, self.right)


Terms = dict[str, Any]  # each a Term, but for the formula's `Varying`
# By term, or else a model that is not a sum over terms, as a function of them all.
Weights = Mapping[str, Float[np.ndarray, "left right"]] | Callable[[Terms], np.ndarray]


class Slots(NamedTuple):
    """`places` has each arm's place in the order of their names, taken to be the clock's."""

    places: tuple[int, ...]
    rank: int


class Morning(NamedTuple):
    """What a record says about a day's calls. Each array ends in options x users."""

    terms: Terms
    rate: Float[np.ndarray, "options users"]  # in the slot, while the phone is on
    level: Block  # the log odds of the rate over all slots
    by_turn: Block  # how far the day's first calls, and those after an answer or a miss, differ
    often_on: Block


def morning_terms(
    record: Record,
    usual: Usual,
    arm: Int[np.ndarray, "#options #users"],
    weekday: Block,
    covariates: Float[np.ndarray, "terms users"],
    slots: Slots,
) -> Morning:
    curves, neighbours = bases(slots)
    here, curve = np.eye(len(neighbours), dtype=F32).take(arm, axis=1), curves.take(arm, axis=1)
    answers, tries = record.answers, record.tries
    reach = _shrunk(answers.sum(axis=1), tries.sum(axis=1), usual.reach, _FADING_CALLS)[:, None]
    near = _shrunk(at(neighbours @ answers, arm), at(neighbours @ tries, arm), reach, _PRIOR_CALLS)
    own_answers, own_tries = at(answers, arm), at(tries, arm)
    own = _shrunk(own_answers, own_tries, near, _PRIOR_CALLS)
    rate, level = (near[-1] + own[-1]) / 2, logit(reach[-1:])
    liking = curves @ ((answers[-1] - reach[-1] * tries[-1]) / (tries[-1] + _PRIOR_CALLS))
    often_on = logit(_inside(usual.on))[:, None] - logit(_TYPICAL)
    weekday = weekday.reshape(7, 1, -1)
    # Covariates say less as a person's own record grows.
    crossed = covariates[:CROSSED_COVARIATES, None]
    terms = {
        "slot": Term(here),
        "weekday": Term(weekday),
        "weekend x slot": Term(curve, weekday[5:].sum(axis=0, keepdims=True)),
        "covariates": Term(covariates[:, None]),
        "covariates x newness": Term(crossed * (1 / (1 + tries[-1].sum(axis=0) / _NEW_CALLS))),
        "covariates x slot": Term(
            curve[1:_SMOOTH_CURVES] * (1 / (1 + own_tries[-1] / _NEW_CALLS)), crossed
        ),
        "outcomes": Term(np.log1p(2 * record.outcomes).reshape(-1, 1, answers.shape[-1])),
        "reach": Term(logit(reach)),
        "often on": Term(often_on),
        "nearby rate": Term((near_logit := logit(near)) - logit(reach)),
        "own rate": Term(logit(own) - near_logit),
        "own answers": Term(np.log1p(own_answers)),
        "own misses": Term(np.log1p((own_tries - own_answers).clip(0))),
        "rate x slot": Term(curve, logit(rate)[None]),
        # What a liking for one slot says of another, which is how people learn from each other.
        "liking x slot": Term(curve, liking[:, None]),
    }
    if record.listening.size:
        engaged, answered = record.listening[0], record.listening.sum(axis=0)
        overall = _shrunk(
            engaged.sum(axis=0), answered.sum(axis=0), np.array(0.5, F32), _FADING_CALLS
        )
        in_slot = _shrunk(at(engaged, arm), at(answered, arm), overall, _PRIOR_CALLS)
        liked = curves @ ((engaged - overall * answered) / (answered + _PRIOR_CALLS))
        terms["listening"] = Term(stacked(logit(overall), logit(in_slot) - logit(overall)))
        terms["listening x slot"] = Term(curve, liked[:, None])
    by_turn = _shrunk(record.by_turn[0], record.by_turn[1], reach[-1], _PRIOR_CALLS + 1)
    return Morning(terms, rate, level, logit(by_turn)[:, None] - level, often_on[:1])


def call_terms(today: Today, morning: Morning, arm: np.ndarray, slots: Slots) -> Terms:
    """`today` has the axes kinds x options x users, and `morning.rate` is that of `arm`."""
    log_gap, knots = np.log(today.gap.clip(1)), np.log(GAP_KNOTS)[:, None, None, None]
    # Each ramp lifts all shorter gaps, so their weights are a random walk along the gap.
    ramps = ((knots[1:] - log_gap) / np.diff(knots, axis=0)).clip(0, 1)
    answers, misses = np.log1p(2 * today.counts).swapaxes(0, 1)
    signs, curve = today.signs, bases(slots)[0].take(arm[None], axis=1)
    pattern = np.concatenate([signs, signs[:1] * signs[1:]])
    on = _inside(today.on)
    log_on = np.log(on * (1 / _TYPICAL))
    on_logit = log_on - np.log((1 - on) * (1 / (1 - _TYPICAL)))
    chance = logit(on * morning.rate) - logit(_TYPICAL / 2)
    return {
        "last outcome": Term(today.last),
        "gap x last outcome": Term(ramps, today.last),
        "today": Term(answers - misses),
        "calls today": Term(answers + misses),
        "last two": Term(pattern),
        "last two x slot": Term(curve, signs),
        "last two x rate": Term(pattern, stacked(logit(morning.rate), morning.level[0])[:, None]),
        "turn": Term(today.turn * morning.by_turn[:, None]),
        "run of misses": Term(np.log1p(today.run)[None]),
        "phone on": Term(on_logit),
        "log phone on": Term(log_on),
        "last outcome x often on": Term(today.last, morning.often_on[:, None]),
        "chance": Term(chance),
    }


def drift_terms(age: Float[np.ndarray, " users"], arm: np.ndarray, slots: Slots) -> Terms:
    """How the past differed from the log's last day. A forecast has no need of them."""
    ramps = (age / DRIFT_DAYS[:, None, None]).clip(0, 1)
    curve = bases(slots)[0][1:_SMOOTH_CURVES].take(arm, axis=1)
    return {"drift": Term(ramps), "drift x slot": Term(curve, ramps)}


def weighed(terms: Terms, weights: Weights) -> np.ndarray:
    """The log odds. The smallest parts are added first, as users may share them."""
    if callable(weights):
        return weights(terms)
    parts = [term.weighed(weights[name]) for name, term in terms.items() if name in weights]
    return sum(sorted(parts, key=np.size), np.zeros((), F32))


def options_and_users(terms: Terms) -> tuple[int, int]:
    return terms["slot"].left.shape[1], terms["covariates"].left.shape[2]


@cache
def bases(slots: Slots) -> tuple[Float[np.ndarray, "rank arms"], Float[np.ndarray, "arms arms"]]:
    """Orthonormal curves over the slots, smoothest first, and how near each two slots are."""
    places = np.array(slots.places)
    curves = dct(np.eye(len(places)), norm="ortho", axis=0)[: slots.rank, places]
    return curves.astype(F32), np.exp(-(np.subtract.outer(places, places) ** 2) / 2).astype(F32)


def at(table: Float[np.ndarray, "*rows arms users"], arm: np.ndarray) -> np.ndarray:
    """With options in place of the arms."""
    if arm.shape[1] == 1:
        return table.take(arm[:, 0], axis=-2)
    users = table.shape[-1]
    return table.reshape(*table.shape[:-2], -1).take(arm * users + np.arange(users), axis=-1)


def logit(chance: np.ndarray | np.floating) -> np.ndarray:
    """Several times faster than SciPy's in single precision, as is `expit`."""
    return np.log(chance / (1 - chance))


def expit(log_odds: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(np.minimum(-log_odds, 80)))


def _shrunk(answers: np.ndarray, tries: np.ndarray, towards: np.ndarray, worth: int) -> np.ndarray:
    return ((answers + worth * towards) / (tries + worth)).clip(1e-4, 1 - 1e-4)


def _inside(chance: np.ndarray) -> np.ndarray:
    return _EDGE + (1 - 2 * _EDGE) * chance
