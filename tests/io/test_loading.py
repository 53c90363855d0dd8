"""Coding cells in bulk must give what reading them one by one would."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from bayes_collab import InputError, read_log
from bayes_collab.data.counts import Counts
from bayes_collab.io import exports, table
from bayes_collab.io.reader import read_for_fitting

FORMS = {
    "%Y-%m-%d %H:%M:%S": "s",
    "%Y-%m-%dT%H:%M:%S.%f": "us",
    "%d/%m/%Y %H:%M": "min",
    "%a, %d %b %Y %H:%M:%S +0530": "s",
    "%d.%m.%Y %I:%M:%S,%f %p": "us",
}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(table, "BATCH_CELLS", 20)
    monkeypatch.setattr(exports, "_ROWS_AT_ONCE", 70)


@pytest.mark.parametrize("form", FORMS)
def test_random_calls_read_back_in_order(write, form):
    rng, count = np.random.default_rng(0), 120
    steps = rng.integers(600 * 86_400 * 10**6, size=count).tolist()
    times = pd.Series([datetime(2024, 1, 1) + timedelta(microseconds=step) for step in steps])
    # Ids that are equal as numbers, and then one that is no number, after the first are coded.
    users = [*rng.choice(["7", "07", "+7", "+07", "0", "00", "12"], count - 2), "++7", "7"]
    calls = pd.DataFrame({"user": users, "arm": rng.choice(["a", "b"], count)})
    calls = calls.assign(reward=rng.integers(2, size=count), time=times.dt.strftime(form))
    path = write(calls.to_csv(index=False) + "\n")
    log = read_log(path)
    assert log[["user", "arm", "reward"]].to_numpy().tolist() == calls.to_numpy()[:, :3].tolist()
    assert log["time"].tolist() == times.dt.floor(FORMS[form]).tolist()
    counted, expected = read_for_fitting(path, False)[0], Counts.of(calls)
    assert counted.users.tolist() == expected.users.tolist()
    assert [t.tolist() for t in counted.tables] == [t.tolist() for t in expected.tables]


def test_a_clock_may_equal_its_offset(write):
    log = read_log(write("user,arm,reward,time\na,x,1,13/04/2026 05:30+05:30"))
    assert log["time"].tolist() == [pd.Timestamp("2026-04-13 05:30")]


@pytest.mark.parametrize("clock", ["25:00", "9:60", "9:00:61", "9:5", "109:00", "9:00:0", ":00"])
def test_an_impossible_clock_is_shown_as_it_was_written(write, clock):
    rows = "a,2026-04-13 09:00:00,1\n" * 50 + f"b,2026-04-13 {clock},1"
    with pytest.raises(InputError, match=f"line 52, column 'time': '2026-04-13 {clock}' is not"):
        read_log(write(f"user,time,reward\n{rows}"))


def test_an_arm_in_two_unicode_forms_is_one_arm(write):
    path = write("user,arm,reward\na,man\u0303ana,1\na,tarde,0\na,ma\u00f1ana,0")
    counts = read_for_fitting(path, False)[0]
    assert (counts.arms.tolist(), counts.trials.tolist()) == (["ma\u00f1ana", "tarde"], [[2, 1]])


def test_unused_categories_of_a_parquet_file_are_not_read(tmp_path):
    status = pd.Categorical(["busy", "completed"], ["failed", "completed", "busy"])
    arm = pd.Categorical(["x", "x"], ["X", "x"])
    pd.DataFrame({"user": "a", "arm": arm, "status": status}).to_parquet(tmp_path / "log.parquet")
    log = read_log(tmp_path / "log.parquet")
    assert log.to_dict("list") == {"user": ["a", "a"], "arm": ["x", "x"], "reward": [0, 1]}
    assert "look alike" not in log.attrs["summary"]
