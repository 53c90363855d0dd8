import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import special, stats

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.models import distributions
from bayes_collab.models.classes.likelihood import Classes
from bayes_collab.models.classes.rates import ClassBelief, ClassDraws
from bayes_collab.models.classes.tally import tally_blocks
from bayes_collab.models.classes.target import block_log_joint
from bayes_collab.models.elicitation import with_hyperparameters
from bayes_collab.models.priors import for_columns, without_users
from bayes_collab.models.registry import MODELS
from bayes_collab.models.tracing import trace_at

KEY = jax.random.key(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [bc.LowRankMixture(rank=2), bc.ClusterMixture(rank=2), bc.HierarchicalMixture(rank=2)]
)
def test_stock_numpyro_fits_and_predicts(model):
    trials = np.full((12, 2), 10)
    successes = np.tile([9, 1], (12, 1))
    mcmc = MCMC(NUTS(model, max_tree_depth=5), num_warmup=100, num_samples=100, progress_bar=False)
    mcmc.run(KEY, trials, successes)
    predicted = Predictive(model, mcmc.get_samples())(KEY, trials)["successes"]
    assert predicted.shape == (100, 12, 2)
    assert predicted.mean(axis=(0, 1)) == pytest.approx([9, 1], abs=1)


@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 1.0), (0.3, 1.0), (4.0, 2.5)])
def test_the_prior_on_v_makes_each_rate_a_beta(alpha, beta):
    model = bc.LowRankMixture(rank=1, alpha=alpha, beta=beta)
    rates = Predictive(model, num_samples=1, return_sites=["V"])(KEY, np.ones((1, 4000), int))["V"]
    assert stats.kstest(rates.ravel(), stats.beta(alpha, beta).cdf).pvalue > 0.001


@pytest.mark.slow
def test_reach_leaves_a_routines_mean_alone_and_the_hard_to_reach_get_their_share():
    model = bc.HierarchicalMixture(rank=2, hard_to_reach=(0.2, 0.05))
    stated = handlers.substitute(model, {"hard_share": 0.2, "hard_factor": 0.05})
    sites = handlers.trace(handlers.seed(stated, 0)).get_trace(np.ones((1, 50), int))
    log_weights, rates, _ = map(np.asarray, sites["successes"]["fn"].classes)
    rates, routines = rates.reshape(2, 4, 50), np.asarray(sites["V"]["value"])
    assert np.exp(log_weights).reshape(2, 4).sum(axis=0) == pytest.approx([0.8 / 3] * 3 + [0.2])
    assert rates[:, :3].mean(axis=1) == pytest.approx(routines, abs=2e-4)
    assert rates[:, 3] == pytest.approx(0.05 * routines, abs=2e-4)
    assert (np.diff(rates[:, :3], axis=1) < 0).all() and ((rates > 0) & (rates < 1)).all()


@pytest.mark.parametrize("stated", [(0.1, 0.3), (0.01, 0.99)])
def test_the_numbers_of_hard_to_reach_are_prior_means(stated):
    model = bc.HierarchicalMixture(rank=2, hard_to_reach=stated)
    sites = trace_at(model.classes, {"arms": 2}, {}).sites
    means = [sites[name]["fn"].mean for name in ("hard_share", "hard_factor")]
    assert means == pytest.approx(stated, rel=1e-5)


@pytest.mark.parametrize("kind", [kind for kind in MODELS if not MODELS[kind].reads_order])
def test_more_successes_than_trials_are_impossible(kind):
    @jax.jit
    def log_density(successes):
        inputs = {"trials": jnp.array([[2, 2]]), "successes": successes}
        return trace_at(MODELS[kind](), inputs, {}).log_users(observed=True).sum()

    assert np.isfinite(log_density(jnp.array([[2, 0]])))
    assert log_density(jnp.array([[5, 0]])) == log_density(jnp.array([[-1, 0]])) == -np.inf


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (bc.HierarchicalMixture, "kappa", [5.0, 2.0]),
        (bc.HierarchicalMixture, "arm_logit", [[1.0, np.nan]]),
        (bc.LowRankMixture, "beta", [[2.0, 3.0]]),
        (bc.ClusterMixture, "concentration", [2.0, 3.0]),
    ],
)
def test_traced_hyperparameters_give_the_prior_of_the_same_arguments(kind, name, value):
    def log_prior(model):
        counts = jnp.ones((1, 2), int)
        return trace_at(model, {"trials": counts, "successes": counts}, {}).log_prior()

    traced = jax.jit(lambda x: log_prior(with_hyperparameters(kind(2), {name: x})))(
        jnp.array(value)
    )
    declared, default = jax.jit(lambda: (log_prior(kind(2, **{name: value})), log_prior(kind(2))))()
    assert float(traced) == pytest.approx(float(declared), rel=1e-5)
    assert float(traced) != pytest.approx(float(default), rel=1e-3)


def test_forgetting_users_removes_their_priors_and_a_repr_never_shows_them():
    model = bc.LowRankMixture(2, lam={"ana": [1, 2], "bo": [3, 4]})
    assert without_users(model, pd.Index(["ana"])) == bc.LowRankMixture(2, lam={"bo": [3, 4]})
    assert without_users(model, pd.Index(["ana", "bo"])) == bc.LowRankMixture(2)
    assert "ana" not in repr(model)


def test_labelled_priors_follow_ids_and_not_positions():
    model = bc.LowRankMixture(rank=2, alpha={"late": 3, "early": 5}, lam={"bo": [2, 4]})
    lined_up = for_columns(model, pd.Index(["early", "noon", "late"]), 2)
    assert lined_up.settings()["alpha"] == [[5, 1, 3, 5, 1, 3]]
    users = pd.Index(["ana", "bo"])
    nothing = Observations.of(Counts.empty(pd.Index(["early"])).for_users(users))
    assert model.inputs(nothing, users)["lam"].tolist() == [[1, 1], [2, 4]]


@pytest.mark.parametrize(
    "model",
    [
        bc.LowRankMixture(rank=2, lam=pd.DataFrame([[1, 2]], index=[7]), alpha=pd.Series({"a": 2})),
        bc.ClusterMixture(rank=2, beta=[[1], [2]], concentration=[1, 3]),
        bc.HierarchicalMixture(rank=2, arm_logit={"a": 0.5}, routines={"a": [1, -1]}),
        bc.HierarchicalMixture(hard_to_reach=(0.2, 0.05)),
    ],
)
def test_settings_rebuild_an_equal_model(model):
    assert type(model)(**model.settings()) == model
    assert model != type(model)()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (bc.LowRankMixture, {"rank": 0}),
        (bc.LowRankMixture, {"link": "probit"}),
        (bc.LowRankMixture, {"alpha": 0}),
        (bc.LowRankMixture, {"lam": [1, 2]}),
        (bc.LowRankMixture, {"alpha": "high"}),
        (bc.LowRankMixture, {"beta": 2, "link": "sigmoid"}),
        (bc.ClusterMixture, {"concentration": [1, 2]}),
        (bc.HierarchicalMixture, {"kappa": 20}),
        (bc.HierarchicalMixture, {"hard_to_reach": (25, 0.1)}),
        (bc.HierarchicalMixture, {"routines": np.nan}),
    ],
)
def test_bad_priors_are_refused_by_name(kind, options):
    with pytest.raises(bc.InputError, match=next(iter(options))):
        kind(**options)


@pytest.mark.parametrize("shape", [0.05, 1.0, 7.5, 1e5])
def test_gamma_draws_have_the_gamma_law(shape):
    draws = np.asarray(distributions.log_gamma_draw(KEY, jnp.full(20_000, shape)), float)
    assert stats.kstest(draws, stats.loggamma(shape).cdf).pvalue > 0.001


def test_the_rising_factorial_and_its_slope_match_scipy():
    a, count = np.meshgrid(np.geomspace(1e-4, 1e5, 40), [0.0, 1, 2, 9, 300, 1e5])
    value, slope = jax.jvp(lambda a: distributions.log_rising(a, count), (a,), (np.ones_like(a),))
    exact = special.gammaln(a + count) - special.gammaln(a)
    assert value == pytest.approx(exact, rel=2e-6, abs=2e-5)
    assert slope == pytest.approx(special.psi(a + count) - special.psi(a), rel=2e-5, abs=1e-5)


def test_softplus_keeps_its_digits_in_both_tails():
    x = np.linspace(-60, 60, 2001)
    assert distributions.softplus(x) == pytest.approx(np.logaddexp(0, x), rel=3e-5, abs=0)


def random_case(seed, most, arms=4):
    rng = np.random.default_rng(seed)
    trials = rng.integers(most + 1, size=(64, arms)) * rng.integers(2, size=(64, arms))
    rates = rng.uniform(0.02, 0.98, (3, arms))
    parts = (np.log(rng.dirichlet(np.ones(3))), rates, rng.uniform(1, 50))
    classes = Classes(*(np.float32(part) for part in parts))
    return classes, trials, rng.binomial(trials, rng.random(trials.shape))


def by_scipy(classes, trials, successes):
    """Users x classes, without the binomial coefficients."""
    log_weights, rates, kappa = (np.float64(part) for part in classes)
    a, b = kappa * rates, kappa * (1 - rates)
    wins, losses = successes[:, None], (trials - successes)[:, None]
    return log_weights + (special.betaln(a + wins, b + losses) - special.betaln(a, b)).sum(axis=-1)


@jax.jit
@jax.value_and_grad
def sparse(classes, tally):
    log_joint, common = block_log_joint(classes, {"tally": tally})
    return (jax.nn.logsumexp(log_joint, axis=1) + common).sum()


@jax.jit
@jax.value_and_grad
def dense(classes, trials, successes):
    return jax.nn.logsumexp(classes.log_joint(trials, successes), axis=1).sum()


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(0, 999), st.sampled_from([0, 1, 5, 30, 200]))
def test_the_sparse_likelihood_is_the_declared_one(seed, most):
    classes, trials, successes = random_case(seed, most, arms=11)
    tally = jax.tree.map(lambda leaf: leaf[0], tally_blocks(trials[None], successes[None]))
    (value, gradient), declared = sparse(classes, tally), dense(classes, trials, successes)
    exact = special.logsumexp(by_scipy(classes, trials, successes), axis=1).sum()
    assert (value, declared[0]) == pytest.approx((exact, exact), rel=1e-5, abs=1e-3)
    for ours, theirs in zip(gradient, declared[1], strict=True):
        assert np.asarray(ours) == pytest.approx(np.asarray(theirs), rel=2e-3, abs=2e-2)


def test_a_users_moments_and_draws_match_the_closed_form():
    classes, trials, successes = random_case(0, 5)
    odds = special.softmax(by_scipy(classes, trials, successes), axis=1)[..., None]
    a = classes.concentration * classes.rates + successes[:, None]
    b = classes.concentration * (1 - classes.rates) + (trials - successes)[:, None]
    means, variances = stats.beta.stats(a, b)
    mean = (odds * means).sum(axis=1)
    deviations = means - mean[:, None]
    covariance = np.einsum("uk,uka,ukb->uab", odds[..., 0], deviations, deviations)
    covariance += (odds * variances).sum(axis=1)[..., None] * np.eye(4)
    variance = np.einsum("uaa->ua", covariance)

    belief = ClassBelief(ClassDraws(*(part[None] for part in classes)), trials, successes)
    assert belief.mean == pytest.approx(mean, abs=1e-4)
    assert belief.variance() == pytest.approx(variance, abs=1e-4)
    assert belief.covariance() == pytest.approx(covariance, abs=1e-4)
    draws = belief.draws(2000, np.random.default_rng(0))
    assert (np.abs(draws.mean(axis=0) - mean) < 4.5 * np.sqrt(variance / 2000)).all()
