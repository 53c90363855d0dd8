"""Why chains failed the gate: they are too short, or they sit in separate modes."""

import numpy as np
from jaxtyping import Float

from bayes_collab.inference import arviz_bridge

# Below this, a chain's ESS is too rough a guess to give the error of its mean.
_LEAST_ESS_ALONE = 10
# In one mode the ratio is about 1. The margin allows for its heavy tail, and for picking the worst
# of hundreds of quantities.
_LEAST_VARIANCE_RATIO = 30


def are_in_separate_modes(draws: Float[np.ndarray, "chains draws"]) -> bool:
    """Whether each chain knows its own mean well, and yet the means are far apart.

    Short chains in one mode also disagree, but by no more than their Monte Carlo errors.

    >>> draws = np.random.default_rng(0).normal(size=(4, 100))
    >>> are_in_separate_modes(draws + [[0], [0], [0], [3]]), are_in_separate_modes(draws.cumsum(1))
    (True, False)
    """
    ess = arviz_bridge.ess(draws.T[None], "bulk")  # each chain as a quantity of its own
    if not np.median(ess) >= _LEAST_ESS_ALONE:
        return False
    squared_error = np.mean(draws.var(axis=1) / ess)
    return bool(draws.mean(axis=1).var(ddof=1) > _LEAST_VARIANCE_RATIO * squared_error)
