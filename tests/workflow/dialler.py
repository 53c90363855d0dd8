"""A dialler for the synthetic programme, which takes the command's plans and writes its exports."""

import json

import numpy as np
import pandas as pd

from bayes_collab.evaluation.programme.world import ATTEMPT_DAYS, SLOTS, Programme, World
from tests.storage.programme import command


class Dialler:
    """It works in the current folder, and keeps every plan and export."""

    def __init__(self, people=300, seed=0, statuses=False, **constants):
        self.world = World(Programme(statuses=statuses, **constants), seed, people)
        self.plans, self.logs, self.rng = [], [], np.random.default_rng(seed)
        self._export(self.rng.integers(len(SLOTS), size=(people, len(ATTEMPT_DAYS))))

    def plan(self, options="", status=0, policy="real"):
        """Plan the coming week from the latest export, and return the result of the command."""
        start = f"--start {self.world.monday.date()}" * ("--schedule" in options)
        fixed = f"--policy {policy} --state state --roster people.csv"
        return command(f"plan week{len(self.logs)}.csv {fixed} {start} {options}", status)

    def dial(self, plan=None):
        plan = written() if plan is None else plan
        if "date" in plan:
            day = (pd.to_datetime(plan["date"]) - self.world.monday).dt.days
            column = np.searchsorted(ATTEMPT_DAYS, day) + plan.groupby(["user", day]).cumcount()
        else:
            column = np.array([0, 3, 5, 7])[plan["attempt"] - 1]  # one attempt a day
        slots = np.full((self.world.size, len(ATTEMPT_DAYS)), -1)
        rows = self.world.people.index.get_indexer(plan["user"].str[1:].astype(int))
        slots[rows, column] = pd.Index(SLOTS).get_indexer(plan["arm"])
        self.plans.append(plan)
        self._export(slots)

    def run(self, weeks, options=""):
        for _ in range(weeks):
            self.plan(options)
            self.dial()
        return self.plan(options)

    def _export(self, slots):
        log = self.world.dial(slots)
        self.logs.append(log.assign(user=named(log["user"])))
        self.logs[-1].to_csv(f"week{len(self.logs)}.csv", index=False)
        people = self.world.people
        people.set_axis(pd.Index(named(people.index), name="user")).to_csv("people.csv")


def named(numbers):
    return [f"m{number:05d}" for number in numbers]


def written():
    return pd.read_csv("plan.csv")


def as_json(arguments, status=0):
    return json.loads(command(f"{arguments} --json", status).stdout)
