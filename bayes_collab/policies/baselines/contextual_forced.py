"""OLS-Bandit and LASSO-Bandit: a fixed schedule of forced pulls, a filter, then the best fit."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy.linalg import lapack

from bayes_collab.data.ids import Id
from bayes_collab.errors import require_number, require_whole
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.contextual import ContextualPolicy
from bayes_collab.policies.features import ArmStatistics, FeatureLog
from bayes_collab.policies.real.candidates import filtered_scores
from bayes_collab.policies.ridge import ArmRidges

_OLS_PENALTY = 1e-3  # all but least squares, and defined with fewer pulls than features
_REFIT_GROWTH = 1.1
_LASSO_STEPS, _LASSO_TOLERANCE = 200, 2e-3


def scheduled_arms(steps: np.ndarray, arms: int, repeats: int) -> np.ndarray:
    """The arm forced at each step (from 0), or -1. Passes 0, 1, 3, 7, ... over the arms are."""
    passes, within = np.divmod(steps, arms * repeats)
    return np.where(passes & (passes + 1), -1, within // repeats)


class _ArmLassos:
    """A lasso per arm, refitted when the arm's pulls have grown by a tenth."""

    def __init__(self, arms: int, width: int, penalty_at: Callable[[int], float]) -> None:
        self.coefficients = np.zeros((arms, width))
        self._data, self._penalty_at = ArmStatistics.empty(arms, width), penalty_at
        self._fitted_pulls = np.zeros(arms, np.int64)

    def add(self, observations: FeatureLog) -> None:
        data = self._data
        data.add(observations)
        for arm in np.flatnonzero(data.pulls > _REFIT_GROWTH * self._fitted_pulls):
            threshold = self._penalty_at(int(data.pulls.sum())) * data.pulls[arm] / 2
            self.coefficients[arm] = lasso(data.gram[arm], data.moment[arm], threshold)
            self._fitted_pulls[arm] = data.pulls[arm]


def lasso(gram: np.ndarray, moment: np.ndarray, threshold: float) -> np.ndarray:
    """Minimise b G b / 2 - g b + threshold |b|_1 by ADMM, which copes with a singular G."""
    if np.abs(moment).max() <= threshold:
        return np.zeros_like(moment)
    power = np.trace(gram) / len(gram)
    step = power * np.clip(30 * threshold / np.abs(moment).max(), 1e-8, 1)
    upper = lapack.dpotri(lapack.dpotrf(gram + step * np.eye(len(gram)))[0])[0]
    inverse = upper + np.triu(upper, 1).T
    ridge, coupling, cut = inverse @ moment, step * inverse, threshold / step
    sparse, dual = np.zeros_like(moment), np.zeros_like(moment)
    for _ in range(_LASSO_STEPS):
        dense = ridge + coupling @ (sparse - dual)
        shifted, previous = dense + dual, sparse
        dual = np.minimum(np.maximum(shifted, -cut), cut)
        sparse = shifted - dual
        change, gap = sparse - previous, sparse - dense
        if change @ change + gap @ gap <= _LASSO_TOLERANCE**2 * (sparse @ sparse):
            break
    return sparse


class _TwoFits:
    """One fit to the pulls that the schedule forced, and one to all."""

    def __init__(
        self, forced: ArmRidges | _ArmLassos, every: ArmRidges | _ArmLassos, repeats: int
    ) -> None:
        self.forced, self.every, self._repeats, self._steps = forced, every, repeats, 0

    def upcoming(self, steps: int) -> np.ndarray:
        arms = len(self.every.coefficients)
        return scheduled_arms(self._steps + np.arange(steps), arms, self._repeats)

    def add(self, observations: FeatureLog) -> None:
        self.forced.add(observations[self.upcoming(len(observations)) == observations.arms])
        self.every.add(observations)
        self._steps += len(observations)


class _ScheduledBandit(ContextualPolicy[_TwoFits]):
    """The schedule counts log rows, so outcomes should come back in the plan's order."""

    def __init__(
        self, arms: Iterable[Id], *, repeats: int = 1, gap: float = 5.0, seed: int = 0
    ) -> None:
        super().__init__(arms, seed=seed)
        require_whole("repeats", repeats, 1)
        if gap != math.inf:
            require_number("gap", gap, 0)
        self._repeats, self._gap = repeats, gap

    def _scorer_of(self, model: _TwoFits, request: Request, contexts: np.ndarray) -> Scorer:
        schedule = model.upcoming(len(contexts) * request.attempts).reshape(len(contexts), -1)

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            rough = contexts[rows] @ model.forced.coefficients.T
            fine, allowed = contexts[rows] @ model.every.coefficients.T, request.allowed_in(rows)
            scores = filtered_scores(rough, fine, self._gap / 2, allowed)
            is_due = schedule[rows, failed[0].sum(), None] == np.arange(len(self.counts.arms))
            scores += is_due * (2 * np.ptp(scores, axis=1, keepdims=True) + 1)
            return Scores(scores[None], fine)

        return Scorer(score, "estimate")


class OLSBandit(_ScheduledBandit):
    """Goldenshluger and Zeevi (2013), with the filter of Bastani and Bayati (2020).

    Each forced pass plays every arm `repeats` times. Other pulls choose among the arms that the
    forced pulls put within `gap` / 2 of the best.
    """

    def _new_model(self, width: int) -> _TwoFits:
        forced, every = (ArmRidges(len(self.counts.arms), width, _OLS_PENALTY) for _ in range(2))
        return _TwoFits(forced, every, self._repeats)


class LassoBandit(_ScheduledBandit):
    """Bastani and Bayati (2020): OLSBandit with lasso fits.

    The forced fit has `forced_penalty`. The other has `penalty` x sqrt(log(t d) / t), after t pulls
    with d features.
    """

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        repeats: int = 1,
        gap: float = 5.0,
        forced_penalty: float = 0.05,
        penalty: float = 0.05,
        seed: int = 0,
    ) -> None:
        super().__init__(arms, repeats=repeats, gap=gap, seed=seed)
        require_number("forced_penalty", forced_penalty, 0)
        require_number("penalty", penalty, 0)
        self._forced_penalty, self._penalty = forced_penalty, penalty

    def _new_model(self, width: int) -> _TwoFits:
        def decaying(pulls: int) -> float:
            return self._penalty * math.sqrt(math.log(pulls * width) / pulls)

        forced = _ArmLassos(len(self.counts.arms), width, lambda _: self._forced_penalty)
        return _TwoFits(forced, _ArmLassos(len(self.counts.arms), width, decaying), self._repeats)
