"""REAL-Bandit (Hamidi, Bayati and Gupta, 2019): forced sampling and row-enhanced low-rank fits."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_ids
from bayes_collab.errors import InputError
from bayes_collab.history import CallHistory
from bayes_collab.history.users import find
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.features import FeatureLog, Features, as_features
from bayes_collab.policies.real import linear, one_hot
from bayes_collab.policies.real.candidates import filtered_scores
from bayes_collab.policies.real.estimators import Estimator
from bayes_collab.policies.real.forcing import forced_probability
from bayes_collab.policies.real.memory import ONE_HOT, Memory
from bayes_collab.policies.real.pulls import PullLog, pulls_of
from bayes_collab.policies.real.settings import Settings
from bayes_collab.policies.savable import SavablePolicy, Snapshot


class RealBandit(SavablePolicy):
    """A bandit whose arms x features matrix of coefficients has low rank.

    `variant` is "practical" or "published". The other options follow from it, the problem's shape
    and the data, unless given: `estimator` is a ConvexEstimator or an AlternatingEstimator, `rho`
    sets how much sampling is forced, `gap` is the candidate filter's width (infinite for no
    filter), and `noise` is the s.d. of a reward given its features and arm.
    """

    kind = "real"

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        rank: int = 3,
        variant: str = "practical",
        estimator: Estimator | None = None,
        rho: float | None = None,
        gap: float | None = None,
        noise: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(arms, seed=seed)
        self._settings = Settings(rank, variant, estimator, rho, gap, noise)
        self._memory, self._pulled_arms = Memory(), self.counts.arms

    def update(
        self,
        log: pd.DataFrame | Counts,
        *,
        covariates: pd.DataFrame | None = None,
        features: Features | None = None,
    ) -> None:
        """Add a batch of outcomes. A bad row raises InputError, and nothing is added.

        `features` has a row per log row, and rewards are then any finite numbers. Without it, users
        are one-hot and rewards are 0 or 1.
        """
        self._require_same_kind(features)
        self._require_usable(covariates)
        if features is None:
            self._update_one_hot(log)
        else:
            self._update_with_features(log, features)

    def _update_with_features(self, log: pd.DataFrame | Counts, features: Features) -> None:
        batch, columns = FeatureLog.of(log, features, self.counts.arms, self._memory.columns)
        assert isinstance(log, pd.DataFrame)
        users = as_ids(log["user"], "user")
        if (kept := ~self._history.is_barred(users)).any():
            self._record(users[kept], batch[kept])
            self._memory.columns = columns

    def plan(self, request: Request, scorer: Scorer) -> Plan:
        """`source` says whether a pull was "forced" or follows the "estimate".

        `propensity` counts both ways in which the arm could have been chosen.
        """
        plan = super().plan(request, scorer).rows
        person = (plan["attempt"].to_numpy() == 1).cumsum() - 1  # a calendar's rows vary in number
        is_forced = self._draw_forced(plan, request, person)
        plan["source"] = pd.Categorical.from_codes(is_forced.view(np.int8), ["estimate", "forced"])
        if self._settings.gap_for(_width(request)) < math.inf:
            rows = np.flatnonzero(is_forced)
            self._memory.pending = self._memory.pending.without(request.users).plus(
                request.users[person[rows]],
                request.arms.get_indexer(plan["arm"].iloc[rows]),
            )
        return Plan(plan)

    def coefficients(self) -> pd.DataFrame:
        """The arms x features estimate that the next choice would use. It changes nothing."""
        columns = self._memory.columns
        if columns is None or columns == ONE_HOT:
            raise InputError("coefficients need outcomes that came with features")
        matrix = self._coefficients("all", self._memory.pulls, dict(self._memory.fits))
        return pd.DataFrame(matrix, index=self.counts.arms, columns=columns.names)

    def discard(self, users: pd.Index) -> None:
        """Delete these users' ids, features and outcomes, and the fits that they informed."""
        ids, memory, rules = users.unique(), self._memory, self._history.rules
        super().discard(ids)
        awaited = memory.pending.users
        memory.pending = memory.pending.without(awaited[find(awaited, ids, rules) >= 0])
        if (is_theirs := find(memory.pulls.users, ids, rules) >= 0).any():
            memory.pulls, memory.fits = memory.pulls.where(~is_theirs), {}

    def observe(self, history: CallHistory) -> None:
        super().observe(history)
        memory, counts = self._memory, self.counts
        if counts.trials.any():
            self._require_same_kind(None)
            memory.columns = ONE_HOT
        if not counts.arms[: len(self._pulled_arms)].equals(self._pulled_arms):
            self._memory = memory = Memory(memory.columns)  # re-slotted: no pull is in its old arm
        self._pulled_arms = counts.arms
        if memory.columns == ONE_HOT and self._keeps_pulls:
            memory.pulls, missing = memory.pulls.within(counts)
            if missing.trials.any():
                self._record(*pulls_of(missing, self._rng))

    def add_arms(self, arms: Iterable[Id]) -> None:
        super().add_arms(arms)
        self._pulled_arms = self.counts.arms

    def settings(self) -> dict[str, Any]:
        return dict(vars(self._settings))

    def reconfigure(self, **settings: Any) -> None:
        self._settings = replace(self._settings, **settings)

    def _snapshot(self) -> Snapshot:
        saved, arrays = self._memory.snapshot()
        return Snapshot({"settings": self._settings.to_json(), **saved}, arrays)

    def _restore(self, snapshot: Snapshot, model: object) -> None:
        if model is not None:
            raise InputError("REAL-Bandit has no model, so load it without model=")
        self._settings = Settings.from_json(snapshot.record["settings"])
        self._memory, self._pulled_arms = Memory.restored(*snapshot), self.counts.arms

    @property
    def _keeps_pulls(self) -> bool:
        """Whether one-hot estimates need the pulls in order, and not only their counts."""
        return self._settings.is_published or self._settings.gap_for(None) < math.inf

    def _contexts(self, features: Features | None, users: int) -> np.ndarray | None:
        self._require_same_kind(features)
        if features is None:
            return None
        return as_features(features, users, len(self.counts.arms), self._memory.columns)[0]

    def _forced_chance(self, request: Request) -> float:
        """One for the whole plan, so that a user's place in the list does not matter."""
        return forced_probability(
            rho=self._settings.rho_for(len(request.arms), _width(request)),
            step=1 + (len(self._memory.pulls) or int(self.counts.trials.sum())),
            steps=max(1, len(request.users) * request.attempts),
        )

    def _require_same_kind(self, features: Features | None) -> None:
        columns = self._memory.columns
        if columns == ONE_HOT and features is not None:
            raise InputError("this policy has learnt from one-hot users, so it takes no features")
        if columns and columns.width and features is None:
            raise InputError(
                f"this policy has learnt from {columns.width} features, so it needs features= too"
            )

    def _update_one_hot(self, log: pd.DataFrame | Counts) -> None:
        new = self._history.add(log)
        if self._keeps_pulls and isinstance(new, pd.DataFrame) and len(new):
            arms, rewards = self.counts.arms.get_indexer(new["arm"]), new["reward"].to_numpy(float)
            self._record(
                as_ids(new["user"], "user"), FeatureLog(arms, np.zeros((len(new), 0)), rewards)
            )
        self.observe(self._history)  # a later row may have corrected a call

    def _record(self, users: pd.Index, batch: FeatureLog) -> None:
        memory = self._memory
        if memory.columns is None:
            memory.pulls = PullLog(batch.features.shape[1])
        forced, memory.pending = memory.pending.matched(users, batch.arms)
        memory.pulls.append(users, batch, forced)

    def _scorer(self, request: Request) -> Scorer:
        users, contexts, chance = request.users, request.contexts, self._forced_chance(request)
        gap = self._settings.gap_for(_width(request))
        fine = self._estimate("all", users, contexts)
        rough = self._estimate("forced", users, contexts) if gap < math.inf else None

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            values = fine(rows, failed)
            expected = values.clip(0, 1) if contexts is None else values
            if rough:
                length = 1 if contexts is None else np.linalg.norm(contexts[rows], axis=1)
                mask = request.allowed_in(rows)
                values = filtered_scores(rough(rows, failed), values, gap / 2 * length, mask)
            return Scores(values[None], expected, epsilon=chance)

        return Scorer(score, "estimate")

    def _estimate(
        self, name: str, users: pd.Index, contexts: np.ndarray | None
    ) -> one_hot.Estimate:
        """From "all" the pulls, or from the "forced" ones alone."""
        history, arms = self._memory.pulls, self.counts.arms
        if self._memory.columns is None:
            return lambda rows, failed: np.full(failed.shape, 0.5 if contexts is None else 0.0)
        if name == "forced":
            history = history.where(history.forced)
        if contexts is not None:
            matrix = self._coefficients(name, history, self._memory.fits)
            return lambda rows, failed: contexts[rows] @ matrix.T
        if self._settings.is_published:
            return one_hot.arms_enhanced(history, len(arms), users, self._settings)
        counts = history.counts(arms) if name == "forced" else self.counts
        return one_hot.users_enhanced(counts, users, self._settings)

    def _coefficients(
        self, name: str, history: PullLog, fits: dict[str, linear.BaseFit]
    ) -> np.ndarray:
        problem = history.observations, len(self.counts.arms), self._settings
        if fit := linear.refitted(fits.get(name), *problem):
            fits[name] = fit
        return linear.enhanced(fit, *problem)

    def _draw_forced(self, plan: pd.DataFrame, request: Request, person: np.ndarray) -> np.ndarray:
        """Whether each pull was forced, given its arm: Bayes' rule on the two ways to choose it.

        Under a capacity that binds no pull is uniform, so none is forced unless all are.
        """
        if (chance := self._forced_chance(request)) == 1:
            return np.ones(len(plan), bool)
        choices = len(request.arms) if request.allowed is None else request.allowed.sum(axis=1)
        draws = self._rng.random(len(plan))
        draws *= plan["propensity"].to_numpy()
        return draws < np.broadcast_to(chance / choices, len(request.users))[person]


def _width(request: Request) -> int | None:
    return None if request.contexts is None else request.contexts.shape[1]
