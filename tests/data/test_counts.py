from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest

from bayes_collab import InputError, read_log
from bayes_collab.data import limits
from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import as_ids
from bayes_collab.io.reader import read_for_fitting


def random_log(rows, seed=0):
    rng = np.random.default_rng(seed)
    reward = rng.integers(2, size=rows)
    return pd.DataFrame(
        {
            "user": [f"u{rng.integers(3 + row // 5)}" for row in range(rows)],
            "arm": [str(rng.integers(2 + row // 20)) for row in range(rows)],
            "reward": reward,
            "engaged": np.where(reward, rng.choice([0, 1, np.nan], rows), 0),
        }
    )


def assert_counts_match(counts, log):
    for table, rows in (
        (counts.trials, log),
        (counts.successes, log[log["reward"] == 1]),
        (counts.engagement_trials, log[log["engaged"].notna()]),
        (counts.engaged, log[log["engaged"] == 1]),
    ):
        found = {(counts.users[u], counts.arms[a]): table[u, a] for u, a in np.argwhere(table)}
        assert found == Counter(zip(rows["user"], rows["arm"], strict=True))
        assert table.dtype == np.int32


def test_every_route_to_counts_matches_a_tally_by_brute_force(tmp_path, small_batches):
    log, paths = random_log(240), [tmp_path / "a.csv", tmp_path / "b.parquet"]
    log[:100].to_csv(paths[0], index=False)
    log[100:].to_parquet(paths[1], row_group_size=30)
    whole = Counts.of(log)
    streamed, summary = read_for_fitting(paths, False)
    halves = Counts.of(log[:100], whole.arms) + Counts.of(log[100:])
    for counts in (whole, streamed, halves, Counts.of(read_log(paths))):
        assert_counts_match(counts, log)
        assert counts.users.tolist() == log["user"].unique().tolist()
        assert counts.arms.tolist() == sorted(set(log["arm"]), key=int)
    assert summary == read_log(paths).attrs["summary"]


def test_an_empty_stream_adds_nothing(write):
    before = Counts.of(random_log(20))
    after = before + read_for_fitting(write("user,arm,reward\n"), False)[0]
    assert after.users.equals(before.users)
    assert (after.trials == before.trials).all()


def test_fractional_counts_stay_fractional():
    half = np.array([[0.5]])
    counts = Counts(as_ids(["a"], "user"), as_ids(["x"], "arm"), half, half)
    wider = counts.with_arms(as_ids(["y", "x"], "arm")).for_users(as_ids(["b", "a"], "user"))
    assert (wider + counts + counts).trials.tolist() == [[0, 0], [0, 1.5]]


def test_picking_and_forgetting_users():
    counts = Counts.of(pd.DataFrame({"user": ["a", "b", "b"], "arm": "x", "reward": 1}))
    assert counts.for_users(as_ids(["b", "new", "a"], "user")).trials.tolist() == [[2], [0], [1]]
    assert counts.for_users(as_ids([1, "b"], "user")).trials.tolist() == [[0], [2]]
    assert counts.without_users(as_ids(["a", "a", "z"], "user")).users.tolist() == ["b"]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("reward", 2, "row 2 has 2"),
        ("reward", None, "row 2"),
        ("reward", pd.NA, "row 2"),
        ("reward", "1", "row 2 has '1'"),
        ("engaged", 3, "row 2 has 3"),
        ("arm", "1", "unknown arm '1'"),
        ("user", None, "empty"),
        ("user", 1.5, "1.5"),
        ("user", ["a"], "string or an integer"),
        ("user", "a" * 1001, "1,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_frame_is_refused(column, value, message):
    columns = {"user": ["a", "b"], "arm": [1, 1], "reward": [1, 0], "engaged": [None, 0]}
    columns[column][1] = value
    with pytest.raises(InputError, match=message):
        Counts.of(pd.DataFrame(columns), as_ids([1], "arm"))


def test_times_taken_for_arms_are_refused_with_that_cause(tmp_path):
    times = pd.date_range("2026-03-01", periods=limits.MAX_ARMS + 1, freq="min").astype(str)
    log = pd.DataFrame({"user": "a", "arm": times, "reward": 1})
    log.to_csv(tmp_path / "log.csv")
    for read in (read_log, partial(read_for_fitting, wants_order=False)):
        with pytest.raises(InputError, match=r"column 'arm'.*2026-03-01.*times.*--arm-column"):
            read(tmp_path / "log.csv")
    with pytest.raises(InputError, match="limit of 2,000"):
        Counts.of(log)


def test_limits_leave_room_and_come_before_allocation():
    limits.require_size(30_000_000, 14)
    limits.require_size(1_000_000, 500)
    rows = np.arange(300_000)
    with pytest.raises(InputError, match="cells"):
        Counts.of(pd.DataFrame({"user": rows, "arm": rows % 2000, "reward": 1}))
    with pytest.raises(InputError, match="cells"):
        Counts.empty(pd.RangeIndex(2000)).for_users(pd.Index(rows))


@pytest.mark.parametrize("read", [read_log, partial(read_for_fitting, wants_order=False)])
def test_the_readers_limit_users(write, monkeypatch, read):
    monkeypatch.setattr(limits, "MAX_USERS", 2)
    with pytest.raises(InputError, match="call ids taken for the user"):
        read(write("user,arm,reward\na,x,1\nb,x,1\nc,x,1\n"))
