"""The weekly job as users get it, with no option for the model, the sampler or the gate."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.storage.programme import command
from tests.workflow.dialler import Dialler, as_json

pytestmark = pytest.mark.slow

COVIDAFFECT = Path(__file__).parents[3] / "shared/data/covidaffect_log.csv"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_six_weeks_pass_the_gate_keep_the_budget_and_deliver_what_was_forecast():
    dialler, forecasts = Dialler(400, seed=100, statuses=True), []
    for _ in range(6):
        result = dialler.plan("--schedule 3,2,2,2 --budget 1000 --json", policy="thompson")
        found = json.loads(result.stdout)
        assert found["gate_passed"] and set(pd.read_csv("plan.csv")["source"]) == {"posterior"}
        forecasts.append(found["forecast"]["delivered"]["mean"])
        dialler.dial()
    delivered = [log["reward"].sum() for log in dialler.logs[1:]]
    assert np.mean(delivered) == pytest.approx(np.mean(forecasts), rel=0.03)
    assert np.mean([len(log) for log in dialler.logs[1:]]) == pytest.approx(1000, rel=0.04)
    assert found["gain"]["planned"] > found["gain"]["single"] > found["gain"]["random"]
    calls = dialler.logs[-2].groupby("user").agg(off=("unreachable", "sum"), calls=("arm", "size"))
    users = calls["off"].idxmax(), calls["calls"][calls["off"] == 0].idxmin()
    off = [as_json(f"explain {user} --state state")["phone_off"] for user in users]
    assert 1 > off[0] > 2 * off[1] > 0


@pytest.mark.skipif(not COVIDAFFECT.exists(), reason="the CoVidAffect log is not in ../shared/data")
@pytest.mark.parametrize("sampler", ["", "--sampler nuts", "--sampler sgld"])
def test_a_real_log_becomes_a_calendar_and_a_report(sampler):
    shutil.copy(COVIDAFFECT, "log.csv")
    times = " ".join(f"--slot-time {hour}={hour}:00" for hour in range(7, 23, 3))
    report = "" if sampler else "--report report.html"
    said = command(f"plan log.csv --start 2020-07-06 --schedule 2,1 {times} {sampler} {report}")
    assert "The default model is CallRegression" in said.stdout and "gate: passed" in said.stdout
    assert pd.read_csv("plan.csv")["date"].nunique() == 2
    assert sampler or "Retries" in Path("report.html").read_text()
