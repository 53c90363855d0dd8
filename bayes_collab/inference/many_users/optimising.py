"""From a draw to the nearby mode of everyone's posterior, in as few passes as possible."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_factor, cho_solve

from bayes_collab.inference.many_users.full_data import Evaluation, Point
from bayes_collab.models.sites import Arrays, flattened, unflattened
from bayes_collab.samplers.peers import Peers

MOST_PASSES = 100
_PASSES_A_METRIC = 5
_REMEMBERED_STEPS = 30
_LONGEST_STEP = 0.5  # for any site, in prior sds
# A draw lies about 1/2 below the mode for each value, so this gain is a shift of about 0.25 sd.
_CONVERGED_GAIN, _CONVERGED_PASSES = 1 / 30, 6

Matrix = Float[np.ndarray, "shared shared"]
Metric = Callable[[Arrays], tuple[Matrix, Point]]  # the data's precision, and the prior's diagonal


class Mode(NamedTuple):
    shared: Arrays
    found: Evaluation
    has_converged: bool


def nearest_mode(
    density: Callable[[Arrays], Evaluation], metric: Metric, start: Arrays, users: int, peers: Peers
) -> Mode:
    """L-BFGS, preconditioned by the metric with Levenberg's damping.

    A proximal term as strong as the prior ties the point to its start. What the data leave open
    then stays about where it was drawn, and a hierarchical scale cannot run to its useless mode.
    """
    (information, precision), origin = metric(start), flattened(start)

    def objective(point: Point) -> tuple[Evaluation, float, Point]:
        found, tie = density(unflattened(point, start)), precision * (origin - point)
        value = found.log_posterior + tie @ (point - origin) / 2
        return found, value, found.by_likelihood + found.by_prior + tie

    point, (found, value, slope) = origin, objective(origin)
    history: list[tuple[Point, Point]] = []
    gains: list[float] = []
    damping, length, has_converged = users**0.5, 1.0, False  # what the scores miss of the curvature
    while len(gains) < MOST_PASSES and not has_converged:
        if len(gains) % _PASSES_A_METRIC == _PASSES_A_METRIC - 1:
            information = metric(unflattened(point, start))[0]
        factor = cho_factor(information + np.diag((2 + damping) * precision))
        step = _direction(slope, history[-_REMEMBERED_STEPS:], factor)
        step *= length / max(1, np.abs(step * precision**0.5).max() / _LONGEST_STEP)
        new_found, new_value, new_slope = objective(point + step)
        if step @ (slope - new_slope) > 0:
            history.append((step, slope - new_slope))
        # Gradients keep their digits, so they judge any step that is too small for the values to.
        gain = new_value - value
        if abs(gain) < found.rounding:
            gain = step @ (slope + new_slope) / 2
        if gain > 0:
            point, found, value, slope = point + step, new_found, new_value, new_slope
            damping, length = damping / 1.5, min(1, 2 * length)
        else:
            damping, length = max(1, 3 * damping), length / 2
        gains.append(gain if gain > 0 else 0)
        has_converged = bool(
            peers.agreed(np.array(_has_converged(gains, step @ slope, len(point))))
        )
    return Mode(peers.agreed(unflattened(point, start)), peers.agreed(found), has_converged)


def _has_converged(gains: list[float], rise: float, values: int) -> bool:
    """`rise` is what the slope promises along the last step, and is large if that step overshot."""
    latest = sum(gains[-_CONVERGED_PASSES:]) + abs(rise)
    return len(gains) >= _CONVERGED_PASSES and latest < max(1, _CONVERGED_GAIN * values)


def _direction(slope: Point, history: list[tuple[Point, Point]], factor: tuple) -> Point:
    """The two-loop recursion, over past steps and the fall in the slope along each."""
    shares = []
    for step, fall in reversed(history):
        shares.append(step @ slope / (step @ fall))
        slope = slope - shares[-1] * fall
    direction = cho_solve(factor, slope)
    for (step, fall), share in zip(history, reversed(shares), strict=True):
        direction += (share - fall @ direction / (step @ fall)) * step
    return direction
