"""The call model's accuracy under a fixed rota, its speed, and the default on dated weekly rounds.

python -m benchmarks.call_model [--only rota speed dated] [--data FOLDER]

All use the default model, sampler and gate. `speed` needs an idle machine, and `dated` the folder
of the real matrices.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.evaluation import simulate
from bayes_collab.evaluation.programme.world import ATTEMPT_DAYS, SLOTS, Programme, World
from benchmarks.common import REAL, Cases, Result, parser_for, per_seed, print_table
from benchmarks.regret import SYNTHETIC

WEEKS, ON_ROTA = 12, 0.8
COMMAND = "from bayes_collab.cli.main import main; main()"
FIT = "import pandas as pd, bayes_collab as bc; print(bc.fit(pd.read_parquet('log.parquet')))"


def on_a_rota(users: int, seed: int) -> tuple[pd.DataFrame, World]:
    """In most weeks a person's first call is in the earliest slot, and retries in later ones."""
    world, rng, weeks = World(Programme(), seed, users), np.random.default_rng(seed), []
    for _ in range(WEEKS):
        shape = (users, len(ATTEMPT_DAYS))
        rota = rng.integers(1, len(SLOTS), shape) * (np.arange(shape[1]) > 0)
        is_kept = rng.random((users, 1)) < ON_ROTA
        weeks.append(world.dial(np.where(is_kept, rota, rng.integers(len(SLOTS), size=shape))))
    return pd.concat(weeks, ignore_index=True), world


def rota_errors(users: int, seed: int) -> Result:
    log, world = on_a_rota(users, seed)
    policy = bc.ThompsonSampling(SLOTS, seed=seed)
    policy.update(log)
    truth = world.first_call_chances
    some = truth.sample(min(users, 2000), random_state=seed)
    plan = policy.choose(some.index)
    post = policy.posterior
    low, high = post.interval(users=some.index)
    first = some.to_numpy()[np.arange(len(some)), some.columns.get_indexer(plan["arm"])]
    return {
        "worst slot's error": (post.arm_summary()["mean"] - truth.mean()).abs().max(),
        "first calls' lead": first.mean() - some.mean().max(),
        "coverage": ((low <= some) & (some <= high)).mean(axis=None),
        "passed": float(post.verdict.passed),
    }


def rota(options: argparse.Namespace) -> None:
    cases, rows = Cases(options.runs), []
    for users in options.users:
        for seed in options.seeds:
            (found,) = cases.get(f"rota-{users}-{seed}", lambda u=users, s=seed: rota_errors(u, s))
            rows.append([f"{users:,}", seed, *(f"{value:.3f}" for value in found.values())])
    print_table(["People", "Seed", *found], rows)


def speed(_: argparse.Namespace) -> None:
    """Each job runs twice in a new process: with no compiled code on disk, and then with it."""
    log, world = on_a_rota(1000, 0)
    week = f"--start {world.monday.date()} --schedule 3,2,2,2 --budget 2500"
    jobs = {
        "A fit to 50,000 calls": [FIT],
        f"`plan` for 1,000 people, after {WEEKS} weeks": [COMMAND, *f"plan log.csv {week}".split()],
        "`demo`": [COMMAND, "demo"],
    }
    rows = []
    for name, job in jobs.items():
        with TemporaryDirectory() as folder:
            log.to_csv(Path(folder, "log.csv"), index=False)
            on_a_rota(1100, 0)[0][:50_000].to_parquet(Path(folder, "log.parquet"))
            environment = os.environ | {"XDG_CACHE_HOME": folder}
            for cache in ("empty", "filled"):
                wall, cpu = (
                    time.perf_counter(),
                    sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
                )
                command = [sys.executable, "-c", *job]
                subprocess.run(
                    command, cwd=folder, env=environment, check=True, capture_output=True
                )
                cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
                rows.append([name, cache, f"{time.perf_counter() - wall:.1f}", f"{cpu:.1f}"])
    print_table(["Job", "Cache", "Seconds", "CPU seconds"], rows)


class WithWeeklyDates(bc.ThompsonSampling):
    def update(self, log: pd.DataFrame, **options: object) -> None:
        monday = pd.Timestamp("2020-01-06 09:00") + pd.Timedelta(weeks=self.history.exports_added)
        super().update(
            log.assign(time=monday + pd.to_timedelta(log["arm"].astype("category").cat.codes, "h")),
            **options,
        )


def dated(options: argparse.Namespace) -> None:
    problems = {name: name for name in SYNTHETIC}
    problems |= {name: options.data / f"{name}_matrix.csv" for name in REAL}
    problems = {name: problems[name] for name in options.problems}
    policies = {"undated": bc.ThompsonSampling, "dated": WithWeeklyDates}
    runs = simulate(problems, policies, seeds=options.seeds, folder=options.runs / "dated").runs
    regrets = per_seed(runs, "regret").mean().unstack()
    print_table(["Problem", *regrets], regrets.round(1).reset_index().to_numpy())


def main() -> None:
    parts = {part.__name__: part for part in (rota, speed, dated)}
    parser = parser_for(__doc__, "call_model", 3, list(parts))
    parser.add_argument("--users", type=int, nargs="+", default=[1000, 20_000, 200_000])
    parser.add_argument("--problems", nargs="+", default=[*SYNTHETIC, *REAL])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
