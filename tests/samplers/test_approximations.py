"""Laplace and SVI must be right wherever they pass the gate. The conformance tests have more."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from tests.inference.fits import LOG

pytestmark = pytest.mark.filterwarnings("ignore::bayes_collab.ConvergenceWarning")

USERS, CALLS = 30, 20


def counts_of(successes, calls):
    successes = np.array(successes, np.int32)
    return Counts(*map(pd.RangeIndex, successes.shape), np.full_like(successes, calls), successes)


def observed(rates, trials, successes):
    theta = numpyro.deterministic("theta", rates * jnp.ones(trials.shape))
    numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)


def centred(trials, successes=None):
    sd = numpyro.sample("sd", dist.HalfNormal(1.0))
    with numpyro.plate("user", len(trials)):
        level = numpyro.sample("level", dist.Normal(0, sd))
        observed(jax.nn.sigmoid(level)[:, None], trials, successes)


def non_centred(trials, successes=None):
    sd = numpyro.sample("sd", dist.HalfNormal(1.0))
    with numpyro.plate("user", len(trials)):
        level = sd * numpyro.sample("z", dist.Normal())
        observed(jax.nn.sigmoid(level)[:, None], trials, successes)


def varying(sd):
    """The counts, and the mean and sd of `sd` given them, by quadrature."""
    rng, grid = np.random.default_rng(0), np.linspace(0.002, 3, 1000)
    wins = rng.binomial(CALLS, special.expit(rng.normal(0, sd, (USERS, 1))))
    nodes, weights = special.roots_hermitenorm(60)
    each = stats.binom.pmf(wins[..., None], CALLS, special.expit(np.outer(grid, nodes))) @ weights
    chances = special.softmax(np.log(each).sum(axis=0) - grid**2 / 2)
    return counts_of(wins, CALLS), chances @ grid, np.cov(grid, aweights=chances, ddof=0) ** 0.5


@pytest.mark.parametrize("model", [centred, pytest.param(non_centred, marks=pytest.mark.slow)])
@pytest.mark.parametrize("sd", [0.0, 0.8])
def test_laplace_learns_a_scale_even_at_the_neck_of_a_funnel(model, sd):
    counts, mean, spread = varying(sd)
    post = bc.fit(counts, model=model, sampler=bc.Laplace(draws=500))
    assert post.verdict.passed, post.verdict
    assert post.fit.scalars["sd"].mean() == pytest.approx(mean, abs=0.1 * spread)
    assert post.fit.scalars["sd"].std() == pytest.approx(spread, rel=0.1)


def test_an_approximate_fit_says_so_and_can_be_saved_and_extended(tmp_path):
    post = bc.fit(varying(0.8)[0], model=centred, sampler=bc.Laplace())
    assert "approximate, Pareto k" in post.verdict.headline()
    assert "Laplace's draws are not exact" in post.verdict.notes[0]
    assert post.to_arviz(users=[0])["posterior"]["level"].shape == (4, post.verdict.draws, 1)
    post.save(tmp_path / "fit.nc")
    loaded = bc.load_posterior(tmp_path / "fit.nc", model=centred)
    assert loaded.verdict.pareto_k == post.verdict.pareto_k
    longer = loaded.extend().verdict
    assert (longer.passed, longer.draws) == (True, 2 * post.verdict.draws)
    assert longer.notes == post.verdict.notes


def two_modes(trials, successes=None):
    x = numpyro.sample("x", dist.Normal())
    with numpyro.plate("user", len(trials)):
        observed(jax.nn.sigmoid(jnp.stack([2 * (x**2 - 1), x])), trials, successes)


@pytest.mark.parametrize("sampler", [bc.Laplace(), pytest.param(bc.SVI(), marks=pytest.mark.slow)])
def test_separate_modes_fail_though_each_is_normal(sampler):
    counts = counts_of([[1000, 0]], 2000)
    counts.trials[:, 1] = 0
    verdict = bc.fit(counts, model=two_modes, sampler=sampler).verdict
    assert (verdict.passed, verdict.diagnosis) == (False, "separate modes")


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [bc.Laplace(), bc.SVI()])
def test_a_mixture_with_spare_archetypes_fails(sampler):
    verdict = bc.fit(LOG, model=bc.HierarchicalMixture(), sampler=sampler).verdict
    assert not verdict.passed
    assert verdict.pareto_k > 0.7
    assert "Use an exact sampler" in verdict.reasons[-1]


@pytest.mark.slow
def test_svi_fails_in_a_funnel_that_it_cannot_follow():
    assert not bc.fit(varying(0.0)[0], model=centred, sampler=bc.SVI()).verdict.passed


def test_too_many_values_are_refused():
    with pytest.raises(bc.InputError, match="up to 2,048 values"):
        bc.fit(counts_of(np.ones((3000, 1)), 2), model=centred, sampler=bc.Laplace())


@pytest.mark.parametrize(("k", "passed"), [(0.2, True), (0.65, False), (1.5, False)])
def test_the_gate_reads_the_tail_of_the_ratios(k, passed):
    rng = np.random.default_rng(0)
    ratios = stats.genpareto(k).rvs((4, 5000), rng)
    verdict = bc.Gate().check({"x": rng.normal(size=(4, 5000))}, log_ratios=np.log(ratios))
    assert verdict.pareto_k == pytest.approx(k, abs=0.2)
    assert verdict.diagnosis == (None if passed else "poor approximation")


@pytest.mark.parametrize(("value", "passed"), [(0.0, True), (np.nan, False)])
def test_equal_ratios_pass_and_missing_ones_fail(value, passed):
    draws = np.random.default_rng(0).normal(size=(4, 200))
    assert bc.Gate().check({"x": draws}, log_ratios=0 * draws + value).passed is passed
