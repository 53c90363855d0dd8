import json
import os
import pickle
import stat
from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import bayes_collab as bc
from bayes_collab.data import parquet
from bayes_collab.data.observations import Observations
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.storage import folder as folders
from bayes_collab.storage import history_files
from bayes_collab.storage.state import read_state, write_state
from tests.storage.programme import (
    ARMS,
    USERS,
    calls,
    everything_in,
    quick_thompson,
    skip_the_gate,
    tree,
)

POLICIES = {
    "low rank": lambda: quick_thompson(exploration=1.0, seed=3),
    "default model": lambda: quick_thompson(model=None),
    "real": lambda: bc.RealBandit(ARMS, rank=2, seed=3),
    "real as published": lambda: bc.RealBandit(ARMS, rank=2, variant="published", gap=0.3),
}


def rewrite(folder, change):
    """Commit a state that is wrong, under checksums that are right."""
    commit = folders.read(folder)
    counts = folders.from_npz(commit.files["counts.npz"])
    change(commit.record, counts)
    folders.write(folder, commit.record, commit.files | {"counts.npz": folders.as_npz(counts)})


def play(policy, weeks):
    plans = []
    for week in weeks:
        policy.update(calls(week, 3, USERS[: 20 + 3 * week]))
        plans.append(policy.choose(USERS, attempts=2))
    return pd.concat(plans)


@pytest.fixture
def saved(tmp_path):
    policy = bc.RealBandit(ARMS)
    policy.update(calls(0, 2, USERS[:3]))
    policy.save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", POLICIES)
def test_three_rounds_a_save_and_three_more_are_six_rounds(name, tmp_path, monkeypatch):
    skip_the_gate(monkeypatch)
    straight = POLICIES[name]()
    straight.retire_arms(["night"])
    play(straight, range(3))
    straight.save(tmp_path / "new" / "folder")
    loaded = bc.load(tmp_path / "new" / "folder")
    assert loaded.arms == ARMS[:3]
    assert_frame_equal(play(loaded, range(3, 6)), play(straight, range(3, 6)), check_exact=True)


def test_a_pickled_policy_still_knows_its_state(saved):
    policy = pickle.loads(pickle.dumps(bc.load(saved)))
    policy.forget(USERS[:1])
    policy.save(saved)
    assert bc.load(saved).counts.users.tolist() == list(USERS[1:3])


def test_features_are_saved(tmp_path):
    rng, policy = np.random.default_rng(0), bc.RealBandit(ARMS, rank=1)
    policy.update(calls(0).assign(reward=rng.normal(size=400)), features=rng.normal(size=(400, 3)))
    policy.save(tmp_path)
    assert_frame_equal(bc.load(tmp_path).coefficients(), policy.coefficients())


@pytest.mark.parametrize(
    "users", [["007", "7", "माँ", "a\nb"], [7, -1], [7, "7"], [2**63 + 1], [2**70, 1], []], ids=str
)
def test_ids_keep_their_types_and_counts_their_size(tmp_path, users):
    policy = bc.RealBandit([1, "1"])
    log = pd.DataFrame({"user": pd.Series(users, dtype=object), "arm": "1", "reward": 1})
    policy.update(pd.concat([log] * 300).assign(engaged=1))
    policy.save(tmp_path)
    loaded = bc.load(tmp_path)
    assert (loaded.arms, loaded.counts.users.tolist()) == ([1, "1"], users)
    assert loaded.counts.successes.tolist() == [[0, 300]] * len(users)
    assert not users or loaded.counts.engaged.tolist() == [[0, 300]] * len(users)


def test_settings_and_verdicts_come_back(tmp_path, monkeypatch):
    policy = quick_thompson(max_users=None, exploration=0.25)
    play(policy, [0])
    lone = bc.Gate().check({"lone": np.zeros((1, 9))})
    monkeypatch.setattr(bc.Gate, "check", lambda *_, **__: lone)
    with pytest.warns(bc.ConvergenceWarning):
        play(policy, [1])
    policy.save(tmp_path)
    loaded = bc.load(tmp_path)
    assert loaded.settings() == policy.settings()
    assert repr(loaded.verdicts) == repr(policy.verdicts)
    for theirs, ours in zip(loaded.verdicts, policy.verdicts, strict=True):
        assert_frame_equal(theirs.table, ours.table)


def test_a_prior_that_is_partly_unset_is_strict_json(tmp_path):
    model = bc.HierarchicalMixture(arm_logit={"dawn": 1.0, "noon": np.nan})
    bc.ThompsonSampling(ARMS, model=model, goal="engagement").save(tmp_path)
    json.loads((tmp_path / "manifest.json").read_text(), parse_constant=pytest.fail)
    assert bc.load(tmp_path).settings()["model"] == model


def test_a_users_own_model_is_passed_again(tmp_path):
    def pooled(trials, successes=None):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([trials.shape[1]]).to_event(1))
        with numpyro.plate("user", len(trials)):
            theta = numpyro.deterministic("theta", rate + 0 * trials)
            numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)

    bc.ThompsonSampling(ARMS, model=pooled).save(tmp_path)
    with pytest.raises(bc.InputError, match="model=pooled"):
        bc.load(tmp_path)
    recipe = bc.load(tmp_path, model=pooled).settings()
    assert (recipe["model"].function, recipe["sampler"]) == (pooled, bc.NUTS())


@pytest.mark.parametrize("kind", ["thompson", "real"])
def test_a_forgotten_user_leaves_no_trace(tmp_path, kind):
    model = bc.LowRankMixture(2, lam={USERS[0]: [1, 2], USERS[1]: [3, 4]})
    policy = quick_thompson(model=model) if kind == "thompson" else POLICIES["real as published"]()
    policy.update(calls(0))
    if kind == "real":
        policy.choose(USERS)
    policy.save(tmp_path)
    (tmp_path / "files" / ".calls-9.left-by-a-kill.part").write_text(USERS[1])
    policy.forget([USERS[1]])
    policy.save(tmp_path)
    assert USERS[0] in everything_in(tmp_path)
    assert USERS[1][1:] not in everything_in(tmp_path)
    assert bc.load(tmp_path).history.is_barred(USERS[:2]).tolist() == [False, True]


def test_a_second_writer_is_refused(saved):
    before, policy = tree(saved), bc.load(saved)
    with folders.locked(saved):
        with pytest.raises(bc.InputError, match="another run is writing"):
            policy.save(saved)
        assert bc.load(saved).arms == ARMS
    assert (saved / "manifest.json").read_bytes() == before[saved / "manifest.json"]


def test_a_stale_or_foreign_save_is_refused_unless_it_is_to_overwrite(saved):
    stale, newer = bc.load(saved), bc.load(saved)
    newer.forget([USERS[0]])
    for _ in range(2):
        newer.save(saved)
    before = everything_in(saved)
    for policy in (stale, bc.RealBandit(ARMS)):
        with pytest.raises(bc.InputError, match="overwrite=True"):
            policy.save(saved)
    assert everything_in(saved) == before
    stale.save(saved, overwrite=True)  # from files that the newer save has deleted
    assert len(bc.load(saved).history.calls()) == 6


def test_a_new_week_appends_and_the_files_are_private(tmp_path):
    policy, state = bc.RealBandit(ARMS), tmp_path / "state"
    first = []
    for week in range(2):
        policy.update(calls(week))
        policy.save(state)
        first += [(path, path.stat().st_ino) for path in state.glob("files/calls-1.*")]
    assert first == [first[0]] * 2
    assert len(list(state.glob("files/calls-*"))) == 2
    if os.name == "posix":
        for path in (state, *state.rglob("*")):
            assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)


@pytest.mark.parametrize("is_large", [False, True])
def test_further_tables_and_files_join_a_commit_and_forgetting_reaches_them(
    saved, monkeypatch, is_large
):
    if is_large:
        monkeypatch.setattr(parquet, "_LARGEST_HELD", 0)
        monkeypatch.setattr(history_files, "_GROUP_ROWS", 1)
    state = read_state(saved)
    state.programme.set_table("covariates", pd.DataFrame({"user": USERS[:2], "age": [20, 30]}))
    state.programme.files["draws.npz"] = folders.as_npz({"draws": np.ones(3)})
    write_state(saved, state)
    policy = bc.load(saved)
    policy.save(saved)
    assert list(read_state(saved).programme.files) == ["draws.npz"]
    policy.forget([USERS[0]])
    policy.save(saved)
    programme = read_state(saved).programme
    assert (programme.table("covariates")["age"].tolist(), programme.files) == ([30], {})


def test_calls_that_were_not_hashed_on_opening_are_checked_when_read(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_HASHED_BYTES", 0)
    policy, times = bc.RealBandit(ARMS), pd.date_range("2026-03-02 09:00", periods=900, freq="61s")
    users = np.random.default_rng(0).choice(USERS, 900)
    policy.update(pd.DataFrame({"user": users, "arm": ARMS[0], "reward": 1, "time": times}))
    policy.save(tmp_path)
    [path] = tmp_path.glob("files/calls-*")
    whole, column = path.read_bytes(), pq.read_metadata(path).row_group(0).column(1)
    at = column.data_page_offset + column.total_compressed_size - 20
    for damaged in (whole[:-1], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(bc.InputError, match="is damaged"):
            bc.load(tmp_path).history.calls()


def test_a_posteriors_calls_are_stored_once_and_stay_those_that_it_saw(tmp_path):
    policy = bc.ThompsonSampling(ARMS)
    policy.choose(USERS)
    log = pd.DataFrame({"user": USERS[:2], "arm": ARMS[0], "reward": 1, "time": "2026-03-02 09:00"})
    policy.update(log)
    fit, verdict = policy.posterior.fit, policy.posterior.verdict
    seen = replace(Observations.of(policy.counts), ordered=policy.history.ordered())
    policy.posterior = Posterior(replace(fit, observations=seen), verdict)

    def saved_calls():
        policy.save(tmp_path)
        return sorted(path.stat().st_size // 4 for path in tmp_path.glob("files/recent-minute.*"))

    assert saved_calls() == [2]
    policy.update(log.assign(time="2026-03-09 09:00"))
    policy.history.ordered()
    assert saved_calls() == [2, 4]
    policy = bc.load(tmp_path)
    assert len(policy.posterior.fit.observations.ordered) == 2
    policy.forget(USERS[:1])
    assert saved_calls() == [2]
    assert np.diff(bc.load(tmp_path).history.ordered().starts).tolist() == [2]


def test_no_damage_is_read_as_data(saved):
    for path in (saved / "manifest.json", *saved.glob("files/*")):
        whole = path.read_bytes()
        places = range(0, len(whole), len(whole) // 20 + 1)
        flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places)
        for damaged in (b"", whole[:-1], *flipped):
            path.write_bytes(damaged)
            with pytest.raises(bc.InputError, match="is damaged"):
                bc.load(saved)
        path.write_bytes(whole)
    path.unlink()
    with pytest.raises(bc.InputError, match="is damaged"):
        bc.load(saved)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record, counts: record["policy"].pop("random"), "damaged.*lacks 'random'"),
        (lambda record, counts: record["history"]["arms"].pop(), "damaged.*counts do not match"),
        (lambda record, counts: counts["successes"].fill(9), "damaged.*more successes"),
        (lambda record, counts: counts.update(trials=np.array([{}])), "damaged.*allow_pickle"),
    ],
)
def test_an_inconsistent_state_is_refused_and_nothing_is_unpickled(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(bc.InputError, match=message):
        bc.load(saved)


def test_a_newer_state_is_refused(saved):
    path = saved / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 3}))
    with pytest.raises(bc.InputError, match=r"version 3.*Upgrade"):
        bc.load(saved)


def test_a_missing_state_is_an_error(tmp_path):
    with pytest.raises(bc.InputError, match="no saved state"):
        bc.load(tmp_path / "nowhere")
