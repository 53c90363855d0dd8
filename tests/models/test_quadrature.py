"""The rule that sums out a user's blend, against plain integration over the prior."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import qmc

from bayes_collab.models.low_rank.quadrature import blends, degree_for


def prior_blends(lam):
    uniform = qmc.Sobol(len(lam), seed=0).random(2**16)
    return softmax(-np.log1p(-uniform) / lam, axis=1), np.full(2**16, 2.0**-16)


def posterior(rule, V, successes, failures):
    theta = rule[0] @ V
    logs = successes @ np.log(theta).T + failures @ np.log1p(-theta).T + np.log(rule[1])
    chances = softmax(logs, axis=1)
    mean = chances @ theta
    return logsumexp(logs, axis=1), mean, np.sqrt(chances @ theta**2 - mean**2)


@pytest.mark.parametrize(
    ("lam", "calls"),
    [
        ((1.0,) * 4, 3),
        ((1.0,) * 4, 30),
        ((1.0,) * 4, 120),
        ((1.0,) * 2, 400),
        ((0.3, 1.0, 4.0), 80),
        ((0.3,) * 4, 30),
        ((1.0,) * 5, 30),
    ],
)
def test_the_rule_gives_each_user_their_likelihood_and_posterior(lam, calls):
    rng, exact = np.random.default_rng(0), prior_blends(lam)
    V, trials = rng.random((len(lam), 14)), rng.multinomial(calls, np.full(14, 1 / 14), 100)
    successes = rng.binomial(trials, exact[0][:100] @ V)
    rule = blends(lam, degree_for(len(lam), calls))
    found, wanted = (posterior(x, V, successes, trials - successes) for x in (rule, exact))

    def rms(errors):
        return np.sqrt(np.mean(errors**2))

    assert rule[1].sum() == pytest.approx(1)
    assert rms(found[0] - wanted[0]) < 0.05
    assert rms((found[1] - wanted[1]) / wanted[2]) < 0.1
    assert rms(found[2] / wanted[2] - 1) < 0.1


def test_one_archetype_is_one_blend():
    U, weights = blends((2.0,), degree_for(1, 30))
    assert (U.tolist(), weights.round(6).tolist()) == ([[1]], [1])


@pytest.mark.parametrize(("rank", "calls"), [(8, 1), (6, 100), (4, 2000)])
def test_there_is_no_rule_where_a_close_one_would_be_too_large(rank, calls):
    assert degree_for(rank, calls) is None
