"""The shrunk Beta rule: a baseline, and the fallback when the gate fails."""

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.planning.scores import Scorer, Scores

DRAWS = 32  # per user, and so the resolution of the propensities
POOL = 4096  # users pick their draws of the pooled rates from this many
_BLOCK_CELLS = 2**15


def shrunk_scorer(
    counts: Counts,
    users: pd.Index,
    rng: np.random.Generator,
    *,
    strength: float = 5,
    source: str = "shrunk",
) -> Scorer:
    """Each user's own rate, shrunk by `strength` pseudo-calls towards a draw of the pooled rate."""
    own = counts.for_users(users)
    pool, pooled_mean = pooled_rates(counts, rng)
    pseudo_successes = (strength * pool).astype(np.float32)

    def score(rows: slice, failed: np.ndarray, rng: np.random.Generator) -> Scores:
        successes = own.successes[rows].astype(np.float32)
        calls = (own.trials[rows] + failed + strength).astype(np.float32)
        draws = pseudo_successes.take(rng.integers(POOL, size=(DRAWS, len(calls))), axis=0)
        draws += successes
        draws /= calls
        return Scores(draws, (successes + strength * pooled_mean) / calls)

    return Scorer(score, source, block_size(counts))


def pooled_rates(counts: Counts, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Posterior draws and means of each arm's rate over all users."""
    wins, calls = 1 + counts.successes.sum(axis=0), 2 + counts.trials.sum(axis=0)
    return rng.beta(wins, calls - wins, (POOL, len(wins))).astype(np.float32), wins / calls


def block_size(counts: Counts) -> int:
    return max(1, _BLOCK_CELLS // len(counts.arms))
