"""Fits in which a sample stands in for everyone, against closed forms and the declared models."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.inference.many_users import full_data
from bayes_collab.inference.many_users.anchoring import AnchoredPosterior
from bayes_collab.inference.many_users.sample import WeightedSample, priority_sample
from bayes_collab.inference.route import Route
from bayes_collab.inference.settings import FitSettings
from bayes_collab.models.classes.conditionals import OneBlock
from bayes_collab.models.classes.model import NO_CELLS
from bayes_collab.models.sites import Position, flattened, unflattened
from bayes_collab.models.tracing import trace_at
from bayes_collab.samplers.peers import ALONE
from bayes_collab.samplers.runner import Run

ROWS = np.array([[0.8, 0.6, 0.2, 0.3], [0.2, 0.3, 0.7, 0.5]])
POOLED = bc.ClusterMixture(rank=1)  # each arm's posterior is a Beta


def counted(rates, trials=3, seed=0):
    trials = np.broadcast_to(trials, rates.shape).astype(np.int32)
    successes = np.random.default_rng(seed).binomial(trials, rates).astype(np.int32)
    return Counts(pd.RangeIndex(len(rates)), pd.RangeIndex(rates.shape[1]), trials, successes)


def alike(users=60_000):
    """The last arm was called for only 60 users, so a plain sample would all but miss it."""
    trials = np.random.default_rng(1).integers(4, size=(users, 4))
    trials[:, 3] = np.arange(users) % (users // 60) == 0
    return counted(np.tile(ROWS[0], (users, 1)), trials)


def assert_is_the_beta_posterior(post, counts):
    wins, calls = counts.successes.sum(axis=0), counts.trials.sum(axis=0)
    exact, draws = stats.beta(1.0 + wins, 1.0 + calls - wins), post.fit.arm_means
    assert post.verdict.passed
    assert (abs(draws.mean(axis=0) - exact.mean()) < 0.25 * exact.std()).all()
    assert draws.std(axis=0) == pytest.approx(exact.std(), rel=0.15)


def a_point(model, observations, seed=0):
    inputs = model.inputs(replace(observations, ordered=None), observations.users[:1])
    sites = trace_at(model.for_observations(observations), inputs, {}).position().shared
    rng = np.random.default_rng(seed)
    return {name: np.float32(rng.normal(0, 0.5, x.shape)) for name, x in sites.items()}


@pytest.fixture(scope="module")
def pooled():
    return bc.fit(alike(), model=POOLED, sampler=bc.Gibbs(draws=400))


def test_everyone_informs_the_shared_sites(pooled):
    assert_is_the_beta_posterior(pooled, alike())
    assert "users set the peak" in pooled.verdict.notes[0]
    assert pooled.fit.worth == alike().trials.any(axis=1).sum()


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [bc.NUTS(draws=400), bc.SGLD(draws=400)])
def test_any_sampler_gives_that_posterior(sampler):
    assert_is_the_beta_posterior(bc.fit(alike(), model=POOLED, sampler=sampler), alike())


@pytest.mark.slow
def test_sums_over_two_million_users_keep_their_digits():
    counts = alike(2_040_000)
    assert_is_the_beta_posterior(bc.fit(counts, model=POOLED, sampler=bc.Gibbs(draws=400)), counts)


def test_a_saved_fit_goes_on_with_the_same_posterior(pooled, tmp_path):
    pooled.save(tmp_path / "fit.nc")
    longer = bc.load_posterior(tmp_path / "fit.nc").extend()
    assert longer.verdict.draws == 800
    assert longer.verdict.notes == pooled.verdict.notes
    assert_is_the_beta_posterior(longer.extend(100), alike())


def test_a_later_round_follows_the_new_calls():
    first = alike()
    later = counted(np.tile(ROWS[0], (60_000, 1)), 3 * first.trials, seed=2)
    policy = bc.ThompsonSampling(range(4), model=POOLED, sampler=bc.Gibbs(draws=400))
    for counts in (first, later):
        policy.update(counts)
        policy.choose([0])
    assert_is_the_beta_posterior(policy.posterior, policy.counts)


def test_draws_that_are_too_narrow_are_caught_and_widened(monkeypatch):
    anchored = WeightedSample.anchored

    def overconfident(self, shared, gradient, users, power):
        return anchored(self, shared, gradient, 9 * users, power)

    monkeypatch.setattr(WeightedSample, "anchored", overconfident)
    post = bc.fit(alike(), model=POOLED)
    assert post.verdict.passed
    assert post.fit.worth == pytest.approx(2048)
    assert "as wide as if there were 2,048" in post.verdict.notes[0]
    assert "fell 0.1 times" in post.verdict.notes[0]


def test_divergences_shorten_the_steps_and_do_not_widen_the_draws(monkeypatch):
    exact, sample = Run.shorten_steps, Run.sample

    def shortened(self):
        monkeypatch.setattr(Run, "sample", sample)
        return exact(self)

    def diverging(self, length):
        draws = sample(self, length)
        return draws._replace(statistics={"diverging": np.ones(draws.shape, bool)})

    monkeypatch.setattr(Run, "shorten_steps", shortened)
    monkeypatch.setattr(Run, "sample", diverging)
    post = bc.fit(alike(), model=POOLED, sampler=bc.Gibbs(draws=400))
    assert "smaller steps" in post.verdict.notes[1]
    assert_is_the_beta_posterior(post, alike())


def test_a_priority_sample_stands_for_everyone_and_sees_a_rare_arm():
    counts = alike()
    rows, weights = priority_sample(counts, 2048)
    assert len(set(rows)) == 2048
    assert weights.sum() == pytest.approx(counts.trials.any(axis=1).sum(), rel=0.06)
    assert weights @ counts.successes[rows] == pytest.approx(counts.successes.sum(axis=0), rel=0.15)
    assert counts.trials[rows, 3].sum() > 50


def test_a_pass_is_the_declared_likelihood(monkeypatch):
    monkeypatch.setattr(full_data, "PART_USERS", 128)
    model, observations = bc.HierarchicalMixture(2), Observations.of(counted(ROWS[[0, 1] * 150]))
    shared, everyone = a_point(model, observations), full_data.FullData(model, observations, ALONE)

    def by_scipy(point):
        classes = trace_at(model.classes, {"arms": 4}, unflattened(point, shared)).result
        log_weights, rates, kappa = jax.tree.map(np.float64, classes)
        wins, a, b = observations.successes[:, None], kappa * rates, kappa * (1 - rates)
        cells = special.betaln(a + wins, b + 3 - wins) - special.betaln(a, b)
        return special.logsumexp(log_weights + cells.sum(axis=2), axis=1).sum()

    found, point = everyone.at(shared), flattened(shared)
    step = np.random.default_rng(0).normal(0, 0.01, len(point))
    assert everyone.called.tolist() == [128, 128, 44]
    assert found.log_likelihood == pytest.approx(by_scipy(point), abs=0.02)
    slope = (by_scipy(point + step) - by_scipy(point - step)) / 2
    assert found.by_likelihood @ step == pytest.approx(slope, rel=0.01)


def test_an_anchored_sample_has_everyones_slope_and_ignores_labels():
    model, observations = bc.ClusterMixture(2), Observations.of(counted(ROWS[[0, 1] * 4000]))
    posterior, shared = (
        AnchoredPosterior(model, observations, Route("anchored", 2048), lambda _: NO_CELLS),
        a_point(model, observations),
    )
    found = posterior.full_data.at(shared)
    density = jax.jit(posterior.target(shared, found, 1).value_and_grad)
    value, gradient = density(Position(shared, {}))
    wanted = found.by_likelihood + found.by_prior
    assert flattened(gradient.shared) == pytest.approx(wanted, rel=0.01, abs=5)
    swapped = {name: x[::-1] for name, x in shared.items()}
    assert float(density(Position(swapped, {}))[0]) == pytest.approx(float(value), abs=0.1)


@pytest.mark.slow
def test_covariates_are_learnt_from_everyone():
    rng = np.random.default_rng(0)
    district = rng.integers(20, size=30_000)
    shares = rng.uniform(0.1, 0.9, 20)
    counts = counted(ROWS[(rng.random(len(district)) < shares[district]).astype(int)], 2)
    people = pd.DataFrame({"district": district.astype(str)})
    post = bc.fit(counts, covariates=people, model=bc.ClusterMixture(2))
    newcomers = pd.DataFrame({"district": np.arange(20).astype(str)}, index=range(-20, 0))
    means = post.mean(users=newcomers.index, covariates=newcomers).to_numpy()
    assert post.verdict.passed
    observed = counts.successes.mean(axis=0) / 2
    draws = post.fit.arm_means
    monte_carlo = draws.reshape(4, -1, 4).mean(axis=1).std(axis=0, ddof=1) / 2  # from the chains
    assert (abs(draws.mean(axis=0) - observed) < 0.3 * draws.std(axis=0) + 2 * monte_carlo).all()
    # A sample of 2,048 has 100 users a district, and would be out by 0.025.
    assert np.sqrt(np.mean((means - np.c_[1 - shares, shares] @ ROWS) ** 2)) < 0.01


@pytest.mark.slow
def test_summing_out_the_blends_gives_the_posterior_of_drawing_them(monkeypatch):
    monkeypatch.setattr(bc.LowRankMixture, "most_exact_users", 4096)
    U = special.softmax(np.random.default_rng(0).exponential(size=(5000, 2)), axis=1)
    counts, model = counted(U @ ROWS, 8), bc.LowRankMixture(2)
    summed = bc.fit(counts, model=model, sampler=bc.SGLD(draws=400))
    exact = bc.fit(counts, model=model, sampler=bc.Gibbs(draws=800), max_users=5000)
    assert summed.verdict.passed
    assert not summed.fit.draws.local
    assert exact.fit.draws.local
    found, wanted = (x.fit.aligned_sites["V"].reshape(-1, 2, 4) for x in (summed, exact))
    found, wanted = (x[:, x[:, :, 0].mean(axis=0).argsort()] for x in (found, wanted))
    assert (abs(found.mean(axis=0) - wanted.mean(axis=0)) < 0.3 * wanted.std(axis=0)).all()
    assert found.std(axis=0) == pytest.approx(wanted.std(axis=0), rel=0.15)
    assert np.sqrt(np.mean(((summed.mean() - exact.mean()) / exact.sd()).to_numpy() ** 2)) < 0.1
    assert np.median(summed.sd() / exact.sd()) == pytest.approx(1, abs=0.05)
    assert summed.memberships(users=range(5)).sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)
    assert summed.to_arviz(users=range(5)).posterior["U"].shape[2:] == (5, 2)


def test_a_sample_grows_with_the_shared_sites_until_it_cannot_stand_in():
    def sizes(arms, users=40_000, **keywords):
        observations = Observations.of(counted(np.full((users, arms), 0.5), 1))
        route = Route.of(FitSettings.of(**keywords), observations)
        return route.kind, route.size, len(route.fitted(observations).users)

    assert sizes(14) == ("anchored", 2048, 40_000)
    assert sizes(14, users=4096) == ("everyone", 4096, 4096)
    assert sizes(14, max_users=40_000) == ("everyone", 40_000, 40_000)
    assert sizes(50) == ("anchored", 4096, 40_000)
    assert sizes(250) == ("sample", 16_384, 16_384)
    assert sizes(14, model=bc.LowRankMixture(8)) == ("everyone", 40_000, 40_000)


def test_a_subclass_with_conditionals_of_its_own_is_moved_by_its_density_when_anchored():
    class Conjugate(bc.HierarchicalMixture):
        def conditionals(self):
            return POOLED.conditionals()

    assert isinstance(Conjugate().anchored_conditionals(), OneBlock)
    model = bc.HierarchicalMixture()
    assert type(model.anchored_conditionals()) is type(model.conditionals())
