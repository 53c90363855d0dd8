"""Beta-Bernoulli rules: each user alone, all users pooled, and each shrunk towards the pool."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayes_collab.data.ids import Id
from bayes_collab.errors import require_number
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.base import BasePolicy
from bayes_collab.policies.shrinkage import DRAWS, POOL, block_size, pooled_rates, shrunk_scorer


class ShrunkBeta(BasePolicy):
    """Each user's own rate, shrunk by `strength` pseudo-calls towards a draw of the pooled rate."""

    def __init__(self, arms: Iterable[Id], *, strength: float = 5, seed: int = 0) -> None:
        super().__init__(arms, seed=seed)
        require_number("strength", strength, 1e-6)
        self._strength = strength

    def _scorer(self, request: Request) -> Scorer:
        return shrunk_scorer(self.counts, request.users, self._rng, strength=self._strength)


class PooledBeta(BasePolicy):
    """Thompson sampling that ignores who the user is. It shows whether personalising pays."""

    def _scorer(self, request: Request) -> Scorer:
        pool, mean = pooled_rates(self.counts, self._rng)

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            draws = pool.take(rng.integers(POOL, size=(DRAWS, len(failed))), axis=0)
            return Scores(draws, np.broadcast_to(mean, failed.shape))

        return Scorer(score, "pooled", block_size(self.counts))


class PerUserThompson(BasePolicy):
    """Thompson sampling for each user alone, from uniform priors."""

    def _scorer(self, request: Request) -> Scorer:
        own = self.counts.for_users(request.users)

        def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
            wins = 1 + own.successes[rows]
            calls = 2 + own.trials[rows] + failed
            return Scores(_beta_draws(wins, calls - wins, rng), wins / calls)

        return Scorer(score, "per-user", block_size(self.counts))


def _beta_draws(wins: np.ndarray, losses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws for every cell. Beta variates are slow, so cells with equal counts share a pool."""
    base = int(losses.max()) + 1
    kinds, keys = pd.factorize((wins.astype(np.int64) * base + losses).ravel())
    size = max(DRAWS, 4 * wins.size // len(keys))
    pools = rng.beta(keys[:, None] // base, keys[:, None] % base, (len(keys), size))
    picks = rng.integers(size, size=(DRAWS, wins.size), dtype=np.int32) + kinds * size
    return pools.astype(np.float32).take(picks).reshape(DRAWS, *wins.shape)
