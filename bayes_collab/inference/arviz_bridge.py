"""The one module that imports ArviZ. It hides the differences between 0.23 and 1.x."""

import os
import warnings
from collections.abc import Callable, Mapping
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from jaxtyping import Float
from scipy.special import ndtri
from scipy.stats import rankdata

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
    try:
        import arviz as az
    except OSError:  # and notes that it has in the user's cache folder, which may be read-only
        from unittest.mock import patch

        with TemporaryDirectory() as home, patch.dict(os.environ, HOME=home, XDG_CACHE_HOME=home):
            import arviz as az

Container: TypeAlias = Any  # an InferenceData under ArviZ 0.23, and a DataTree under 1.x
Chains: TypeAlias = Float[np.ndarray, "chains draws quantities"]
PerQuantity: TypeAlias = Float[np.ndarray, " quantities"]

_IS_LEGACY = az.__version__.startswith("0.")
_LEGACY_SCALES = {"log": 1, "negative_log": -1, "deviance": -2}  # by the user's rcParams


def rhat(draws: Chains) -> PerQuantity:
    """Rank-normalised split R-hat."""
    halves = _halves(draws)
    folded = abs(halves - np.median(halves, axis=(0, 1)))
    bulk, tail = (_per_quantity(az.rhat, _normalised(x), "split") for x in (halves, folded))
    return np.where(tail > bulk, tail, bulk)


def ess(draws: Chains, method: str) -> PerQuantity:
    """The "bulk", "tail" or "mean" effective sample size. Tails are the 5% and 95% quantiles."""
    if method == "tail":
        ends = np.quantile(draws.astype(np.float64), (0.05, 0.95), axis=(0, 1))
        low, high = (ess(np.where(np.isnan(x), np.nan, draws <= x), "mean") for x in ends)
        return np.minimum(low, high)
    return _per_quantity(az.ess, _normalised(_halves(draws)) if method == "bulk" else draws, "mean")


def container(
    groups: Mapping[str, xr.Dataset], attrs: Mapping[str, str | int] | None = None
) -> Container:
    """`attrs` go on the whole and on each group, where ArviZ's own converters put them."""
    attrs = dict(attrs or {})
    groups = {name: group.assign_attrs(attrs) for name, group in groups.items()}
    if not _IS_LEGACY:
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
    return az.InferenceData(attrs=attrs, warn_on_custom_groups=False, **groups)


def psis_loo(
    log_likelihood: Chains, *, is_independent: bool = False
) -> tuple[PerQuantity, PerQuantity, float]:
    """Each cell's elpd and Pareto k, and the highest reliable k."""
    chains, draws, _ = log_likelihood.shape
    efficiency = ess(log_likelihood.sum(axis=2, keepdims=True), "mean")[0] / (chains * draws)
    efficiency = float(np.clip(np.nan_to_num(efficiency), 0.1, 1))
    # Tied weights are harmless, but 0.23 gives them an infinite k and 1.x raises an error.
    untied = log_likelihood + np.linspace(0, 1e-8, chains * draws).reshape(chains, draws, 1)
    dataset = xr.Dataset({"successes": (("chain", "draw", "cell"), untied)})
    data = container({"posterior": dataset, "log_likelihood": dataset})
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", UserWarning)  # the caller says how many k are high
        found = az.loo(data, pointwise=True, reff=1.0 if is_independent else efficiency)
    elpd = found.loo_i / _LEGACY_SCALES[found.scale] if _IS_LEGACY else found.elpd_i
    return np.asarray(elpd), np.asarray(found.pareto_k), float(found.good_k)


def _halves(draws: Chains) -> Chains:
    """Without the middle draw that splitting an odd chain leaves out."""
    length = draws.shape[1]
    return np.delete(draws, [length // 2] * (length % 2), axis=1).astype(np.float64)


def _normalised(draws: Chains) -> Chains:
    """Normal scores of the ranks. ArviZ finds them a quantity at a time, in most of its time."""
    ranks = rankdata(draws.reshape(-1, draws.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _per_quantity(statistic: Callable[..., xr.Dataset], draws: Chains, method: str) -> PerQuantity:
    data = xr.Dataset({"value": (("chain", "draw", "quantity"), draws.astype(np.float64))})
    with np.errstate(all="ignore"):
        return np.asarray(statistic(data, method=method)["value"])
