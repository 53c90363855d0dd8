import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.storage import archive
from bayes_collab.storage.state import read_state
from bayes_collab.storage.thompson_state import keywords_of
from tests.storage.programme import ARMS, USERS, calls, quick_thompson, skip_the_gate

FIXTURES = Path(__file__).parent / "fixtures"
POLICIES = {
    "low rank": lambda: quick_thompson(exploration=1.0, seed=3),
    "default model": lambda: quick_thompson(model=None),
    "real": lambda: bc.RealBandit(ARMS, rank=2, seed=3),
    "real as published": lambda: bc.RealBandit(ARMS, rank=2, variant="published", gap=0.3),
}


def members(folder):
    with zipfile.ZipFile(folder / "state.zip") as file:
        return {name: file.read(name) for name in file.namelist()}


def rewrite(folder, change):
    record, arrays = archive.read(folder)
    change(record, arrays)
    archive.write(folder, record, arrays)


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
    assert (loaded.arms, loaded._counts.users.tolist()) == ([1, "1"], users)
    assert loaded._counts.successes.tolist() == [[0, 300]] * len(users)
    assert not users or loaded._counts.engaged.tolist() == [[0, 300]] * len(users)


def test_settings_and_verdicts_come_back(tmp_path):
    policy = quick_thompson(max_users=None, exploration=0.25)
    play(policy, [0])
    policy._verdicts.append(bc.Gate().check({"lone": np.zeros((1, 9))}))
    policy.save(tmp_path)
    loaded = bc.load(tmp_path)
    assert keywords_of(loaded) == keywords_of(policy)
    assert repr(loaded.verdicts) == repr(policy.verdicts)
    for theirs, ours in zip(loaded.verdicts, policy.verdicts, strict=True):
        assert_frame_equal(theirs.table, ours.table)


def test_a_prior_that_is_partly_unset_is_strict_json(tmp_path):
    model = bc.HierarchicalMixture(arm_logit={"dawn": 1.0, "noon": np.nan})
    bc.ThompsonSampling(ARMS, model=model, goal="engagement").save(tmp_path)
    json.loads(members(tmp_path)["state.json"], parse_constant=pytest.fail)
    assert bc.load(tmp_path)._recipe.model == model


def test_a_users_own_model_is_passed_again(tmp_path):
    def pooled(trials, successes=None):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([trials.shape[1]]).to_event(1))
        with numpyro.plate("user", len(trials)):
            theta = numpyro.deterministic("theta", rate + 0 * trials)
            numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)

    bc.ThompsonSampling(ARMS, model=pooled).save(tmp_path)
    with pytest.raises(bc.InputError, match="model=pooled"):
        bc.load(tmp_path)
    recipe = bc.load(tmp_path, model=pooled)._recipe
    assert (recipe.model.function, recipe.sampler) == (pooled, bc.NUTS())


@pytest.mark.parametrize("kind", ["thompson", "real"])
def test_a_forgotten_user_leaves_no_trace(tmp_path, kind):
    model = bc.LowRankMixture(2, lam={USERS[0]: [1, 2], USERS[1]: [3, 4]})
    policy = quick_thompson(model=model) if kind == "thompson" else POLICIES["real as published"]()
    policy.update(calls(0))
    if kind == "real":
        policy.choose(USERS)
    policy.save(tmp_path)
    shutil.copy(tmp_path / "state.zip", tmp_path / ".state.zip.left-by-a-kill.part")
    policy.forget([USERS[1]])
    policy.save(tmp_path)
    on_disk = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert USERS[0].encode() in on_disk
    assert USERS[1].encode() not in on_disk


def test_a_second_writer_is_refused(saved):
    before, policy = members(saved), bc.RealBandit(["other"])
    with archive.locked(saved):
        with pytest.raises(bc.InputError, match="another run is writing"):
            policy.save(saved)
        assert bc.load(saved).arms == ARMS
    assert members(saved) == before


def test_no_damage_is_read_as_data(saved):
    path, good = saved / "state.zip", bc.load(saved)._counts
    whole, refused = path.read_bytes(), 0
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, 4000, 23))
    for damaged in (b"", whole[: len(whole) // 2], whole[:-1], *flipped):
        path.write_bytes(damaged)
        try:
            counts = bc.load(saved)._counts
        except bc.InputError as error:
            refused += "state.zip is damaged" in str(error)
        else:  # a bit that ZIP does not use
            assert counts.users.equals(good.users)
            np.testing.assert_array_equal(counts.successes, good.successes)
    assert refused > 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record, arrays: record.update(version=2), "version 2.*Upgrade"),
        (lambda record, arrays: record.pop("random"), "damaged.*lacks 'random'"),
        (lambda record, arrays: record["arms"].pop(), "damaged.*counts do not match"),
        (lambda record, arrays: arrays["counts/successes"].fill(9), "damaged.*more successes"),
    ],
)
def test_a_newer_or_inconsistent_state_is_refused(saved, change, message):
    rewrite(saved, change)
    with pytest.raises(bc.InputError, match=message):
        bc.load(saved)


def test_an_array_of_objects_is_never_unpickled(saved):
    contents = members(saved)
    del contents["counts/trials.npy"]
    with zipfile.ZipFile(saved / "state.zip", "w") as file:
        for name, content in contents.items():
            file.writestr(name, content)
        with file.open("counts/trials.npy", "w") as member:
            np.save(member, np.array([{}]), allow_pickle=True)
    with pytest.raises(bc.InputError, match=r"damaged.*allow_pickle"):
        bc.load(saved)


def test_a_missing_state_is_an_error(tmp_path):
    with pytest.raises(bc.InputError, match="no saved state"):
        bc.load(tmp_path / "nowhere")


@pytest.mark.parametrize("kind", ["thompson", "real"])
def test_version_1_always_loads_and_plans(kind):
    """Never regenerate these files: they stand for every state that users have saved."""
    policy, job = read_state(FIXTURES / f"{kind}-v1")
    counts, expected = (
        policy._counts,
        Counts.of(pd.read_csv(FIXTURES / "calls.csv", converters={0: str})),
    )
    assert counts.users.tolist() == expected.users.tolist()
    np.testing.assert_array_equal(counts.successes, expected.with_arms(counts.arms).successes)
    assert (policy.arms, len(job.ledger.call_ids)) == (["dawn", "dusk", "noon"], 120)
    plan = policy.choose(USERS[:10], attempts=2)
    assert len(plan) == 20
    assert set(plan["arm"]) <= set(policy.arms)
    if kind == "thompson":
        assert policy._recipe.sampler == bc.Gibbs(chains=2, warmup=10, draws=8)
        assert [verdict.passed for verdict in policy.verdicts] == [True, True]
