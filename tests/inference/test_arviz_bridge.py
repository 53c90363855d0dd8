import numpy as np
import pytest
import xarray as xr

from bayes_collab.inference.arviz_bridge import az, ess, rhat


@pytest.mark.parametrize("length", [4, 5, 7, 8, 10, 13, 150, 151])
def test_all_quantities_at_once_get_what_arviz_gives_alone(length):
    noise = np.random.default_rng(0).normal(size=(4, length))
    apart = np.arange(4)[:, None]
    kinds = [noise, noise.cumsum(axis=1), noise + apart, noise * 3**apart, noise.round(), 0 * noise]
    kinds += [noise - np.roll(noise, 1), *np.random.default_rng(1).normal(size=(20, 4, length))]
    draws = np.stack([*kinds, np.where(noise == noise.max(), np.nan, noise)], axis=2)
    data = xr.Dataset({"x": (("chain", "draw", "quantity"), draws)})
    with np.errstate(all="ignore"):
        wanted = (
            az.rhat(data, method="rank"),
            az.ess(data, method="bulk"),
            az.ess(data, method="tail", prob=(0.05, 0.95)),
        )
    found = rhat(draws), ess(draws, "bulk"), ess(draws, "tail")
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs["x"], rtol=1e-9)
