"""Past a few dozen arms, metrics are diagonal. The samplers must be as right as ever."""

from functools import cache

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.inference.arviz_bridge import ess
from bayes_collab.models.blocks import Layout
from bayes_collab.models.equilibration import equilibrated
from bayes_collab.samplers.protocol import State

pytestmark = pytest.mark.filterwarnings("ignore::bayes_collab.errors.ConvergenceWarning")


def counts_of(users, arms, calls):
    rng = np.random.default_rng(0)
    trials = rng.poisson(calls / users / arms, (users, arms)).astype(np.int32)
    successes = rng.binomial(trials, rng.uniform(0.2, 0.9, arms)).astype(np.int32)
    return Counts(pd.RangeIndex(users), pd.RangeIndex(arms), trials, successes)


@pytest.mark.parametrize("sampler", [bc.Gibbs(), bc.NUTS(), bc.SGLD()])
@pytest.mark.parametrize(("arms", "is_dense"), [(40, True), (2000, False)])
def test_only_few_arms_get_a_matrix_over_the_shared_sites(sampler, arms, is_dense):
    observations = Observations.of(counts_of(3, arms, 100), "pickup", None)
    cells = np.zeros(1, int), np.zeros(1, int)
    target = bc.HierarchicalMixture().target(observations, observations.users, Layout.of(3), cells)

    def retune(target):
        position, kernel = target.start(jax.random.key(0)), sampler.kernel(target)
        return kernel.retune(State(position, kernel.init(position)))

    equations = jax.make_jaxpr(retune)(target).eqns
    shapes = [getattr(value.aval, "shape", ()) for each in equations for value in each.outvars]
    assert any(sum(length >= arms for length in shape[-2:]) > 1 for shape in shapes) == is_dense


def test_a_diagonal_finds_each_scale_and_leaves_no_stiff_direction():
    scales = np.geomspace(1, 1e4, 300)
    found = equilibrated(lambda x: -scales * x, 300, 0.25)
    np.testing.assert_allclose(found, scales, rtol=1e-3)
    tied = np.sqrt(np.outer(scales, scales)) * (np.eye(300) + 0.2)
    sd = np.asarray(equilibrated(lambda x: tied @ x, 300, 0.25)) ** -0.5
    assert 1 < np.linalg.eigvalsh(sd[:, None] * tied * sd).max() < 2.5


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [bc.NUTS, bc.SGLD])
def test_many_arms_give_the_conjugate_posterior_of_rank_one(sampler):
    counts = counts_of(4, 600, 12_000)
    post = bc.fit(counts, model=bc.LowRankMixture(rank=1), sampler=sampler())
    wins, calls = 1 + counts.successes.sum(axis=0), 2 + counts.trials.sum(axis=0)
    mean = wins / calls
    sd = np.sqrt(mean * (1 - mean) / (calls + 1))
    error = 4.5 / post.verdict.table["ess_bulk"].min() ** 0.5
    assert post.verdict.passed
    assert (abs(post.mean() - mean) < error * sd).all(axis=None)
    assert abs(np.median(post.sd() / sd) - 1) < 0.03


def quantities(sites):
    spreads = [np.log(sites[name]) for name in ("arm_spread", "routine_spread")]
    squares = (sites["z"] ** 2).mean(axis=(-1, -2))
    return np.stack([sites["mu"], *spreads, squares, sites["b"][..., 3], sites["b"][..., 4]], -1)


@cache
def by_stock_numpyro(model):
    """On a non-centred form. Importance sampling from the prior misses the arms' heavy tails."""
    counts = counts_of(4, 60, 40)

    @handlers.reparam(config={"b": LocScaleReparam(0)})
    def declared():
        log_joint = model.classes(60).log_joint(counts.trials, counts.successes)
        numpyro.factor("calls", jax.nn.logsumexp(log_joint, axis=1).sum())

    mcmc = MCMC(NUTS(declared), num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    return quantities(jax.device_get(mcmc.get_samples(group_by_chain=True)))


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [bc.Gibbs(draws=400), bc.NUTS(draws=400)])
def test_the_default_model_on_many_arms_matches_stock_numpyro(sampler):
    model = bc.HierarchicalMixture(arm_logit={3: 1.0})
    post = bc.fit(counts_of(4, 60, 40), model=model, sampler=sampler)
    assert post.verdict.passed
    exact, draws = by_stock_numpyro(post.fit.model), quantities(post.fit.draws.generated.shared)
    mean, sd = exact.mean(axis=(0, 1)), exact.std(axis=(0, 1))
    error = 4.5 * np.sqrt(1 / ess(exact, "bulk") + 1 / ess(draws, "bulk"))
    assert (error < 0.6).all()
    assert (abs(draws.mean(axis=(0, 1)) - mean) < error * sd).all()
    assert (abs(draws.std(axis=(0, 1)) / sd - 1) < error).all()
