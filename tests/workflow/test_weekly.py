"""Week after week of the command, with the policy that needs no sampling."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.storage.state import read_state
from tests.history.exports import cells, tally
from tests.storage.programme import USERS, calls, command, everything_in, tree

REAL_LOG = Path(__file__).parents[3] / "shared" / "data" / "covidaffect_log.csv"


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(arguments="", status=0):
    return command(f"plan {arguments} --policy real --state state", status)


def refusal(arguments):
    before = tree()
    message = plan(arguments, status=2).stderr
    assert tree() == before
    return message


def saved(name, content):
    text = content if isinstance(content, str) else content.to_csv(index=False)
    Path(name).write_text(text)
    return name


def roster(*users):
    return saved("roster.csv", "\n".join(["user", *users]))


def written():
    return pd.read_csv("plan.csv", dtype={"user": str})


def held():
    return cells(bc.load("state").counts)


def in_utc(day, hours=(4, 15)):
    """Calls at 09:30 and 20:30 in India."""
    rows = (f"a,2026-03-{day:02d}T{hour:02d}:00:00Z,1\n" for hour in hours)
    return saved(f"day{day}.csv", "user,time,reward\n" + "".join(rows))


@pytest.mark.skipif(not REAL_LOG.exists(), reason="the real logs are not in this checkout")
@pytest.mark.parametrize("with_ids", [False, True], ids=["no ids", "ids that start again"])
def test_a_real_log_in_overlapping_weeks_gives_the_counts_of_the_whole(with_ids):
    log = pd.read_csv(REAL_LOG, dtype={"user": str, "slot": str})
    names = []
    for start in range(log["day"].min(), log["day"].max() + 1, 7):
        week = log[log["day"].between(start - 3, start + 6)]
        week = week.assign(call_id=range(len(week))) if with_ids else week
        names.append(saved(f"week{start}.csv", week))
    for some in (names[:1], names[1:2], names[2:], names[1:2]):
        plan(" ".join(some))
    assert held() == tally(log.rename(columns={"slot": "arm"}))


def test_the_state_remembers_how_to_read_and_new_slots_move_the_history():
    plan(f"{in_utc(2)} --timezone Asia/Kolkata")
    assert "outside every slot" in plan(in_utc(9)).stdout
    assert held() == {("a", "08h00-09h43"): (2, 2)}
    plan("--slot-edges 8,12,22")
    plan(in_utc(16))
    assert held() == {("a", "08h00-12h00"): (3, 3), ("a", "12h00-22h00"): (3, 3)}
    assert bc.load("state").arms == ["08h00-12h00", "12h00-22h00"]


def test_last_days_is_a_window_on_the_history():
    plan(f"{in_utc(2)} {in_utc(9)} --timezone Asia/Kolkata --last-days 8")
    plan(in_utc(16))
    assert held() == {("a", "08h00-09h43"): (2, 2)}
    plan("--unset last-days")
    assert held() == {("a", "08h00-09h43"): (3, 3)}
    far = saved("far.csv", "user,time,reward\na,2062-03-02 09:00,1")
    assert "2062" in refusal(far)


def test_update_and_then_plan_count_an_export_once():
    policy = bc.RealBandit(["dawn", "noon", "dusk", "night"])
    unsure = calls(3).drop(columns="call_id").assign(time="03/04/2026 09:00")
    bare = calls(2).drop(columns="call_id")
    names = saved("ids.csv", calls(1)), saved("bare.csv", bare), saved("unsure.csv", unsure)
    for name in names:
        policy.update(bc.read_log(name))
    policy.save("state")
    plan(" ".join(names))
    assert held() == tally(pd.concat([calls(1), bare, unsure]))


def test_an_export_unlike_the_earlier_ones_needs_accepting_once():
    def week(number, rate):
        log = calls(number, each=30)
        log["reward"] = (np.random.default_rng(number + 100).random(1200) < rate).astype(int)
        return saved(f"week{number}.csv", log)

    plan(f"{week(1, 0.19)} {week(2, 0.11)} {week(3, 0.3)}")
    assert "0.0% of its 1,200 calls were answered" in refusal(week(4, 0))
    assert "--accept-unusual" in refusal(week(5, 1))
    plan("week4.csv --accept-unusual")
    plan(week(6, 0))


class TestAWeekWithLimits:
    LIMITS = "--roster roster.csv --allowed allowed.csv --capacity 4 --attempts 2"

    @pytest.fixture(autouse=True)
    def planned(self, in_tmp):
        saved("roster.csv", "\n".join(["user", "new", *(user[1:] for user in USERS[:11])]))
        saved("allowed.csv", f"user,arm\n+1 555 0001,night\n{USERS[20]},noon\n")
        plan(saved("week1.csv", calls(1)))
        plan(f"{saved('week2.csv', calls(2))} {self.LIMITS}")

    def test_the_plan_spells_people_as_the_roster_does_and_limits_bind(self):
        assert written()["user"].unique().tolist() == ["new", *(user[1:] for user in USERS[:11])]
        assert set(written().query("user == '15550001'")["arm"]) == {"night"}

    def test_forgetting_gives_the_same_plan_less_that_person_until_readmitted(self):
        before = written()
        assert "history of 1 user" in plan(f"--forget {USERS[1]}").stdout
        expected = before[before["user"] != "15550001"].reset_index(drop=True)
        pd.testing.assert_frame_equal(written(), expected)
        assert "15550001" not in everything_in("state")
        assert len(read_state("state").programme.plan(1)) == 39
        assert "10 rows: to people on the do-not-call" in plan(saved("3.csv", calls(3))).stdout
        assert USERS[1] not in set(written()["user"])
        plan(f"3.csv --readmit {USERS[1]} --no-limits")
        assert USERS[1] in set(written()["user"])

    def test_a_run_with_no_new_calls_keeps_the_limits_that_it_does_not_change(self):
        assert "Kept this week's --attempts, --roster, --allowed." in plan("--capacity 3").stdout
        assert set(written().groupby(["attempt", "arm"]).size()) == {3}
        assert len(read_state("state").programme.rounds) == 2
        assert "given for other arms" in refusal("--add-arm late")
        plan("--no-limits")
        assert written()["user"].tolist() == USERS

    def test_an_unknown_id_is_kept_off_plans(self):
        assert "No history was found for 1 user" in plan("--forget new").stdout
        plan(f"{saved('week3.csv', calls(3))} {self.LIMITS}")
        assert len(written()) == 22
        assert "new" not in set(written()["user"])


def test_a_near_match_stops_the_run_until_a_rule_settles_it():
    plan(saved("log.csv", "user,arm,reward\n+919876543210,x,1\nAb1,y,0\nc,y,1"))
    allowed = saved("allowed.csv", "user,arm\n09876543210,y\nc,x")
    assert "--country-code" in refusal(f"--allowed {allowed}")
    assert "--similar-ids" in refusal("--forget ab1")
    plan(f"--allowed {allowed} --country-code 91 --forget ab1 --similar-ids same")
    assert written()[["user", "arm"]].to_numpy().tolist() == [["+919876543210", "y"], ["c", "x"]]


def test_a_roster_finds_each_persons_history_or_stops():
    plan(saved("log.csv", "user,arm,reward\n+91-98765-43210,x,1\nOLD,y,0"))
    assert "1 of them have no history" in plan(f"--roster {roster('91 98765 43210', 'new')}").stdout
    assert written()["user"].tolist() == ["919876543210", "new"]
    assert re.search(r"'old' and 'OLD'.*--similar-ids", refusal(f"--roster {roster('old')}"))


@pytest.mark.parametrize("text", ["user,arm\nb,am\n{},pm\n", "user,am,pm\nb,1,0\n{},0,1\n"])
def test_an_allowed_row_binds_or_stops(text):
    def slots(user, options=""):
        plan(f"--allowed {saved('allowed.csv', text.format(user))} --attempts 9 {options}")
        return written().groupby("user", sort=False)["arm"].agg(set).tolist()

    plan(saved("log.csv", "user,arm,reward\n+919876543210,am,1\nb,pm,1\nunlisted,am,0"))
    expected = [{"pm"}, {"am"}, {"am", "pm"}]
    assert slots("919876543210.0") == expected
    national = saved("national.csv", text.format("9876543210"))
    assert "'9876543210' and '+919876543210'" in refusal(f"--allowed {national}")
    assert slots("9876543210", "--country-code 91") == expected
    strangers = saved("strangers.csv", text.replace("b,", "c,").format("d"))
    assert "none of its users" in refusal(f"--allowed {strangers}")


def test_out_replaces_only_a_plan():
    plan(saved("week1.csv", calls(1)))
    saved("dialled.csv", written().assign(reward=1))
    calls(1).to_parquet("week1.parquet")
    for name in ("week1.csv", "dialled.csv", "week1.parquet"):
        assert "is not a plan" in refusal(f"--out {name}")
    for _ in range(2):
        assert plan("--out plan.parquet").stderr == ""


def test_state_lists_exports_and_drops_one():
    first, second = calls(1), pd.concat([calls(1)[300:], calls(2)])
    plan(f"{saved('week1.csv', first)} {saved('week2.csv', second)} week1.csv --rank 2")
    facts = json.loads(command("state --state state --json").stdout)
    listed = [(each["name"], each["calls"], each["new"]) for each in facts["exports"]]
    assert listed == [("week1.csv", 400, 400), ("week2.csv", 500, 400)]
    assert (facts["calls"], facts["settings"]["rank"]) == (800, 2)
    printed = command("state --state state --drop week1.csv").stdout
    assert "week2.csv" in printed
    assert USERS[0] not in printed
    assert held() == tally(second)
    assert "planned again" in plan().stdout
    assert "no export called 1" in command("state --state state --drop 1", status=2).stderr
