"""Every registered sampler on every registered model, against answers that it had no part in.

The brute force weights draws of the prior by their likelihood. Samplers and the gate have their
defaults. Tolerances come from the Monte Carlo error of both sides, plus a stated bias for a sampler
that is not exact.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from scipy.special import expit, softmax

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.inference import simulation_based_calibration
from bayes_collab.inference.fitting import fit_regression
from bayes_collab.inference.settings import FitSettings
from bayes_collab.models.calls import target as call_target
from bayes_collab.models.calls.laplace import laplace
from bayes_collab.models.low_rank.conditionals import LowRankConditionals
from bayes_collab.models.protocol import as_model
from bayes_collab.models.registry import MODELS
from bayes_collab.models.regression.model import LowRankRegression
from bayes_collab.models.regression.target import Sums
from bayes_collab.samplers.importance import Approximation
from bayes_collab.samplers.registry import SAMPLERS

TRIALS = np.array([[4, 2, 0, 1], [3, 0, 2, 2], [1, 3, 1, 0]], np.int32)
SUCCESSES = np.array([[4, 1, 0, 0], [0, 0, 2, 1], [1, 0, 1, 0]], np.int32)
COUNTS = Counts(pd.Index(["ana", "bo", "cy"]), pd.RangeIndex(4), TRIALS, SUCCESSES)
USERS, ARMS = TRIALS.shape
PARTICLES = 400_000
Z = 4.5
MEAN_BIAS, SD_BIAS = 0.01, 0.05
LONG = 8  # times the default draws, which alone would let a wrong sampler through

LAM = np.array([[0.5, 2.0], [1.0, 1.0], [3.0, 0.7]])
ALPHA = np.array([[2.0, 1.0, 0.6, 3.0], [0.7, 1.5, 1.0, 1.0]])
BETA = np.array([[1.0], [2.5]])


def additive(trials, successes=None):
    """A model as a user would write it, with no help from the package."""
    users, arms = trials.shape
    spread = numpyro.sample("spread", dist.LogNormal(0.0, 0.4))
    with numpyro.plate("arm", arms):
        slot = numpyro.sample("slot", dist.Normal(0.0, 1.0))
    with numpyro.plate("user", users):
        person = numpyro.sample("person", dist.Normal(0.0, 1.0))
        theta = numpyro.deterministic("theta", jax.nn.sigmoid(spread * person[:, None] + slot))
        numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)


def additive_prior(rng):
    person = rng.lognormal(0, 0.4, (PARTICLES, 1, 1)) * rng.normal(size=(PARTICLES, USERS, 1))
    return expit(person + rng.normal(size=(PARTICLES, 1, ARMS)))


def low_rank_prior(rng, rank=4, lam=1.0, alpha=1.0, beta=1.0, link=lambda uniform: uniform):
    weights = softmax(rng.exponential(1 / lam, (PARTICLES, USERS, rank)), axis=-1)
    return weights @ link(rng.beta(alpha, beta, (PARTICLES, rank, ARMS)))


def picked(rng, rows, weights):
    chosen = (weights.cumsum(-1)[:, None, :-1] < rng.random((PARTICLES, USERS, 1))).sum(-1)
    return rows[np.arange(PARTICLES)[:, None], chosen]


def cluster_prior(rng):
    return picked(rng, rng.random((PARTICLES, 4, ARMS)), rng.dirichlet(np.ones(4), PARTICLES))


def hierarchical_prior(rng):
    settings = bc.HierarchicalMixture().settings()

    def log_normal(name):
        return rng.lognormal(np.log(settings[name][0]), settings[name][1], (PARTICLES, 1, 1))

    rank, levels = settings["rank"], np.array(settings["levels"])
    weights = rng.dirichlet(np.full(rank, settings["concentration"]), PARTICLES)
    mu = rng.normal(0, 1.5, (PARTICLES, 1, 1))
    b = rng.normal(mu, log_normal("arm_spread"), (PARTICLES, 1, ARMS))
    w = rng.normal(0, log_normal("routine_spread"), (PARTICLES, rank, ARMS))
    w -= weights[:, None] @ w
    routine = picked(rng, expit(b * np.sqrt(1 + 0.35 * weights[:, None] @ w**2) + w), weights)
    level = rng.choice(
        np.linspace(1, -1, len(levels)), (PARTICLES, USERS, 1), p=levels / levels.sum()
    )
    room = routine * (1 - routine) / np.hypot(routine, 1 - routine)
    rate = routine + rng.beta(*settings["reach_spread"], (PARTICLES, 1, 1)) * level * room
    rate, kappa = rate.clip(1e-4, 1 - 1e-4), log_normal("kappa")
    return rng.beta(kappa * rate, kappa * (1 - rate))


def declared_prior(model, rng):
    """For a model with no NumPy copy here: NumPyro runs its function forwards."""

    def draw(key):
        sites = handlers.trace(handlers.seed(model, key)).get_trace(TRIALS, SUCCESSES)
        return sites["theta"]["value"] if "theta" in sites else sites["successes"]["fn"].classes

    drawn = jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), PARTICLES))
    if not model.sums_out_users:
        return np.float64(drawn)
    log_weights, rates, kappa = jax.tree.map(np.float64, drawn)
    rate = picked(rng, rates, np.exp(log_weights))
    return rate if kappa is None else rng.beta(*(kappa[:, None, None] * [rate, 1 - rate]))


CASES = {kind: MODELS[kind]() for kind in MODELS} | {
    "priors-per-cell": bc.LowRankMixture(rank=2, lam=LAM, alpha=ALPHA, beta=BETA),
    "sigmoid": bc.LowRankMixture(rank=2, link="sigmoid"),
    "hard-to-reach": bc.HierarchicalMixture(rank=2, hard_to_reach=(0.3, 0.2)),
    "user-written": as_model(additive),
}
NUMPY_PRIORS = {
    "hierarchical": hierarchical_prior,
    "lowrank": low_rank_prior,
    "cluster": cluster_prior,
    "priors-per-cell": lambda rng: low_rank_prior(rng, 2, LAM, ALPHA, BETA),
    "sigmoid": lambda rng: low_rank_prior(rng, 2, link=lambda uniform: expit(-np.log(uniform))),
    "user-written": additive_prior,
}
DEFAULTS = {name: SAMPLERS[kind](**preset) for name, (kind, preset) in SAMPLERS.choices.items()}
QUICK = {("cluster", "gibbs"), ("calls", "laplace")}
CHAINS = [kind for kind in DEFAULTS if not isinstance(DEFAULTS[kind], Approximation)]


def runs(sampler, model):
    try:
        sampler.require_support(model)
    except bc.InputError:
        return False
    return True


def pairs(models, samplers):
    return [
        pytest.param(name, kind, marks=() if (name, kind) in QUICK else pytest.mark.slow)
        for name in models
        for kind in samplers
        # By default NumPyroKernel runs the same code as NUTS, so one model is enough for it.
        if runs(DEFAULTS[kind], CASES[name]) and (kind != "numpyro" or name == "user-written")
    ]


OF_COUNTS = [name for name, model in CASES.items() if not as_model(model).reads_order]


def weighted(values, log_likelihood):
    """The posterior's mean, sd and kurtosis, and the effective number of particles."""
    weights = softmax(log_likelihood)
    mean = np.tensordot(weights, values, 1)
    variance, fourth = (np.tensordot(weights, (values - mean) ** n, 1) for n in (2, 4))
    return mean, variance**0.5, fourth / variance**2, 1 / (weights**2).sum()


@cache
def brute_force(name):
    prior = NUMPY_PRIORS.get(name, partial(declared_prior, CASES[name]))
    theta = prior(np.random.default_rng(0)).clip(1e-12, 1 - 1e-12)
    log_likelihood = SUCCESSES * np.log(theta) + (TRIALS - SUCCESSES) * np.log1p(-theta)
    return weighted(theta, log_likelihood.sum(axis=(1, 2)))


def worst_errors(truth, found_mean, found_sd, verdict, sampler):
    """Of the cells' means and sds, as multiples of what Monte Carlo error and bias allow."""
    mean, sd, kurtosis, particles = truth
    assert verdict.passed, verdict
    cells = verdict.table.query("kind == 'cell'")
    bulk, tail = (cells[name].to_numpy().reshape(sd.shape) for name in ("ess_bulk", "ess_tail"))
    mean_error = sd * np.sqrt(1 / bulk + 1 / particles)
    sd_error = sd * np.sqrt((kurtosis - 1) / 4 * (1 / np.minimum(bulk, tail) + 1 / particles))
    is_biased = not sampler.is_exact
    return (
        (abs(found_mean - mean) / (Z * mean_error + is_biased * MEAN_BIAS)).max(),
        (abs(found_sd - sd) / (Z * sd_error + is_biased * SD_BIAS * sd)).max(),
    )


def errors_on_counts(name, model, sampler):
    posterior = bc.fit(COUNTS, model=model, sampler=sampler)
    found = posterior.mean().to_numpy(), posterior.sd().to_numpy()
    return worst_errors(brute_force(name), *found, posterior.verdict, sampler)


def longer(sampler):
    """It shares the default's compiled code."""
    return replace(sampler, draws=LONG * sampler.draws)


def test_only_gibbs_leaves_out_a_pair_that_the_docs_list():
    claimed = ["hierarchical", "lowrank", "cluster", "user-written"]
    samplers = ["gibbs", "nuts", "sgld", "sgld-alternating"]
    tested = {case.values for case in pairs(claimed, samplers)}
    assert set(product(claimed, samplers)) - tested == {("user-written", "gibbs")}


@pytest.mark.parametrize(("name", "kind"), pairs(OF_COUNTS, CHAINS))
def test_means_and_spreads_match_brute_force(name, kind):
    for sampler in (DEFAULTS[kind], longer(DEFAULTS[kind])):
        assert max(errors_on_counts(name, CASES[name], sampler)) < 1


@pytest.mark.parametrize(
    ("name", "kind"), pairs(["cluster", "user-written"], [x for x in DEFAULTS if x not in CHAINS])
)
@pytest.mark.filterwarnings("ignore::bayes_collab.ConvergenceWarning")
def test_an_approximation_matches_brute_force_or_fails_the_gate(name, kind):
    post = bc.fit(COUNTS, model=CASES[name], sampler=longer(DEFAULTS[kind]))
    if post.verdict.passed or (name, kind) == ("user-written", "laplace"):
        found = post.mean().to_numpy(), post.sd().to_numpy()
        if name == "user-written":  # they are of every draw
            theta = post.to_arviz(users=COUNTS.users)["posterior"]["theta"].to_numpy()
            np.testing.assert_allclose(found, (theta.mean((0, 1)), theta.std((0, 1))), atol=1e-3)
        assert max(worst_errors(brute_force(name), *found, post.verdict, DEFAULTS[kind])) < 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in CHAINS if kind != "numpyro"])
def test_the_regression_matches_brute_force(kind):
    x = np.array([[1.0, 0.5], [-0.5, 1.0], [1.0, 1.0], [0.3, -1.0], [1.0, 0.0]])
    arm, y = np.array([0, 0, 1, 1, 2]), np.array([1.5, -1, 0.2, 0.7, -2])
    rng = np.random.default_rng(0)
    B = rng.normal(size=(PARTICLES, 3, 1)) * rng.normal(size=(PARTICLES, 1, 2))
    variance = 1 / rng.exponential(size=PARTICLES)
    squares = (((B[:, arm] * x).sum(axis=-1) - y) ** 2).sum(axis=1)
    truth = weighted(B, -(len(y) * np.log(variance) + squares / variance) / 2)

    by_arm = np.eye(3)[arm].T
    sums = Sums.of(np.einsum("an,ni,nj->aij", by_arm, x, x), by_arm * y @ x, y @ y, len(y))
    for sampler in (DEFAULTS[kind], longer(DEFAULTS[kind])):
        settings = FitSettings.of(LowRankRegression(1), sampler)
        draws, verdict, _ = fit_regression(settings, sums, pd.RangeIndex(3), rng)
        drawn = draws.shared["U"] @ draws.shared["V"].swapaxes(2, 3)
        found = drawn.mean(axis=(0, 1)), drawn.std(axis=(0, 1))
        assert max(worst_errors(truth, *found, verdict, sampler)) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    pairs(
        [name for name in MODELS if name != "default"],
        [kind for kind in DEFAULTS if DEFAULTS[kind].is_exact],
    ),
)
def test_exact_samplers_are_calibrated(name, kind):
    """One chain, as no gate compares them. It shares the compiled code of the tests above."""
    one = replace(DEFAULTS[kind], chains=1)
    check = simulation_based_calibration(CASES[name], sampler=one, replications=60)
    if not check.passed:
        # A dozen checks at 1% raise a false alarm one time in nine. A real fault shows more
        # clearly in a fresh sample of three times the size.
        check = simulation_based_calibration(CASES[name], sampler=one, replications=180, seed=1)
    assert check.passed, check


RETRIES = pd.DataFrame(
    {
        "user": list("aaaaaabbbbbccc"),
        "arm": [0, 1, 1, 0, 1, 0, 1, 0, 0, 1, 1, 0, 0, 1],
        "reward": [0, 0, 0, 0, 0, 1, 1, 0, 1, 1, 0, 0, 0, 1],
        "unreachable": [1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0],
        "time": pd.Timestamp("2026-03-02 09:00")
        + pd.to_timedelta([0, 5, 6, 24, 29, 168, 5, 168, 169, 341, 509, 0, 24, 29], "h"),
    }
)


def errors_on_retries(sampler):
    """Of the weights' means and sds, as multiples of what Monte Carlo error and bias allow."""
    post = bc.fit(RETRIES, model=bc.CallRegression(), sampler=sampler)
    assert post.verdict.passed, post.verdict
    fit, rng, errors = post.fit, np.random.default_rng(0), []
    calls = fit.model.inputs(fit.observations, fit.table.users)["calls"]
    for site, (x, y, is_seen, _) in calls.items():
        weights = rng.multivariate_normal(*fit.model.normal_prior(site), PARTICLES // 4)
        log_likelihood = -np.logaddexp(0, (weights @ x) * (1 - 2 * y)) @ is_seen
        drawn = fit.draws.shared[site]
        table = post.verdict.table.filter(like=f"{site}[", axis=0).assign(kind="cell")
        # NUTS is antithetic on a near-normal posterior, so an sd has fewer effective draws.
        squares = np.float64(drawn - drawn.mean(axis=(0, 1))) ** 2
        table["ess_tail"] = np.minimum(table["ess_tail"], effective_sample_size(squares))
        found = drawn.mean(axis=(0, 1)), drawn.std(axis=(0, 1)), replace(post.verdict, table=table)
        errors += worst_errors(weighted(weights, log_likelihood), *found, sampler)
    return max(errors)


@pytest.mark.parametrize(("name", "kind"), pairs(["calls"], DEFAULTS))
def test_the_call_model_matches_brute_force(name, kind):
    assert errors_on_retries(DEFAULTS[kind]) < 1
    if kind != "svi":  # its normal is too narrow for so few calls, and a longer run fails on k
        assert errors_on_retries(longer(DEFAULTS[kind])) < 1


@pytest.mark.slow
@pytest.mark.parametrize("misfit", [0, 99], ids=["by Metropolis", "by the Hamiltonian move"])
def test_gibbs_corrects_a_poor_normal_approximation(monkeypatch, misfit):
    def shifted(calls, prior):
        found = laplace(calls, prior)[0]
        return found._replace(centre=found.centre + 0.7 * found.root[-1]), misfit

    monkeypatch.setattr(call_target, "laplace", shifted)
    assert errors_on_retries(longer(bc.Gibbs())) < 1


@dataclass(frozen=True, eq=False)
class DirichletConditionals(LowRankConditionals):
    def user_log_prior(self, x, lam):
        """Under this prior on u, softmax(u) is very nearly Dirichlet(1/2)."""
        u = jax.nn.softplus(x)
        return ((u - 8) / 2 - jnp.exp(u - 8) + x - u).sum(axis=0)


class WithDirichletGibbs(bc.LowRankMixture):
    def conditionals(self):
        return DirichletConditionals(**vars(super().conditionals()))


@dataclass(frozen=True, kw_only=True)
class NoiseScaledByTheStep(bc.SGLD):
    def _shake(self, step, last, fresh):
        return step * (last + fresh) / 2


@pytest.mark.slow
def test_the_suite_fails_gibbs_with_a_dirichlet_prior():
    assert max(errors_on_counts("lowrank", WithDirichletGibbs(), longer(bc.Gibbs()))) > 1


@pytest.mark.slow
def test_the_suite_fails_sgld_with_the_wrong_noise_scale():
    """At the default step of 0.8, that makes the noise only a tenth too small."""
    assert errors_on_counts("lowrank", CASES["lowrank"], longer(NoiseScaledByTheStep()))[1] > 1
