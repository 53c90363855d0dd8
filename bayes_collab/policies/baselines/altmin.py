"""Alternating linear bandits, re-implemented without the original text or code."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id
from bayes_collab.errors import require_number, require_whole
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.base import BasePolicy
from bayes_collab.policies.baselines.simple import uniform_scorer

_MOST_SWEEPS = 20


class _UserFit(NamedTuple):
    means: np.ndarray  # users x rank
    directions: np.ndarray  # users x arms x rank: the step that raises an arm by its s.d.
    estimates: np.ndarray  # users x arms
    bounds: np.ndarray  # users x arms


class AltMin(BasePolicy):
    """Each user runs LinUCB on the arms' factors, which are refitted to optimistic user factors."""

    def __init__(
        self,
        arms: Iterable[Id],
        *,
        rank: int = 2,
        width: float = 1.0,
        user_penalty: float = 1.0,
        arm_penalty: float = 10.0,
        seed: int = 0,
    ) -> None:
        super().__init__(arms, seed=seed)
        require_whole("rank", rank, 1)
        require_number("width", width, 0)
        require_number("user_penalty", user_penalty, 1e-6)
        require_number("arm_penalty", arm_penalty, 1e-6)
        self._width, self._user_penalty, self._arm_penalty = width, user_penalty, arm_penalty
        self._factors = np.empty((0, rank))
        self._fitted = self.counts  # the counts behind the latest plan

    def forget(self, users: Iterable[Id]) -> None:
        super().forget(users)
        self._fitted = Counts.empty(self.counts.arms)

    def _scorer(self, request: Request) -> Scorer:
        if not self.counts.trials.any():
            return uniform_scorer(self.counts.trials, self.counts.successes)
        if self._fitted is not self.counts:
            self._refit_arms()
        own = self.counts.for_users(request.users)

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            fit = self._fit_users(own.trials[rows] + failed, own.successes[rows])
            return Scores(fit.bounds[None], fit.estimates.clip(0, 1))

        return Scorer(score, "altmin")

    def _refit_arms(self) -> None:
        counts, (known, rank) = self.counts, self._factors.shape
        fresh = self._rng.uniform(0, 2 / np.sqrt(rank), (len(counts.arms) - known, rank))
        self._factors = np.vstack([self._factors, fresh])
        before = self._fitted.with_arms(counts.arms).for_users(counts.users)
        # A batch that holds many rounds gets the sweeps that those rounds would have had.
        rounds = (counts.trials.sum() - before.trials.sum()) // len(counts.users)
        for sweep in range(np.clip(rounds, 1, _MOST_SWEEPS)):
            if sweep == 0 and before.trials.any():
                users = self._optimistic_factors(before)
            else:
                users = self._fit_users(counts.trials, counts.successes).means
            gram = _grams(counts.trials.T, users, self._arm_penalty)
            refitted = np.linalg.solve(gram, (counts.successes.T @ users)[..., None])[..., 0]
            # A zero factor has no width, so an arm with no success yet would never be played.
            self._factors = np.where(refitted.any(axis=1, keepdims=True), refitted, self._factors)
        self._fitted = counts

    def _optimistic_factors(self, counts: Counts) -> np.ndarray:
        fit = self._fit_users(counts.trials, counts.successes)
        played = np.where(self._retired, -np.inf, fit.bounds).argmax(axis=1)
        return fit.means + self._width * fit.directions[np.arange(len(played)), played]

    def _fit_users(self, trials: np.ndarray, successes: np.ndarray) -> _UserFit:
        factors = self._factors
        covariance = np.linalg.inv(_grams(trials, factors, self._user_penalty))
        means = np.einsum("urs,us->ur", covariance, successes @ factors)
        spread = factors @ covariance
        sds = np.sqrt(np.einsum("uar,ar->ua", spread, factors).clip(1e-300))
        estimates = means @ factors.T
        return _UserFit(means, spread / sds[..., None], estimates, estimates + self._width * sds)


def _grams(weights: np.ndarray, factors: np.ndarray, penalty: float) -> np.ndarray:
    """For each row of `weights`, penalty I + the weighted sum of the factors' outer products."""
    rank = factors.shape[1]
    outer = (factors[:, :, None] * factors[:, None]).reshape(len(factors), -1)
    return (weights @ outer).reshape(-1, rank, rank) + penalty * np.eye(rank)
