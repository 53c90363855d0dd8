"""The weekly command on a large synthetic programme: 14 slots, 30 calls of history a user.

python -m benchmarks.scale FOLDER [--only rival growth full lowrank]

FOLDER takes the generated logs and the plans, about 2 GB. Nothing else should be running.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import bayes_collab as bc
from bayes_collab.cli.fit_options import use_compilation_cache
from bayes_collab.data.counts import Counts
from bayes_collab.evaluation import make_problem
from benchmarks.rivals import VowpalWabbit

SLOTS, HISTORY = 14, 30
GIB = 2**20  # in the kibibytes of ru_maxrss


def weeks(users: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each week's arms and rewards, under random calling."""
    truth, rng = make_problem("calls", users=users).pickup, np.random.default_rng(1)
    while True:
        arms = rng.integers(SLOTS, size=users)
        yield arms, (rng.random(users) < truth[np.arange(users), arms]).astype(np.int8)


def counted(users: int, calls: Iterator[tuple[np.ndarray, np.ndarray]]) -> Counts:
    trials, successes = np.zeros((2, users, SLOTS), np.int32)
    for _, (arms, rewards) in zip(range(HISTORY), calls, strict=False):
        trials[np.arange(users), arms] += 1
        successes[np.arange(users), arms] += rewards
    return Counts(pd.RangeIndex(users), pd.RangeIndex(SLOTS), trials, successes)


def write_logs(folder: Path, users: int) -> None:
    ids = pa.array([f"+91{9_000_000_000 + 7 * user}" for user in range(users)])
    slots, calls = pa.array([f"slot-{slot}" for slot in range(SLOTS)]), weeks(users)
    schema = pa.schema({"user": pa.string(), "slot": pa.string(), "reward": pa.int8()})
    for name, length in (("history", HISTORY), ("week", 1)):
        with pq.ParquetWriter(folder / f"{name}-{users}.parquet", schema) as file:
            for _, (arms, rewards) in zip(range(length), calls, strict=False):
                file.write_table(pa.table([ids, slots.take(arms), rewards], schema=schema))


def command(folder: Path, users: int, log: str, *flags: str) -> None:
    if not (folder / f"week-{users}.parquet").exists():
        apart(write_logs, folder, users)
    arguments = f"plan {log}-{users}.parquet --state state --out plan.csv".split() + list(flags)
    program = [sys.executable, "-c", "from bayes_collab.cli.main import main; main()", *arguments]
    start = time.perf_counter()
    child = subprocess.Popen(program, cwd=folder, stdout=subprocess.PIPE, text=True)
    lines = child.stdout.read().splitlines()
    _, status, usage = os.wait4(child.pid, 0)
    print(
        f"bayes-collab {' '.join(arguments)}",
        *(x for x in lines if "gate" in x),
        lines[-1],
        sep="\n",
    )
    seconds, status = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    print(f"exit {status}, {seconds:.0f} s, {usage.ru_maxrss / GIB:.2f} GiB\n", flush=True)


def apart(function: Any, *arguments: Any) -> None:
    """In a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(function, *arguments).result()


def report(name: str, start: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / GIB
    print(f"{name}: {time.perf_counter() - start:.0f} s, {peak:.2f} GiB", flush=True)


def our_round(users: int) -> None:
    use_compilation_cache()
    policy, calls, everyone = bc.ThompsonSampling(range(SLOTS)), weeks(users), np.arange(users)
    policy.update(counted(users, calls))
    policy.choose([0])
    arms, rewards = next(calls)
    start = time.perf_counter()
    policy.update(pd.DataFrame({"user": everyone, "arm": arms, "reward": rewards}))
    policy.choose(everyone)
    report(f"Our warm round\n{policy.verdict}\n", start)


def rival_round(users: int) -> None:
    """Its cost does not depend on the length of the history, which it never reads again."""
    rival = VowpalWabbit((users, SLOTS), 0)
    rival.propensity = np.full(users, 1 / SLOTS)
    arms, rewards = next(weeks(users))
    start = time.perf_counter()
    rival.learn(arms, rewards)
    rival.choose()
    report("Vowpal Wabbit's round", start)


def low_rank_fit(users: int) -> None:
    use_compilation_cache()
    counts, start = counted(users, weeks(users)), time.perf_counter()
    sampler = bc.SGLD(scheme="alternating", chains=2, warmup=20, draws=20)
    posterior = bc.fit(
        counts, model=bc.LowRankMixture(), sampler=sampler, gate=bc.Gate(extensions=0)
    )
    report(f"{sampler}\n{posterior.verdict}\n", start)


def rival(_: Path) -> None:
    apart(our_round, 1_000_000)
    apart(rival_round, 1_000_000)


def growth(folder: Path) -> None:
    # The first run fills the compile cache, which would otherwise flatter the growth.
    for users in (100_000, 100_000, 1_000_000):
        shutil.rmtree(folder / "state", ignore_errors=True)
        command(folder, users, "history", "--capacity", str(users // 12), "--report", "report.html")


def full(folder: Path) -> None:
    shutil.rmtree(folder / "state", ignore_errors=True)
    command(folder, 3_000_000, "history")
    command(folder, 3_000_000, "week")


def lowrank(_: Path) -> None:
    apart(low_rank_fit, 1_000_000)


def main() -> None:
    parts = {part.__name__: part for part in (rival, growth, full, lowrank)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](options.folder)


if __name__ == "__main__":
    main()
