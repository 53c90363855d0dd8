"""Coordinates in which a multilevel logistic regression's posterior is nearly a standard normal.

Centred effects make a funnel where groups have few calls, and non-centred ones where they have
many. But given the sds, the weights and effects are nearly normal. So they are measured against
that normal, which follows the sds in closed form, and each sd against its own marginal.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, Scalar
from scipy import sparse
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.special import expit, ndtr, softmax

from bayes_collab.models.calls.design import Calls
from bayes_collab.models.calls.prior import Normal

_MOST_STEPS, _NEAR, _SETTLED = 50, 0.5, 0.03  # twice the log density to gain; a change in a log sd
_LOG_SDS = np.linspace(-11, 3, 1401)  # about the log of the prior's scale
_KNOTS, _SPACING = np.linspace(-3.5, 3.5, 15, retstep=True)
_CHUNK = 8192

Vector = Float[PyTree, " values"]


class Group(NamedTuple):
    """One varying term. Its directions diagonalise its normal, given the terms before it."""

    directions: Float[PyTree, "later effects"]  # how it, and all that follow it, move
    precision: Vector  # along each, at the sd of the approximation
    information: Vector  # the part of that which is not its prior's
    log_sds: Vector  # the quantiles of its marginal at `_KNOTS`

    def log_sd(self, score: PyTree) -> tuple[Array, Array]:
        """Through the quantiles, with rounded corners. Also the slope."""
        slopes, width = jnp.diff(self.log_sds) / _SPACING, _SPACING / 3
        bends, past = jnp.diff(slopes), (score[..., None] - _KNOTS[1:-1]) / width
        line = self.log_sds[0] + slopes[0] * (score - _KNOTS[0])
        return line + width * jax.nn.softplus(past) @ bends, slopes[0] + jax.nn.sigmoid(
            past
        ) @ bends


class Whitening(NamedTuple):
    """Of one regression. Its values are each varying term's effects, and then the weights."""

    centre: Vector
    groups: tuple[Group, ...]
    root: Float[PyTree, "weights weights"]  # of the weights, given the effects

    @classmethod
    def of(cls, calls: Calls, prior: Normal, sizes: Sequence[int], scales: Sequence[float]) -> Self:
        """Newton's method, with each sd moved to the median of its marginal after every step."""
        regression, ends = _Regression(calls, sum(sizes)), np.cumsum([0, *sizes])
        places, sds = list(map(slice, ends, ends[1:])), np.array(scales) / 2
        mean, own = np.append(np.zeros(ends[-1]), prior.mean), np.linalg.inv(prior.covariance)
        mode, moved = np.zeros_like(mean), sds
        for _ in range(_MOST_STEPS):
            sds = moved
            precision = block_diag(np.diag(np.repeat(sds**-2.0, sizes)), own)
            mode, covariance, gain = regression.step(mode, mean, precision)
            centre = mode + regression.skew(mode, covariance) if gain < 50 * _NEAR else mode
            log_sds = [
                _quantiles(centre[at], covariance[at, at], *rest)
                for at, *rest in zip(places, sds, scales, strict=True)
            ]
            moved = np.exp([x[len(x) // 2] for x in log_sds])
            if gain < _NEAR and (abs(np.log(moved / sds)) < _SETTLED).all():
                break
        lower, groups = np.linalg.cholesky(covariance), []
        for at, sd, quantiles in zip(places, sds, log_sds, strict=True):
            variances, turn = np.linalg.eigh(lower[at, at].T @ lower[at, at])
            own_part = (1 / variances - sd**-2).clip(0)
            groups.append(Group(lower[at.start :, at] @ turn, 1 / variances, own_part, quantiles))
        whole = cls(centre, tuple(groups), lower[ends[-1] :, ends[-1] :])
        return jax.tree.map(lambda x: x.astype(np.float32), whole)

    def natural(self, scores: Sequence[Array]) -> tuple[list[Array], Scalar]:
        """From each term's log sd and effects, and then the weights. Also the log Jacobian."""
        found: list[Array] = []
        rest, log_jacobian = jnp.asarray(self.centre), jnp.zeros(())
        for group, score, own in zip(self.groups, scores[::2], scores[1::2], strict=False):
            log_sd, slope = group.log_sd(score)
            ratio, shift = _given_sd(group, log_sd, rest)
            rest += group.directions @ (shift + jnp.sqrt(ratio) * own)
            found, rest = [*found, log_sd, rest[: len(own)]], rest[len(own) :]
            log_jacobian += jnp.log(slope) + jnp.log(ratio).sum() / 2
        return [*found, rest + self.root @ scores[-1]], log_jacobian

    def scores(self, values: Sequence[Array]) -> list[Array]:
        """The inverse of `natural`."""
        found, rest, grid = [], jnp.asarray(self.centre), jnp.linspace(-40, 40, 8001)
        for group, log_sd, own in zip(self.groups, values[::2], values[1::2], strict=False):
            ratio, shift = _given_sd(group, log_sd, rest)
            step = group.precision * ((own - rest[: len(own)]) @ group.directions[: len(own)])
            found += [jnp.interp(log_sd, group.log_sd(grid)[0], grid), (step - shift) / ratio**0.5]
            rest = (rest + group.directions @ step)[len(own) :]
        return [*found, jax.scipy.linalg.solve_triangular(self.root, values[-1] - rest, lower=True)]


def _given_sd(group: Group, log_sd: Array, centre: Array) -> tuple[Array, Array]:
    """Along each direction: the variance as a multiple of the approximation's, and the mean."""
    ratio, size = group.precision / (group.information + jnp.exp(-2 * log_sd)), len(group.precision)
    return ratio, (ratio - 1) * group.precision * (centre[:size] @ group.directions[:size])


def _quantiles(mean: Vector, covariance: np.ndarray, sd: float, scale: float) -> Vector:
    """Of a term's log sd, if its effects have this normal posterior at `sd`."""
    variances, turn = np.linalg.eigh(covariance)
    log_sds, pull = _LOG_SDS + np.log(scale), mean @ turn / variances
    precision = (1 / variances - sd**-2).clip(0) + np.exp(-2 * log_sds)[:, None]
    evidence = (pull**2 / precision - np.log(precision)).sum(axis=1) / 2 - len(mean) * log_sds
    shares = softmax(evidence + log_sds - np.exp(2 * _LOG_SDS) / 2)
    return np.interp(ndtr(_KNOTS), shares.cumsum() - shares / 2, log_sds)


class _Regression:
    """Its effects' predictors are sparse, and its weights' are dense."""

    def __init__(self, calls: Calls, effects: int) -> None:
        seen = np.flatnonzero(calls.is_seen)
        self.x, self.y, self.effects = calls.predictors[:, seen], calls.outcome[seen], effects
        self.z = sparse.csr_array((len(seen), effects))
        for place, value in zip(*calls.varying[:2], strict=True) if calls.varying else ():
            entries = value[seen].astype(float), (np.arange(len(seen)), place[seen])
            self.z += sparse.csr_array(entries, self.z.shape)

    def times(self, values: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Calls first. `values` may have a second axis."""
        dense = self.x[:, rows].T @ values[self.effects :].astype(self.x.dtype)
        return self.z[rows] @ values[: self.effects] + dense

    def step(
        self, mode: Vector, mean: Vector, prior: np.ndarray
    ) -> tuple[Vector, np.ndarray, float]:
        """The next point, the covariance at this one, and twice the gain that was expected."""
        chance = expit(self.times(mode))
        variance = chance * (1 - chance)
        scaled = self.x * np.sqrt(variance).astype(self.x.dtype)
        z = sparse.diags_array(np.sqrt(variance)) @ self.z
        mixed = z.T @ scaled.T
        information = np.block([[(z.T @ z).toarray(), mixed], [mixed.T, scaled @ scaled.T]])
        covariance = cho_solve(cho_factor(information + prior), np.eye(len(mode)))
        slope = self._summed(self.y - chance) - prior @ (mode - mean)
        points = mode[:, None] + (step := covariance @ slope)[:, None] * 0.5 ** np.arange(6)
        losses = np.logaddexp(0, self.times(points) * (1 - 2 * self.y)[:, None]).sum(axis=0)
        gaps = points - mean[:, None]
        best = (losses + (prior @ gaps * gaps).sum(axis=0) / 2).argmin()
        return points[:, best], covariance, slope @ step

    def skew(self, mode: Vector, covariance: np.ndarray) -> Vector:
        """How far the mean lies from the mode."""
        chance, own = expit(self.times(mode)), covariance[: self.effects, : self.effects]
        leverage = np.empty(len(chance))
        for rows in (slice(start, start + _CHUNK) for start in range(0, len(chance), _CHUNK)):
            z, mixed = self.z[rows], covariance[:, self.effects :]
            across = self.times(mixed, rows) + z @ mixed[: self.effects]
            leverage[rows] = (across * self.x[:, rows].T).sum(axis=1) + (z * (z @ own)).sum(axis=1)
        return -covariance @ self._summed(leverage * chance * (1 - chance) * (0.5 - chance))

    def _summed(self, values: np.ndarray) -> Vector:
        return np.append(values @ self.z, self.x @ values.astype(self.x.dtype))
