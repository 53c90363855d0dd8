"""Rules that share nothing between users: random calling, and UCB for each user alone."""

from collections.abc import Iterable

import numpy as np

from bayes_collab.data.ids import Id
from bayes_collab.errors import require_number
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.base import BasePolicy
from bayes_collab.policies.completion import arm_means


def uniform_scorer(trials: np.ndarray, successes: np.ndarray) -> Scorer:
    means = arm_means(trials, successes)

    def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
        return Scores(np.zeros((1, *failed.shape)), np.broadcast_to(means, failed.shape))

    return Scorer(score, "uniform")


class Uniform(BasePolicy):
    """Random calling: every attempt takes a uniformly random allowed arm."""

    def _scorer(self, request: Request) -> Scorer:
        return uniform_scorer(self.counts.trials, self.counts.successes)


class PerUserUCB(BasePolicy):
    """Each user tries every arm once, then takes the best rate + width sqrt(log t / calls).

    The textbook width is sqrt(2), which explores too much for a few dozen calls.
    """

    def __init__(self, arms: Iterable[Id], *, width: float = 0.2, seed: int = 0) -> None:
        super().__init__(arms, seed=seed)
        require_number("width", width, 0)
        self._width = width

    def _scorer(self, request: Request) -> Scorer:
        own = self.counts.for_users(request.users)

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            calls, successes = own.trials[rows] + failed, own.successes[rows]
            bonus = self._width * np.sqrt(np.log1p(calls.sum(axis=1, keepdims=True)))
            tried = np.maximum(calls, 1)
            bounds = np.where(calls > 0, successes / tried + bonus / np.sqrt(tried), 2 + bonus)
            return Scores(bounds[None], (successes + 1) / (calls + 2))

        return Scorer(score, "ucb")
