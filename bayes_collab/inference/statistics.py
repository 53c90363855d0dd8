"""R-hat and effective sample size (Vehtari et al., 2021), for all quantities at once.

They equal ArviZ's, which takes a quantity at a time, and so can take longer than the fit.
"""

from typing import TypeAlias

import numpy as np
from jaxtyping import Float
from scipy.fft import irfft, next_fast_len, rfft
from scipy.special import ndtri
from scipy.stats import rankdata

Chains: TypeAlias = Float[np.ndarray, "chains draws quantities"]
PerQuantity: TypeAlias = Float[np.ndarray, " quantities"]
_Halves: TypeAlias = Float[np.ndarray, "quantities halves draws"]


def rhat(draws: Chains) -> PerQuantity:
    """Rank-normalised split R-hat."""
    halves = _halves(draws)
    folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    bulk, tail = (_rhat(_normalised(x)) for x in (halves, folded))
    return np.where(tail > bulk, tail, bulk)


def ess(draws: Chains, method: str) -> PerQuantity:
    """The "bulk", "tail" or "mean" effective sample size. Tails are the 5% and 95% quantiles."""
    if method == "tail":
        ends = np.quantile(draws.astype(np.float64), (0.05, 0.95), axis=(0, 1))
        low, high = (ess(np.where(np.isnan(x), np.nan, draws <= x), "mean") for x in ends)
        return np.minimum(low, high)
    return _ess(_normalised(_halves(draws)) if method == "bulk" else _halves(draws))


def _halves(draws: Chains) -> _Halves:
    """Without the middle draw of an odd chain."""
    half = draws.shape[1] // 2
    both = np.concatenate([draws[:, :half], draws[:, draws.shape[1] - half :]])
    return np.ascontiguousarray(np.moveaxis(both, 2, 0), np.float64)


def _normalised(halves: _Halves) -> _Halves:
    ranks = rankdata(halves.reshape(len(halves), -1), axis=1)
    return ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(halves.shape)


@np.errstate(all="ignore")
def _rhat(halves: _Halves) -> PerQuantity:
    between, within = halves.mean(axis=2).var(axis=1, ddof=1), halves.var(axis=2, ddof=1)
    return np.sqrt(between / within.mean(axis=1) + 1 - 1 / halves.shape[2])


@np.errstate(all="ignore")
def _ess(halves: _Halves) -> PerQuantity:
    """By Geyer's initial monotone sequence of the autocorrelations' pairs."""
    (quantities, chains, length), means = halves.shape, halves.mean(axis=2, keepdims=True)
    if length < 2:
        return np.full(quantities, np.nan)
    padded, total = next_fast_len(2 * length, real=True), chains * length
    power = (abs(rfft(halves - means, padded)) ** 2).mean(axis=1)
    covariances = irfft(power, padded)[:, : max(2, (length - 1) // 2 * 2)] / length
    within = covariances[:, :1]
    rho = 1 - (within * length / (length - 1) - covariances) / (within + means.var(axis=1, ddof=1))
    rho[:, 0] = 1
    pairs = rho[:, ::2] + rho[:, 1::2]
    is_counted = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    rows, end = np.arange(quantities), is_counted.sum(axis=1)
    last = rho[rows, 2 * end].clip(np.where(pairs[rows, end] < 0, 0, -np.inf))
    time = 2 * (np.minimum.accumulate(pairs, axis=1)[:, :-1] * is_counted).sum(axis=1) + last - 1
    is_constant = np.ptp(halves, axis=(1, 2)) < np.finfo(float).resolution
    found = np.where(is_constant, total, total / np.maximum(time, 1 / np.log10(total)))
    return np.where(np.isfinite(halves).all(axis=(1, 2)), found, np.nan)
