"""The normal approximation to a logistic regression's posterior, from which samplers propose."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, PyTree
from scipy.linalg import solve_triangular

from bayes_collab.models.calls.design import Calls
from bayes_collab.models.calls.prior import Normal
from bayes_collab.models.calls.terms import expit

_MOST_STEPS, _NEAR = 100, 0.5  # the last is twice the log density still to gain
_CHUNK, _TRIALS = 8192, 32


class Laplace(NamedTuple):
    centre: Float[PyTree, " weights"]
    precision: Float[PyTree, "weights weights"]
    root: Float[PyTree, "weights weights"]  # R'R is the covariance


def laplace(calls: Calls, prior: Normal) -> tuple[Laplace, float]:
    """By Newton's method. Also its misfit: the variance of the log of the densities' ratio."""
    x, y = (part if calls.is_seen.all() else part[..., calls.is_seen] for part in calls[:2])
    chunks = [slice(start, start + _CHUNK) for start in range(0, len(y), _CHUNK)]
    prior_precision = np.linalg.inv(prior.covariance)

    def log_density(points: np.ndarray) -> np.ndarray:
        against = (points.astype(x.dtype) @ x) * (1 - 2 * y)
        losses = against.clip(0) + np.log1p(np.exp(-abs(against)))
        gaps = points - prior.mean
        return -losses.sum(axis=-1, dtype=float) - (gaps @ prior_precision * gaps).sum(axis=-1) / 2

    mode = np.zeros_like(prior.mean)
    for _ in range(_MOST_STEPS):
        chance = expit(mode.astype(x.dtype) @ x)
        variance = chance * (1 - chance)
        scaled = (x[:, chunk] * np.sqrt(variance[chunk]) for chunk in chunks)
        precision = sum((part @ part.T for part in scaled), prior_precision)
        slope = x @ (y - chance) - prior_precision @ (mode - prior.mean)
        step = np.linalg.solve(precision, slope)
        steps = step * 0.5 ** np.arange(6)[:, None]
        mode = mode + steps[log_density(mode + steps).argmax()]
        if slope @ step < _NEAR:
            break
    root = solve_triangular(np.linalg.cholesky(precision), np.eye(len(mode)), lower=True)
    # Skewness puts the mean beside the mode, and with many weights that is most of the misfit.
    narrow = root.astype(x.dtype)
    leverage = np.concatenate([y[:0], *(((narrow @ x[:, at]) ** 2).sum(axis=0) for at in chunks)])
    centre = mode - root.T @ root @ (x @ (leverage * variance * (1 - 2 * chance))) / 2
    noise = np.random.default_rng(0).standard_normal((_TRIALS, len(mode)))
    ratios = log_density(centre + noise @ root) + (noise**2).sum(axis=1) / 2
    return Laplace(centre, precision, root), ratios.var()
