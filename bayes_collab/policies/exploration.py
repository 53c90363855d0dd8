"""From a belief about some users to the scores of their arms."""

import numpy as np

from bayes_collab.inference.rates import Belief

DIRECTED = "directed"

# Directed exploration. The figures were tuned on the benchmark problems' seeds of 100 and above.
_SHARED_EXPLORATION = 0.5
_ARM_EXPLORATION = 0.75  # more, since an arm that is wrongly dropped is lost to every user at once
_LOOKAHEAD_CALLS = 5
_LESSON_WORTH = 3.0
_SURPRISES = np.array([-2.0, -0.8, 0.8, 2.0], np.float32)  # a coarse standard normal
_SURPRISE_WEIGHTS = np.array([0.08, 0.42, 0.42, 0.08], np.float32)


def scores(
    belief: Belief, columns: slice, exploration: float | str, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draws x users x arms. A user plays the best arm of one of them."""
    mean = belief.mean[:, columns]
    if exploration == 0:
        return mean[None]
    if exploration != DIRECTED:
        return mean + np.float32(exploration) * (belief.draws(count, rng)[..., columns] - mean)
    lesson = knowledge_gradient(mean, belief.covariance()[:, columns, columns])
    centre = (1 - _SHARED_EXPLORATION) * mean + _LESSON_WORTH * lesson
    hunches = belief.hunches(count, rng, stretch=_ARM_EXPLORATION / _SHARED_EXPLORATION)
    return centre + _SHARED_EXPLORATION * hunches[..., columns]


def knowledge_gradient(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Users x arms: how much a user's best mean should rise after a few more calls on each arm.

    One yes/no outcome seldom changes which arm is best, so a one-call lookahead would undervalue
    every arm. Outcomes move the means linearly, as they would under a normal posterior.
    """
    noise = (mean * (1 - mean) + 1e-3) / _LOOKAHEAD_CALLS
    scale = 1 / np.sqrt(np.maximum(np.einsum("uaa->ua", covariance), 0) + noise)
    # Users come last, so that each operation runs along a long contiguous axis.
    shifts = np.multiply(covariance.transpose(2, 1, 0), scale.T, order="C")
    means = np.ascontiguousarray(mean.T)[:, None]
    best = sum(
        weight * (means + surprise * shifts).max(axis=0)
        for surprise, weight in zip(_SURPRISES, _SURPRISE_WEIGHTS, strict=True)
    )
    return (best - means.max(axis=0)).T
