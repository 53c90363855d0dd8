import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.estimate import estimate_gain
from bayes_collab.evaluation.pilots.looks import critical_value

PRIOR = stats.t(3, scale=0.03 / stats.t(3).ppf(0.95))


@pytest.mark.parametrize(
    ("gain", "error"), [(0.03, 0.01), (-0.02, 0.04), (0.2, 0.02), (0.01, 5e-4)]
)
def test_the_posterior_is_that_of_quadrature(gain, error):
    def integral(power, start=-1.0, end=1.0):
        def density(x):
            return x**power * PRIOR.pdf(x) * stats.norm.pdf(gain, x, error)

        return integrate.quad(density, max(start, gain - 9 * error), min(end, gain + 9 * error))[0]

    found, total = estimate_gain(gain, error, matters=0.01, level=0.9), integral(0)
    assert found.mean == pytest.approx(integral(1) / total, abs=error / 100)
    assert found.chance == pytest.approx(integral(0, start=0.01) / total, abs=0.002)
    assert integral(0, end=found.low) / total == pytest.approx(0.05, abs=0.002)
    assert integral(0, start=found.high) / total == pytest.approx(0.05, abs=0.002)


def test_without_evidence_the_surprising_gain_has_one_chance_in_twenty():
    found = estimate_gain(0.0, 100.0, surprising=0.02, matters=0.02)
    assert found.chance == pytest.approx(0.05, abs=0.001)


def test_stopping_at_the_first_gain_inflates_the_difference_and_not_the_estimate():
    """The gains are drawn from the prior, and each week's evidence is independent."""
    rng, weeks = np.random.default_rng(0), np.arange(1, 13)
    truth, errors = PRIOR.rvs(6000, rng), 0.025 / np.sqrt(weeks)
    gains = truth[:, None] + rng.normal(0, 0.025, (len(truth), 12)).cumsum(axis=1) / weeks
    is_gain = gains > errors * [critical_value(week, 0.95) for week in weeks]
    rows = np.flatnonzero(is_gain.any(axis=1))
    stops = is_gain[rows].argmax(axis=1)
    found = pd.DataFrame(map(estimate_gain, gains[rows, stops], errors[stops]))
    assert (gains[rows, stops] - truth[rows]).mean() > 0.006
    assert abs((found["mean"] - truth[rows]).mean()) < 0.0015
    is_held = (found["low"] < truth[rows]) & (truth[rows] < found["high"])
    assert is_held.mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("sizes", [{"surprising": 3}, {"surprising": 0}, {"matters": np.nan}])
def test_sizes_must_be_shares(sizes):
    with pytest.raises(InputError, match="as a share"):
        estimate_gain(0.03, 0.01, **sizes)
