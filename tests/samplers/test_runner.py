import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.models.blocks import Layout
from bayes_collab.samplers.warmup import cold_windows, warm_windows

pytestmark = pytest.mark.filterwarnings("ignore::bayes_collab.errors.ConvergenceWarning")


def counts_of(users, most, seed=0):
    rng = np.random.default_rng(seed)
    trials = rng.integers(most + 1, size=(users, 4), dtype=np.int32)
    successes = rng.binomial(trials, [0.2, 0.4, 0.6, 0.8]).astype(np.int32)
    return Counts(pd.RangeIndex(users), pd.RangeIndex(4), trials, successes)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 20_000))
def test_blocks_hold_every_user_once_with_little_padding(users):
    layout = Layout.of(users)
    rows = np.arange(1, users + 1)
    assert layout.merge(layout.split(rows)).tolist() == rows.tolist()
    assert layout.blocks * layout.size <= max(64, 2 * users)


def test_a_log_that_grows_to_millions_takes_few_shapes():
    sizes = np.geomspace(1, 3_000_000, 2000).astype(int).tolist()
    assert len({Layout.of(users)[1:] for users in sizes}) < 30


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 500), st.integers(0, 10**8), st.floats(-1, 1))
def test_warm_up_ends_on_the_true_posterior(warmup, calls, new_share):
    cold, warm = cold_windows(warmup, calls), warm_windows(warmup, new_share)
    assert sum(window.draws for window in cold) == warmup
    assert warmup // 5 <= sum(window.draws for window in warm) <= warmup
    assert cold[-1].power == cold[-2].power == warm[0].power == 1


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        (bc.LowRankMixture(rank=2), bc.Gibbs),
        pytest.param(bc.LowRankMixture(rank=2), bc.NUTS, marks=pytest.mark.slow),
        pytest.param(bc.LowRankMixture(rank=2), bc.SGLD, marks=pytest.mark.slow),
        pytest.param(bc.HierarchicalMixture(), bc.Gibbs, marks=pytest.mark.slow),
    ],
)
def test_new_data_and_lengths_compile_nothing(model, sampler):
    def fit(users, most, draws):
        settings = {"sampler": sampler(warmup=draws, draws=draws), "gate": bc.Gate(extensions=1)}
        return bc.fit(counts_of(users, most), model=model, **settings).mean()

    compiles = []

    def count(event, _, **__):
        compiles.extend([event] if "jaxpr_to_mlir" in event else [])

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        jax.jit(lambda x: x + 1)(0)
        assert compiles, "the listener must see compiles, or this test could not fail"
        fit(5, 1, 4)
        compiles.clear()
        fit(30, 4, 9), fit(64, 20, 30)
    finally:
        jax.monitoring.clear_event_listeners()
    assert compiles == []


@pytest.mark.slow
def test_nuts_keeps_to_its_tree_depth():
    sampler = bc.NUTS(chains=1, warmup=0, draws=20, max_tree_depth=2)
    posterior = bc.fit(counts_of(5, 3), model=bc.ClusterMixture(1), sampler=sampler)
    assert posterior.fit.draws.statistics["n_steps"].max() == 3


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [bc.Gibbs(draws=400), bc.SGLD(draws=400)])
def test_many_blocks_give_the_conjugate_posterior_of_rank_one(sampler):
    counts = counts_of(2500, 3)
    posterior = bc.fit(counts, model=bc.LowRankMixture(rank=1), sampler=sampler)
    wins, calls = 1 + counts.successes.sum(axis=0), 2 + counts.trials.sum(axis=0)
    mean = wins / calls
    sd = np.sqrt(mean * (1 - mean) / (calls + 1))
    error = 4.5 / posterior.verdict.table["ess_bulk"].min() ** 0.5
    assert posterior.verdict.passed
    assert (abs(posterior.mean() - mean) < error * sd).all(axis=None)
    assert (abs(posterior.sd() / sd - 1) < error).all(axis=None)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (bc.Gibbs, {"chains": 0}),
        (bc.Gibbs, {"draws": 1.5}),
        (bc.NUTS, {"warmup": -1}),
        (bc.NUTS, {"target_accept": 1}),
        (bc.NUTS, {"max_tree_depth": 0}),
        (bc.SGLD, {"scheme": "half"}),
        (bc.SGLD, {"step": 0}),
    ],
)
def test_bad_settings_are_refused_by_name(kind, options):
    with pytest.raises(bc.InputError, match=next(iter(options))):
        kind(**options)
