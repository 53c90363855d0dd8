"""Faults that leave the log likelihood, the scalars and nearly all of the cells looking healthy."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.inference.monitoring import Monitor
from bayes_collab.models.calls.rates import CallRates
from bayes_collab.models.classes.rates import ClassRates
from bayes_collab.models.conditionals import Conditionals
from bayes_collab.models.draws import Draws, GeneratedQuantities
from bayes_collab.samplers.protocol import Position
from tests.inference.fits import fit
from tests.inference.test_gate import apart, cells, good
from tests.models.calls.logs import programme

pytestmark = pytest.mark.filterwarnings("ignore::bayes_collab.ConvergenceWarning")

ONE_CELL = Counts(pd.RangeIndex(1), pd.RangeIndex(1), np.int32([[4]]), np.int32([[2]]))


def observed(rate, trials, successes):
    with numpyro.plate("user", len(trials)):
        theta = numpyro.deterministic("theta", rate * jnp.ones(trials.shape))
        numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)


class OneMove(Conditionals):
    def init(self, target, position):
        return jnp.zeros(1)

    def sweep(self, target, key, position, tuning, move):
        def value_and_grad(point):
            value, gradient = target.value_and_grad(Position({"x": point[0, 0]}, {}))
            return value[None], gradient.shared["x"][None, None]

        def moved(_, state):  # in a loop, as the built-in models' moves are
            return move(key, state[0], value_and_grad, state[1], 3)

        first = position.shared["x"][None, None], tuning
        point, tuning = jax.lax.fori_loop(0, 1, moved, first)
        return Position({"x": point[0, 0]}, {}), tuning


@dataclass(frozen=True)
class Cliff(bc.Model):
    def __call__(self, trials, successes=None):
        x = numpyro.sample("x", dist.Normal())
        numpyro.factor("cliff", -1e6 * jax.nn.relu(x - 1) ** 2)
        observed(jax.nn.sigmoid(x), trials, successes)

    def conditionals(self):
        return OneMove()


def cliff(**gate):
    sampler = bc.Gibbs(draws=2000)
    return bc.fit(ONE_CELL, model=Cliff(), sampler=sampler, init={"x": 0.0}, gate=bc.Gate(**gate))


def test_gibbs_reports_its_divergences():
    post = cliff(extensions=0)
    assert post.verdict.diagnosis == "divergences"
    assert post.to_arviz()["sample_stats"]["diverging"].mean() > 0.01
    statistics = post.fit.draws.statistics
    np.testing.assert_array_equal(statistics["divergent_paths"], statistics["diverging"])
    assert not fit("cluster").to_arviz()["sample_stats"]["diverging"].any()  # its draws are exact


@pytest.mark.slow
def test_gibbs_goes_on_with_smaller_steps():
    hasty, careful = cliff(extensions=0), cliff(extensions=4)

    def diverged(post):
        return post.fit.draws.statistics["diverging"][:, -2000:].mean()

    for post in (careful, careful.extend(2000), hasty.extend()):
        assert "smaller steps" in post.verdict.notes[-1]
        assert diverged(post) < diverged(hasty) / 2


def test_a_vector_site_of_a_users_model_is_watched():
    def model(trials, successes=None):
        w = numpyro.sample("w", dist.Normal().expand([2]).to_event(1))
        numpyro.factor("wells", -50 * (w[1] ** 2 - 1) ** 2)
        observed(jax.nn.sigmoid(w[0]), trials, successes)

    init = [{"w": [0.0, sign]} for sign in (-1.0, -1.0, 1.0, 1.0)]
    verdict = bc.fit(ONE_CELL, model=model, init=init, sampler=bc.NUTS(draws=500)).verdict
    assert verdict.diagnosis == "parameters only"
    assert "Gate(ignore=['w'])" in verdict.reasons[-1]


def judged(site):
    generated = GeneratedQuantities({"V": site}, good(), None, None)
    monitor = Monitor(bc.Gate(), [], [], watches_vectors=True)
    return monitor.judge(Draws(generated, {}, {"V": site}, {}))


def test_labels_may_switch_and_values_may_be_fixed_but_the_rest_must_agree():
    site = np.random.default_rng(0).normal([[0, 9, 1], [5, 4, 1]], [1, 1, 0], (4, 400, 2, 3))
    assert judged(site).table.index[1:].tolist() == ["V[0, 0]", "V[0, 1]", "V[1, 0]", "V[1, 1]"]
    site[3] = site[3, :, ::-1]
    assert judged(site).passed
    assert "V[sorted 0, 0]" in judged(site).table.index
    site[3, :, 0, 0] += 3
    assert not judged(site).passed


def test_one_cell_on_which_the_chains_are_apart_is_not_excused():
    verdict = bc.Gate().check({"mean": good()}, cells=cells(40) | {"cell 0": apart()})
    assert not verdict.passed
    assert "for cell 0" in verdict.reasons[0]


def with_one_chain_apart(monkeypatch, rates):
    exact = rates.population_means

    def spoilt(self):
        means = exact(self)
        return means + 3 * means.std(axis=0) * (np.arange(len(means)) < len(means) / 4)[:, None]

    monkeypatch.setattr(rates, "population_means", spoilt)


def assert_watches_the_reported_means(fitted, monkeypatch, rates):
    post = fitted()
    watched = [post.fit.monitored[f"arm_mean[{arm}]"].ravel() for arm in post.fit.arms]
    np.testing.assert_allclose(np.transpose(watched), post.fit.arm_means)
    assert post.verdict.passed
    with_one_chain_apart(monkeypatch, rates)
    assert "arm_mean" in fitted().verdict.reasons[0]
    assert "arm_mean" in post.extend().verdict.reasons[0]


def test_a_sample_of_calls_is_judged_on_everyones_arm_means(monkeypatch):
    log, options = programme(weeks=2)[0], {"sampler": bc.Gibbs(draws=400), "max_users": 100}

    def fitted():
        return bc.fit(log, gate=bc.Gate(extensions=0), **options)

    assert_watches_the_reported_means(fitted, monkeypatch, CallRates)


@pytest.mark.slow
def test_an_anchored_fit_is_judged_on_everyones_arm_means(monkeypatch):
    rng, users = np.random.default_rng(0), pd.RangeIndex(5000)
    town = rng.integers(2, size=len(users))
    rates = np.where(
        rng.random((len(users), 1)) < 0.3 + 0.4 * town[:, None], [0.8, 0.2], [0.2, 0.7]
    )
    trials = np.full(rates.shape, 4, np.int32)
    counts = Counts(users, pd.RangeIndex(2), trials, np.int32(rng.binomial(trials, rates)))
    options = {"covariates": pd.DataFrame({"town": town}), "sampler": bc.Gibbs(draws=300)}

    def fitted():
        return bc.fit(counts, model=bc.ClusterMixture(2), gate=bc.Gate(extensions=0), **options)

    assert_watches_the_reported_means(fitted, monkeypatch, ClassRates)


def test_sgld_says_that_its_draws_are_inexact_even_when_the_gate_passes():
    def model(trials, successes=None):
        observed(numpyro.sample("rate", dist.Uniform()), trials, successes)

    verdict = bc.fit(ONE_CELL, model=model, sampler=bc.SGLD(step=1.5)).verdict
    assert verdict.passed
    assert "SGLD's draws are not exact" in verdict.notes[0]
    assert not any("not exact" in note for note in fit("cluster").verdict.notes)
