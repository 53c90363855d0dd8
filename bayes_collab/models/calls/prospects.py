"""The call model's answers to a planner.

A planner does not know whether a miss will ring out or be unreachable, and the two say very
different things of the phone. So `Today` is kept for each kind of the last two misses, with its
share, or of the last one alone while many options are weighed. The record, which moves slowly,
takes in their average.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from bayes_collab.data.ordered import DAY, Outcome
from bayes_collab.models.calls.people import People
from bayes_collab.models.calls.summary import F32, Record, Result, Today, Usual
from bayes_collab.models.calls.terms import (
    Morning,
    Weights,
    at,
    call_terms,
    expit,
    weighed,
)
from bayes_collab.models.calls.timing import weekday_of
from bayes_collab.models.calls.weights import ANSWER, UNREACHABLE, Regressions
from bayes_collab.models.prospects import Chances, PerCall

_TOLD_MISSES = Outcome.RANG_OUT, Outcome.UNREACHABLE


class Day(NamedTuple):
    """What holds for all of one day's calls."""

    number: int
    morning: Morning  # of every arm
    usual: Usual
    log_odds: Mapping[str, Float[np.ndarray, "arms users"]]  # the record's part, by site


@dataclass(frozen=True, eq=False)
class CallProspects:
    """See `Prospects`. `today` and `shares` have the axes kinds x options x users."""

    weights: Mapping[str, Weights]
    shape: Regressions
    covariates: Float[np.ndarray, "terms users"]
    record: Record | None  # of a single option
    today: Today
    shares: Float[np.ndarray, "kinds options users"]
    minute: Int[np.ndarray, "options users"]  # of the last call
    faded_to: int | Int[np.ndarray, " users"]  # the record's day
    tilt: Float[np.ndarray, "arms users"] | float = 0.0
    day: Day | None = None
    _later: dict[int, Self] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, people: People, weights: Mapping[str, Weights], shape: Regressions) -> Self:
        today = Today._make(x[..., None, None, :] for x in people.today)
        last = np.ones((1, 1, 1), F32), people.minute[None], people.minute // DAY
        return cls(weights, shape, people.covariates, people.record, today, *last)

    def chance(self, arm: PerCall, minute: PerCall) -> Chances:
        own = self.on_day_of(minute)
        return (own.shares * own.by_kind(arm, minute, ANSWER)[1][0]).sum(axis=0) * (arm >= 0)

    def unreachable(self, arm: PerCall, minute: PerCall) -> Chances:
        """The chance that the call is logged so."""
        own = self.on_day_of(minute)
        answered, if_missed = own.by_kind(arm, minute, ANSWER, UNREACHABLE)[1]
        return (own.shares * (1 - answered) * if_missed).sum(axis=0)

    def after_miss(self, arm: PerCall, minute: PerCall, unreachable: Chances | None = None) -> Self:
        own, is_call = self.on_day_of(minute), arm >= 0
        assert own.day is not None
        sites = [site for site in (ANSWER, UNREACHABLE) if site in self.weights]
        before, (answered, *told) = own.by_kind(arm, minute, *sites)
        if told and unreachable is not None:
            told[0] = np.where(np.isnan(unreachable), told[0], unreachable).astype(F32)
        kinds = np.stack([1 - told[0], told[0]]) if told else np.ones((1, 1, 1, 1), F32)
        paths = kinds * (own.shares * (1 - answered)) + F32(1e-20)  # new kinds x old kinds
        is_single = own.record is not None and paths.shape[2] == 1
        kept = min(2, paths.shape[1]) if is_single else 1  # of the old kinds, the last miss's
        merging = (len(paths) * kept, -1, *paths.shape[2:])
        shares = paths.reshape(merging).sum(axis=1)
        on = (paths * before.on[:, None]).reshape(len(before.on), *merging).sum(axis=2) / shares
        shares /= shares.sum(axis=0)
        outcomes = np.repeat(_TOLD_MISSES if told else [Outcome.MISSED], kept)
        after = before._replace(on=on).after(Result.of(outcomes[:, None, None]), own.day.usual)
        after = after._replace(
            signs=after.signs[:, :1], counts=after.counts[:, :, :1], run=after.run[:1]
        )
        record = None
        if own.record is not None and is_single:
            record, missed = own.record.copy(), is_call[0].astype(F32)
            off = missed * shares[outcomes == Outcome.UNREACHABLE, 0].sum(axis=0)
            result = Result(0 * missed, missed, 0 * missed, off, 0 * missed, 0 * missed)
            plain = Today._make(x[..., 0, 0, :] for x in before)
            record.add(arm[0], result, plain, (shares * after.on).sum(axis=1)[:, 0])
        if not is_call.all():
            split = len(shares) // len(own.shares)
            idle = own.today._replace(
                last=own.today.last.repeat(split, 1), on=own.today.on.repeat(split, 1)
            )
            after = Today._make(np.where(is_call, *x) for x in zip(after, idle, strict=True))
            shares = np.where(is_call, shares, own.shares.repeat(split, 0) / split)
            minute = np.where(is_call, minute, own.minute)
        return replace(own, record=record, today=after, shares=shares, minute=minute)

    def __getitem__(self, options: Int[np.ndarray, " options"]) -> Self:
        def rows(values: np.ndarray) -> np.ndarray:
            return values if values.shape[-2] == 1 else values.take(options, axis=-2)

        today, rest = Today._make(map(rows, self.today)), (self.shares, self.minute)
        return replace(self, record=None, today=today, shares=rows(rest[0]), minute=rows(rest[1]))

    def on_day_of(self, minute: PerCall) -> Self:
        """As that day begins, unless it has begun."""
        number = int(minute.flat[0]) // DAY
        if self.day is not None and self.day.number == number:
            return self
        if number not in self._later:
            assert self.record is not None
            record, arms = self.record.copy(), np.arange(self.shape.arms)[:, None]
            record.fade(np.atleast_1d(number - self.faded_to).clip(0).astype(F32))
            usual, weekday = record.usual, weekday_of(np.array([number * DAY]))
            morning = self.shape.morning(record, arms, weekday, self.covariates)
            zeros = np.zeros(morning.rate.shape, F32)
            log_odds = {site: weighed(morning.terms, x) + zeros for site, x in self.weights.items()}
            log_odds[ANSWER] += self.tilt
            usual = Usual(usual.on[:, None, None], usual.reach)
            terms = morning.terms if callable(self.weights[ANSWER]) else {}
            day = Day(number, morning._replace(terms=terms), usual, log_odds)
            blank = Today._make(x[..., None, None, :] for x in Today.of_strangers(1))
            today = self.today._replace(counts=blank.counts, signs=blank.signs)
            self._later[number] = replace(
                self, record=record, today=today, faded_to=number, day=day
            )
        return self._later[number]

    def by_kind(self, arm: PerCall, minute: PerCall, *sites: str) -> tuple[Today, list[np.ndarray]]:
        """The summary at the call, and for each site the chance under each kind of last miss."""
        day, arm = self.day, arm.clip(0)
        assert day is not None
        gap = (minute - self.minute).clip(0).astype(F32)[None]
        today = self.today.later(gap, np.ones((), bool), day.usual)
        morning = day.morning._replace(rate=at(day.morning.rate, arm))
        terms = call_terms(today, morning, arm, self.shape.slots)

        def called(block: np.ndarray | None) -> np.ndarray | None:
            if block is None or block.shape[1] == 1:
                return block
            return at(np.broadcast_to(block, (len(block), *day.morning.rate.shape)), arm)

        def log_odds(site: str) -> np.ndarray:
            if not callable(weights := self.weights[site]):
                return weighed(terms, weights) + at(day.log_odds[site], arm)
            # It is no sum, so the morning's part cannot be weighed once for the day.
            early = {x: y._make(map(called, y)) for x, y in morning.terms.items() if y.left.size}
            return weights(early | terms) + at(self.tilt + 0 * day.morning.rate, arm)

        return today, [expit(log_odds(site)) for site in sites]
