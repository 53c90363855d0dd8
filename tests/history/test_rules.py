"""Which rows are one call, and which ids are one person."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_collab import InputError, read_log
from bayes_collab.data.counts import Counts
from bayes_collab.data.people import IdRules
from bayes_collab.data.slots import Slots
from bayes_collab.history import CallHistory
from tests.history.exports import cells, send, tally

TIMED = "user,time,reward,call_id\n"
BARE = "user,arm,reward\n"


@pytest.fixture
def after(write):
    """The history of these exports, sent in turn."""

    def history_of(*texts, **options):
        history = CallHistory([], slots=Slots.of(None, False))
        for text in texts:
            send(history, write(text), **options)
        return history

    return history_of


def totals(history):
    return history.counts.trials.sum(), history.counts.successes.sum()


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        (TIMED, "a,2026-03-14 09:00:00,0,1", "a,2026-03-15 09:00:00,1,1"),
        (TIMED, "a,2026-03-14 09:00:00,0,1", "a,2026-03-14 15:00:00,1,1"),
        (TIMED, "a,2026-03-14 09:00:00,0,1", "b,2026-03-14 09:00:00,1,1"),
        (TIMED, "a,2026-03-14 09:00,0,1", "a,2026-03-14 09:00,1,2"),
        (TIMED, "a,2026-03-14 09:00:00,0,", "a,2026-03-14 09:00:30,1,"),
        ("user,arm,reward,call_id\n", "a,x,0,1", "a,y,1,1"),
        ("user,arm,date,attempt,reward\n", "a,x,2026-03-14,1,0", "a,x,2026-03-14,2,1"),
        ("user,arm,call_id,attempt,reward\n", "a,x,7,1,0", "a,x,7,2,1"),
        ("user,time,reward\n", "a,09:00,0", "a,09:00,1"),
        ("user,time,reward\n", "a,09:00,0\nb,09:00,0", "a,09:05,0\nb,09:00,0\nb,10:00,1"),
    ],
)
def test_these_are_different_calls_in_two_files_or_in_one(after, header, first, second):
    expected = (first + second).count("\n") + 2, 1
    assert totals(after(header + first, header + second)) == expected
    assert totals(after(f"{header}{first}\n{second}")) == expected


@pytest.mark.parametrize(
    "again",
    [
        TIMED + "+919876543210,14/03/2026 9:00,1,17",
        TIMED + "919876543210.0,2026-03-14T09:00:21+05:30,1,17.0",
        TIMED + "+91 98765 43210,2026-03-14T03:30:21Z,1,",
        TIMED + "+919876543210,2026-03-14 09:00:21,1,another",
        "user,time,reward\n919876543210,14/03/2026 9:00,1",
        "user,arm,date,reward\n919876543210,08h00-09h43,2026-03-14,1",
        "user,arm,call_id,reward\n919876543210,08h00-09h43,17,1",
    ],
)
def test_one_call_in_two_spellings_counts_once_in_either_order(after, again):
    first = TIMED + "+919876543210,2026-03-14 09:00:21,1,17"
    for texts in ((first, again), (again, first)):
        history = after(*texts, *texts, timezone="Asia/Kolkata")
        assert (*totals(history), len(history.counts.users)) == (1, 1, 1)


def test_a_row_without_seconds_stands_for_one_call_only(after):
    rows = ("a,2026-03-14 09:00,0,", "a,2026-03-14 09:00:10,0,1", "a,2026-03-14 09:00:40,0,2")
    assert totals(after(*(TIMED + row for row in rows))) == (2, 0)


def test_a_timezone_that_comes_later_doubles_nothing(write):
    history, path = CallHistory([]), write("user,arm,time,reward\na,x,2026-03-14T20:00:00Z,1")
    send(history, path)
    send(history, path, timezone="Asia/Kolkata")
    assert history.calls()["time"].tolist() == [pd.Timestamp("2026-03-15 01:30")]


@pytest.mark.parametrize("sure", ["2026-04-03", "2026-03-04"])
def test_a_date_of_unknown_order_matches_either_reading_or_asks(after, write, sure):
    first, second = f"{TIMED}a,{sure} 09:00,1,", f"{TIMED}a,03/04/2026 09:00,1,"
    assert totals(after(first, second)) == totals(after(second, first)) == (1, 1)
    with pytest.raises(InputError, match="--date-order"):
        after(first, second.replace(",1,", ",0,"))


@pytest.mark.parametrize("order", [1, -1])
def test_legs_are_one_answered_call_wherever_they_stand(after, order):
    legs = ["a,2026-03-14 09:42:40,0,u1", "a,2026-03-14 09:43:10,1,u1"][::order]
    files = [TIMED + leg for leg in legs]
    whole = after(TIMED + "\n".join(legs))
    assert cells(whole.counts) == {("a", "09h43-11h26"): (1, 1)}
    assert cells(after(*files, *files).counts) == cells(whole.counts)


def test_a_later_outcome_stands_and_the_old_file_changes_nothing(write):
    old, new = (write(f"{TIMED}a,2026-03-14 09:00:00,{n},1\nb,2026-03-14 10:00,0,2") for n in "01")
    resaved = write("user,time,reward\na,14/03/2026 9:00,0")
    history = CallHistory([], slots=Slots.of(None, False))
    changes = [send(history, path).changed for path in (old, new, old, resaved, new)]
    assert (changes, totals(history)) == ([0, 1, 0, 0, 0], (2, 1))
    assert history.calls()["reward"].tolist() == [1, 0]
    history.drop(2)
    assert totals(history) == (2, 0)


def test_an_older_export_that_comes_late_does_not_undo_a_change(after):
    older = TIMED + "a,2026-03-13 09:00,0,0\na,2026-03-14 09:00,0,1"
    newer = TIMED + "a,2026-03-14 09:00,1,1\na,2026-03-15 09:00,0,2"
    assert totals(after(newer, older, older)) == totals(after(older, newer)) == (3, 1)


def test_a_later_export_can_add_engagement(after):
    history = after(BARE[:-1] + ",call_id\na,x,1,1", "user,arm,reward,call_id,engaged\na,x,1,1,1")
    assert (*totals(history), history.counts.engaged.sum()) == (1, 1, 1)


def bare_log(rows, seed, users=None):
    rng = np.random.default_rng(seed)
    user = rng.integers(50, size=rows) if users is None else users
    columns = {"arm": rng.choice(["x", "y"], rows), "reward": rng.integers(2, size=rows)}
    return pd.DataFrame({"user": [f"u{n}" for n in user], **columns})


def as_csv(*logs):
    return [log.to_csv(index=False) for log in logs]


def test_undated_exports_are_known_again_whole_sorted_grown_or_cut_short(after):
    log = bare_log(100, 0)
    first = log[:60]
    history = after(*as_csv(first, first, first.sort_values("user"), log, log[:80], first))
    assert cells(history.counts) == tally(log)


@pytest.mark.parametrize("part", [slice(48, 100), slice(20, 40), slice(0, 25)])
def test_any_other_undated_overlap_stops_with_its_cause(after, write, part):
    log = bare_log(100, 0)
    history, path = after(*as_csv(log[10:60])), write(*as_csv(log[part]))
    with pytest.raises(InputError, match=r"consecutive rows equal rows of file0.csv.*--no-overlap"):
        send(history, path)
    assert cells(history.counts) == tally(log[10:60])
    for _ in range(2):
        send(history, path, no_overlap=True)
    assert cells(history.counts) == tally(pd.concat([log[10:60], log[part]]))


@pytest.mark.parametrize("with_ids", [False, True])
def test_undated_weeks_that_mostly_agree_all_count(after, with_ids):
    """The same people in the same order, in settled slots, with ids that start again."""
    settled, weeks = bare_log(2000, 0, users=range(2000)), []
    for week in range(1, 5):
        varies = np.random.default_rng(week + 100).random(2000) < 0.1
        log = settled.mask(pd.Series(varies), bare_log(2000, week, range(2000)), axis=0)
        weeks.append(log.assign(call_id=range(2000)) if with_ids else log)
    assert cells(after(*as_csv(*weeks, *weeks)).counts) == tally(pd.concat(weeks))


@pytest.mark.parametrize("start", [300, 0], ids=["cut", "overlapping"])
def test_a_day_without_clocks_may_be_cut_in_two(after, start):
    log = bare_log(600, 0).assign(date="2026-03-14")
    halves = as_csv(log[:300], log[start:])
    history = after(*halves, *halves)
    assert (cells(history.counts), len(history.segments)) == (tally(log), 2)


def test_ordered_calls_are_as_corrected(after):
    log = programme(2)
    history = after(*as_csv(log.assign(reward=0), log))
    ordered, user = history.ordered(), history.counts.users[0]
    theirs = log[(log["user"] == user) & (log["time"].dt.hour < 20)]
    theirs = theirs.assign(time=theirs["time"].dt.floor("min")).sort_values(["time", "reward"])
    ordered = ordered.take(np.array([0]))
    assert pd.to_datetime(ordered.minute, unit="m").tolist() == theirs["time"].tolist()
    assert (ordered.outcome == 1).tolist() == (theirs["reward"] == 1).tolist()


def programme(seed, rows=60):
    """Few people and minutes, so that calls often share a day, a slot or even a minute."""
    rng = np.random.default_rng(seed)
    minutes = rng.choice([9 * 60, 9 * 60 + 1, 13 * 60, 21 * 60], rows)
    seconds = rng.integers(13, 17, rows) * 86400 + minutes * 60 + 1 + rng.permutation(rows) % 59
    log = pd.DataFrame(
        {
            "user": [f"+9198765432{n:02d}" for n in rng.integers(3, size=rows)],
            "time": pd.Timestamp("2026-03-01") + pd.to_timedelta(seconds, "s"),
            "reward": rng.integers(2, size=rows),
        }
    )
    log = log.drop_duplicates(["user", "time"]).sort_values("time", ignore_index=True)
    return log.assign(call_id=log.index)


STYLES = {
    "as it is": lambda log: log,
    "no ids": lambda log: log.drop(columns="call_id"),
    "shuffled": lambda log: log.sample(frac=1, random_state=0),
    "with a zone": lambda log: log.assign(time=log["time"].dt.tz_localize("Asia/Kolkata")),
    "through Excel": lambda log: log.assign(
        time=log["time"].dt.strftime("%d/%m/%Y %H:%M"),
        user=log["user"].str[1:],
        call_id=log["call_id"].astype(float),
    ),
}


@settings(derandomize=True, deadline=None, max_examples=12)
@given(st.integers(0, 999), st.booleans(), st.data())
def test_any_cutting_in_any_order_by_any_route_gives_the_whole(
    tmp_path_factory, seed, ids_restart, data
):
    log, folder = programme(seed), tmp_path_factory.mktemp("cuts")
    cuts = sorted({0, len(log), *data.draw(st.lists(st.integers(1, len(log)), max_size=2))})
    starts = [max(0, cut - data.draw(st.integers(0, 25))) for cut in cuts[:-1]]
    parts = [log[start:stop] for start, stop in zip(starts, cuts[1:], strict=True)]
    again = data.draw(st.lists(st.sampled_from(range(len(parts))), max_size=2))
    history = CallHistory([], slots=Slots.of(None, False))
    for number, part in enumerate(data.draw(st.permutations([*range(len(parts)), *again]))):
        rows, path = parts[part], folder / f"{number}.csv"
        if ids_restart:
            rows = rows.assign(call_id=range(len(rows)))
        # Without seconds or lasting ids, a minute that is cut in two would be ambiguous.
        styles = [name for name in STYLES if not (ids_restart and name == "through Excel")]
        STYLES[data.draw(st.sampled_from(styles))](rows).to_csv(path, index=False)
        if data.draw(st.booleans()):
            history.add(read_log(path))
        else:
            send(history, path)
    log.to_csv(folder / "whole.csv", index=False)
    inside = log[log["time"].dt.hour < 20]
    arm = np.where(inside["time"].dt.hour == 9, "08h00-09h43", "11h26-13h09")
    assert cells(history.counts) == tally(inside.assign(arm=arm))
    assert cells(Counts.of(history.calls())) == cells(history.counts)


@pytest.mark.parametrize("dropped", [1, 2, 3])
def test_dropping_an_export_is_never_having_sent_it(after, dropped):
    log = programme(0)
    lone = log[:1].assign(user="lone")
    texts = as_csv(log[:30], pd.concat([log[10:50].assign(reward=1), lone]), log[40:])
    history = after(*texts)
    history.drop(dropped)
    expected = after(*texts[: dropped - 1], *texts[dropped:])
    assert cells(history.counts) == cells(expected.counts)
    assert set(history.counts.users) == set(expected.counts.users)


def test_new_slots_and_windows_are_derived_from_all_the_calls(after):
    log = programme(1)
    history = after(*as_csv(log[:40], log[20:]))
    history.reslot(Slots.of("8,12,22", False))
    log["arm"] = np.where(log["time"].dt.hour < 12, "08h00-12h00", "12h00-22h00")
    assert history.counts.arms.tolist() == ["08h00-12h00", "12h00-22h00"]
    assert cells(history.counts) == tally(log)
    history.window(2)
    assert cells(history.counts) == tally(log[log["time"] >= "2026-03-16"])
    history.window(None)
    assert cells(history.counts) == tally(log)


def test_rows_with_no_date_or_id_always_count_in_python():
    history, log = CallHistory(["x", "y"]), bare_log(40, 0)
    mixed = log.assign(call_id=["c1", *[None] * 39])
    assert [len(history.add(each)) for each in (log, log, mixed, mixed)] == [40, 40, 40, 39]
    assert totals(history)[0] == 159


@pytest.mark.parametrize("users", [[7, 8], [7, "7"], ["007", "7"], ["Ab1", "ab1"]])
def test_ids_from_python_keep_their_types(users):
    history = CallHistory([1, "1"])
    log = pd.DataFrame({"user": pd.Series(users, dtype=object), "arm": pd.Series([1, "1"])})
    for _ in range(2):
        history.add(log.assign(reward=1, time="2026-03-14 09:00"))
    assert history.counts.users.tolist() == users
    assert history.counts.trials.tolist() == [[1, 0], [0, 1]]


def test_spellings_join_on_every_route_and_similar_ids_stop(after, write):
    history = after(BARE + "+919876543210,x,1\nJos\u00e9,x,1")
    history.add(pd.DataFrame({"user": ["91 98765 43210", "Jose\u0301"], "arm": "x", "reward": 0}))
    assert cells(history.counts) == {("919876543210", "x"): (2, 1), ("Jos\u00e9", "x"): (2, 1)}
    assert history.known_as(pd.Index(["919876543210", "b"])).tolist() == ["+919876543210", "b"]
    national = write(BARE + "09876543210,x,0")
    with pytest.raises(InputError, match=r"09876543210.*--country-code"):
        send(history, national)
    with pytest.raises(InputError, match="09876543210"):
        history.add(read_log(national))


def test_a_new_rule_merges_people_and_then_their_calls(write):
    history = CallHistory([], rules=IdRules(similar_ids="different"), slots=Slots.of(None, False))
    for user in ("09876543210", "+919876543210"):
        send(history, write(f"{TIMED}{user},2026-03-14 09:00,1,1"))
    assert totals(history) == (2, 2)
    history.join_spellings(IdRules(country_code=91))
    assert (*totals(history), len(history.counts.users)) == (1, 1, 1)


@pytest.mark.parametrize("spelling", ["+91 98765 43210", "919876543210.0", "09876543210"])
def test_the_forgotten_stay_out_under_any_spelling_until_readmitted(after, write, spelling):
    history = after(f"{TIMED}+919876543210,2026-03-14 09:00,1,1\nb,2026-03-14 09:00,0,2")
    untouched = copy.copy(history)
    history.forget(["919876543210"])
    later = write(f"{TIMED}{spelling},2026-03-21 09:00,1,3")
    assert (send(history, later).barred, totals(history)) == (1, (1, 0))
    assert history.is_barred([spelling, "b", "+919876543211"]).tolist() == [True, False, False]
    assert b"9876543210" not in pickle.dumps(history)
    history.readmit([spelling])
    assert (send(history, later).new, totals(untouched)) == (1, (2, 1))
