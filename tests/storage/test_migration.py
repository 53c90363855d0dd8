"""States written by the last release of format 1. Never regenerate them."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.storage.state import read_state
from tests.history.exports import cells
from tests.storage.programme import USERS, command, tree

FIXTURES = Path(__file__).parent / "fixtures"
# `real` counted these, and then forgot one user. In the second, one person is spelt in two ways.
EXPORTS = ["ids.csv", "dated.csv", "day-first.csv", "undated.csv"]
FORGOTTEN = "+919876543205"


@pytest.fixture(autouse=True)
def old_states(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "v1", tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path)


def held(state="real"):
    return cells(bc.load(state).counts)


def test_counts_open_whole_with_spellings_merged_and_loading_changes_nothing():
    before, log = tree(), bc.read_log(EXPORTS)
    assert held() == cells(Counts.of(log[log["user"] != FORGOTTEN]))
    assert len(bc.load("real").counts.users) == 5
    assert tree() == before


def test_old_exports_do_not_count_again_before_or_after_the_first_save():
    before = held()
    Path("grown.csv").write_text(Path("undated.csv").read_text() + "new,09:00,1\n")
    for _ in range(2):
        assert "no new calls" in command(f"plan {' '.join(EXPORTS)} --state real").stdout
        assert held() == before
    assert FORGOTTEN not in Path("plan.csv").read_text()
    command("plan grown.csv --state real")
    assert held() == before | {("new", "08h00-09h43"): (1, 1)}


def test_forgetting_does_not_replace_a_plan_whose_limits_are_unknown():
    Path("plan.csv").write_text("user,attempt,arm,expected,propensity,source\n")
    forget = "plan --state real --forget +919876543201"
    assert "--no-limits" in command(forget, status=2).stderr
    assert "each of 4 users" in command(f"{forget} --attempts 2").stdout


def test_old_exports_do_not_count_again_in_python():
    policy, before = bc.load("real"), held()
    policy.update(bc.read_log("ids.csv"))
    assert cells(policy.counts) == before


def test_the_old_file_and_its_hashes_are_gone():
    with zipfile.ZipFile("real/state.zip") as old:
        hashes = [np.load(old.open(f"ledger/{name}.npy")) for name in ("call_ids", "timed_calls")]
    shutil.copy("real/state.zip", "backup.zip")
    bc.load("real").save("real")
    assert not Path("real/state.zip").exists()
    on_disk = b"".join(filter(None, tree("real").values()))
    assert not any(key.tobytes() in on_disk for key in np.concatenate(hashes))
    shutil.copy("thompson/state.zip", "real")
    with pytest.raises(bc.InputError, match="two states"):
        bc.load("real")


def test_a_window_counts_old_exports_that_are_sent_again():
    command("plan day-first.csv --state real --last-days 30")
    log = bc.read_log("day-first.csv")
    assert held() == cells(Counts.of(log[log["user"] != FORGOTTEN]))


def test_new_calls_that_reuse_old_ids_are_not_lost():
    log, before = pd.read_csv("ids.csv", dtype=str), bc.load("real").counts.trials.sum()
    log = log[log["user"] != FORGOTTEN].assign(time="2026-04-20 19:00:00", reward="1")
    log.to_csv("next.csv", index=False)
    assert "start again" in command("plan next.csv --state real", status=2).stderr
    os.utime("real/state.zip", (pd.Timestamp("2026-04-01").timestamp(),) * 2)
    command("plan next.csv --state real")
    assert bc.load("real").counts.trials.sum() == before + len(log)


def test_integer_ids_and_engagement_stay_as_they_were():
    bc.load("integers").save("integers")
    counts = bc.load("integers").counts
    assert (counts.users.tolist(), counts.arms.tolist()) == ([7, 8], [1, 2])
    assert (counts.trials.tolist(), counts.engaged.tolist()) == ([[1, 1], [0, 1]], [[1, 0], [0, 0]])


def test_thompson_keeps_its_settings_chains_and_verdicts():
    bc.load("thompson").save("copy")
    state = read_state("copy")
    policy, arrays = state.policy, state.policy.snapshot().arrays
    with zipfile.ZipFile("thompson/state.zip") as old:
        record = json.loads(old.read("state.json"))
        names = [name for name in record["arrays"] if name.startswith("policy/")]
        assert any("chains" in name for name in names)
        for name in names:
            saved = np.load(old.open(f"{name}.npy"))
            np.testing.assert_array_equal(arrays[name.removeprefix("policy/")], saved)
    assert policy.snapshot().record["random"] == record["random"]
    assert (policy.settings()["exploration"], state.programme.seed) == (0.5, 4)
    assert policy.settings()["model"] == bc.LowRankMixture(2)
    before = held("thompson")
    assert "planned again" in command("plan arms.csv --state thompson").stdout
    assert (held("thompson"), len(bc.load("thompson").verdicts)) == (before, 1)


def test_the_default_model_is_still_the_default():
    bc.load("default").save("copy")
    assert bc.load("copy").settings()["model"] == bc.DefaultModel()
    assert bc.load("copy").settings()["max_users"] is None


@pytest.mark.parametrize("kind", ["thompson", "real"])
def test_the_first_saved_states_load_and_plan(kind):
    policy = bc.load(FIXTURES / f"{kind}-v1")
    expected = Counts.of(pd.read_csv(FIXTURES / "calls.csv", converters={0: str}))
    assert policy.counts.users.tolist() == expected.users.tolist()
    policy.update(bc.read_log(FIXTURES / "calls.csv"))
    assert (cells(policy.counts), policy.arms) == (cells(expected), ["dawn", "dusk", "noon"])
    plan = policy.choose(USERS[:10], attempts=2)
    assert len(plan) == 20
    assert set(plan["arm"]) <= set(policy.arms)
    if kind == "thompson":
        assert policy.settings()["sampler"] == bc.Gibbs(chains=2, warmup=10, draws=8)
        assert [verdict.passed for verdict in policy.verdicts] == [True, True]
