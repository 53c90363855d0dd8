from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from bayes_collab import InputError, read_log
from bayes_collab.data.ids import in_natural_order
from bayes_collab.io.reader import read_for_fitting

LOCAL = datetime(2026, 3, 14, 16)  # a Saturday; 10:30 UTC in India


@pytest.fixture
def calls(write):
    return lambda *times: write("user,time,reward\n" + "".join(f'a,"{t}",1\n' for t in times))


def test_seven_equal_slots_from_eight_to_twenty(calls):
    times = [datetime(2026, 3, 2) + timedelta(seconds=s) for s in range(0, 86_400, 20)]
    path = calls(*times)
    log, arms = read_log(path), read_for_fitting(path, False)[0].arms
    after_eight = [(time - datetime(2026, 3, 2, 8)).total_seconds() for time in times]
    expected = [int(s) * 7 // 43_200 for s in after_eight if 0 <= s < 43_200]
    assert arms.get_indexer(log["arm"]).tolist() == expected
    assert log.attrs["left_out"] == {"outside every slot": len(times) // 2}
    assert (arms[0], arms[-1]) == ("08h00-09h43", "18h18-20h00")


def test_edges_and_weekends_define_every_arm_in_order(calls):
    path = calls("2026-03-13 09:29", "2026-03-14 09:30", "2026-03-15 23:59", "2026-03-16 09:30")
    options = {"slot_edges": [8, "9:30", 24], "split_weekend": True}
    counts = read_for_fitting(path, False, **options)[0]
    spans = ["08h00-09h30", "09h30-24h00"]
    assert counts.arms.tolist() == [f"{d}-{s}" for d in ("weekday", "weekend") for s in spans]
    assert in_natural_order(counts.arms[::-1]).equals(counts.arms)
    assert counts.trials.tolist() == [[1, 1, 0, 2]]


def test_the_arm_wins_over_the_time(write):
    path = write("user,arm,time,reward\na,x,2026-03-14T03:00:00Z,1\nb,x,soon,0\n")
    assert read_log(path)["arm"].tolist() == ["x", "x"]
    derived = read_log(path, arm="", timezone="Asia/Kolkata", skip_bad_rows=True)
    assert derived["arm"].tolist() == ["08h00-09h43"]
    with pytest.raises(InputError, match="slot options would do nothing"):
        read_log(path, split_weekend=True)


def test_files_with_and_without_arms_do_not_mix(write, calls):
    with pytest.raises(InputError, match="slots would not match"):
        read_log([write("user,arm,reward\na,x,1\n"), calls(LOCAL)])


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T16:00",
        "2026-03-14 16:00:00.000",
        "2026-03-14T16:00:00+05:30",
        "2026-03-14 16:00:00-0800",
        "2026/3/14 4:00 PM",
        "Sat, 14 Mar 2026 16:00:00 +0530",
        "March 14, 2026 at 4:00:00 p.m.",
        "14-Mar-26 16:00",
        "16:00:00 IST 2026-03-14",
        "14/03/2026 16:00",
        "3/14/26 16:00",
        "14.03.2026 16:00",
        "46095.6666667",
        "Sat Mar 14 2026 16:00:00 GMT+0530 (India Standard Time)",
        "Sat Mar 14 16:00:00 IST 2026",
    ],
)
def test_local_times_need_no_options(calls, text):
    assert read_log(calls(text))[["arm", "time"]].to_numpy().tolist() == [["14h52-16h35", LOCAL]]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-14T10:30:00Z",
        "2026-03-14 10:30:00+00:00",
        "2026-03-14 10:30:00 UTC",
        "Sat, 14 Mar 2026 10:30:00 +0000",
        "Sat, 14 Mar 2026 10:30:00 GMT",
        "1773484200",
        "1773484200000",
    ],
)
def test_utc_and_epoch_times_ask_for_the_timezone(calls, text):
    with pytest.raises(InputError, match=r"line 2, column 'time'.*--timezone"):
        read_log(calls(text), skip_bad_rows=True)
    assert read_log(calls(text), timezone="Asia/Kolkata")["time"].tolist() == [LOCAL]


@pytest.mark.parametrize("zone", ["Europe/London", "America/New_York"])
def test_daylight_saving_follows_the_local_clock(calls, tmp_path, small_batches, zone):
    local = [datetime(2026, 3, 1, 9) + timedelta(days=day) for day in range(35)]
    aware = [time.replace(tzinfo=ZoneInfo(zone)) for time in local]
    pd.DataFrame({"user": "a", "time": aware, "reward": 1}).to_parquet(tmp_path / "log.parquet")
    for log in (
        read_log(calls(*aware)),
        read_log(tmp_path / "log.parquet"),
        read_log(calls(*(time.astimezone(UTC) for time in aware)), timezone=zone),
    ):
        assert log["time"].tolist() == local


def test_typed_utc_times_ask_too(tmp_path):
    frame = pd.DataFrame({"user": ["a"], "time": [LOCAL.replace(tzinfo=UTC)], "reward": [1]})
    frame.to_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match=r"row 1, column 'time'.*--timezone"):
        read_log(tmp_path / "log.parquet")


def test_noon_and_midnight(calls):
    log = read_log(calls("2026-03-14 12:30 AM", "2026-03-14 12:30 PM"), slot_edges="0,12,24")
    assert log["time"].dt.hour.tolist() == [0, 12]


def test_day_and_month_matter_only_for_weekends_and_filters(calls, small_batches):
    path = calls("03/04/2026 09:00")
    log = read_log(path)
    assert log["arm"].tolist() == ["08h00-09h43"]
    assert log["time"].isna().all()
    for options in ({"split_weekend": True}, {"since": "2026-01-01"}, {"last_days": 3}):
        with pytest.raises(InputError, match=r"'03/04/2026 09:00'.*--date-order"):
            read_log(path, **options)
    assert read_log(path, date_order="mdy")["time"][0] == datetime(2026, 3, 4, 9)
    settled_late = calls(*["03/04/2026 09:00"] * 40, "13/04/2026 09:00")
    assert read_log(settled_late, split_weekend=True)["time"][0] == datetime(2026, 4, 3, 9)
    with pytest.raises(InputError, match="--date-order"):
        read_log(calls("13/04/2026 09:00", "04/13/2026 09:00"), split_weekend=True)


def test_date_and_time_in_two_columns(write):
    assert read_log(write("user,Date,Time,reward\na,2026-03-14,16:00,1\n"))["time"][0] == LOCAL


@pytest.mark.parametrize("text", ["2026-03-14", "2026-03-14 25:00", "9", "soon", ""])
def test_a_time_without_a_clock_gives_no_slot(calls, text):
    with pytest.raises(InputError, match=f"line 3, column 'time': '{text}'"):
        read_log(calls(LOCAL, text))


def test_recent_calls(calls):
    early = calls(*(datetime(2026, 3, day, 19) for day in range(1, 6)))
    late = calls(*(datetime(2026, 3, day, 9) for day in range(6, 11)))

    def days(**options):
        log = read_log([late, early], **options)
        assert log.attrs["left_out"] == {"outside the dates asked for": 10 - len(log)}
        return np.sort(log["time"].dt.day).tolist()

    assert days(since="2026-03-04", until=date(2026, 3, 6)) == [4, 5, 6]
    assert days(until="2026-03-02T18:00") == [1]
    assert days(last_days=6) == [5, 6, 7, 8, 9, 10]
    assert days(last_days=2, until="2026-03-04") == [3, 4]


@pytest.mark.parametrize(
    "text",
    [
        "2026/3/14 下午 08:30:00",
        "14/03/2026 8:30:00 CH",
        "2026. 3. 14. 오후 8:30",
        "14/03/26 20:30",
    ],
)
def test_afternoons_in_other_languages(calls, text):
    assert read_log(calls(text), slot_edges="0,24")["time"][0] == datetime(2026, 3, 14, 20, 30)


@pytest.mark.parametrize(
    "text",
    ["14/03/2026 8:30 PTG", "14/03/2026 malam 8:30", "2026-03-14 8:30 ip.", "2026-02-31 8:30"],
)
def test_no_unknown_word_in_a_time_is_ignored(calls, text):
    with pytest.raises(InputError, match="is not a date and time"):
        read_log(calls(text))


def test_a_year_that_may_come_first_is_asked_about(calls):
    year = date.today().year
    path = calls(f"{year % 100}-03-14 09:00", f"{year % 100}-03-15 09:00")
    with pytest.raises(InputError, match=r"--date-order.*year-first"):
        read_log(path, split_weekend=True)
    assert read_log(path, date_order="year-first")["time"][1] == datetime(year, 3, 15, 9)


def test_a_date_against_the_given_order_says_so(calls):
    with pytest.raises(InputError, match="'01-13-2026 09:00' is not a day-first date"):
        read_log(calls("01-13-2026 09:00"), date_order="dmy", split_weekend=True)


@pytest.mark.parametrize("header", ["Start Time (GMT)", "time_utc", "Timestamp [Europe/Lisbon]"])
def test_a_zone_in_the_header_is_believed(write, header):
    path = write(f"user,{header},reward\na,2026-03-14 10:30,1\n")
    assert read_log(path, timezone="Asia/Kolkata")["time"].tolist() == [LOCAL]
    if "Lisbon" not in header:
        with pytest.raises(InputError, match="--timezone"):
            read_log(path)


@pytest.mark.parametrize(
    "zones", [("America/New_York", "Australia/Adelaide"), ("UTC", "Europe/London")]
)
def test_file_timezone_converts_as_zoneinfo_does(calls, zones):
    seconds = np.random.default_rng(0).integers(365 * 86_400, size=2000).tolist()
    changes = [datetime(2026, month, day, tzinfo=UTC) for month, day in ((3, 8), (3, 29), (4, 4))]
    instants = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=s) for s in seconds]
    instants += [day + timedelta(minutes=m) for day in changes for m in range(0, 1440, 10)]
    instants = [time for time in instants if not time.astimezone(ZoneInfo(zones[0])).fold]
    written, local = (
        [time.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for time in instants]
        for zone in zones
    )
    log = read_log(calls(*written), file_timezone=zones[0], timezone=zones[1], slot_edges="0,24")
    assert log["time"].tolist() == local


@pytest.mark.parametrize("far", ["2062-03-04 09:00", "1970-01-01 09:00"])
def test_a_date_far_from_the_rest_is_a_bad_row(calls, far):
    path = calls("2026-03-03 09:00", far, "2026-03-04 09:00")
    with pytest.raises(InputError, match=f"line 3, column 'time': '{far}' is far from"):
        read_log(path, last_days=30)
    assert read_log(path, last_days=30, skip_bad_rows=True)["time"].dt.day.tolist() == [3, 4]
    assert len(read_log(path, since="1900-01-01", until="2100-01-01")) == 3


def test_a_pause_in_a_programme_is_no_fault(calls):
    assert len(read_log(calls(*["2024-03-04 09:00"] * 3, *["2026-03-04 09:00"] * 30))) == 33


def test_a_weekday_does_not_settle_day_and_month(calls):
    with pytest.raises(InputError, match="--date-order"):
        read_log(calls("Fri 03/04/2026 09:00"), split_weekend=True)


def test_an_unknown_zone_in_the_header_is_asked_about(write):
    path = write("user,Start Time (Pacific Time),reward\na,2026-03-14 16:00,1\n")
    with pytest.raises(InputError, match="--file-timezone"):
        read_log(path)
    assert read_log(path, file_timezone="America/Los_Angeles")["time"].tolist() == [LOCAL]


@pytest.mark.parametrize("text", ["46095", "20260314", "14 March 2026", "2026-03-14"])
def test_a_date_alone_beside_an_arm(write, text):
    assert read_log(write(f"user,arm,date,reward\na,x,{text},1\n"))["time"][0] == datetime(
        2026, 3, 14
    )


def test_a_local_day_is_not_cut_from_utc_times_without_a_zone(write):
    path = write("user,arm,reward,time\na,x,1,2026-03-02T01:00:00Z\nb,x,0,2026-03-02T15:00:00Z")
    with pytest.raises(InputError, match=r"line 2.*is in UTC.*--timezone"):
        read_log(path, since="2026-03-02")
    assert read_log(path, since="2026-03-02", timezone="America/Lima")["user"].tolist() == ["b"]
    assert len(read_log(path, since="2026-03-02", timezone="UTC")) == 2
