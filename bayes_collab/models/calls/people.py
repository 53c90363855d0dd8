"""Some people's summaries, moved on call by call."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_collab.data.covariates import Covariates
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import DAY, OrderedCalls, Outcome, is_answer
from bayes_collab.models.calls.summary import F32, Record, Result, Today, Usual
from bayes_collab.models.calls.terms import Terms
from bayes_collab.models.calls.timing import Timing, opens_round, timed_calls, weekday_of
from bayes_collab.models.calls.weights import Regressions
from bayes_collab.models.formulas.design import Design, Encoded

MOST_LEVELS = 256  # of all the categories together. Rarer ones share the average
_MOST_SDS = 4  # so that a typing error cannot dominate

Rows = slice | np.ndarray


@dataclass(frozen=True, eq=False)
class People:
    """Its arrays change in place. Users come last in each."""

    record: Record  # up to the last call
    today: Today
    usual: Usual  # as of the morning of the last call
    minute: Int[np.ndarray, " users"]  # of the last call
    opened: Int[np.ndarray, " users"]  # the minute at which their last round began
    covariates: Float[np.ndarray, "terms users"]  # from `traits_of`
    morning: Record | None = None  # kept only by those who ask for `terms`

    @classmethod
    def before(cls, own: Observations, calls: OrderedCalls) -> Self:
        """Those of their counts that are not among `calls` have no order, and come first."""
        arms, told = len(own.arms), calls.tally(len(own.arms))
        trials, answers = own.trials.T[:arms], own.successes.T[:arms]
        answered = told[is_answer(np.arange(len(told)))].sum(axis=0)
        answers = (answers - answered).clip(0)
        engaged = (
            own.successes.T[arms:] - told[Outcome.ENGAGED][: arms * (own.outcomes - 1)]
        ).clip(0)
        is_known = own.trials.T[arms:] >= trials[: len(engaged)]
        listening = np.stack([engaged, (answers[: len(engaged)] - engaged).clip(0)]) * is_known
        record = Record.of_counts(
            np.maximum(trials - told.sum(axis=0), answers), answers, listening
        )
        return cls.of(record, traits_of(own))

    @classmethod
    def of(cls, record: Record, covariates: np.ndarray) -> Self:
        users = covariates.shape[1]
        minute, opened = np.zeros((2, users), int)
        return cls(record, Today.of_strangers(users), record.usual, minute, opened, covariates)

    @classmethod
    def after(cls, own: Observations, timing: Timing) -> Self:
        """At the end of their calls."""
        calls = timed_calls(own, timing)
        order = longest_first(calls)
        people = cls.before(own, calls)
        opens = opens_round(calls)
        np.maximum.at(people.opened, calls.rows[opens], calls.minute[opens].astype(int))
        # The walk is much quicker with all the arms as one, and they can be summed afterwards.
        by_arm, on = people.record, np.empty(len(calls), F32)
        pooled = {
            name: getattr(by_arm, name).sum(axis=1, keepdims=True) for name in ("answers", "tries")
        }
        record = by_arm._replace(**pooled, listening=by_arm.listening[:, :0])
        people = replace(people, record=record).take(order)
        for places in turns(calls, order):
            called = people.take(slice(len(places)))
            called.wait(calls.minute[places])
            called.call(np.zeros(1, int), Result.of(calls.outcome[places]))
            on[places] = called.today.on[-1]
        people = people.take(np.argsort(order))
        by_arm.add_by_arm(calls, on, people.minute // DAY)
        sums = {name: getattr(by_arm, name) for name in ("answers", "tries", "listening")}
        return replace(people, record=people.record._replace(**sums))

    def take(self, rows: Rows) -> Self:
        """A slice gives views, and anything else a copy."""

        def taken(values: np.ndarray) -> np.ndarray:
            # Indexing by an array would put users first in memory.
            return values[..., rows] if isinstance(rows, slice) else values.take(rows, axis=-1)

        parts = (self.record, self.today, self.usual, self.morning)
        record, today, usual, morning = (x and type(x)(*map(taken, x)) for x in parts)
        own = taken(self.minute), taken(self.opened), taken(self.covariates)
        return type(self)(record, today, usual, *own, morning)  # type: ignore[arg-type]

    def put(self, rows: Rows, other: "People") -> None:
        for ours, theirs in zip(self.arrays(), other.arrays(), strict=True):
            ours[..., rows] = theirs

    def with_mornings(self) -> Self:
        return replace(self, morning=self.record.copy())

    def wait(self, minute: Int[np.ndarray, " users"]) -> None:
        minutes, days = (minute - self.minute).clip(0), (minute // DAY - self.minute // DAY).clip(0)
        self.record.fade(days.astype(F32))
        is_new_day = days > 0
        for kept, now in zip(self.usual, self.record.usual, strict=True):
            np.copyto(kept, now, where=is_new_day)
        for kept, now in zip(self.morning or (), self.record, strict=False):
            np.copyto(kept, now, where=is_new_day)
        self._become(self.today.later(minutes.astype(F32), ~is_new_day, self.usual))
        self.minute[:] += minutes

    def call(self, arm: Int[np.ndarray, " users"], result: Result) -> None:
        after = self.today.after(result, self.usual)
        self.record.add(arm, result, self.today, after.on)
        self._become(after)

    def terms(
        self,
        arm: Int[np.ndarray, " users"],
        shape: Regressions,
        timing: Timing,
        encoded: Encoded | None = None,
    ) -> Terms:
        """Of the calls that they have been waiting for."""
        assert self.morning is not None
        traits = self.covariates
        if encoded is not None:  # the calls' own columns are known
            traits = np.vstack([traits[: shape.covariates], encoded])
        when = weekday_of(self.minute), traits, timing.age(self.minute)
        return shape.terms(self.morning, self.today, arm[None].astype(int), *when)

    def _become(self, today: Today) -> None:
        for ours, new in zip(self.today, today, strict=True):
            if new is not ours:
                ours[:] = new

    def arrays(self) -> list[np.ndarray]:
        return [*self.record, *self.today, *self.usual, self.minute, *(self.morning or ())]


def turns(calls: OrderedCalls, order: np.ndarray) -> Iterator[Int[np.ndarray, " users"]]:
    """The places of everyone's first calls, then their second, and so on, `longest_first`."""
    starts, sizes = calls.starts[order], calls.sizes[order]
    for turn, count in enumerate(np.searchsorted(-sizes, -np.arange(sizes.max(initial=0)))):
        yield starts[:count] + turn


def longest_first(calls: OrderedCalls) -> Int[np.ndarray, " users"]:
    return np.argsort(-calls.sizes, kind="stable")


def traits_of(own: Observations) -> Float[np.ndarray, "terms users"]:
    """The covariates' own terms, and then any formula's factors for each user's next call."""
    return np.vstack([covariate_terms(unnamed_covariates(own), own.users), encoded_for(own)])


def encoded_for(own: Observations, calls: OrderedCalls | None = None) -> Encoded:
    if (design := Design.of(own)) is None:
        return np.zeros((0, len(own.users if calls is None else calls)), F32)
    return design.encoded(design.cases(own, calls))


def unnamed_covariates(observations: Observations) -> Covariates | None:
    """One that the formula names has only the formula's terms."""
    covariates, design = observations.covariates, Design.of(observations)
    if covariates is None or design is None:
        return covariates
    named = design.columns("covariate")
    return replace(covariates, columns=tuple(x for x in covariates.columns if x.name not in named))


def covariate_terms(covariates: Covariates | None, users: pd.Index) -> Float[np.ndarray, "terms n"]:
    """Standardised numbers, and then centred levels, commonest first. A gap is 0, the average."""
    if covariates is None:
        return np.zeros((0, len(users)), F32)
    values, terms, levels = covariates.values(users), [], []
    for name, labels, shares, mean, sd in covariates.columns:
        if labels is None:
            terms.append(np.nan_to_num((values[name] - mean) / sd).clip(-_MOST_SDS, _MOST_SDS) / 2)
        else:
            levels += [(share, name, code) for code, share in enumerate(shares)]
    for share, name, code in sorted(levels, key=lambda level: -level[0])[:MOST_LEVELS]:
        terms.append(((values[name] == code) - share) * (values[name] >= 0))
    return np.array(terms, F32).reshape(len(terms), len(users))
