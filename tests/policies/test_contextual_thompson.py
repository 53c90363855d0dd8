import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import bayes_collab as bc
from bayes_collab.evaluation import ContextualProblem, simulate_contextual

FEATURES = np.array([[1.0, 0.5], [-0.5, 1.0], [1.0, 1.0], [0.3, -1.0], [1.0, 0.0]])
LOG = pd.DataFrame({"user": range(5), "arm": [0, 0, 1, 1, 2], "reward": [1.5, -1, 0.2, 0.7, -2]})
ASKED = np.array([[1.0, -0.5]])


def brute_force():
    """Each arm's mean reward for ASKED, and its chance of being best."""
    rng, size = np.random.default_rng(0), 400_000
    coefficients = rng.normal(size=(size, 3, 1)) * rng.normal(size=(size, 1, 2))
    variance = 1 / rng.exponential(size=size)
    errors = (coefficients[:, LOG["arm"]] * FEATURES).sum(axis=-1) - LOG["reward"].to_numpy()
    weights = softmax(-(len(LOG) * np.log(variance) + (errors**2).sum(axis=1) / variance) / 2)
    rewards = coefficients @ ASKED[0]
    return weights @ rewards, np.bincount(rewards.argmax(axis=1), weights)


def taught(**options):
    policy = bc.ContextualThompson(range(3), rank=1, **options)
    policy.update(LOG, features=FEATURES)
    return policy


@pytest.mark.parametrize(
    "sampler", [bc.Gibbs(draws=3000), bc.NUTS(draws=1500), bc.SGLD(draws=3000, step=0.2)]
)
def test_choices_follow_the_exact_posterior(sampler):
    policy = taught(sampler=sampler)
    plan = policy.choose(range(8000), features=ASKED.repeat(8000, axis=0))
    means, chances = brute_force()
    error = 4.5 / policy.verdict.table["ess_bulk"].min() ** 0.5
    assert set(plan["source"]) == {"posterior"}
    assert plan["expected"].to_numpy() == pytest.approx(means[plan["arm"]], abs=1.2 * error)
    assert np.bincount(plan["arm"]) / 8000 == pytest.approx(chances, abs=0.025 + error / 2)


def test_a_failed_gate_gives_the_fallback():
    policy = taught(sampler=bc.Gibbs(chains=1, draws=10), gate=bc.Gate(extensions=0))
    with pytest.warns(bc.ConvergenceWarning, match="linear Thompson"):
        assert policy.choose(["x"], features=ASKED)["source"].item() == "fallback"


def test_without_data_every_arm_is_equally_likely():
    plan = bc.ContextualThompson(["a", "b", "c"]).choose(["x"], features=ASKED)
    assert (plan["source"].item(), plan["propensity"].item()) == ("prior", pytest.approx(1 / 3))


def test_it_learns_a_low_rank_problem():
    problem = ContextualProblem(arms=3, features=2, rank=1, steps=400, batch=50)
    summary = simulate_contextual(problem, "lowrank-thompson:rank=1", seeds=1).summary
    result = summary.set_index("metric")["mean"]
    assert result["share_of_random"] < 0.25
    assert result["gate_passed"] == 1
