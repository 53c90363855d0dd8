import math
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest

from bayes_collab import InputError
from bayes_collab.evaluation.contextual import ContextualProblem, simulate_contextual

SMALL = ContextualProblem(arms=5, features=4, rank=2, noise=2, steps=450, batch=100)


class Fixed:
    """Always plays one arm, and fails the gate in its first batch."""

    seen: ClassVar[list] = []

    def __init__(self, arm):
        self.arm = arm

    def choose(self, users, features):
        self.verdict = SimpleNamespace(passed=users[0] > 0)
        return pd.DataFrame({"user": users, "arm": self.arm})

    def update(self, log, features):
        self.seen.append(np.column_stack([features, log["reward"]]))


def means(result, metric):
    return result.summary.query("metric == @metric").set_index("policy")["mean"]


def test_policies_share_features_and_noise_and_regret_is_exact():
    Fixed.seen.clear()
    policies = {"first": lambda arms, seed: Fixed(0), "second": lambda arms, seed: Fixed(1)}
    result, truth = simulate_contextual(SMALL, policies, seeds=[3]), SMALL.coefficients(seed=3)
    first, second = np.split(np.concatenate(Fixed.seen), 2)
    x = first[:, :-1]
    np.testing.assert_array_equal(x, second[:, :-1])
    noise = first[:, -1] - x @ truth[0]
    np.testing.assert_allclose(noise, second[:, -1] - x @ truth[1], atol=1e-12)
    assert noise.std() == pytest.approx(2, rel=4 / math.sqrt(900))
    regret = ((x @ truth.T).max(axis=1, keepdims=True) - x @ truth.T).sum(axis=0)
    np.testing.assert_allclose(means(result, "regret"), regret[:2])
    np.testing.assert_allclose(means(result, "share_of_random"), regret[:2] / regret.mean())
    assert means(result, "gate_passed").tolist() == [0.8, 0.8]
    assert result.curves["round"].tolist() == [100, 200, 300, 400, 450] * 2


def test_the_papers_matrix_has_its_rank_and_scale():
    truth = ContextualProblem().coefficients()
    assert truth.shape == (201, 200)
    assert np.linalg.matrix_rank(truth) == 3
    assert np.mean(truth**2) == pytest.approx(1 / 3, rel=0.02)


def test_finished_runs_are_reused(tmp_path):
    Fixed.seen.clear()
    policies = {"fixed": lambda arms, seed: Fixed(0), "real": "real:rank=2"}
    first, again = (simulate_contextual(SMALL, policies, seeds=1, folder=tmp_path) for _ in "12")
    assert len(Fixed.seen) == 5
    assert first.runs.equals(again.runs)


def test_real_bandit_defaults_stay_under_a_quarter_of_random_play():
    problem = ContextualProblem(arms=60, features=80, rank=2, steps=15_000, batch=300)
    result = simulate_contextual(problem, "real:rank=2", seeds=1)
    assert means(result, "share_of_random").item() < 0.25


def test_every_policy_learns_and_low_rank_pays():
    problem = ContextualProblem(arms=16, features=16, rank=2, steps=1500, batch=50)
    policies = ["real:rank=2", "ols", "lasso", "oful:scale=0.1", "linear-thompson"]
    shares = means(simulate_contextual(problem, policies, seeds=1), "share_of_random")
    assert shares.max() < 0.7
    assert shares.idxmin() == "real:rank=2"


def test_mistakes_are_named():
    with pytest.raises(InputError, match="steps"):
        ContextualProblem(steps=0)
    with pytest.raises(InputError, match="a policy must be one of"):
        simulate_contextual(SMALL, "pooled")
    with pytest.raises(InputError, match="ContextualProblem"):
        simulate_contextual("calls")
