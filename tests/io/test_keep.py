"""A call's own columns, from an export to the history and out again."""

import warnings

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.history import CallHistory
from tests.storage.programme import command, everything_in

HEADER = "user,arm,reward,call_id,Agent,lines\n"


@pytest.mark.parametrize("copies", [1, 2])
def test_text_stays_text_and_numbers_are_numbers(write, copies):
    path = write(HEADER + 'a,am,1,1,007,2\nb,am,0,2,"x\'); --",NA\nc,pm,0,3,,1.5\n')
    log = bc.read_log([path] * copies, keep=["agent", "lines"])
    assert log["agent"].fillna("gap").tolist() == ["007", "x'); --", "gap"]
    np.testing.assert_array_equal(log["lines"], [2, np.nan, 1.5])
    assert "lines" not in bc.read_log(path, keep="agent")


@pytest.mark.parametrize(
    ("name", "message"),
    [("billsec", "after a call"), ("ok", "after a call"), ("voice", "no column"), ("arm", "own")],
)
def test_a_column_that_cannot_be_kept_is_refused(write, name, message):
    with pytest.raises(bc.InputError, match=message):
        bc.read_log(write("user,arm,ok,billsec\na,am,1,9\n"), reward="ok", keep=[name])


def test_only_columns_that_give_the_outcome_away_are_warned_of(write):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": range(600), "arm": "am", "agent": rng.integers(2, size=600)})
    answered = rng.random(600) < 0.15 + 0.6 * log["agent"]
    log = log.assign(
        reward=answered * 1,
        noise=rng.random(600),
        busy=rng.uniform(5, 30, 600) + answered * rng.exponential(60, 600),
        note=[f"note {n}" if yes and n % 2 else "" for n, yes in enumerate(answered)],
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        bc.read_log(write(log.to_csv(index=False)), keep=["agent", "noise", "busy", "note"])
    assert [str(each.message).split("'")[1] for each in caught] == ["busy", "note"]


def test_a_call_sent_again_gains_columns_and_keeps_them_through_a_correction():
    history = CallHistory(["am"])
    log = pd.DataFrame({"user": ["a", "b"], "arm": "am", "reward": 0, "call_id": ["1", "2"]})
    history.add(log.assign(agent="not asked for"))
    assert "agent" not in history.calls()
    history.add(log.assign(agent=["1", "2"]), keep=["agent"])
    history.add(log.assign(reward=[1, 0]))
    assert history.calls()[["reward", "agent"]].to_numpy().tolist() == [[1, "1"], [0, "2"]]


def test_the_weekly_job_remembers_them_and_erases_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for week in (1, 2):
        log = pd.DataFrame({"user": [f"u{n % 60}" for n in range(600)], "arm": ["am", "pm"] * 300})
        log["agent"] = np.where(log["user"] == "u7", "her-sister", rng.choice(["ann", "bo"], 600))
        log["reward"] = rng.binomial(1, np.where(log["agent"] == "bo", 0.7, 0.3))
        log["date"] = pd.Timestamp(2026, 1, 10 * week) + pd.to_timedelta(log.index // 60, "D")
        log.to_csv(f"{week}.csv", index=False)
    command("plan 1.csv --state state --keep agent --formula agent")
    assert "her-sister" in everything_in("state")
    command("plan 2.csv --state state --forget u7")
    assert "her-sister" not in everything_in("state")
    rates = bc.load("state").posterior.effects(by_arm=False).loc["agent", "rate"]
    assert rates.to_dict() == pytest.approx({"ann": 0.3, "bo": 0.7}, abs=0.08)
    assert "runs no code" in command("plan --state state --formula eval(agent)", 2).stderr
    assert "--model calls" in command("plan 1.csv --model cluster --formula agent", 2).stderr
