"""Users' rates under the call model.

A user's theta is the chance that the first call of their next round is answered, if that round
begins the log's usual period after their last.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from threading import local

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import Column, Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import (
    DAY,
    WEEK,
    CallTable,
    OrderedCalls,
    Outcome,
    call_order,
    is_answer,
)
from bayes_collab.models.calls.belief import CallBelief, columns_of, own_correlations
from bayes_collab.models.calls.design import (
    each_turn,
    first_chances,
    first_terms,
    next_round,
    observed,
)
from bayes_collab.models.calls.effects import term_effects
from bayes_collab.models.calls.odds import Odds
from bayes_collab.models.calls.people import People, traits_of, unnamed_covariates
from bayes_collab.models.calls.prospects import CallProspects
from bayes_collab.models.calls.simulation import simulated, stops_at_an_answer
from bayes_collab.models.calls.summary import F32, Result
from bayes_collab.models.calls.terms import Weights, expit, logit, options_and_users
from bayes_collab.models.calls.timing import Timing, clocked, dealt, timed_calls
from bayes_collab.models.calls.weights import ANSWER, ENGAGEMENT, UNREACHABLE
from bayes_collab.models.draws import Draws
from bayes_collab.models.optional import TermEffect
from bayes_collab.models.prospects import PlanStart, Prospects
from bayes_collab.models.rates import (
    DrawNumbers,
    Failures,
    PerCell,
    PerDraw,
    Rates,
    log_choose,
    spaced,
)
from bayes_collab.models.sites import Arrays

_FEWEST_DRAWS, _MOST_DRAWS, _USER_DRAWS = 16, 256, 2**20  # the last is for all users together
_BLOCK_CELLS, _BLOCK_VALUES = 2**16, 2**22
_POPULATION, _DRAWN_POPULATION = 32_768, 512
_RETRY_GAP = 100  # minutes, where a plan does not say. All nine attempts then fit in a day


class CallRates(Rates):
    def __init__(
        self,
        observations: Observations,
        draws: Draws,
        odds: Callable[[Arrays], Odds],
        timing: Timing,
    ) -> None:
        super().__init__(observations, draws)
        sites = draws.generated.shared
        self._odds = odds({name: self.of_shared(sites[name]).astype(F32) for name in draws.shared})
        self.shape, self.timing = self._odds.shape, timing
        self._mean = self._under(None)
        users = max(1, len(observations.users))
        self._count = int(np.clip(_USER_DRAWS // users, _FEWEST_DRAWS, _MOST_DRAWS))
        self._latest = local()  # to each thread

    @property
    def block(self) -> int:
        return max(8, _BLOCK_CELLS // max(64, self.shape.arms**2))

    def people(self, users: pd.Index) -> People:
        return People.after(self.observations.for_users(users), self.timing)

    def chances(self, people: People, draws: DrawNumbers) -> dict[str, PerDraw]:
        """Of a first call, by site."""
        terms = first_terms(next_round(people, self.timing), self.shape, self.timing)
        sites = (site for site in self.shape.sites if site != UNREACHABLE)
        shape = len(draws), *options_and_users(terms)
        return {x: expit(self._odds.drawn(x, terms, draws).reshape(shape)).mT for x in sites}

    def means(self, people: People) -> PerCell:
        """Under the mean weights, which is quicker."""
        terms = first_terms(next_round(people, self.timing), self.shape, self.timing)
        return columns_of({x: first_chances(terms, w).T for x, w in self._mean.items()})

    def belief(
        self, users: pd.Index, failed: Failures | None = None, *, turn: int = 0
    ) -> CallBelief:
        """The times of `failed` are not known. They are taken to be spread over one day."""
        people, correlations = self._own(users)
        chances = self.chances(people, spaced(self.total, self._count, turn))
        if failed is not None and failed.any():
            shift = self._fall(people, failed[:, : self.shape.arms].copy())
            chances[ANSWER] = expit(logit(chances[ANSWER].clip(1e-6, 1 - 1e-6)) + shift)
        return CallBelief(chances, correlations)

    def theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        distinct, picks = np.unique(draws, return_inverse=True)
        parts = []
        for rows in self.blocks(len(users), len(draws)):
            people, correlations = self._own(users[rows])
            belief = CallBelief(self.chances(people, distinct), correlations)
            parts.append(belief.drawn(picks[:, None], rng))
        return np.concatenate(parts, axis=1)

    def log_likelihood(self, users: pd.Index, draws: DrawNumbers) -> PerDraw:
        """Of each cell's calls, each given the user's earlier calls in all arms.

        A constant makes it that of the cell's count, like a model of counts'.
        """
        own = self.observations.for_users(users)
        total = np.zeros((len(draws), *own.trials.shape))
        for cells, chances, successes in self._each_cell(own, draws):
            total[:, *cells] += np.log(np.where(successes, chances, 1 - chances).clip(1e-30))
        return total + log_choose(own)

    def cell_theta(self, users: pd.Index, draws: DrawNumbers, rng: np.random.Generator) -> PerDraw:
        """The mean chance of a cell's calls, each given the calls before it."""
        own = self.observations.for_users(users)
        total, calls = np.zeros((len(draws), *own.trials.shape)), np.zeros(own.trials.shape)
        for cells, chances, _ in self._each_cell(own, draws):
            total[:, *cells] += chances
            calls[cells] += 1
        return np.where(calls > 0, total / calls.clip(1), own.successes / own.trials.clip(1))

    def population_means(self) -> Float[np.ndarray, "draws columns"]:
        """Many users give the level, and a few of them how it varies from draw to draw."""
        users = self.users_or_strangers
        users = users[spaced(len(users), _POPULATION)]
        few = self.people(users[spaced(len(users), _DRAWN_POPULATION)])
        batches = np.array_split(np.arange(self.total), -(-self.total // _MOST_DRAWS))
        drawn = np.concatenate([columns_of(self.chances(few, x)).mean(axis=1) for x in batches])
        if len(users) <= _DRAWN_POPULATION:
            return drawn
        blocks = np.array_split(np.arange(len(users)), -(-len(users) // (4 * self.block)))
        level = sum(self.means(self.people(users[x])).sum(axis=0) for x in blocks) / len(users)
        return (drawn + level - self.means(few).mean(axis=0)).clip(0, 1)

    def newcomer_means(
        self, covariates: Covariates, draws: DrawNumbers
    ) -> Float[np.ndarray, "draws columns"]:
        own = replace(self.observations.for_users(covariates.table.index), covariates=covariates)
        people = People.of(self.shape.blank_record(len(own.users)), traits_of(own))
        return columns_of(self.chances(people, draws)).mean(axis=1)

    def term_effects(self, draws: DrawNumbers) -> Iterator[TermEffect]:
        """See `HasFormula`."""

        def means(people: People) -> np.ndarray:
            return columns_of(self.chances(people, draws)).mean(axis=1)

        return term_effects(self.observations, self.shape, self.timing, means)

    def unnamed_covariates(self) -> list[Column]:
        """See `HasFormula`."""
        covariates = unnamed_covariates(self.observations) if self.shape.history else None
        return [] if covariates is None else list(covariates.columns)

    def predict(self, users: pd.Index, calls: CallTable) -> Float[np.ndarray, "users calls"]:
        """Dated calls take their places among the fitted ones, and a call in both counts once.

        Undated calls follow a week after the fitted ones.
        """
        own, present = self.observations.for_users(users), calls.present
        fitted = self.calls(users)
        fields = calls.arm[present], calls.minute[present], calls.outcome[present]
        new = OrderedCalls(np.append(0, present.sum(axis=1).cumsum()), *fields)
        if (new.minute > 0).all():
            new = clocked(new, self.timing.start)
        else:
            new = clocked(replace(new, minute=np.where(new.minute > 0, -1, new.minute)), 0)
            last = np.append(fitted.minute, 0)[fitted.starts[1:] - 1]
            last = np.where(fitted.sizes > 0, last, self.timing.end)
            days = (last + WEEK) // DAY - new.minute[new.starts[:-1]] // DAY
            new = replace(new, minute=new.minute + DAY * days[new.rows])
        keys = [((x.rows << 32) + x.minute) * self.shape.arms + x.arm for x in (fitted, new)]
        is_kept = ~np.isin(*keys)
        names = ("rows", "arm", "minute", "outcome")
        both = [np.append(getattr(fitted, x)[is_kept], getattr(new, x)) for x in names]
        places = np.argsort(call_order(both[0], both[2]))[is_kept.sum() :]
        columns = calls.columns
        if columns is not None and fitted.columns is not None and is_kept.any():
            columns = pd.concat([fitted.columns[list(columns)][is_kept], columns])
        whole = OrderedCalls.of(both[0], both[1], both[2], both[3], columns, users=len(users))
        result = np.zeros(present.shape)
        result[present] = self._in_order(own, whole)[places]
        return result

    def calls(self, users: pd.Index) -> OrderedCalls:
        """Their fitted calls, each with a time."""
        return timed_calls(self.observations.for_users(users), self.timing)

    def fitted_chances(self, users: pd.Index) -> tuple[OrderedCalls, Float[np.ndarray, " calls"]]:
        """Their `calls`, and the chance of each given those before it."""
        calls = self.calls(users)
        return calls, self._in_order(self.observations.for_users(users), calls)

    def simulate(
        self, users: pd.Index, calls: OrderedCalls, draws: DrawNumbers, rng: np.random.Generator
    ) -> Int[np.ndarray, "draws calls"]:
        """New outcomes for these calls, in place of the fitted ones. See `simulated`."""
        own = self.observations.for_users(users)
        return simulated(own, calls, self._odds, draws, self.timing, rng, stops_at_an_answer(calls))

    def replayed(self, design: Counts, draws: DrawNumbers, rng: np.random.Generator) -> Arrays:
        """Each user's trials are simulated in order, as first attempts a week apart."""
        calls = clocked(dealt(Observations.of(design)), self.timing.start)
        outcomes, found = self.simulate(design.users, calls, draws, rng), {}
        cells = np.unique(calls.rows * self.shape.arms + calls.arm, return_inverse=True)[1]
        for name, happened in {
            "successes": is_answer(outcomes),
            "unreachable": outcomes == Outcome.UNREACHABLE,
        }.items():
            found[name] = np.array([np.bincount(cells, x) for x in happened], np.int32)
        return found

    def unreachable(self, users: pd.Index, minute: int) -> Float[np.ndarray, " users"] | None:
        """The chance that a call at this minute is logged so, if the log has such statuses."""
        if UNREACHABLE not in self.shape.sites:
            return None
        state = self._start(self.observations.for_users(users), minute)
        return state.unreachable(np.arange(self.shape.arms)[:, None], np.array([[minute]])).mean(
            axis=0
        )

    def plan_start(self, users: pd.Index, minute: int) -> PlanStart:
        """See `LooksAhead`."""
        own = self.observations.for_users(users)
        expected = self._start(own, minute)
        first_day = expected.on_day_of(np.array([minute])).day
        assert first_day is not None

        def drawn(count: int) -> list[Prospects]:
            return [replace(expected, weights=self._under(x)) for x in spaced(self.total, count)]

        def explored(scale: float, rng: np.random.Generator) -> Prospects:
            if not scale:
                return expected
            variance = _liking_variance(expected, minute) + self._arm_variance[:, None]
            noise = rng.standard_normal(variance.shape, F32)
            return replace(expected, tilt=scale * np.sqrt(variance) * noise)

        worth = None
        if ENGAGEMENT in self._mean:
            worth = expit(first_day.log_odds[ENGAGEMENT]) / self._typical_engagement
        return PlanStart(expected, drawn, explored, _weeks_unreached(own, minute), worth)

    @cached_property
    def _sample(self) -> dict[str, PerDraw]:
        users = self.users_or_strangers
        people = self.people(users[spaced(len(users), _DRAWN_POPULATION)])
        return self.chances(people, spaced(self.total, _MOST_DRAWS))

    @cached_property
    def _arm_variance(self) -> Float[np.ndarray, " arms"]:
        """How unsure the weights are of a user's log odds in an arm, against their other arms."""
        log_odds = logit(self._sample[ANSWER].clip(1e-6, 1 - 1e-6))
        return (log_odds - log_odds.mean(axis=2, keepdims=True)).var(axis=0).mean(axis=0)

    @cached_property
    def _typical_engagement(self) -> np.floating:
        answers = self._sample[ANSWER]
        return (answers * self._sample[ENGAGEMENT]).sum() / answers.sum()

    def _start(self, own: Observations, minute: int) -> CallProspects:
        people = People.after(own, self.timing)
        people.minute[people.minute > minute + DAY] = minute - self.timing.period  # a stray date
        too_long = (minute - self.timing.longest_gap - people.minute).clip(0)
        people.minute[:] += -(-too_long // DAY) * DAY
        return CallProspects.of(people, self._mean, self.shape)

    def _under(self, draw: int | None) -> Mapping[str, Weights]:
        return {site: self._odds.under(site, draw) for site in self.shape.sites}

    def _own(self, users: pd.Index) -> tuple[People, dict[str, np.ndarray]]:
        """Each retry of a plan, and each batch of draws, asks about the same users again."""
        latest = getattr(self._latest, "asked", None)
        if latest is None or not latest[0].equals(users):
            later = next_round(people := self.people(users), self.timing)
            correlations = own_correlations(later, self._mean, self.shape, self.timing)
            self._latest.asked = latest = users, people, correlations
        return latest[1:]

    def _fall(self, people: People, failed: Failures) -> PerCell:
        """In the log odds of a call, once these calls have been missed."""
        day = np.array([[self.timing.end + WEEK]])
        gap = next_round(people, self.timing).minute - people.minute
        people = replace(people, minute=day.item() - gap)
        state, arms = (
            CallProspects.of(people, self._mean, self.shape),
            np.arange(failed.shape[1]),
        )
        first, minute = state.chance(arms[:, None], day), day + np.zeros(len(failed), int)
        while (is_left := failed.any(axis=1)).any():
            arm = failed.argmax(axis=1)
            state = state.after_miss(np.where(is_left, arm, -1)[None], minute)
            failed[np.arange(len(arm)), arm] -= is_left
            minute = np.minimum(minute + _RETRY_GAP * is_left, day + DAY - 1)
        before, after = logit(np.clip([first, state.chance(arms[:, None], minute)], 1e-6, 1 - 1e-6))
        return (after - before).T

    def _in_order(self, own: Observations, calls: OrderedCalls) -> Float[np.ndarray, " calls"]:
        chances, draws = np.empty(len(calls)), spaced(self.total, self._count)
        for places, terms in each_turn(own, calls, self.shape, self.timing):
            chances[places] = expit(self._odds.drawn(ANSWER, terms, draws)).mean(axis=0).ravel()
        return chances

    def _each_cell(
        self, own: Observations, draws: DrawNumbers
    ) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]]:
        """Calls of different cells at a time: the cells, the chances by draw and the outcomes."""
        calls = self.calls(own.users)
        rows = calls.rows
        for places, terms in each_turn(own, calls, self.shape, self.timing):
            seen, chance = observed(Result.of(calls.outcome[places])), np.ones(())
            for number, site in enumerate((ANSWER, ENGAGEMENT)[: own.outcomes]):
                chance = chance * expit(
                    self._odds.drawn(site, terms, draws).reshape(len(draws), -1)
                )
                kept = seen[site][1] | (seen[ANSWER][0] == 0)
                cells = rows[places][kept], calls.arm[places][kept] + number * self.shape.arms
                yield cells, chance[:, kept], seen[site][0][kept] > 0

    def _joint_block(self, draws: int) -> int:
        return int(np.clip(_BLOCK_VALUES // (draws * self.shape.arms), 1, self.block))


def _liking_variance(start: CallProspects, minute: int) -> Float[np.ndarray, "arms users"]:
    """Of a user's log odds in an arm, against their other arms: how far an answer moves them.

    One probe serves all arms. It adds to the answers of every other arm, and takes from the rest.
    """
    assert start.record is not None
    signs = np.where(np.array(start.shape.slots.places) % 2, F32(0.5), F32(-0.5))[:, None]
    signs -= signs.mean()
    record = start.record._replace(answers=start.record.answers + signs / 8)
    when = np.array([minute])
    before, after = (x.on_day_of(when).day for x in (start, replace(start, record=record)))
    assert before is not None and after is not None
    return (8 * (after.log_odds[ANSWER] - before.log_odds[ANSWER]) * np.sign(signs) * 2).clip(0, 1)


def _weeks_unreached(own: Observations, minute: int) -> Float[np.ndarray, " users"]:
    """Undated calls say nothing of it."""
    calls = own.ordered or OrderedCalls.none(len(own.users))
    marks = np.append(calls.minute * (is_answer(calls.outcome) | calls.is_first), 0)
    since = np.maximum.reduceat(marks, calls.starts[:-1]) * (calls.sizes > 0)
    return (since > 0) * (minute - since).clip(0) / WEEK
