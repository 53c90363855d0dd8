"""What the checks share, such as the sample of users that bounds their cost."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.errors import InputError, require_whole
from bayes_collab.inference.posterior.queries import Posterior

MAX_CELLS = 20_000
_FEWEST_USERS = 30


def sampled_rows(total: int, most: int, rng: np.random.Generator) -> np.ndarray:
    return np.arange(total) if total <= most else np.sort(rng.choice(total, most, replace=False))


def checked_counts(
    posteriors: Sequence[Posterior], max_cells: int, rng: np.random.Generator
) -> tuple[Counts, tuple[str, ...]]:
    """The goal's counts of users with calls whom every fit saw, and a note if that is not all."""
    require_whole("max_cells", max_cells, 1)
    counts = posteriors[0].fit.goal_counts
    seen = reduce(pd.Index.intersection, (each.fit.fitted_users for each in posteriors))
    seen = seen[counts.for_users(seen).trials.any(axis=1)]
    if not len(seen):
        raise InputError("this posterior has no observations to be checked against")
    most = max(_FEWEST_USERS, max_cells // len(counts.arms))
    users, everyone = seen[sampled_rows(len(seen), most, rng)], counts.trials.any(axis=1).sum()
    note = f"Computed on a seeded random sample of {len(users):,} of the {everyone:,} users."
    return counts.for_users(users), (note,) if len(users) < everyone else ()


def against_replays(observed: np.ndarray, replays: np.ndarray) -> pd.DataFrame:
    """A row for each statistic, given its replays as draws x statistics."""
    low, high = np.quantile(replays, [0.05, 0.95], axis=0)
    tail = np.minimum((replays <= observed).sum(axis=0), (replays >= observed).sum(axis=0))
    return pd.DataFrame(
        {"observed": observed, "expected": replays.mean(axis=0), "low": low, "high": high}
    ).assign(p_value=np.minimum(1, 2 * (tail + 1) / (len(replays) + 1)))


def require_posterior(posterior: object, *, finite: bool = True) -> None:
    if not isinstance(posterior, Posterior):
        raise InputError(f"expected a Posterior, as from fit, not {type(posterior).__name__}")
    if finite and not posterior.fit.is_finite:
        raise InputError("this fit's draws are not all finite, so nothing can be made of them")


def gate_caveat(posterior: Posterior) -> tuple[str, ...]:
    caveat = "The fit failed the convergence gate, so these figures may be wrong."
    return () if posterior.verdict.passed else (caveat,)
