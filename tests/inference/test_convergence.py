"""Whole fits whose posterior is known, because its modes were planted."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.inference.convergence import sample_until_passed
from bayes_collab.inference.fitting import fit_posterior
from bayes_collab.inference.monitoring import Monitor
from bayes_collab.inference.settings import FitSettings
from bayes_collab.models.draws import Draws, GeneratedQuantities
from bayes_collab.models.protocol import Model
from bayes_collab.models.target import Target
from bayes_collab.policies.thompson_snapshot import chains_as_arrays, chains_from_arrays
from bayes_collab.samplers.chain import WarmStart
from bayes_collab.samplers.particles import Particles
from bayes_collab.samplers.protocol import Kernel, Position, Sampler, State

pytestmark = pytest.mark.filterwarnings("ignore::bayes_collab.ConvergenceWarning")

APART = [{"x": x} for x in (-1.0, -1.0, 1.0, 1.0)]


def counts_of(successes, calls):
    successes = np.array(successes, np.int32)
    users, arms = map(pd.RangeIndex, successes.shape)
    return Counts(users, arms, np.full_like(successes, calls), successes)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TemperableTarget(Target):
    def log_users(self, shared, local, block):
        return self.power * super().log_users(shared, local, block)


@dataclass(frozen=True)
class TwoModes(Model):
    """The first arm's calls pin x down to -1 or 1. The second arm has no calls, and shows which."""

    prior_mean: float = 0.0

    def __call__(self, trials, successes=None):
        x = numpyro.sample("x", dist.Normal(self.prior_mean, 1.0))
        rates = jax.nn.sigmoid(jnp.stack([2 * (x**2 - 1), x]))
        with numpyro.plate("user", len(trials)):
            theta = numpyro.deterministic("theta", rates * jnp.ones(trials.shape))
            numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)

    def target(self, observations, users, layout, cells):
        return TemperableTarget.of(self, self.inputs(observations, users), layout, cells)


@dataclass(frozen=True, kw_only=True)
class Walk(Sampler):
    """Metropolis steps, too short to reach from one mode to the other. Past 5 it is stuck."""

    step: float

    def can_temper(self, model):
        return True

    def kernel(self, target):
        def step(key, state, rate):
            move_key, accept_key = jax.random.split(key)
            x = state.position.shared["x"]
            moved = x + self.step / jnp.sqrt(target.power) * jax.random.uniform(move_key, minval=-1)
            before, after = (target.log_density(Position({"x": at}, {})) for at in (x, moved))
            is_accepted = (jnp.log(jax.random.uniform(accept_key)) < after - before) & (x < 5)
            return State(Position({"x": jnp.where(is_accepted, moved, x)}, {}), None), {}

        return Kernel(step)


def two_modes(calls, *, prior_mean=0.0, init=APART, **gate):
    counts = counts_of([[calls // 2, 0]], calls)
    counts.trials[:, 1] = 0
    sampler = Walk(step=1.5 / np.sqrt(calls), warmup=100, draws=500)
    model = TwoModes(prior_mean)
    return bc.fit(counts, model=model, sampler=sampler, init=init, gate=bc.Gate(**gate))


def exact(calls, prior_mean):
    """The chance that x is positive, and the sd of its size, by quadrature."""
    grid = np.linspace(-2, 2, 40_001)
    rate = special.expit(2 * (grid**2 - 1))
    weights = special.softmax(calls / 2 * np.log(rate * (1 - rate)) - (grid - prior_mean) ** 2 / 2)
    return weights[grid > 0].sum(), np.sqrt(np.cov(np.abs(grid), aweights=weights, ddof=0))


def test_a_second_mode_of_equal_mass_is_caught():
    verdict = two_modes(20_000, extensions=0).verdict
    assert (verdict.passed, verdict.diagnosis) == (False, "separate modes")


@pytest.mark.slow
def test_tempering_gives_separate_modes_their_true_weights():
    posterior = two_modes(60, prior_mean=0.5, ess=600, extensions=5)
    assert posterior.verdict.passed
    assert "tempering" in posterior.verdict.notes[-1]
    x, (chance, spread) = posterior.fit.monitored["x"], exact(60, 0.5)
    assert (x > 0).mean() == pytest.approx(chance, abs=0.05)
    assert np.abs(x).std() == pytest.approx(spread, rel=0.05)


@pytest.mark.slow
def test_a_mode_of_equal_mass_that_no_move_can_reach_is_still_caught_at_the_end():
    posterior = two_modes(20_000, extensions=2)
    assert "tempering" in posterior.verdict.notes[-1]
    assert (posterior.verdict.passed, posterior.verdict.diagnosis) == (False, "separate modes")
    assert np.sign(posterior.fit.monitored["x"]).mean(axis=1).tolist() == [-1, -1, 1, 1]


@pytest.mark.slow
def test_a_stuck_chain_is_caught_and_never_replaced():
    posterior = two_modes(20_000, init=[{"x": x} for x in (1.0, 1.0, 1.0, 5.5)], extensions=2)
    assert not posterior.verdict.passed
    assert posterior.verdict.table.loc["x", "rhat"] > 1.3
    assert (posterior.fit.monitored["x"][3] == 5.5).all()


def next_round(signs, answers, *, calls=20_000, extensions=2, ess=10):
    """A round after one whose draws were in the modes `signs`, with new answers on the second arm.

    A walk never crosses between the modes, so only the weights can move mass between them.
    """
    noise = np.random.default_rng(0).normal(size=signs.shape)
    x = np.float32(signs * (1 + exact(calls, 0.0)[1] * noise))
    rate = special.expit(2 * (np.float64(x) ** 2 - 1))
    particles = Particles({"x": x}, calls / 2 * np.log(rate * (1 - rate)), length=2000)
    warm = WarmStart({"x": x[:, -1]}, {}, calls, particles)
    counts = counts_of([[calls // 2, answers]], calls)
    counts.trials[:, 1] = answers
    sampler = Walk(step=1.5 / np.sqrt(calls), warmup=100, draws=500)
    settings = FitSettings.of(TwoModes(), sampler, bc.Gate(extensions=extensions, ess=ess))
    saved = chains_from_arrays(chains_as_arrays(warm))
    return fit_posterior(settings, Observations.of(counts), np.random.default_rng(0), warm=saved)


@pytest.mark.parametrize("answers", [0, 1, 2])
def test_new_calls_move_mass_between_the_modes_of_the_last_round_by_bayes_rule(answers):
    posterior, warm = next_round(np.random.default_rng(1).choice([-1, 1], (4, 1000)), answers)
    assert posterior.verdict.passed and "sequential" in posterior.verdict.notes[-1]
    x = posterior.fit.monitored["x"]
    # Each answer is e times as likely at x = 1 as at x = -1.
    assert (x > 0).mean() == pytest.approx(special.expit(answers), abs=0.06)
    assert np.abs(x).std() == pytest.approx(exact(20_000, 0.0)[1], rel=0.08)
    assert np.isin(warm.particles.shared["x"], x).all()


def test_resampling_never_takes_a_chain_to_another_chains_mode():
    signs = np.repeat([[-1], [-1], [1], [1]], 1000, axis=1)
    posterior, warm = next_round(signs, 2, extensions=0)
    assert (posterior.verdict.diagnosis, warm) == ("separate modes", None)
    assert np.sign(posterior.fit.monitored["x"]).mean(axis=1).tolist() == [-1, -1, 1, 1]


def test_lineages_that_never_cross_are_worth_no_more_draws_than_their_ancestors():
    """Each chain's old draws hold eight stays in a mode, however many lineages come from them."""
    signs = np.tile(np.repeat([-1, 1], 125), (4, 4))
    assert next_round(signs, 0)[0].verdict.table.loc["x", "ess_bulk"] < 100


def test_resampled_chains_that_are_only_too_short_go_on_and_are_kept_for_the_next_round():
    posterior, warm = next_round(np.ones((4, 1000)), 0, extensions=1, ess=10**6)
    assert (posterior.verdict.diagnosis, posterior.verdict.draws) == ("too few draws", 4 * 1000)
    assert "tempering" not in str(posterior.verdict)
    assert warm.particles.length == 500


class TrappedAtFirst:
    """A run of independent draws, but for the first 400 of one chain."""

    can_temper, resampled_length = False, 0

    def __init__(self):
        self.stream = np.random.default_rng(0).normal(size=(4, 10_000))
        self.stream[0, :400] -= 5
        self.first = self.last = 0

    def sample(self, draws):
        self.last += draws
        values = self.stream[:, self.first : self.last]
        return Draws(GeneratedQuantities({}, values, None, None), {}, {}, {})

    def discard(self):
        self.first = self.last

    def carry(self, draws, length):
        self.carried = draws


def test_time_in_a_poor_mode_is_dropped_and_does_not_spoil_later_checks():
    run = TrappedAtFirst()
    draws, verdict = sample_until_passed(run, 100, Monitor(bc.Gate(), [], []))
    assert verdict.passed and draws.generated.log_likelihood.min() > -5
    assert run.carried is draws
    assert not bc.Gate().check({"all": run.stream[:, : verdict.draws]}).passed


def sign_symmetric(trials, successes=None):
    w = numpyro.sample("w", dist.Normal(0, 2))
    b = numpyro.sample("b", dist.Normal().expand(trials.shape[1:]).to_event(1))
    numpyro.deterministic("size", jnp.abs(w))
    with numpyro.plate("user", len(trials)):
        z = numpyro.sample("z", dist.Normal())
        theta = numpyro.deterministic("theta", jax.nn.sigmoid(w * z[:, None] + b))
        numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)


def symmetric_fit(**gate):
    rng = np.random.default_rng(0)
    # With half as many calls, a chain now and then crosses between the signs.
    counts = counts_of(rng.binomial(6, special.expit(rng.normal(size=(60, 1))), (60, 3)), 6)
    init = [{"w": w} for w in (-1.0, -1.0, 1.0, 1.0)]
    sampler = bc.NUTS(warmup=200, draws=400)
    return bc.fit(counts, model=sign_symmetric, sampler=sampler, init=init, gate=bc.Gate(**gate))


@pytest.mark.slow
def test_a_sign_symmetry_is_named_at_once_and_its_author_can_say_what_matters():
    verdict = symmetric_fit().verdict
    assert (verdict.passed, verdict.diagnosis, verdict.draws) == (False, "parameters only", 400)
    assert "only on w" in verdict.reasons[0]
    assert "Gate(ignore=['w'])" in verdict.reasons[1]

    verdict = symmetric_fit(ignore="w", monitor=["size", "b"]).verdict
    assert verdict.passed
    assert {"size", "b[0]", "b[2]"} <= set(verdict.table.index)
    assert "w" not in verdict.table.index


@pytest.mark.parametrize("key", ["ignore", "monitor"])
def test_a_site_that_the_model_lacks_is_refused_with_those_that_it_has(key):
    with pytest.raises(bc.InputError, match=f"{key} holds 'y'.*It has x"):
        two_modes(20_000, **{key: "y"})


@pytest.mark.slow
def test_chains_that_only_diverge_go_on_with_smaller_steps():
    def walled(trials, successes=None):
        """In the log of `odds`, a long flat tail ends in a steep wall."""
        odds = numpyro.sample("odds", dist.Weibull(1.0, 0.5))
        with numpyro.plate("user", len(trials)):
            theta = numpyro.deterministic("theta", odds / (1 + odds) * jnp.ones(trials.shape))
            numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)

    log = pd.DataFrame({"user": [1], "arm": ["am"], "reward": [0]})
    hasty = bc.NUTS(target_accept=0.5, draws=2000)
    verdict = bc.fit(log, model=walled, sampler=hasty).verdict
    assert verdict.passed
    assert "smaller steps" in verdict.notes[0]
