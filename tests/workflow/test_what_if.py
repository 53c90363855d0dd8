from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.storage.programme import command
from tests.workflow.dialler import Dialler, as_json

WEEK = "--schedule 3,2,2,2 --budget 750"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def means(found, name):
    return np.array([each[name]["mean"] for each in found["budgets"]])


def test_larger_budgets_deliver_more_and_nothing_changes():
    Dialler().run(1, WEEK)
    before = files()
    found = as_json("what-if --state state --budget 750,300,500")
    assert files() == before
    assert [each["budget"] for each in found["budgets"]] == [300, 500, 750]
    assert means(found, "calls") == pytest.approx([300, 500, 750], rel=0.01)
    assert (np.diff(means(found, "delivered")) > 0).all()
    assert found["budgets"][0]["delivered"]["low"] is None  # the simple rule knows no interval


def test_the_budget_for_a_share_delivers_that_share_or_none_does():
    Dialler().run(1, WEEK)
    found = as_json("what-if --state state --deliver 0.6")
    assert found["budgets"][0]["budget"] == found["needed"]
    assert means(found, "delivered") == pytest.approx([180], rel=0.01)
    assert as_json("what-if --state state --deliver 0.01")["needed"] == 300
    said = command("what-if --state state --deliver 0.99 --plot budgets.svg").stdout
    assert "No budget delivers 99%" in said and "hardest" in Path("budgets.svg").read_text()


def test_a_sample_stands_for_a_large_programme(monkeypatch):
    Dialler().run(1, WEEK)
    whole = as_json("what-if --state state --budget 300,600")
    monkeypatch.setattr("bayes_collab.workflow.what_if.MOST_PEOPLE", 110)
    sampled = as_json("what-if --state state --budget 300,600")
    for name in ("delivered", "calls"):
        assert means(sampled, name) == pytest.approx(means(whole, name), rel=0.02)


@pytest.mark.parametrize(
    ("planned", "asked", "message"),
    [
        (WEEK, "", "give --budget, --deliver or both"),
        (WEEK, "--budget 2,000", "no separators inside"),
        (WEEK, "--budget 299", "need a budget of 300 or more, not 299"),
        (WEEK, "--deliver 75", "a share"),
        ("--attempts 2", "--budget 500", "needs a calendar"),
    ],
)
def test_what_cannot_be_answered_is_refused(planned, asked, message):
    Dialler().plan(planned)
    assert message in command(f"what-if --state state {asked}", 2).stderr


def test_a_dry_run_writes_nothing_and_forecasts_what_the_real_one_does():
    dialler = Dialler()
    for _ in range(2):  # with no state yet, and with one
        before = files()
        rehearsed = dialler.plan(f"{WEEK} --dry-run").stdout
        assert files() == before and "dry run" in rehearsed
        plan = rehearsed[rehearsed.index("Planned") : rehearsed.index("This was a dry run")]
        assert plan in dialler.plan(WEEK).stdout
        dialler.dial()


@pytest.mark.slow
def test_the_default_forecast_holds_when_each_budget_is_dialled():
    dialler = Dialler(1000, seed=100, statuses=True)
    for _ in range(3):
        dialler.plan(WEEK.replace("750", "2500"))
        dialler.dial()
    start = f"--start {dialler.world.monday.date()} --schedule 3,2,2,2 --roster people.csv"
    command(f"plan week1.csv week2.csv week3.csv week4.csv --state own --out own.csv {start}")
    found = as_json("what-if --state own --budget 1500,2500")
    assert (np.diff(means(found, "hardest_fifth")) > 0).all()
    for each in found["budgets"]:
        assert each["hardest_fifth"]["high"] < each["delivered"]["low"] / 1000
        command(f"plan --state own --budget {each['budget']}")
        (twin := deepcopy(dialler)).dial(pd.read_csv("own.csv"))
        real = {"delivered": twin.logs[-1]["reward"].sum(), "calls": len(twin.logs[-1])}
        for name, count in real.items():  # within twice the 90% interval
            assert abs(count - each[name]["mean"]) < each[name]["high"] - each[name]["low"]
