"""Pilots and the analyst's questions through the commands, with a policy that does not sample."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.evaluation.programme.world import SLOTS
from bayes_collab.planning.plan import forecast
from bayes_collab.storage.state import read_state
from bayes_collab.workflow.pilot import Pilot
from tests.storage import programme
from tests.storage.programme import LAX_GATE, USERS, command, everything_in, tree
from tests.workflow.dialler import Dialler, as_json, written


@pytest.fixture(autouse=True)
def in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def groups(plan):
    return plan.groupby("user")["group"].first()


def test_impact_is_the_join_of_the_kept_plans_to_the_calls_that_followed():
    dialler = Dialler(600)
    dialler.plan("--control 0.3 --attempts 2 --by district,phone")
    dialler.dial()
    dialler.run(2, "--attempts 2")  # the state remembers the share and the columns
    everyone = groups(pd.concat(dialler.plans))
    assert (pd.concat(dialler.plans).groupby("user")["group"].nunique() == 1).all()
    assert (everyone == "control").mean() == pytest.approx(0.3, abs=0.01)

    weeks = []
    for week, log in enumerate(dialler.logs[1:], 1):
        enrolled = groups(pd.concat(dialler.plans[:week]))
        calls = log.groupby("user")["reward"].agg(delivered="max", calls="size")
        weeks.append(calls.reindex(enrolled.index, fill_value=0).assign(group=enrolled))
    rows = pd.concat(weeks)
    means, shares = rows.groupby("group").mean(), rows["group"].value_counts(normalize=True)
    found = as_json("impact --state state")
    assert (found["weeks"], found["pilot"]) == (3, True)
    for name in ("delivered", "calls"):  # adjusting moves the groups' means, but not their average
        both = sum(shares[group] * found[name][group] for group in shares.index)
        assert both == pytest.approx(rows[name].mean(), abs=1e-3)
        assert found[name]["low"] < means[name].diff().iloc[1] < found[name]["high"]
    assert {row["column"] for row in found["by_column"]} == {"district", "phone"}
    assert bc.impact("state").overall.loc["delivered"].to_dict() == pytest.approx(
        found["delivered"]
    )


def test_engagement_that_only_one_groups_exports_give_is_left_out_with_a_warning():
    dialler = Dialler()
    dialler.plan("--control 0.5")
    for week in (2, 3):
        dialler.dial()
        log = dialler.logs[-1]
        is_told = log["user"].map(groups(written())).eq("treatment") | (week == 3)
        log.assign(engaged=log["reward"].where(is_told)).to_csv(f"week{week}.csv", index=False)
        dialler.plan()
    with pytest.warns(bc.Notice, match="week 1 of the pilot is left out of the engagement"):
        found = bc.impact("state")
    assert found.by_week.xs("engaged", level="measure").index.tolist() == [2]
    pd.testing.assert_series_equal(
        found.overall.loc["engaged"][:3], found.by_week.loc[2, "delivered"][:3], check_names=False
    )


def test_a_gain_is_found_and_the_page_names_nobody():
    dialler = Dialler(400)
    people = pd.read_csv("people.csv")
    people["district"] = np.where(people.index < 3, "Tiny Isle", "<b>" + people["district"])
    people.assign(name=[f"Name {n}" for n in people.index]).to_csv("people.csv", index=False)
    dialler.plan("--control 0.5 --attempts 2 --by district,name")
    dialler.dial()
    log = dialler.logs[-1]
    is_lucky = log["user"].map(groups(written())).eq("treatment") & (log["user"].str[-1] < "7")
    log = pd.concat([log[~is_lucky], log[is_lucky].drop_duplicates("user").assign(reward=1)])
    log.to_csv("week2.csv", index=False)
    summary = dialler.plan("--attempts 2").stdout
    assert summary.startswith("Last week, outside the control group")
    text = command("impact --state state --report impact.html").stdout
    page, row = Path("impact.html").read_text(), bc.impact("state").overall.loc["delivered"]
    assert row["low"] > 0 and row["control_people"] + row["treatment_people"] == 400
    for shown in (text, page):
        assert "delivered more messages" in shown and f"{100 * row['gain']:+.1f} points" in shown
        assert not any(secret in shown for secret in ("Tiny Isle", "Name 1", "m000"))
    assert "&lt;b&gt;d" in page and "called in random slots" in page
    usual = bc.impact("state").estimate()
    assert 0 < usual.mean < row["gain"]
    assert all(f"estimate of the gain is {100 * usual.mean:+.1f}" in x for x in (text, page))
    own = as_json("impact --state state --surprising-gain 0.3 --gain-that-matters 0.1")["estimate"]
    assert own == vars(bc.impact("state").estimate(surprising=0.3, matters=0.1))
    assert own["mean"] > usual.mean


def test_the_control_group_follows_a_rota_on_the_calendar_with_its_share_of_the_budget():
    dialler, (early, middle, late) = Dialler(), SLOTS[::3]
    rota = f"--control-slots {early},{early},{late},{middle} --control-slots {late}"
    dialler.plan(f"--control 0.25 --schedule 3,1 {rota}")
    control = written().query("group == 'control'")
    assert control["arm"].tolist() == [early, early, late, middle] * control["user"].nunique()
    assert (control["source"] == "control").all()
    dialler.dial()
    summary = dialler.plan("--schedule 3,2,2,2 --budget 750").stdout
    assert "100.0% of the calls due were dialled as the plan had them." in summary
    assert set(written().query("group == 'control'")["arm"]) == {late}
    for _, part in written().groupby("group"):
        calls = forecast(part).loc["calls", "mean"]
        assert calls == pytest.approx(2.5 * part["user"].nunique(), rel=0.02)


def test_a_control_group_that_answers_less_does_not_overspend():
    dialler = Dialler(1000, turnover=0)
    dialler.plan("--control 0.5 --schedule 3,2,2,2")
    is_control = groups(written()) == "control"
    log = dialler.logs[0].sort_values("time")
    treated = log[~log["user"].map(is_control)].drop_duplicates("user").assign(reward=1)
    pd.concat([log[log["user"].map(is_control)], treated]).to_csv("week1.csv", index=False)
    command("state --state state --drop 1")
    dialler.plan("--schedule 3,2,2,2 --budget 2500")
    dialler.dial()
    assert (groups(dialler.plans[0]) == "control").equals(is_control)
    calls = dialler.logs[-1]["user"].map(is_control).sum() / is_control.sum()
    assert calls == pytest.approx(2.5, abs=0.2)


def test_groups_respect_allowed_slots_and_capacity_and_keep_the_rosters_order():
    dialler = Dialler()
    roster = pd.read_csv("people.csv")[::-1]
    roster.to_csv("people.csv", index=False)
    roster[["user"]].assign(**{slot: int(slot != SLOTS[0]) for slot in SLOTS}).to_csv(
        "allowed.csv", index=False
    )
    options = f"--control 0.4 --control-slots {SLOTS[0]} --allowed allowed.csv --capacity 55"
    assert "of the control group are outside --control-slots" in dialler.plan(options).stderr
    assert written()["user"].tolist() == roster["user"].tolist()
    assert SLOTS[0] not in set(written()["arm"]) and written()["arm"].value_counts().max() <= 55


def test_a_rerun_keeps_the_groups_and_a_forgotten_person_leaves_no_trace():
    dialler = Dialler()
    dialler.run(1, "--control 0.2")
    before = written()
    assert "the latest plan stands" in dialler.plan().stdout
    dialler.plan("--seed 5")
    assert groups(written()).equals(groups(before))
    leaver = before.loc[before["group"] == "control", "user"].iloc[0]
    people = as_json("impact --state state")["delivered"]["control_people"]
    assert leaver in everything_in("state")
    command(f"plan --state state --forget {leaver}")
    assert leaver not in everything_in("state")
    assert groups(written()).equals(groups(before).drop(leaver))
    assert as_json("impact --state state")["delivered"]["control_people"] == people - 1
    assert "forgotten" in command(f"explain {leaver} --state state", 2).stderr


def test_a_pilot_changes_its_share_ends_and_starts_afresh():
    dialler = Dialler(turnover=0)
    dialler.plan("--control 0.5")
    dialler.dial()
    assert "went from 0.5 to 0.2" in dialler.plan("--control 0.2").stderr
    dialler.dial()
    dialler.plan("--control 0")
    assert "group" not in written()
    dialler.dial()
    dialler.plan()
    found = as_json("impact --state state")
    assert found["weeks"] == 2 and found["moved"] == pytest.approx(90, abs=3)
    dialler.plan("--control 0.5")
    assert 0.3 < (groups(written()) == groups(dialler.plans[0])).mean() < 0.7
    found = as_json("impact --state state")
    assert (found["verdict"], found["delivered"]["gain"]) == ("too early", None)


def test_late_split_and_repeated_exports_give_the_same_results():
    dialler, options = Dialler(turnover=0), "--schedule 1,1,1 --control 0.5"
    dialler.run(2, options)
    expected = as_json("impact --state state")
    again = f"--policy real --state other --out other.csv --roster people.csv {options} --start"
    command(f"plan week1.csv {again} 2026-01-12")
    command(f"plan {again} 2026-01-19")  # the first week's export is late
    both = pd.concat(dialler.logs)
    both[both["time"] < "2026-01-20"].to_csv("part.csv", index=False)
    command(f"plan part.csv {again} 2026-01-26")
    assert as_json("impact --state other")["weeks"] == 1  # the second is not over
    command(f"plan week3.csv {again} 2026-01-26")
    assert as_json("impact --state other") == expected


def add_to_roster(**columns):
    people = pd.read_csv("people.csv")
    filled = {name: np.resize(values, len(people)) for name, values in columns.items()}
    people.assign(**filled).to_csv("people.csv", index=False)


def test_only_named_columns_are_shown_or_kept_and_a_pilot_remembers_them():
    dialler = Dialler(turnover=0.1)
    for options in ("--control 0.5 --by District", "", "--by district,phone"):
        add_to_roster(hiv_status=["reactive", "clear"])
        dialler.plan(options)
        dialler.dial()
    add_to_roster(hiv_status=["reactive", "clear"])
    dialler.plan()
    shown = command("impact --state state --roster people.csv --report impact.html").stdout
    for text in (shown, Path("impact.html").read_text(), everything_in("state")):
        assert "District" in text and "hiv_status" not in text and "reactive" not in text
    members = Pilot.kept_by(read_state("state")).design.members
    assert members["covariate District"].notna().all() and members["joined"].max() == 3
    assert set(bc.impact("state").by_column.index.unique("column")) == {"District", "phone"}
    assert "reactive" in command("impact --state state --roster people.csv --by hiv_status").stdout


@pytest.mark.parametrize(
    "change",
    ["plan --state state --roster people.csv --by district", "state --state state --drop 1"],
)
def test_a_pilot_that_was_saved_with_every_column_is_cleared_of_the_unnamed(change):
    shutil.copytree(
        Path(__file__).parents[1] / "storage/fixtures/pilot-v2", ".", dirs_exist_ok=True
    )
    before = read_state("state").programme.table("pilot-1")
    assert "reactive" in everything_in("state")
    found = as_json("impact --state state --by district")
    assert {row["column"] for row in found["by_column"]} == {"district"}
    assert "1 roster column(s) that no option names" in found["warnings"][0]
    assert "reactive" not in command("impact --state state").output
    assert "no option names" in command(change).stderr
    assert "reactive" not in everything_in("state") and "hiv_status" not in everything_in("state")
    after = read_state("state").programme.table("pilot-1")
    assert after.iloc[:, :5].equals(before.iloc[:, :5])
    assert ("by district" in after) == ("--by" in change)


@pytest.mark.parametrize("between", ["", "--seed 7", "--control 0"])
def test_a_shorter_roster_and_then_the_full_one_change_nobodys_group(between):
    dialler = Dialler(200, turnover=0)
    dialler.plan("--control 0.5")
    first = groups(written())
    pd.read_csv("people.csv")[:70].to_csv("short.csv", index=False)
    command(f"plan --state state --roster short.csv {between}")
    dialler.plan("--control 0.5 --seed 3")
    assert groups(written()).equals(first)
    command("plan --state state --roster short.csv")
    dialler.dial()
    dialler.plan()
    assert groups(written()).equals(first)
    row = as_json("impact --state state")["delivered"]
    assert row["control_people"] + row["treatment_people"] == 70


def test_people_who_are_added_one_run_at_a_time_do_not_share_one_draw():
    Dialler(40).plan("--control 0.5")
    for count in range(1, 11):
        Path("more.csv").write_text("\n".join(["user", *(f"new{n}" for n in range(count))]))
        command("plan --state state --roster more.csv")
    assert set(groups(written())) == {"control", "treatment"}


@pytest.mark.parametrize(
    ("first", "second"), [("--holiday 2026-01-13", "2026-01-19"), ("", "2026-01-15")]
)
def test_a_week_is_kept_if_the_next_plan_starts_within_it_before_its_export_comes(first, second):
    dialler = Dialler(turnover=0)
    options = "--policy real --state state --roster people.csv --control 0.5 --schedule 1,1,1,1,1"
    options += " --rest-day sat --rest-day sun"
    command(f"plan week1.csv {options} --start 2026-01-12 {first}")
    plan = written()
    assert plan["date"].max() >= second
    command(f"plan {options} --start {second}")
    plan = pd.concat([plan[plan["date"] < second], written().query("date < '2026-01-19'")])
    calls = plan.assign(time=plan["date"] + " " + plan["time"])[["user", "arm", "time"]]
    calls["reward"] = (dialler.rng.random(len(calls)) < 0.2) * 1
    calls = calls[calls.groupby("user")["reward"].cumsum() == calls["reward"]]
    calls.to_csv("late.csv", index=False)
    command(f"plan late.csv {options} --start 2026-01-19")
    found = as_json("impact --state state")
    assert not any(row["short"] or row["extra"] for row in found["returned"])
    assert found["weeks"] == 1
    for name, total in {"delivered": calls["reward"].sum(), "calls": len(calls)}.items():
        mean = (found[name]["control"] + found[name]["treatment"]) / 2
        assert mean == pytest.approx(total / 300, rel=0.02)


@pytest.mark.parametrize("options", ["", "--schedule 1,1"])
def test_one_late_row_makes_no_week_and_does_not_move_the_rota(options):
    dialler = Dialler(turnover=0)
    options += f" --control 0.5 --control-slots {SLOTS[0]} --control-slots {SLOTS[1]}"
    dialler.plan(options)
    dialler.logs[0][-1:].assign(user="m09999").to_csv("late.csv", index=False)
    start = "--start 2026-01-12" * ("--schedule" in options)
    command(f"plan late.csv --state state --roster people.csv {start} {options}")
    assert set(written().query("group == 'control'")["arm"]) == {SLOTS[0]}
    assert as_json("impact --state state")["weeks"] == 0
    dialler.dial()
    dialler.plan(options)
    assert set(written().query("group == 'control'")["arm"]) == {SLOTS[1]}
    assert as_json("impact --state state")["weeks"] == 1


@pytest.mark.parametrize("options", ["--attempts 2", "--schedule 3,2,2,2 --budget 800"])
def test_the_verdict_is_withheld_until_the_control_groups_missing_calls_come(options):
    dialler = Dialler()
    dialler.plan(f"--control 0.5 {options}")
    dialler.dial()
    log = dialler.logs[-1]
    is_lost = log["user"].map(groups(written())).eq("control") & (np.arange(len(log)) % 3 == 0)
    log[~is_lost].to_csv("week2.csv", index=False)
    dialler.plan(options)
    found = as_json("impact --state state --report impact.html")
    assert (found["verdict"], found["delivered"]["gain"]) == ("withheld", None)
    assert found["estimate"] is None
    assert "fewer calls in the exports than were planned" in found["warnings"][0]
    assert [row["short"] > 0 for row in found["returned"]] == [True, False]
    for text in (command("impact --state state").stdout, Path("impact.html").read_text()):
        assert "no verdict" in text and "0 short and 0 over, of 1" in text and "points" not in text
    with pytest.warns(bc.Notice, match="withheld"):
        assert bc.impact("state").withheld
    log.to_csv("week2.csv", index=False)
    dialler.plan(options)
    found = as_json("impact --state state")
    assert found["verdict"] != "withheld" and found["delivered"]["gain"] is not None


def test_a_group_with_no_deliveries_has_a_share_of_nought_and_no_ratio():
    dialler = Dialler(200, turnover=0)
    dialler.run(2)
    dialler.plan("--control 0.5")
    dialler.dial()
    log = dialler.logs[-1]
    log["reward"] &= log["user"].map(groups(written())) != "control"
    log.to_csv("week4.csv", index=False)
    dialler.plan()
    found = as_json("impact --state state")
    assert (found["verdict"], found["delivered"]["control"]) == ("gain", 0)
    assert found["calls_per_delivery"]["control"] is found["calls_per_delivery"]["gain"] is None
    assert "none delivered" in command("impact --state state").stdout


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ("--schedule 3,2,2,2", "--lines"),
        ("--schedule 3,2 --budget 600", "--lines"),
        ("--attempts 3", "--capacity"),
    ],
)
def test_limits_keep_the_control_group_in_its_slots_or_say_what_would_do(options, flag):
    dialler, slots = Dialler(), SLOTS[:2]
    options += f" --control 0.3 --control-slots {','.join(slots)} {flag}"
    error = dialler.plan(f"{options} 60", 2).stderr
    enough = int(re.search(rf"{flag} (\d+) would do", error)[1])
    assert "would do" in dialler.plan(f"{options} {enough - 1}", 2).stderr
    dialler.plan(f"{options} {enough}")
    control = written().query("group == 'control'")
    assert set(control["arm"]) == set(slots)
    if "--budget" not in options:
        assert len(control) == written()["attempt"].max() * control["user"].nunique()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"--capacity {SLOTS[0]}=0", "is not among"),
        (f"--schedule 1 --lines {SLOTS[0]}=0", "is not among"),
        (f"--capacity {SLOTS[0]}=1", "would do"),
        (f"--schedule 1 --lines {SLOTS[0]}=1", "would do"),
        ("--schedule 3 --least-gap 90", "no room for all the calls of 2026-01-12"),
    ],
)
def test_a_control_slot_with_no_room_is_refused(options, message):
    result = Dialler(60).plan(f"--control 0.3 --control-slots {SLOTS[0]} {options}", 2)
    assert message in result.stderr and not Path("state").exists()


def test_last_weeks_forecast_and_dialling_open_the_summary():
    dialler = Dialler()
    expected = json.loads(dialler.plan("--json").stdout)["forecast"]["delivered"]["mean"]
    plan = written()
    assert "no interval, because it comes from past rates" in dialler.plan().stdout
    assert expected == pytest.approx(plan["expected"].sum(), rel=1e-4)
    plan.loc[:29, "arm"] = plan["arm"].map(dict(zip(SLOTS, np.roll(SLOTS, 1), strict=True)))
    dialler.dial(plan[:240])
    last = json.loads(dialler.plan("--json").stdout)["last_week"]
    assert (last["as_written"], last["unplanned"], last["calls"]) == (210 / 300, 30, 0.8)
    assert last["delivered"] == dialler.logs[-1]["reward"].sum() / 300
    assert last["forecast"]["delivered"]["mean"] == pytest.approx(expected / 300)
    assert (
        f"against a forecast of about {expected / 300:.1%}."
        in dialler.plan().stdout.splitlines()[0]
    )


def test_before_a_pilot_impact_sizes_one_from_logs_or_the_state():
    dialler = Dialler()
    dialler.run(2, "--attempts 3")
    from_logs = as_json("impact week1.csv week2.csv week3.csv --gain 0.03")
    assert from_logs == as_json("impact --state state --gain 0.03")
    assert not from_logs["pilot"] and from_logs["size"]["log_weeks"] == 3
    result = command("impact --state state --report impact.html")
    assert "300 people are too few" in result.stdout and "was not written" in result.stderr
    assert not Path("impact.html").exists()


def weekly_calls(outcomes, name="calls.csv"):
    """From a string for each user: 1 answered, 0 missed and - not called, week by week."""
    monday = pd.Timestamp("2026-01-05 09:00")
    rows = [
        (user, monday + pd.Timedelta(weeks=week), outcome)
        for user, weeks in outcomes.items()
        for week, outcome in enumerate(weeks)
        if outcome != "-"
    ]
    pd.DataFrame(rows, columns=["user", "time", "reward"]).to_csv(name, index=False)
    return name


def test_at_risk_lists_the_likeliest_first_under_any_rule():
    usual = {f"u{number}": format(number | 0b1001000, "07b") for number in range(64)}
    log = weekly_calls(usual | {"near": "1100000", "gone": "1000000", "fine": "1111111"})
    command(f"plan {log} --policy real --state state")
    found = as_json("at-risk --state state --out risk.csv")
    listed = pd.read_csv("risk.csv").set_index("user")
    assert (listed.index[0], listed.index[-1], found["already"]) == ("near", "gone", 1)
    assert "fine" not in listed.index and len(found["at_risk"]) == len(listed)
    assert as_json("at-risk --state state --in-a-row 5")["already"] == 2
    assert "near" in command("at-risk --state state").stdout


def test_the_long_absent_are_left_out_and_counted_unless_a_roster_lists_them():
    usual = {f"u{number}": "1010101010" for number in range(20)}
    log = weekly_calls(usual | {"left": "11--------", "away": "111-------", "silent": "0" * 10})
    assert "Left out 1 user(s)" in command(f"plan {log} --policy real --state state").stdout
    assert set(written()["user"]) == {*usual, "away", "silent"}
    assert as_json("plan --state state --absent-weeks 0")["planned_users"] == 23
    Path("people.csv").write_text("user\nleft\n")
    assert as_json("plan --state state --roster people.csv")["absent"] == 0
    assert written()["user"].tolist() == ["left"]


def test_without_dates_absence_is_counted_in_plans():
    absent = []
    for week in range(4):
        rows = [f"{user},am,1,{user}{week}" for user in ("ann", "bo")[: 1 if week else 2]]
        Path("calls.csv").write_text("\n".join(["user,arm,reward,call_id", *rows]))
        absent.append(as_json("plan calls.csv --policy real --state s --absent-weeks 2")["absent"])
    assert absent == [0, 0, 1, 1]


def test_explain_gives_a_persons_calls_and_plan_without_a_posterior():
    dialler = Dialler(turnover=0)
    dialler.run(1, "--control 0.5 --attempts 2")
    user = groups(written()).eq("control").idxmax()
    found = as_json(f"explain {user} --state state --plot person.png")
    own = pd.concat(dialler.logs).query("user == @user")
    assert sorted(call["time"] for call in found["calls"]) == sorted(map(str, own["time"]))
    assert [row["arm"] for row in found["plan"]] == written().query("user == @user")["arm"].tolist()
    assert sum(row["answered"] for row in found["rates"]) == own["reward"].sum()
    assert found["phone_off"] is None and Path("person.png").stat().st_size
    assert "in the control group" in command(f"explain {user} --state state").stdout
    assert "neither" in command("explain nobody --state state", 2).stderr


def test_a_calendar_plan_carries_roster_columns_and_keeps_its_limits_after_a_forget():
    dialler = Dialler()
    dialler.plan("--schedule 2,1 --lines 60 --holiday 2026-01-13 --carry District --user-header to")
    plan, people = written(), pd.read_csv("people.csv", index_col="user")
    assert set(plan["date"]) == {"2026-01-12", "2026-01-14"}
    assert plan["District"].tolist() == people.loc[plan["to"], "district"].tolist()
    command(f"plan --state state --forget {plan['to'][0]}")
    assert written().equals(plan[plan["to"] != plan["to"][0]].reset_index(drop=True))
    assert plan["to"][0] not in everything_in("state")


def test_one_file_of_options_serves_the_whole_programme(tmp_path, monkeypatch):
    Dialler()
    options = 'state = "state"\nroster = "people.csv"\npolicy = "real"\ncontrol = 0.2\n'
    Path("programme.toml").write_text(f'{options}out = "plan.csv"\nschedule = [3, 2]\n')
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = command("plan ../week1.csv --config ../programme.toml --start monday --quiet")
    assert result.stdout == ""
    assert set(pd.to_datetime(pd.read_csv("../plan.csv")["date"]).dt.day_of_week) == {0, 1}
    assert as_json("impact --config ../programme.toml")["pilot"]
    assert as_json("at-risk --config ../programme.toml")["people"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan week1.csv --control 0.2", "needs --state"),
        ("plan week1.csv --state new --control 20", "from 0.01 to 0.99"),
        ("plan --state state --control-slots noon", "give --control too"),
        ("plan --state state --control 0.2 --control-slots noon", "'noon' is not among"),
        ("plan --state state --roster people.csv --by village", "no column 'village'"),
        ("plan --state state --roster people.csv --carry arm", "further column"),
        ("plan --state state --budget 500", "needs start"),
        ("plan --state state --start 12/01/2026", "such as 2026-03-02"),
        ("impact week1.csv --gain 2", "0.02 for two points"),
        ("impact --state nowhere", "no saved state"),
        ("at-risk --state state --weeks 30", "from 1 to 8"),
    ],
)
def test_bad_input_is_one_message_and_changes_nothing(arguments, message):
    Dialler(60).plan()
    before = tree()
    result = command(arguments + " --policy real" * arguments.startswith("plan"), 2)
    assert message in result.stderr and not result.stdout
    assert tree() == before


@pytest.mark.slow
def test_the_weekly_report_shows_reach_only_by_named_columns():
    sampler, gate = bc.Gibbs(chains=2, warmup=10, draws=8), bc.Gate(**LAX_GATE)
    bc.save_model("quick.toml", bc.LowRankMixture(rank=2), sampler=sampler, gate=gate)
    programme.calls(0).to_csv("calls.csv", index=False)
    pd.DataFrame({"user": USERS}).to_csv("people.csv", index=False)
    add_to_roster(hiv_status=["reactive", "clear"], district=["upland"] * 20 + ["coast"] * 20)
    for by in ("", "--by district"):
        command(f"plan calls.csv --model quick.toml --roster people.csv --report r.html {by}")
        page = Path("r.html").read_text()
        assert "hiv_status" not in page and ("upland" in page) == bool(by)
