"""Directed exploration, on beliefs whose uncertainty about the shared sites is a known normal."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import beta, betabinom, binom, norm

from bayes_collab.models.classes.rates import ClassBelief, ClassDraws
from bayes_collab.planning.planner import choice_probabilities, make_plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores
from bayes_collab.policies.exploration import (
    ExplorationRule,
    directed_scores,
    knowledge_gradient,
    upper_margins,
)

DRAWS, SD, KAPPA = 2000, 0.05, 20
NORMAL = norm.ppf((np.arange(DRAWS) + 0.5) / DRAWS)


def equal_classes(rates):
    draws, size, _ = rates.shape
    log_weights = np.full((draws, size), -np.log(size), "f4")
    return ClassDraws(log_weights, rates.astype("f4"), np.full(draws, KAPPA, "f4"))


@pytest.mark.parametrize("calls", [0, 20, 180])
def test_shared_uncertainty_counts_half_until_a_user_s_own_calls_settle_it(calls):
    rates = np.full((DRAWS, 1, 2), 0.5)
    rates[:, 0, 1] += SD * NORMAL
    belief = ClassBelief(equal_classes(rates), np.array([[0, calls]]), np.array([[0, calls // 2]]))
    scores = directed_scores(belief, slice(None), np.zeros(2), DRAWS, np.random.default_rng(0))
    assert scores[:, 0, 1].std() == pytest.approx(0.5 * SD * KAPPA / (KAPPA + calls), rel=0.01)


def test_a_margin_grows_with_the_users_and_is_0_for_a_known_arm():
    arm_means = np.stack([0.5 + SD * NORMAL, np.ones(DRAWS)], axis=1)
    for users, sds in [(0, 0), (100, 1.18), (1000, 2.19)]:
        assert upper_margins(arm_means, users) == pytest.approx([sds * SD, 0], abs=1e-3)


def test_a_user_whose_own_calls_have_settled_an_arm_is_spared_its_floor():
    classes = equal_classes(np.tile([0.6, 0.5], (100, 1, 1)))
    belief = ClassBelief(classes, np.array([[0, 0], [0, 1000]]), np.array([[0, 0], [0, 500]]))
    scores = directed_scores(belief, slice(None), np.array([0, 0.2]), 100, np.random.default_rng(0))
    assert (scores.argmax(axis=2) == 1).mean(axis=0) == pytest.approx([0.5, 0], abs=0.1)


def scorer_for(means, sds, users=2000, allowed=None):
    """For new users, given 32 draws in which arm j's rate is about Normal(means[j], sds[j])."""
    rng, arms = np.random.default_rng(0), len(means)
    noise = rng.permuted(np.tile(norm.ppf((np.arange(32) + 0.5) / 32), (arms, 1)), axis=1).T
    arm_means = np.array(means) + np.array(sds) * noise / noise.std(axis=0)

    def belief(size):
        no_calls = np.zeros((size, arms), int)
        return ClassBelief(equal_classes(arm_means[:, None]), no_calls, no_calls)

    fit = SimpleNamespace(columns=slice(None), arm_means=arm_means, worth=1000)
    mask = None if allowed is None else np.broadcast_to(allowed, (users, arms))
    request = Request(pd.RangeIndex(users), pd.RangeIndex(arms), 1, mask)
    rule = ExplorationRule("directed", fit, request)

    def score(rows, _, rng):
        block = belief(rows.stop - rows.start)
        return Scores(rule.scores(block, 32, rng), block.mean)

    return request, Scorer(score, "posterior")


def shares_of_calls(means, sds, allowed=None):
    request, scorer = scorer_for(means, sds, allowed=allowed)
    scores = scorer.score(slice(0, len(request.users)), None, np.random.default_rng(0))
    return choice_probabilities(scores, request.allowed).mean(axis=0)


# An sd of 0.05 near a rate of 0.5 is worth 100 calls, so 1,000 users give a margin of 2.19 sds.
@pytest.mark.parametrize(("sds_behind", "share"), [(1.5, 1 / 8), (2.1, 1 / 8), (2.3, 0)])
def test_an_arm_has_an_even_share_of_calls_until_it_is_settled(sds_behind, share):
    shares = shares_of_calls([0.6, 0.6 - sds_behind * SD, *[0.2] * 6], [0.001, *[SD] * 7])
    assert shares == pytest.approx([1 - share, share, *[0] * 6], abs=0.01)


def test_the_floors_of_many_unsettled_arms_take_half_of_the_calls():
    shares = shares_of_calls([0.6, *[0.6 - 2 * SD] * 9], [0.001, *[SD] * 9])
    assert shares == pytest.approx([0.5 + 0.05, *[0.05] * 9], abs=0.01)  # the leader has one too


def test_an_arm_is_not_settled_by_a_better_one_that_nobody_may_take():
    shares = shares_of_calls(
        [0.9, 0.5, 0.5 - 2 * SD, 0.1], [0.001, 0.001, SD, SD], allowed=[False, True, True, True]
    )
    assert shares == pytest.approx([0, 0.75, 0.25, 0], abs=0.01)


def test_calls_made_for_the_floor_have_the_right_propensities():
    request, scorer = scorer_for([0.6, 0.6 - 2 * SD, 0.2, 0.2], [0.001, SD, SD, SD], users=20_000)
    plan = make_plan(request, scorer, np.random.default_rng(1)).rows
    for arm in (0, 1):  # weighted by 1 / propensity, an arm's calls stand for all the users
        weights = (plan["arm"] == arm) / plan["propensity"]
        assert weights.mean() == pytest.approx(1, abs=4 * weights.sem())


@pytest.mark.parametrize("seed", range(5))
def test_the_knowledge_gradient_is_exact_for_independent_beta_arms(seed):
    a, b = np.random.default_rng(seed).lognormal(0, 1.5, (2, 50, 4))
    mean, successes = a / (a + b), np.arange(4)[:, None]
    covariance = beta.var(a, b)[..., None] * np.eye(4)
    gradient = knowledge_gradient(mean.astype("f4"), covariance.astype("f4"))
    for arm in range(4):
        revised = (a[:, arm] + successes) / (a[:, arm] + b[:, arm] + 3)
        best = np.maximum(revised, np.delete(mean, arm, axis=1).max(axis=1))
        expected = (betabinom.pmf(successes, 3, a[:, arm], b[:, arm]) * best).sum(axis=0)
        assert gradient[:, arm] == pytest.approx(expected - mean.max(axis=1), abs=1e-5)


def test_an_arm_that_is_never_best_is_worth_calling_for_what_it_reveals():
    # Two equally likely kinds of user. Arm 2 tells them apart, and arm 3 does not.
    kinds = np.array([[0.9, 0.7, 0.6, 0.3], [0.7, 0.9, 0.0, 0.3]])
    gradient = knowledge_gradient(kinds.mean(axis=0)[None], np.cov(kinds.T, bias=True)[None])[0]
    by_bayes = (binom.pmf(np.arange(4)[:, None], 3, kinds[:, 2]) / 2 @ kinds).max(axis=1).sum()
    assert gradient[2] == pytest.approx(by_bayes - 0.8, rel=0.3)
    assert gradient[2] > gradient[0] > 0 == pytest.approx(gradient[3], abs=1e-9)


def test_known_rates_teach_nothing_even_at_0_and_1():
    gradient = knowledge_gradient(np.array([[0, 0.4, 1]], "f4"), np.zeros((1, 3, 3), "f4"))
    assert gradient == pytest.approx(np.zeros((1, 3)), abs=1e-6)
