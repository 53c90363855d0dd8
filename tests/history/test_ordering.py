"""Users' calls in order, when they are brought up to date export by export."""

import numpy as np
import pandas as pd
import pytest

from bayes_collab.history import CallHistory, ordering
from bayes_collab.history.segments import Segment
from bayes_collab.storage.history_files import packed, unpacked

ARMS = ["a", "b"]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for name, size in (("_BLOCK_USERS", 3), ("_FEWEST_MERGED", 10), ("_MERGED_A_USER", 1)):
        monkeypatch.setattr(ordering, name, size)


def week(number, rng, rows=25):
    minutes = number * 10080 + 1 + rng.choice(1400, rows, replace=False)
    columns = {
        "user": rng.integers(6 + number, size=rows),
        "arm": rng.choice(ARMS, rows),
        "time": pd.Timestamp("2026-03-02") + pd.to_timedelta(minutes, "min"),
        "reward": rng.integers(2, size=rows),
    }
    return pd.DataFrame(columns)


def listed(history):
    recent = history.ordered()
    users = history.counts.users.repeat(np.diff(recent.starts))
    times = pd.to_datetime(recent.minute, unit="m")
    return sorted(zip(users, times, np.take(ARMS, recent.arm), recent.outcome == 1, strict=True))


def all_of(log):
    last = log.sort_values("time")
    return sorted(zip(last["user"], last["time"], last["arm"], last["reward"] == 1, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_they_follow_late_exports_corrections_erasures_and_saves(seed):
    rng, history, log = np.random.default_rng(seed), CallHistory(ARMS), None
    for number in rng.permutation(6):
        new = week(number, rng)
        history.add(new)
        log = pd.concat([log, new], ignore_index=True)
        if rng.random() < 0.7:
            assert listed(history) == all_of(log)
        for _ in range(rng.integers(3)):
            missed = log.index[log["reward"] == 0][-3:]
            log.loc[missed, "reward"] = 1
            history.add(log.loc[missed])
        if number == 3:
            history.forget([leaving := int(log["user"].iloc[0])])
            history.readmit([leaving])
            log = log[log["user"] != leaving]
        history = unpacked(*packed(history))
    assert listed(history) == all_of(log)
    history.window(8)
    assert listed(history) == all_of(log[log["time"] >= "2026-03-30"])


def test_a_call_whose_time_is_corrected_moves():
    times = pd.Timestamp("2026-03-02 09:00") + pd.to_timedelta(range(5), "min")
    log = pd.DataFrame(
        {"user": 0, "arm": "a", "time": times, "reward": 0, "call_id": list("vwxyz")}
    )
    history = CallHistory(ARMS)
    history.add(log)
    history.ordered()
    log.loc[4, ["time", "reward"]] = pd.Timestamp("2026-03-02 08:58"), 1
    history.add(log[4:])
    assert listed(history) == all_of(log)


def test_a_new_week_reads_no_earlier_export(monkeypatch):
    rng, history, read = np.random.default_rng(0), CallHistory(ARMS), set()
    for number in range(3):
        history.add(week(number, rng))
    history.ordered()
    history, batches = unpacked(*packed(history)), Segment.batches
    monkeypatch.setattr(
        Segment, "batches", lambda self, *x: read.add(self.source.number) or batches(self, *x)
    )
    history.add(week(3, rng))
    history.ordered()
    assert read == {4}


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("has_dates", [True, False])
def test_dates_or_attempt_numbers_alone_give_an_order(step, has_dates):
    log = pd.DataFrame(
        {"user": 0, "arm": list("abbab"), "reward": [0, 0, 1, 0, 1], "call_id": range(5)}
    )
    days = {"date": ["2026-03-02"] * 3 + ["2026-03-09"] * 2}
    history = CallHistory(ARMS)
    history.add(log.assign(**days if has_dates else {"attempt": [1, 2, 3, 1, 2]})[::step])
    assert history.ordered().arm.tolist() == [0, 1, 1, 0, 1]
