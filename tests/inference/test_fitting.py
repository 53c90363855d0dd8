import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.inference.fitting import fit_posterior
from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.inference.settings import SECTIONS, FitSettings, from_table, to_table
from bayes_collab.models.draws import Draws
from bayes_collab.samplers.protocol import Kernel, Sampler

COVIDAFFECT = Path(__file__).parents[3] / "shared" / "data" / "covidaffect_log.csv"
ROWS = np.array([[0.9, 0.8, 0.1, 0.1], [0.1, 0.2, 0.9, 0.7]])
LOW_RANK = bc.LowRankMixture(rank=2)


def two_groups(users=60, calls=8, seed=0):
    trials = np.full((users, 4), calls, np.int32)
    successes = np.random.default_rng(seed).binomial(trials, ROWS[np.arange(users) % 2])
    return Counts(pd.RangeIndex(users), pd.Index(list("abcd")), trials, successes.astype(np.int32))


def fitted(counts, warm=None, model=LOW_RANK, **options):
    settings = FitSettings.of(model, **options)
    return fit_posterior(
        settings, Observations.of(counts, settings.goal), np.random.default_rng(0), warm=warm
    )


def test_chains_that_differ_only_in_their_labels_pass():
    _, warm = fitted(two_groups())
    order = np.argsort(warm.shared["v"][:, :, 0], axis=1)
    order[::2] = order[::2, ::-1]
    swapped = replace(
        warm,
        shared={"v": np.take_along_axis(warm.shared["v"], order[:, :, None], axis=1)},
        local={"u": np.take_along_axis(warm.local["u"], order[:, None], axis=2)},
    )
    posterior, _ = fitted(two_groups(), swapped)
    assert not bc.Gate().check({"v": posterior.fit.draws.shared["v"][..., 0, 0]}).passed
    assert posterior.verdict.passed


def test_a_failure_doubles_the_draws_and_then_restarts_the_chains():
    gate = bc.Gate(ess=10**6, extensions=2)
    posterior, warm = fitted(two_groups(), sampler=bc.Gibbs(warmup=5, draws=10), gate=gate)
    assert (posterior.verdict.passed, posterior.verdict.draws, warm) == (False, 40, None)


def test_extension_stops_at_the_first_pass():
    posterior, _ = fitted(two_groups(), sampler=bc.Gibbs(draws=10), gate=bc.Gate(extensions=8))
    assert posterior.verdict.passed
    assert 10 < posterior.verdict.draws < 2560


def test_dropped_draws_leave_no_trace_in_the_means(monkeypatch):
    monkeypatch.setattr("bayes_collab.inference.convergence.APART_RHAT", 0)
    gate = bc.Gate(ess=10**6, extensions=2)
    posterior, _ = fitted(two_groups(), sampler=bc.Gibbs(warmup=0, draws=5), gate=gate)
    theta = posterior.fit.theta(pd.RangeIndex(60), np.arange(4 * 20), np.random.default_rng(0))
    assert posterior.verdict.draws == 20
    assert posterior.mean().to_numpy() == pytest.approx(theta.mean(axis=0), abs=1e-4)


def test_fit_warns_and_returns_a_failed_posterior_unless_told_to_raise():
    lone = {"model": LOW_RANK, "sampler": bc.Gibbs(chains=1, warmup=5, draws=10)}
    with pytest.warns(bc.ConvergenceWarning, match="One chain"):
        assert bc.fit(two_groups(), **lone).mean().shape == (60, 4)
    with pytest.raises(bc.ConvergenceError) as raised:
        bc.fit(two_groups(), gate=bc.Gate(on_fail="raise"), **lone)
    assert not raised.value.verdict.passed


class Still(Sampler):
    """A kernel with none of the optional parts."""

    def kernel(self, target):
        return Kernel(step=lambda key, state, rate: (state, {}))


def test_each_chain_resumes_from_its_own_end_and_new_users_may_join():
    _, warm = fitted(two_groups(users=40))
    still = Still(warmup=0, draws=1)
    posterior, _ = fitted(two_groups(), warm, sampler=still, gate=bc.Gate(extensions=0))
    assert posterior.fit.draws.shared["v"][:, 0] == pytest.approx(warm.shared["v"], abs=0)
    assert posterior.fit.draws.local["u"][:, 0, :40] == pytest.approx(warm.local["u"], abs=0)
    assert len(np.unique(warm.shared["v"][:, 0, 0])) == 4


def test_chains_start_at_the_given_values_and_other_sites_start_apart():
    options = {"model": LOW_RANK, "sampler": Still(draws=1), "gate": bc.Gate(extensions=0)}
    u = np.random.default_rng(0).uniform(1, 2, (60, 2))
    with pytest.warns(bc.ConvergenceWarning):
        each = bc.fit(two_groups(), init=[{"v": v} for v in (1, 2, 3, 4)], **options).fit.draws
        common = bc.fit(two_groups(), init={"u": u}, **options).fit.draws
    assert each.generated.shared["v"][:, 0, 1, 2] == pytest.approx([1, 2, 3, 4], rel=1e-4)
    assert np.logaddexp(0, common.local["u"][:, 0]) == pytest.approx(np.stack([u] * 4), rel=1e-4)
    assert len(np.unique(common.shared["v"][:, 0, 0, 0])) == 4


def test_a_fit_is_rebuilt_from_plain_arrays_and_settings(tmp_path):
    before, _ = fitted(two_groups())
    np.savez(tmp_path / "draws.npz", **before.fit.draws.to_arrays())
    written = json.dumps({x: to_table(x, getattr(before.fit.settings, x)) for x in SECTIONS})
    settings = FitSettings.of(**{x: from_table(x, y) for x, y in json.loads(written).items()})
    assert settings == before.fit.settings
    draws = Draws.from_arrays(dict(np.load(tmp_path / "draws.npz")))
    fit = Fit(settings, Observations.of(two_groups()), draws, before.fit.monitored)
    after = bc.Posterior(fit, before.verdict)
    assert after.sd(users=[3, "new"]).equals(before.sd(users=[3, "new"]))
    assert after.archetypes().equals(before.archetypes())
    assert after.arm_summary().equals(before.arm_summary())


def test_the_same_seed_gives_the_same_posterior():
    first, again, other = (bc.fit(two_groups(), model=LOW_RANK, seed=s).mean() for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.slow
def test_a_sample_of_users_is_named_in_the_verdict_and_everyone_keeps_their_history():
    posterior = bc.fit(two_groups(users=500), max_users=60)
    assert posterior.verdict.passed
    assert "60 of the 500 users" in posterior.verdict.notes[0]
    assert np.abs(posterior.mean() - ROWS[np.arange(500) % 2]).mean(axis=None) < 0.06


def test_no_array_of_draws_by_users_grows_without_bound(monkeypatch):
    monkeypatch.setattr("bayes_collab.samplers.chain._KEPT_VALUES", 4 * 20 * 64 * 2)
    posterior, _ = fitted(two_groups())
    draws = posterior.fit.draws
    assert 10 <= draws.local["u"].shape[1] <= 20
    assert draws.local["u"].shape[1] == draws.shared["v"][:, :: draws.stride].shape[1]


def test_a_subclass_that_redeclares_the_model_does_not_inherit_its_conditionals():
    class Changed(bc.LowRankMixture):
        def __call__(self, trials, successes=None):
            super().__call__(trials, successes)
            numpyro.factor("extra", 1.0)

    with pytest.raises(bc.InputError, match="Changed has none"):
        bc.fit(two_groups(), model=Changed(), sampler=bc.Gibbs())


def test_a_subclass_with_other_classes_does_not_inherit_conditionals_either():
    class Halved(bc.ClusterMixture):
        def classes(self, arms):
            classes = super().classes(arms)
            return classes._replace(rates=classes.rates / 2)

    assert FitSettings.of(Halved()).sampler == bc.NUTS()


def without_theta(trials, successes=None):
    with numpyro.plate("user", len(trials)):
        rate = numpyro.sample("rate", dist.Uniform())
        numpyro.sample("s", dist.Binomial(trials, rate[:, None]).to_event(1), obs=successes)


def without_plate(trials, successes=None):
    theta = numpyro.sample("theta", dist.Uniform().expand(trials.shape).to_event(2))
    numpyro.sample("s", dist.Binomial(trials, theta).to_event(2), obs=successes)


def user_site_outside_the_plate(trials, successes=None):
    logit = numpyro.sample("logit", dist.Normal().expand(trials.shape).to_event(2))
    with numpyro.plate("user", len(trials)):
        theta = numpyro.deterministic("theta", jax.nn.sigmoid(logit))
        numpyro.sample("s", dist.Binomial(trials, theta).to_event(1), obs=successes)


def with_a_discrete_site(trials, successes=None):
    numpyro.sample("kind", dist.Bernoulli(0.5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": without_theta}, "theta"),
        ({"model": without_plate}, "inside numpyro.plate"),
        ({"model": user_site_outside_the_plate}, "'logit' grows with the users"),
        ({"model": with_a_discrete_site}, "'kind' is discrete"),
        ({"model": without_theta, "sampler": bc.Gibbs()}, "has none. Use NUTS"),
        ({"model": bc.LowRankMixture}, "model must be"),
        ({"model": LOW_RANK, "init": {"V": 0.5}}, "'V' is not a sampled site. They are v, u"),
        ({"model": LOW_RANK, "init": {"v": -1}}, "start of 'v' must lie inside"),
        ({"model": LOW_RANK, "init": {"v": np.nan}}, "start of 'v' must lie inside"),
        ({"model": LOW_RANK, "init": {"v": [1, 2, 3]}}, r"shape \(2, 4\)"),
        ({"model": LOW_RANK, "init": [{"v": 1}]}, "list of 4"),
        ({"sampler": "gibbs"}, "sampler must be"),
        ({"goal": "engagement"}, "no log has an 'engaged' column"),
        ({"model": bc.LowRankMixture(alpha=[1, 2, 3])}, "alpha has 3 columns"),
        ({"model": bc.LowRankMixture(alpha={"z": 2})}, "alpha is set for arms"),
        ({"model": bc.LowRankMixture(rank=1, lam=np.ones((7, 1)))}, "lam has 7 rows"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(options, message):
    with pytest.raises(bc.InputError, match=message):
        bc.fit(two_groups(), **options)


@pytest.mark.slow
@pytest.mark.skipif(not COVIDAFFECT.exists(), reason="the real data folder is absent")
def test_separate_modes_on_a_real_log_are_named_as_such():
    """Hurried chains find the rarer mode on many seeds. Which ones depends on rounding."""
    sampler, gate = bc.Gibbs(chains=8, warmup=30, draws=500), bc.Gate(extensions=0)
    log, model = bc.read_log(COVIDAFFECT), bc.LowRankMixture(rank=5)
    fits = (bc.fit(log, model=model, sampler=sampler, gate=gate, seed=seed) for seed in range(16))
    with pytest.warns(bc.ConvergenceWarning) as caught:
        assert any("separate modes" in str(posterior.verdict) for posterior in fits)
    assert any("lower rank" in str(warning.message) for warning in caught)
