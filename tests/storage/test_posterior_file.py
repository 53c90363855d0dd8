import stat
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import h5netcdf
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab import inference
from bayes_collab.data.counts import Counts
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.inference.arviz_bridge import az
from bayes_collab.storage.posterior_file import load_posterior
from tests.inference.fits import USERS, fit, independent, rebuilt


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


def answers(posterior):
    users = [USERS[7], "a stranger"]
    found = [posterior.mean(), posterior.sd(users=users), posterior.interval(users=users).low]
    found += [posterior.best_arm_probability(users=users), posterior.arm_summary()]
    if posterior.fit.has_archetypes:
        found += [posterior.archetypes(), posterior.memberships(users=users)]
    return [*found, posterior.verdict.table]


@pytest.mark.parametrize(
    "name", ["hierarchical", "low rank", "engagement", "no data", "not finite", "own"]
)
def test_every_query_gives_the_same_after_loading(name, path):
    saved = fit(name)
    saved.save(path)
    loaded = load_posterior(path, model=independent if name == "own" else None)
    for before, after in zip(answers(saved), answers(loaded), strict=True):
        pd.testing.assert_frame_equal(before, after, check_exact=True, check_index_type=False)
    assert repr(loaded) == repr(saved)
    assert vars(loaded.fit.settings) == vars(saved.fit.settings)
    assert loaded.fit.seed == saved.fit.seed
    before, after = (each.to_arviz(users=USERS[:2]).posterior for each in (saved, loaded))
    assert before.identical(after)


@pytest.mark.parametrize("name", ["hierarchical", "engagement", "no data", "not finite", "own"])
def test_arviz_opens_the_file_and_finds_what_to_arviz_gives(name, path):
    fit(name).save(path)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        opened, exported = az.from_netcdf(str(path)), fit(name).to_arviz()
    for group in ("posterior", "sample_stats", "observed_data", "constant_data"):
        for site, values in exported[group].data_vars.items() if group in exported else ():
            assert opened[group][site].equals(values)
    assert opened.attrs["verdict"] == repr(fit(name).verdict)


def test_equal_posteriors_give_equal_bytes(path):
    fit("hierarchical").save(path)
    first = path.read_bytes()
    load_posterior(path).save(path)
    assert path.read_bytes() == first


def test_flags_and_empty_arrays_come_through_from_version_1(path):
    """Release 7833bd0 wrote the fixture, with these statistics put into a synthetic fit."""
    load_posterior(Path(__file__).parent / "fixtures/statistics-v1.nc").save(path)
    found = load_posterior(path).fit.draws.statistics
    np.testing.assert_array_equal(found["diverging"], np.eye(2, 8, dtype=bool), strict=True)
    assert found["none"].shape == (2, 8, 0)
    assert az.from_netcdf(str(path))["sample_stats"]["diverging"].sum() == 2


def test_a_site_may_have_any_name(path):
    draws = fit("cluster").fit.draws
    names = ["scope/rate", "scope%2Frate", "θ\0", "", ".", "arm", "draw", "trials"]
    sites = {name: draws.generated.log_likelihood + n for n, name in enumerate(names)}
    generated = draws.generated._replace(shared=draws.generated.shared | sites)
    rebuilt(fit("cluster"), draws=draws._replace(generated=generated)).save(path)
    np.testing.assert_equal(load_posterior(path).fit.draws.generated.shared, generated.shared)
    opened = az.from_netcdf(str(path))["posterior"]
    np.testing.assert_array_equal(opened["scope%2Frate"], sites["scope/rate"])


@pytest.mark.filterwarnings("ignore:Pareto k")
def test_checks_the_report_and_more_draws_work_after_loading(path, tmp_path):
    fit("cluster").save(path)
    loaded = bc.load_posterior(path)
    assert inference.loo(loaded).table.equals(inference.loo(fit("cluster")).table)
    assert loaded.extend(20).verdict.draws == loaded.verdict.draws + 20
    loaded.report(tmp_path / "report.html")
    assert "suits the calls" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "ids", [[5, 7], ["007", "7"], ["7", 7], [2**70, -1], ["नाम\0", 'a "b"\n'], [np.int64(3), "x"]]
)
def test_ids_keep_their_types(ids, path):
    counts = fit("cluster").fit.table.for_users(USERS[:2])
    saved = rebuilt(fit("cluster"), table=replace(counts, users=pd.Index(ids, name="user")))
    saved.save(path)
    found = load_posterior(path).mean(users=ids)
    assert load_posterior(path).mean().index.tolist() == ids
    np.testing.assert_array_equal(found, saved.mean())


def test_dated_calls_are_kept(path):
    recent = OrderedCalls.of([1, 1, 1], [0, 1, 2], [30, 10, 20], [0, 0, 1], users=60)
    observations = replace(fit("cluster").fit.observations, ordered=recent)
    rebuilt(fit("cluster"), observations=observations).save(path)
    np.testing.assert_equal(vars(load_posterior(path).fit.observations.ordered), vars(recent))


def test_many_users_take_few_bytes_each_and_large_counts_survive(path):
    rng, arms = np.random.default_rng(0), fit("cluster").fit.arms
    trials = rng.poisson(2, (100_000, len(arms))).astype(np.int32)
    trials[0, 0] = 70_000
    table = Counts(pd.RangeIndex(len(trials)), arms, trials, rng.binomial(trials, 0.4).astype("i4"))
    fit("cluster").save(path)
    small = path.stat().st_size
    rebuilt(fit("cluster"), table=table).save(path)
    assert path.stat().st_size - small < 10 * len(trials)
    np.testing.assert_array_equal(load_posterior(path).fit.table.trials, trials)


def test_the_file_is_private_and_a_failed_write_keeps_the_old_one(path, monkeypatch):
    fit("rank 1").save(path)
    old = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("os.fsync", lambda _: 1 / 0)
        fit("cluster").save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [old]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def changed(prior, site="rate", link=lambda rate: rate):
    def model(trials, successes=None):
        with numpyro.plate("user", trials.shape[0]):
            rate = numpyro.sample(site, prior.expand(trials.shape).to_event(1))
            theta = numpyro.deterministic("theta", link(rate))
            numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)

    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "your own model, independent"),
        (changed(dist.Beta(2.0, 2.0)), "not that model"),
        (changed(dist.Uniform(), site="chance"), "not that model"),
        (changed(dist.Uniform(), link=lambda rate: rate / 2), "not that model"),
        (bc.ClusterMixture(), "not that model"),
    ],
)
def test_an_own_model_must_be_the_same_one(model, message, path):
    fit("own").save(path)
    with pytest.raises(bc.InputError, match=message):
        load_posterior(path, model=model)


def test_a_built_in_model_cannot_be_swapped(path):
    fit("cluster").save(path)
    assert load_posterior(path, model=bc.ClusterMixture(3)).verdict.passed
    with pytest.raises(bc.InputError, match="holds its own model"):
        load_posterior(path, model=bc.ClusterMixture(2))


def test_an_outside_sampler_keeps_its_name(path):
    @dataclass(frozen=True, kw_only=True)
    class Mine(bc.NUTS):
        pass

    settings = replace(fit("cluster").fit.settings, sampler=Mine(draws=7))
    rebuilt(fit("cluster"), settings=settings).save(path)
    assert "sampled by Mine" in repr(load_posterior(path))


def test_damage_is_refused_or_harmless(path):
    fit("rank 1").save(path)
    whole, expected, refused = path.read_bytes(), fit("rank 1").mean(), 0
    for place in np.random.default_rng(0).integers(len(whole), size=20):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert load_posterior(path).mean().equals(expected)
        except bc.InputError:
            refused += 1
    assert refused >= 10
    for content in (whole[: len(whole) // 2], b"", b"user,arm\n"):
        path.write_bytes(content)
        with pytest.raises(bc.InputError, match="damaged"):
            load_posterior(path)


def test_other_files_are_named_for_what_they_are(path):
    with pytest.raises(bc.InputError, match="cannot read"):
        load_posterior(path)
    fit("rank 1").to_arviz().to_netcdf(str(path))
    with pytest.raises(bc.InputError, match="ArviZ reads"):
        load_posterior(path)
    fit("rank 1").save(path)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(bc.InputError, match="Upgrade bayes-collab"):
        load_posterior(path)
