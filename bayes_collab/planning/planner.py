"""From a policy's scores to a plan: retries, availability, capacity and propensities."""

import numpy as np
import pandas as pd

from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.capacity import assign
from bayes_collab.planning.draft import Draft
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.priced import PricedPlanner
from bayes_collab.planning.request import Request
from bayes_collab.planning.rule import fill_by_rule
from bayes_collab.planning.scores import (
    Scorer,
    Scores,
    choice_probabilities,
    each_block,
    played,
    require_finite,
    slices,
)
from bayes_collab.progress import stage

_NEGLIGIBLE = 1e-9


def make_plan(request: Request, scorer: Scorer, rng: np.random.Generator) -> Plan:
    """Its users are the request's `asked`."""
    if request.calendar is not None:
        return _calendar_plan(request, request.calendar, scorer, rng)
    plan = _Undated(request)
    if not len(request.users):
        return Plan(plan.frame([]))
    if request.limits is None:
        _choose_freely(plan, scorer, rng)
    else:
        _choose_within_limits(plan, request.limits, scorer, rng)
    rows = plan.frame([scorer.source])
    if request.is_dead is not None:
        is_kept = (rows["attempt"] == 1) | ~request.is_dead.repeat(request.attempts)
        rows = rows[is_kept].reset_index(drop=True)
    return Plan(rows)


def _calendar_plan(
    request: Request, calendar: Calendar, scorer: Scorer, rng: np.random.Generator
) -> Plan:
    """By prices if the scorer can look ahead, unless the lines are too few for that to work."""
    users, arms, room = request.asked, request.arms, request.room
    with stage("planning", len(users), "user") as bar:
        draft = Draft(len(users), calendar)
        is_filled = not len(users) or (
            scorer.look_ahead is not None
            and PricedPlanner(calendar, room, scorer.look_ahead, rng).fill(draft, bar)
        )
        if not is_filled:
            bar.total += bar.n
            draft = Draft(len(users), calendar)
            fill_by_rule(draft, room, scorer, request.pickup_by_attempt, rng, bar)
    return draft.plan(users, arms, scorer.source)


class _Undated:
    """The plan's columns, as users x attempts arrays."""

    def __init__(self, request: Request) -> None:
        self.request, shape = request, (len(request.users), request.attempts)
        self.arm = np.empty(shape, np.min_scalar_type(len(request.arms)))
        self.expected = np.empty(shape, np.float32)
        self.propensity = np.full(shape, np.nan)

    def frame(self, source: list[str]) -> pd.DataFrame:
        users, attempts = self.request.asked, self.request.attempts
        columns = {
            "user": users.repeat(attempts),
            "attempt": np.tile(np.arange(1, attempts + 1, dtype=np.int8), len(users)),
            "arm": self.request.arms.take(self.arm.ravel()),
            "expected": self.expected.ravel(),
            "propensity": self.propensity.ravel(),
            "source": pd.Categorical.from_codes(np.zeros(self.arm.size, np.int8), source),
        }
        return pd.DataFrame(columns, copy=False)


def _choose_freely(plan: _Undated, scorer: Scorer, rng: np.random.Generator) -> None:
    request = plan.request

    def choose(rows: slice, rng: np.random.Generator) -> None:
        failed = np.zeros((rows.stop - rows.start, len(request.arms)), np.int8)
        for attempt in range(request.attempts):
            scores = scorer.score(rows, failed.copy(), rng)
            arm, expected, propensity = played(scores, request.allowed_in(rows), rng)
            plan.arm[rows, attempt], plan.expected[rows, attempt] = arm, expected
            plan.propensity[rows, attempt] = propensity
            failed[np.arange(len(failed)), arm] += 1

    with stage("choosing", len(request.users), "user") as bar:
        each_block(choose, slices(len(request.users), scorer.block), rng, bar)


def _choose_within_limits(
    plan: _Undated, limits: np.ndarray, scorer: Scorer, rng: np.random.Generator
) -> None:
    request = plan.request
    shape, each = (len(request.users), len(request.arms)), np.arange(len(request.users))
    failed = np.zeros(shape, np.int8)
    drawn, expected, chances = (np.empty(shape, np.float32) for _ in range(3))

    def draw(rows: slice, rng: np.random.Generator) -> None:
        scores, allowed = scorer.score(rows, failed[rows].copy(), rng), request.allowed_in(rows)
        drawn[rows], expected[rows] = _one_draw_each(scores, allowed, rng), scores.expected
        chances[rows] = choice_probabilities(scores, allowed)

    with stage("choosing", plan.arm.size, "call") as bar:
        for attempt in range(request.attempts):
            each_block(draw, slices(len(each), scorer.block), rng, bar)
            arm = assign(drawn, limits, rng)
            plan.arm[:, attempt], plan.expected[:, attempt] = arm, expected[each, arm]
            if _limits_are_idle(chances, limits):
                plan.propensity[:, attempt] = chances[each, arm]
            failed[each, arm] += 1


def _one_draw_each(
    scores: Scores, allowed: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Scores whose argmax has the distribution of `choice_probabilities`."""
    draws, users, _ = scores.draws.shape
    drawn = np.asarray(scores.draws)[rng.integers(draws, size=users), np.arange(users)]
    require_finite(drawn)
    if scores.temperature:
        drawn = drawn + rng.gumbel(0, scores.temperature, drawn.shape)
    drawn[rng.random(users) < scores.epsilon] = 0
    return drawn if allowed is None else np.where(allowed, drawn, -np.inf)


def _limits_are_idle(chances: np.ndarray, limits: np.ndarray) -> bool:
    """Whether free choices all but surely fit, by Bernstein's inequality.

    That they happened to fit is not enough: a propensity averages over the draws that did not.
    """
    room = limits - chances.sum(axis=0, dtype=np.float64)
    variance = (chances * (1 - chances)).sum(axis=0, dtype=np.float64)
    is_unlikely = (room > 0) & (room**2 >= -2 * np.log(_NEGLIGIBLE) * (variance + room / 3))
    return bool((is_unlikely | (np.count_nonzero(chances, axis=0) <= limits)).all())
