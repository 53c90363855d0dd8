import numpy as np
import pandas as pd
import pytest

import bayes_collab as bc
from bayes_collab.evaluation.programme.world import SLOTS, WORLDS, World
from bayes_collab.history import CallHistory
from bayes_collab.history.outages import new_outages
from bayes_collab.storage.state import read_state
from tests.storage.programme import command
from tests.workflow.dialler import Dialler, as_json, named


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weeks_of(world, weeks, is_down=lambda log, district: False):
    """Random slots. A call during an outage fails, and the person's later calls go ahead."""
    rng, ring, logs = np.random.default_rng(world.size), world.ring, []
    for _ in range(weeks):
        begun, monday = [], world.monday
        world.begin_day = lambda begun=begun: begun.append(World.begin_day(world))

        def failing(who, slot, begun=begun, monday=monday):
            time = monday + pd.to_timedelta(24 * (len(begun) - 1) + 8 + 2 * slot, "h")
            down = is_down(time, world.people["district"].to_numpy()[who])
            answered, unreachable = ring(who, slot)
            return answered & ~np.asarray(down), unreachable | down

        world.ring = failing
        logs.append(world.dial(rng.integers(7, size=(world.size, 9))))
    return logs


def outages_in(world, logs):
    history = CallHistory(SLOTS)
    history.add(pd.concat(logs))
    return list(new_outages(history, world.people[["district"]].reindex(history.counts.users)))


def on(time, first, last=None):
    return (time.normalize() >= first) & (time.normalize() <= (last or first))


TUESDAY = "2026-01-20"
OUTAGES = {
    "a day": (lambda time, _: on(time, TUESDAY), None, [TUESDAY], []),
    "a district's week": (
        lambda time, district: (time >= "2026-01-19") & (district == "d2"),
        "district d2",
        ["2026-01-19", TUESDAY, "2026-01-21", "2026-01-22"],
        [],
    ),
    "a morning": (
        lambda time, _: on(time, "2026-01-19") & (time.hour < 12),
        None,
        ["2026-01-19"],
        SLOTS[:2],
    ),
    "a slot on each day": (
        lambda time, _: (time >= "2026-01-19") & (time.hour == 12),
        None,
        ["2026-01-19", TUESDAY, "2026-01-21", "2026-01-22"],
        [SLOTS[2]],
    ),
}


@pytest.mark.parametrize("kind", OUTAGES)
def test_an_outage_is_found_with_its_days_slots_and_group(kind):
    is_down, *where = OUTAGES[kind]
    world = World(WORLDS["programme"], 1, 2000)
    (found,) = outages_in(world, weeks_of(world, 3, is_down))
    assert [found.group, found.days, found.slots] == where
    assert found.answered == 0 and found.expected > 20


def test_an_outage_in_the_very_first_export_is_found():
    world = World(WORLDS["programme"], 2, 1000)
    (found,) = outages_in(world, weeks_of(world, 1, lambda time, _: on(time, "2026-01-06")))
    assert (found.group, found.days) == (None, ["2026-01-06"])


@pytest.mark.parametrize("name", WORLDS)
def test_ordinary_weeks_raise_no_alert(name):
    for seed, people in enumerate([100, 400, 3000]):
        world = World(WORLDS[name], seed, people)
        logs = weeks_of(world, 5)
        assert not outages_in(world, logs[:1]) and not outages_in(world, logs)


@pytest.mark.parametrize("lasting", ["slot", "district", "weekday"])
def test_a_slot_group_or_weekday_that_is_always_poor_is_no_outage(lasting):
    rng, world = np.random.default_rng(0), World(WORLDS["programme"], 3, 3000)

    def is_down(time, district):
        kinds = {"slot": time.hour == 8, "district": district == "d1"}
        return kinds.get(lasting, time.day_of_week == 1) & (rng.random(len(time)) < 0.85)

    assert not outages_in(world, weeks_of(world, 4, is_down))


def test_the_weekly_job_warns_leaves_the_calls_out_and_lists_them():
    dialler = Dialler(1200)
    dialler.run(2, "--attempts 3 --by district")
    before = as_json("at-risk --state state --min-chance 0")["at_risk"]
    before = pd.DataFrame(before).set_index("user")
    dialler.dial()
    people, log = pd.read_csv("people.csv", index_col="user"), dialler.logs[-1]
    is_out = log["user"].map(people["district"]) == "d3"
    log.assign(reward=log["reward"] * ~is_out).to_csv("week4.csv", index=False)
    (warning,) = [
        x
        for x in as_json("plan week4.csv --state state --roster people.csv --by district")[
            "warnings"
        ]
        if "outage" in x
    ]
    assert "district d3" in warning and "2026-01-26, 2026-01-27, 2026-01-28" in warning

    everything = sum(map(len, dialler.logs))
    facts = as_json("state --state state")
    assert facts["calls"] == everything - is_out.sum() == len(bc.load("state").history.ordered())
    assert [(x["group"], x["calls"]) for x in facts["outages"]] == [("district d3", is_out.sum())]
    assert "district d3" in command("state --state state").stdout
    after = pd.DataFrame(as_json("at-risk --state state --min-chance 0")["at_risk"]).set_index(
        "user"
    )
    hit = before.index.intersection(after.index).intersection(log["user"][is_out])
    assert len(hit) > 100 and after["missed"][hit].equals(before["missed"][hit])

    # They stay out when someone is forgotten, and come back for good when it is dismissed.
    gone = sum((each["user"] == hit[0]).sum() for each in dialler.logs)
    command(f"plan --state state --forget {hit[0]}")
    left = is_out.sum() - (log["user"] == hit[0]).sum()
    assert read_state("state").history.counts.trials.sum() == everything - gone - left
    assert as_json("state --state state --dismiss-outage 1")["calls"] == everything - gone
    assert not as_json("plan --state state --roster people.csv --by district")["outages"]
    assert "none is number 2" in command("state --state state --dismiss-outage 2", 2).stderr
    assert not as_json("state --state state --drop week4.csv")["outages"]


def two_districts(days=6, people=400):
    """Everyone is called twice a day. On the fifth morning, nobody in the north answers."""
    log = pd.MultiIndex.from_product(
        [pd.date_range("2026-01-05", periods=days), [9, 15], range(people)],
        names=["day", "hour", "person"],
    ).to_frame(index=False)
    log["user"], log["district"] = named(log["person"]), np.take(["N", "S"], log["person"] % 2)
    log["time"] = log["day"] + pd.to_timedelta(log["hour"], "h")
    log["is_out"] = (log["time"] == "2026-01-09 09:00") & (log["district"] == "N")
    log["reward"] = (np.random.default_rng(0).random(len(log)) < 0.5) & ~log["is_out"]
    log[["user", "district"]].drop_duplicates().to_csv("people.csv", index=False)
    return log


def plan(log=None, name="", options="--by district"):
    if log is not None:
        log[["user", "time", "reward"]].to_csv(name, index=False)
    return as_json(f"plan {name} --state state --policy real --roster people.csv {options}")


def test_an_outages_results_that_come_late_are_left_out_too():
    log = two_districts()
    is_late = (log["day"] == "2026-01-09") & (log["person"] < 20)
    plan(log[~is_late], "first.csv")
    facts = plan(log[is_late], "late.csv")
    assert facts["calls"] == len(log) - 200
    (outage,) = as_json("state --state state")["outages"]
    assert (outage["calls"], outage["answered"]) == (200, 0)
    assert outage["expected"] == pytest.approx(100, abs=10)
    assert not plan()["outages"]


def test_an_outage_is_found_again_in_the_export_that_is_left_after_a_drop():
    log = two_districts()
    log["reward"] &= (is_up := log["day"] != "2026-01-09")
    plan(log[log["day"] < "2026-01-10"], "first.csv", "")
    plan(log, "whole.csv", "")
    command("state --state state --drop first.csv")
    assert plan(options="")["calls"] == is_up.sum()


def test_a_new_plan_in_midweek_looks_for_outages_in_the_results_that_due_took():
    log = two_districts()
    log["reward"] &= (is_up := log["day"] != "2026-01-10")
    plan(log[is_up], "first.csv", "--start 2026-01-10 --schedule 1,1,1,1")
    log.loc[~is_up, ["user", "time", "reward"]].to_csv("results.csv", index=False)
    command("due results.csv --state state --at '2026-01-10 18:00' --out now.csv")
    facts = plan(options="--start 2026-01-11")
    assert len(facts["outages"]) == 1 and facts["calls"] == is_up.sum()


def test_later_calls_do_not_take_a_forgotten_persons_place_in_an_outage():
    log = two_districts(days=5)
    log["reward"] &= (is_up := log["day"] != "2026-01-09")
    plan(log, "first.csv", "")
    before = plan(options="--forget m00398 --forget m00399")["calls"]
    assert before == is_up.sum() - 16
    later = log[:5].assign(time=pd.Timestamp("2026-01-10 09:00"))
    assert plan(later, "later.csv", "")["calls"] == before + 5
