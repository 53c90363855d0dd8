"""The one module that imports ArviZ. It hides the differences between 0.23 and 1.x."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
    import arviz as az

_IS_LEGACY = az.__version__.startswith("0.")


def rhat(draws: np.ndarray) -> np.ndarray:
    """Rank-normalised split R-hat of chains x draws x quantities."""
    return _per_quantity(az.rhat, draws, "rank")


def ess(draws: np.ndarray, method: str) -> np.ndarray:
    """Bulk or tail effective sample size. The tails are the 5% and 95% quantiles."""
    tails = {"prob": (0.05, 0.95)} if method == "tail" else {}  # 1.x would take 11% and 89%
    return _per_quantity(az.ess, draws, method, **tails)


def container(
    groups: dict[str, dict[str, np.ndarray]], coords: dict[str, Any], dims: dict[str, list[str]]
) -> Any:
    """An InferenceData under ArviZ 0.23, and a DataTree under 1.x."""
    groups = {name: group for name, group in groups.items() if group}
    if _IS_LEGACY:
        return az.from_dict(**groups, coords=coords, dims=dims)
    return az.from_dict(groups, coords=coords, dims=dims)


def _per_quantity(statistic: Any, draws: np.ndarray, method: str, **options: Any) -> np.ndarray:
    data = xr.Dataset({"value": (("chain", "draw", "quantity"), draws.astype(np.float64))})
    with np.errstate(all="ignore"):
        return np.asarray(statistic(data, method=method, **options)["value"])
