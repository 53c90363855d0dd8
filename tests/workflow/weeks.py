"""A small programme whose ids are like M7, with a clock that the tests set."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_collab.workflow import timing
from tests.storage.programme import command, tree

IDS = [f"M{number}" for number in range(12)]
PHONES = [f"+9198765432{number:02d}" for number in range(12)]
SLOTS = "--slot-edges 8,12,16,20"


def set_clock(monkeypatch, moment):
    """To this time in UTC, which is also the machine's zone."""

    class Frozen(datetime):
        @classmethod
        def now(cls, tz=None):
            return pd.Timestamp(moment, tz="UTC").tz_convert(tz).to_pydatetime()

    monkeypatch.setattr(timing, "datetime", Frozen)


def export(monday, users=IDS, offset=""):
    """A call to each user on each of four days, of which the last is at 17:00."""
    days = pd.date_range(monday, periods=4).strftime("%Y-%m-%d")
    times = [f"{day} {hour:02d}:00{offset}" for day, hour in zip(days, (9, 13, 9, 17), strict=True)]
    log = pd.DataFrame({"user": np.repeat(users, 4), "time": times * len(users)})
    log["reward"] = np.random.default_rng(0).integers(2, size=len(log))
    log.to_csv(f"{monday}.csv", index=False)
    return f"{monday}.csv"


def roster(users=IDS, **columns):
    pd.DataFrame({"user": users, **columns}).to_csv("roster.csv", index=False)
    return "--roster roster.csv"


def plan(arguments=""):
    return json.loads(command(f"plan {arguments} --policy real --state state --json").stdout)


def refusal(arguments):
    before = tree()
    message = command(f"plan --policy real --state state {arguments}", status=2).stderr
    assert tree() == before
    return message


def written(path="plan.csv"):
    return pd.read_csv(path, dtype=str)


def planned():
    return written()["user"].unique().tolist()


def saved(name, text):
    Path(name).write_text(text)
    return name
