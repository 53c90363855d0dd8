"""The normal approximation about a mode, with some values held where they are."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.optimize import minimize

from bayes_collab.samplers.flat_density import FlatDensity, Point, Points

_FIRST_SD = 0.1
_MOST_ROUNDS, _MOST_STEPS = 4, 200
_NEAR = 0.1  # the slope, in sds
_SETTLED = 4.0  # a round changes no direction's precision by more than this factor
_WIDEST, _LARGEST_SHIFT = 1e-3, 1.0


class Normal(NamedTuple):
    """`root` is lower triangular, and R'R is the covariance."""

    centre: Point
    root: Float[np.ndarray, "values values"]

    @classmethod
    def of(cls, points: Points) -> "Normal":
        centre = points.mean(axis=0)
        return cls(centre, _triangular(points - centre) / len(points) ** 0.5)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Points, Float[np.ndarray, " n"]]:
        noise = rng.standard_normal((count, len(self.centre)))
        return self.centre + noise @ self.root, log_density(noise, np.diag(self.root))


class Expansion(NamedTuple):
    """About the mode of the free values. The normal is of those alone."""

    mode: Point
    normal: Normal
    log_mass: float


def log_density(noise: Points, diagonal: np.ndarray) -> Float[np.ndarray, " points"]:
    """Of standard normal `noise`, once it is multiplied by a triangular root."""
    return -(noise**2).sum(axis=1) / 2 - np.log(abs(diagonal)).sum(axis=-1)


def expansion(
    density: FlatDensity,
    start: Point,
    is_free: Bool[np.ndarray, " values"],
    root: np.ndarray | None = None,
) -> Expansion:
    """Climb in the metric of `root`, which is a guess, and measure the curvature there.

    Gradients one sd to either side give the curvature, and also the skew, which puts the mean
    beside the mode. With many values that is most of a plain Laplace approximation's error.
    """
    identity, mode = np.eye(is_free.sum()), start
    root = _FIRST_SD * identity if root is None else root
    for _ in range(_MOST_ROUNDS):
        steps = np.zeros((len(root), len(mode)))
        steps[:, is_free] = root
        mode, height, slope = _climbed(density, mode, steps)
        gradients = density.gradients(mode + np.concatenate([steps, -steps])) @ steps.T
        above, below = np.split(np.nan_to_num(gradients, posinf=0, neginf=0), 2)
        values, vectors = np.linalg.eigh((below - above + (below - above).T) / 4)
        values = np.maximum(abs(values), _WIDEST)
        skew = slope + ((above + below) / 2 - slope).sum(axis=0)
        shift = (skew @ vectors / values**0.5).clip(-_LARGEST_SHIFT, _LARGEST_SHIFT)
        wide = (vectors / values**0.5).T @ root
        root = _triangular(wide)
        if abs(np.log(values)).max(initial=0) < np.log(_SETTLED):
            break
    log_mass = height + np.log(np.diag(root)).sum() + shift @ shift / 2
    return Expansion(mode, Normal(mode[is_free] + shift @ wide, root), log_mass)


def _triangular(rows: Points) -> np.ndarray:
    """The one lower triangular R with R'R = rows'rows and a positive diagonal."""
    root = np.flip(np.linalg.qr(rows[:, ::-1], mode="r"))
    return root * np.sign(np.diag(root))[:, None]


def _climbed(density: FlatDensity, start: Point, steps: Points) -> tuple[Point, float, Point]:
    """By L-BFGS. Returns the point, its log density, and its slope along each of the steps."""

    def fall(offset: Point) -> tuple[float, Point]:
        value, gradient = density.value_and_grad(start + offset @ steps)
        is_finite = np.isfinite(value + gradient.sum())
        return (-value, -steps @ gradient) if is_finite else (1e30, np.zeros(len(steps)))

    options = {"maxfun": _MOST_STEPS, "gtol": _NEAR / len(steps) ** 0.5, "ftol": 0, "maxls": 8}
    found = minimize(fall, np.zeros(len(steps)), jac=True, method="L-BFGS-B", options=options)
    return start + found.x @ steps, -found.fun, -found.jac
