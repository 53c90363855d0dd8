"""What the latest week's plan would deliver on other budgets. It fits once, and saves nothing."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from bayes_collab.errors import InputError
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, slices
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow.importing import import_exports
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.observing import observe
from bayes_collab.workflow.rounds import task_for

MOST_PEOPLE = 8192  # a larger programme is judged by a sample
_TOLERANCE = 0.01  # calls a person


class Outcome(NamedTuple):
    """The rows `delivered`, `calls` and `hardest_fifth`, with `mean`, `low` and `high`."""

    budget: float
    forecast: pd.DataFrame


class Budgets:
    """Plans for everyone in the state's latest round, within its limits other than the budget."""

    def __init__(self, state: SavedState, folder: Path) -> None:
        if not state.programme.latest.get("start"):
            raise InputError(
                "a budget needs a calendar, and the state's latest plan has none. "
                "Run `plan` with --start and --schedule first"
            )
        job = Job(logs=(), out=Path(), kind=state.policy.kind, state=folder)
        task = task_for(job, observe(job, state, import_exports(job, state)))
        self._policy, self._everyone = task.state.policy, task.request
        self.people = len(task.request.users)
        if not self.people or not task.state.history.counts.trials.any():
            raise InputError("the state needs people to plan for, and some calls to learn from")
        is_sampled = np.random.default_rng(0).permutation(self.people) < MOST_PEOPLE
        self._sample = task.request.limited(np.inf).part(is_sampled)
        self._policy.reseed(0)
        self._scorer = self._policy.fit(self._sample)
        self._is_hard = _hardest_fifth(self._sample, self._scorer)
        self.at = cache(self._at)

    @property
    def passed(self) -> bool | None:
        return None if self._policy.verdict is None else self._policy.verdict.passed

    def needed_for(self, share: float) -> Outcome | None:
        """The least budget that delivers this share of the messages, if any does."""

        def excess(budget: float) -> float:
            return self.at(budget).forecast.loc["delivered", "mean"] - share * self.people

        least, most = self.people, self.people * self._sample.attempts
        if excess(most) < 0:
            return None
        if excess(least) >= 0:
            return self.at(least)
        return self.at(np.ceil(brentq(excess, least, most, xtol=_TOLERANCE * self.people)))

    def _at(self, budget: float) -> Outcome:
        self._everyone.limited(budget)  # so that an error is in the programme's own numbers
        share = len(self._sample.users) / self.people
        self._policy.reseed(0)  # budgets then differ by more than luck
        plan = self._policy.plan(self._sample.limited(budget * share), self._scorer)
        person = (plan.rows["attempt"].to_numpy() == 1).cumsum() - 1
        hardest = Plan(plan.rows[self._is_hard[person]], plan.posterior_sds).forecast()
        table = plan.forecast() / share
        table.loc["hardest_fifth"] = hardest.loc["delivered"] / self._is_hard.sum()
        # Only a checked model of calls in order knows how sure its forecast of retries is.
        is_sure = self.passed and plan.posterior_sds
        return Outcome(budget, table if is_sure else table.assign(low=None, high=None))


def _hardest_fifth(request: Request, scorer: Scorer) -> np.ndarray:
    """Those whom the policy thinks least likely to answer a first call in a random slot."""
    users, rng, ease = len(request.users), np.random.default_rng(0), []
    for rows in slices(users, scorer.block):
        failed = np.zeros((rows.stop - rows.start, len(request.arms)), np.int8)
        ease.append(scorer.score(rows, failed, rng).expected.mean(axis=1))
    return np.concatenate(ease).argsort(kind="stable").argsort() < users / 5
