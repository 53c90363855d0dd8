"""Dates that are ambiguous, mistyped or far off, from one export to the next."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.data.days import named
from bayes_collab.history import CallHistory
from tests.storage.programme import command

pytestmark = pytest.mark.filterwarnings("error::bayes_collab.Notice")
NOV_30, DEC_7 = date(2020, 11, 30), date(2020, 12, 7)
DMY, MDY, ISO = "%d/%m/%Y", "%m/%d/%Y", "%Y-%m-%d"


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def week(monday, form=ISO, extra="", users=60):
    """A call to each user, from Monday to Friday."""
    rewards = np.random.default_rng(monday.toordinal()).integers(2, size=users)
    rows = [
        f"u{n},{monday + timedelta(n % 5):{form}} 09:{n % 60:02},{r}" for n, r in enumerate(rewards)
    ]
    path = Path(f"{monday}-{len(list(Path().iterdir()))}.csv")
    path.write_text("\n".join(["user,time,reward", *rows, extra]))
    return path


def plan(*arguments, status=0):
    return command(["plan", *map(str, arguments), "--policy=real", "--state=state"], status).stderr


def last_day():
    return named(bc.load("state").history.last_day)


@pytest.mark.parametrize("options", [[], ["--split-weekend"], ["--last-days=7"]])
@pytest.mark.parametrize(("first", "second"), [(DMY, DMY), (MDY, MDY), (ISO, DMY), (ISO, MDY)])
def test_an_ambiguous_week_follows_on_from_the_one_before(first, second, options):
    plan(week(NOV_30, first), *options)
    assert "Warning" not in plan(week(DEC_7, second))
    assert last_day() == "2020-12-11"


def test_the_order_is_remembered_after_a_long_pause():
    plan(week(NOV_30, MDY))
    plan(week(date(2021, 3, 1), MDY))
    assert last_day() == "2021-03-05"


def test_an_ambiguous_first_week_is_named_and_then_settled_by_the_next():
    files = week(DEC_7, DMY), week(DEC_7 + timedelta(7), DMY)
    assert "60 date(s) could have the day or the month first" in plan(files[0])
    plan(files[1])
    assert bc.load("state").history.calls()["time"].min() == pd.Timestamp("2020-12-07 09:00")
    assert bc.read_log(files[::-1])["time"].min() == pd.Timestamp("2020-12-07 09:00")


def test_an_export_that_seems_to_change_the_order_is_asked_about():
    plan(week(NOV_30, DMY))
    swapped = week(DEC_7, MDY)
    assert "--date-order" in plan(swapped, status=2)
    plan(swapped, "--date-order=mdy")
    assert last_day() == "2020-12-11"


@pytest.mark.parametrize("monday", [NOV_30, DEC_7])
def test_one_slip_does_not_turn_the_order_round(monday):
    with pytest.raises(bc.InputError, match=r"line 62.*'07/21/2020 09:00' is not a day-first"):
        bc.read_log(week(monday, DMY, "u1,07/21/2020 09:00,1"))


def test_unreadable_dates_beside_an_arm_are_counted(write):
    with pytest.warns(bc.Notice, match=r"1 call\(s\) have no readable date"):
        bc.read_log(write("user,arm,time,reward\na,x,2020-12-07,1\nb,x,2020-13-07,1"))


def test_a_frames_dates_are_not_dropped_in_silence():
    with pytest.warns(bc.Notice, match="60 call.*without a date.*'07/12/2020 09:00'"):
        CallHistory(["am"]).add(pd.read_csv(week(DEC_7, DMY)).assign(arm="am"))


@pytest.mark.parametrize("strays", [["2021-01-08"], ["2020-12-21"], ["2021-02-08", "2021-05-08"]])
@pytest.mark.parametrize("alone", [False, True])
def test_a_stray_date_is_named_and_does_not_move_the_latest_day(strays, alone):
    extra = "\n".join(f"u1,{day} 09:00,1" for day in strays)
    if alone:
        plan(week(DEC_7))
    assert strays[0] in plan(week(DEC_7, extra=extra, users=0 if alone else 60), "--last-days=7")
    assert last_day() == "2020-12-11"
    assert bc.load("state").counts.trials.sum() == 60 + len(strays)
    assert len(pd.read_csv("plan.csv")) == 60


def test_a_stray_date_moves_no_window_in_python():
    with pytest.warns(bc.Notice, match=r"line 62: 1 call\(s\) are dated 2021-03-08"):
        log = bc.read_log(week(DEC_7, extra="u1,2021-03-08 09:00,1"), last_days=7)
    history = CallHistory(log["arm"].unique())
    with pytest.warns(bc.Notice, match="2021-03-08"):
        history.add(log)
    assert (len(log), named(history.last_day)) == (61, "2020-12-11")
    with pytest.warns(bc.Notice, match="2020-10-08"):
        bc.read_log(week(DEC_7, extra="u1,2020-10-08 09:00,1"))


def test_a_real_pause_moves_the_latest_day():
    plan(week(NOV_30))
    assert "Warning" not in plan(week(date(2021, 3, 1), users=30))
    assert last_day() == "2021-03-05"


def test_dates_far_in_the_future_are_refused_by_every_route():
    path = week(far := date.today() + timedelta(5000))
    assert str(far) in plan(path, status=2)
    with pytest.raises(bc.InputError, match=f"{far}.*in the future"):
        bc.read_log(path)
    with pytest.raises(bc.InputError, match=f"{far}.*in the future"):
        CallHistory(["am"]).add(pd.read_csv(path).assign(arm="am"))


def test_a_far_export_that_was_let_in_gives_way_to_real_ones():
    plan(week(date.today() + timedelta(5000)), "--accept-unusual")
    plan(week(DEC_7))
    assert last_day() == "2020-12-11"
