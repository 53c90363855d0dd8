"""What `due` gains over the fixed calendar, how long it takes, and how often outages are false.

python -m benchmarks.due [--only PART ...] [--seeds N ...] [--users N] [--world NAME]

All of it is synthetic, and goes through the command with its defaults.
"""

import json
import shlex
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable
from contextlib import chdir
from copy import deepcopy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner

from bayes_collab.cli.main import main
from bayes_collab.evaluation.programme.callers import RIVALS, Limits
from bayes_collab.evaluation.programme.world import SCHEDULE, SLOTS, WORLDS, World
from bayes_collab.history import CallHistory
from bayes_collab.history.outages import new_outages
from benchmarks import big_programme, scale
from benchmarks.common import Cases, Result, mean_and_error, parser_for, print_table

PEOPLE, BUDGET, PAST_WEEKS, WEEKS = 2000, 2.5, 6, 3


def command(arguments: str) -> Result:
    result = CliRunner().invoke(main, [*shlex.split(arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


def played(world: World, listed: Callable[[pd.Timestamp, int], np.ndarray]) -> pd.DataFrame:
    """A week, with two turns in each slot. Its luck does not depend on who is called."""
    waiting, people, parts = np.ones(world.size, bool), world.people.index, []
    for day in range(7):
        world.begin_day()
        for slot, turn in np.ndindex(len(SLOTS) * (day < len(SCHEDULE)), 2):
            at = world.monday + pd.Timedelta(days=day, hours=8 + 2 * slot + turn)
            who = people.get_indexer(listed(at, turn))
            answered, unreachable = world.ring(who := who[waiting[who]], slot)
            waiting[who[answered]] = False
            calls = pd.DataFrame({"user": people[who], "arm": SLOTS[slot], "time": at})
            parts.append(calls.assign(reward=1 * answered))
            if world.programme.statuses:
                parts[-1]["unreachable"] = 1 * unreachable
            if not turn:
                parts[-1].to_csv("results.csv", index=False)
    world.end_week()
    return pd.concat(parts)


def by_calendar(plan: pd.DataFrame, at: pd.Timestamp, turn: int) -> np.ndarray:
    own = plan[(plan["date"] == str(at.date())) & (plan["arm"] == SLOTS[(at.hour - 8) // 2])]
    return own["user"][own.groupby("user").cumcount() == turn].to_numpy()


def by_due(state: str, options: str, at: pd.Timestamp, turn: int) -> np.ndarray:
    if turn:
        return np.zeros(0, int)
    results = "results.csv" * ((at.day_of_week, at.hour) != (0, 8))
    command(f"due {results} --state {state} --at '{at}' --out {state}.csv {options}")
    return pd.read_csv(f"{state}.csv")["user"].to_numpy()


def compared(name: str, seed: int) -> Result:
    """Each week is played three ways from the same plan and luck, and goes on from the last."""
    world, rows = World(WORLDS[name], seed, PEOPLE), []
    rival = RIVALS["best-slots"](world, seed, Limits(BUDGET))
    log = pd.concat(rival.call() for _ in range(PAST_WEEKS))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for _ in range(WEEKS):
            log.to_csv("export.csv", index=False)
            world.people.to_csv("people.csv")
            planned = command(
                f"plan export.csv --state state --roster people.csv --by district --schedule "
                f"3,2,2,2 --start {world.monday.date()} --budget {BUDGET * PEOPLE}"
            )
            shutil.rmtree("fixed", ignore_errors=True)
            Path("fixed.csv").unlink(missing_ok=True)
            shutil.copytree("state", "fixed")
            ways = {
                "the calendar": partial(by_calendar, pd.read_csv("plan.csv")),
                "due --as-planned": partial(by_due, "fixed", "--as-planned"),
                "due": partial(by_due, "state", ""),
            }
            start, people, is_hard = (
                world,
                world.people.index,
                world.ease.argsort().argsort() < PEOPLE / 5,
            )
            for way, listed in ways.items():
                log = played(world := deepcopy(start), listed)
                reached = people.isin(log["user"][log["reward"] == 1])
                figures = {"delivered": reached.mean(), "hardest fifth": reached[is_hard].mean()}
                rows.append({"way": way, "calls": len(log) / PEOPLE, **figures})
                rows[-1]["outages"] = len(planned["outages"])
    return {"weeks": rows}


def gain(options: Namespace) -> None:
    cases, name = Cases(options.runs), options.world
    runs = {
        x: cases.get(f"{name}-{x}", partial(compared, name, x))[0]["weeks"] for x in options.seeds
    }
    weeks = pd.concat({seed: pd.DataFrame(rows) for seed, rows in runs.items()}, names=["seed"])
    means = weeks.groupby(["way", "seed"], sort=False).mean()
    print_table(
        ["Dialled by", "Delivered", "Gain", "Hardest fifth", "Gain", "Calls", "Most calls"],
        [
            [
                way,
                f"{own['delivered'].mean():.3f}",
                mean_and_error((own - means.loc["the calendar"])["delivered"], 3),
                f"{own['hardest fifth'].mean():.3f}",
                mean_and_error((own - means.loc["the calendar"])["hardest fifth"], 3),
                f"{own['calls'].mean():.3f}",
                f"{weeks['calls'][weeks['way'] == way].max():.3f}",
            ]
            for way in weeks["way"].unique()
            for own in [means.loc[way]]
        ],
    )
    print(f"False outages: {weeks['outages'].sum() // 3} in {len(weeks) // 3} weeks")


def alerts(options: Namespace) -> None:
    """Ordinary weeks, each screened by district and by kind of phone as its calls come in."""
    found = []
    for seed, name, caller, people in (
        (seed, name, caller, people)
        for seed in options.seeds
        for name in WORLDS
        for caller, people in (("random", 300), ("best-slots", 1000), ("best-slots", 5000))
    ):
        world, history = World(WORLDS[name], seed, people), CallHistory(SLOTS)
        rival = RIVALS[caller](world, seed, Limits(BUDGET))
        for _ in range(20):
            roster = world.people
            history.add(rival.call())
            found.append([*new_outages(history, roster.reindex(history.counts.users))])
            history.leave_out([*history.outages, *found[-1]])
            for outage in found[-1]:
                print(f"{name}, {caller}, {people} people, seed {seed}: {outage}")
    print(f"{sum(map(bool, found))} of {len(found)} weeks raised an alert")


def speed(options: Namespace) -> None:
    """A week's first two days, after 26 weeks of history. Calls are answered as expected."""
    users, rng = options.users, np.random.default_rng(0)
    folder, start = options.runs / f"speed-{users}", big_programme.thursday(27)
    if not (folder / "plan.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        scale.apart(scale.prepare_week, folder, users, 26)
        limits = f"--budget {scale.BUDGET * users:.0f} --lines {scale.LINES * users:.0f}"
        given = f"{big_programme.READING} --start {start} --schedule 3,2,2,2 --out plan.parquet"
        print(scale.command(folder, f"plan export.csv --state state {given} {limits}"))
    shutil.rmtree(folder / "running", ignore_errors=True)
    shutil.copytree(folder / "state", folder / "running")
    for turn, (day, hour) in enumerate(np.ndindex(2, 7)):
        at, out = f"{start + day} {8 + 2 * hour:02d}:00", folder / "now.csv"
        out.unlink(missing_ok=True)
        took = scale.command(
            folder, f"due {'results.csv' * (turn > 0)} --state running --at '{at}' --out now.csv"
        )
        calls = pd.read_csv(out, usecols=["user", "expected"], dtype={"user": str})
        misses = np.where(rng.random(len(calls)) < 0.3, "unreachable", "no answer")
        status = np.where(rng.random(len(calls)) < calls.pop("expected"), "answered", misses)
        calls.assign(time=f"{at}:30", status=status).to_csv(folder / "results.csv", index=False)
        print(f"{at}: {len(calls):,} calls, {took.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (gain, alerts, speed)}
    parser = parser_for(__doc__, "due", 5, list(parts))
    parser.add_argument("--users", type=int, default=100_000)
    parser.add_argument("--world", choices=list(WORLDS), default="programme")
    arguments = parser.parse_args()
    for part in arguments.only:
        parts[part](arguments)
