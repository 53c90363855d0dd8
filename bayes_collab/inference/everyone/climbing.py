"""From a draw to the nearby peak of everyone's posterior, in as few passes as possible."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import cho_factor, cho_solve

from bayes_collab.inference.everyone.passes import Pass, Point
from bayes_collab.models.sites import Arrays, flattened, unflattened
from bayes_collab.samplers import exchange

MOST_PASSES = 100
_PASSES_A_METRIC = 5
_REMEMBERED_STEPS = 30
_LONGEST_STEP = 0.5  # for any site, in prior sds
# A draw lies about 1/2 below the peak for each value, so this gain is a shift of about 0.25 sd.
_SETTLED_GAIN, _SETTLED_PASSES = 1 / 30, 6

Matrix = Float[np.ndarray, "shared shared"]
Metric = Callable[[Arrays], tuple[Matrix, Point]]  # the data's precision, and the prior's diagonal


class Peak(NamedTuple):
    shared: Arrays
    found: Pass
    is_settled: bool


def climbed(density: Callable[[Arrays], Pass], metric: Metric, start: Arrays, users: int) -> Peak:
    """L-BFGS, preconditioned by the metric with Levenberg's damping.

    A spring as stiff as the prior ties the point to its start. What the data leave open then stays
    about where it was drawn, and a hierarchical prior's scale cannot run off to its useless mode.
    """
    (information, spring), origin = metric(start), flattened(start)

    def objective(point: Point) -> tuple[Pass, float, Point]:
        found, force = density(unflattened(point, start)), spring * (origin - point)
        value = found.log_posterior + force @ (point - origin) / 2
        return found, value, found.by_likelihood + found.by_prior + force

    point, (found, value, slope) = origin, objective(origin)
    history: list[tuple[Point, Point]] = []
    gains: list[float] = []
    damping, length, is_settled = users**0.5, 1.0, False  # what the scores miss of the curvature
    while len(gains) < MOST_PASSES and not is_settled:
        if len(gains) % _PASSES_A_METRIC == _PASSES_A_METRIC - 1:
            information = metric(unflattened(point, start))[0]
        factor = cho_factor(information + np.diag((2 + damping) * spring))
        step = _direction(slope, history[-_REMEMBERED_STEPS:], factor)
        step *= length / max(1, np.abs(step * spring**0.5).max() / _LONGEST_STEP)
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
        is_settled = bool(exchange.agreed(np.array(_is_settled(gains, step @ slope, len(point)))))
    return Peak(exchange.agreed(unflattened(point, start)), exchange.agreed(found), is_settled)


def _is_settled(gains: list[float], rise: float, values: int) -> bool:
    """`rise` is what the slope promises along the last step, and is large if that step overshot."""
    latest = sum(gains[-_SETTLED_PASSES:]) + abs(rise)
    return len(gains) >= _SETTLED_PASSES and latest < max(1, _SETTLED_GAIN * values)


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
