"""How long limits last, and when a plan may call."""

import pandas as pd
import pytest

import bayes_collab as bc
from tests.storage.programme import command
from tests.workflow.weeks import (
    IDS,
    SLOTS,
    export,
    plan,
    planned,
    refusal,
    roster,
    saved,
    set_clock,
    written,
)

EVENING = "16h00-20h00"


@pytest.fixture(autouse=True)
def first_week(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    set_clock(monkeypatch, "2026-02-28 10:00")
    plan(f"{export('2026-02-23')} {SLOTS}")


def first_call():
    return (written()["date"] + " " + written()["time"]).min()


@pytest.mark.parametrize("start", ["2026-03-02", "monday"])
def test_limits_outlast_a_late_row_and_a_new_week_until_they_are_cleared(start, monkeypatch):
    allowed = saved("allowed.csv", f"user,arm\nM1,{EVENING}")
    limits = f"--allowed {allowed} --start {start} --schedule 2,2 --budget 8 --user-header id"
    plan(f"{roster(IDS[:6], town=list('abcdef'))} --carry town {limits}")
    late = saved("late.csv", "user,time,reward\nM1,2026-02-24 09:30,0")
    for now, log, monday in [("03-01", late, "03-02"), ("03-07", export("2026-03-02"), "03-09")]:
        set_clock(monkeypatch, f"2026-{now}")
        assert plan(log)["warnings"] == []
        calls = written().rename(columns={"id": "user"}).astype({"attempt": int, "expected": float})
        assert (set(calls["town"]), calls["date"].min()) == (set("abcdef"), f"2026-{monday}")
        assert set(calls.query("user == 'M1'")["arm"]) == {EVENING}
        assert bc.forecast(calls).loc["calls", "mean"] <= 8.01
    assert "roster is 7 day(s) old" in command("plan --state state").stdout
    assert "--budget" in refusal("--capacity 5")
    assert "--roster, --allowed" in plan("--no-limits")["warnings"][0]
    assert (planned(), "date" in written()) == (IDS, False)


def test_allowed_rows_that_bind_nobody_are_named():
    rows = "\n".join(f"{user},{EVENING}" for user in ("M0", "M1x", "M11", "M2"))
    allowed = saved("allowed.csv", f"user,arm\n{rows}")
    (warning,) = plan(f"--allowed {allowed} {roster(IDS[:6])} --forget M2")["warnings"]
    assert "allowed.csv: 'M1x' matched nobody" in warning
    assert "no rows" in plan(f"--allowed {saved('none.csv', 'user,arm')}")["warnings"][0]
    with pytest.warns(bc.Notice, match="'M1x' matched nobody"):
        bc.load("state").choose(IDS, allowed=pd.DataFrame({EVENING: False}, ["M1x"]))


def test_no_call_is_planned_before_the_newest():
    assert "as late as 2026-02-26" in refusal("--start 2026-02-23")
    policy = bc.load("state")
    with pytest.raises(bc.InputError, match="as late as 2026-02-26"):
        policy.choose(IDS, start="2026-02-25")
    assert set(policy.choose(IDS, start="2026-02-26")["date"]) == {"2026-02-27"}
    policy.update(pd.DataFrame({"user": ["M1"], "arm": EVENING, "reward": 0, "date": "2026-03-03"}))
    with pytest.raises(bc.InputError, match="as late as 2026-03-03"):
        policy.choose(IDS, start="2026-03-02")
    assert set(policy.choose(IDS, start="2026-03-03")["date"]) == {"2026-03-03"}


@pytest.mark.parametrize(
    ("zone", "utc", "first"),
    [
        ("Pacific/Auckland", "2026-03-02 12:00", "2026-03-09"),
        ("Pacific/Honolulu", "2026-03-03 00:30", "2026-03-02 16"),
        ("Asia/Kolkata", "2026-03-01 20:00", "2026-03-02"),
    ],
)
def test_monday_and_now_are_the_programmes(zone, utc, first, monkeypatch):
    set_clock(monkeypatch, utc)
    plan(f"--timezone {zone} --start monday --schedule 3,3")
    assert first <= first_call() < f"{first[:10]} 24"


def test_without_a_zone_the_exports_offset_gives_the_day(monkeypatch):
    set_clock(monkeypatch, "2026-03-09 12:00")
    plan(f"{export('2026-03-02', offset='+13:00')} --start monday")
    assert first_call().startswith("2026-03-16")


def test_a_plan_stands_in_its_week_and_one_made_again_begins_now(monkeypatch):
    plan("--start 2026-03-02 --schedule 2,2")
    before = written()
    set_clock(monkeypatch, "2026-03-04 13:00")
    assert plan()["warnings"] == [] and written().equals(before)
    assert "it is now 2026-03-04 13:00" in plan("--least-gap 45")["warnings"][0]
    assert "2026-03-04 16" <= first_call() < "2026-03-05"
    set_clock(monkeypatch, "2026-06-01")
    assert "a week or more ago" in plan("--least-gap 50")["warnings"][0]


@pytest.mark.parametrize(
    ("zone", "day", "skipped"),
    [("Europe/Paris", "2026-03-29", "02"), ("America/Santiago", "2026-09-06", "00")],
)
def test_no_call_is_planned_at_a_time_that_the_clocks_skip(zone, day, skipped):
    users = roster([f"N{number}" for number in range(100)])
    plan(f"{users} --slot-edges 0,4,12,20 --timezone {zone} --start {day} --schedule 3,3")
    days = written().loc[written()["time"].str.startswith(skipped), "date"]
    assert len(days) and day not in set(days)
    assert first_call().startswith(day)
    night = bc.RealBandit(["00h00-04h00"]).choose(IDS, start=day, timezone=zone)
    assert night["date"].astype(str).min() > day
