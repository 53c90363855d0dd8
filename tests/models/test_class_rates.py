import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.models.classes import rates
from bayes_collab.samplers.prior import prior_draws


@pytest.mark.parametrize(("new_arm_doubt", "expected"), [(0.001, 2), (1, 16)])
def test_a_large_programme_takes_few_draws_only_if_they_agree_on_every_arm(
    monkeypatch, new_arm_doubt, expected
):
    rng, model = np.random.default_rng(0), bc.HierarchicalMixture(2)
    trials = rng.integers(4, size=(300, 3)) * [1, 1, 0]
    seen = Observations.of(
        Counts(pd.RangeIndex(300), pd.RangeIndex(3), trials, rng.binomial(trials, 0.4))
    )
    model = model.for_observations(seen)
    draws = prior_draws(model, seen, rng)
    doubt = dict.fromkeys(draws.shared, 0.001) | {"b": np.array([0.001, 0.001, new_arm_doubt])}
    shared = {name: x[0, 0] + doubt[name] * (x - x[0, 0]) for name, x in draws.shared.items()}
    draws = draws._replace(shared=shared)
    exact = rates.ClassRates(model, seen, draws).belief(seen.users)
    monkeypatch.setattr(rates, "_WORK", 0)
    belief = rates.ClassRates(model, seen, draws).belief(seen.users)
    assert len(belief.conditional_means(16, rng)) == expected
    np.testing.assert_allclose(belief.mean[:, :2], exact.mean[:, :2], atol=0.002)
