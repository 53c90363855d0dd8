"""The weekly command, and a policy's round, on large synthetic programmes with 14 slots.

python -m benchmarks.scale FOLDER [--only PART ...] [--users N] [--weeks N ...]

`week` times the command on a dated state that holds each number of `--weeks`. It can be stopped
and run again, and then goes on from the state in FOLDER. `history` only builds that state.
`rival`, `growth` and `machines` have no dates, and 30 calls of history a user. Nothing else should
be running.
"""

import argparse
import json
import os
import re
import resource
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import trange

import bayes_collab as bc
from bayes_collab.cli.fit_options import use_compilation_cache
from bayes_collab.cli.main import GATE_FAILED
from bayes_collab.data.counts import Counts
from bayes_collab.evaluation import make_problem
from bayes_collab.history import CallHistory
from bayes_collab.storage import folder as folders
from bayes_collab.storage.programme import Programme
from bayes_collab.storage.state import SavedState, read_state, write_state
from benchmarks import big_programme
from benchmarks.rivals import VowpalWabbit

SLOTS, HISTORY = 14, 30
BUDGET, LINES = 3.5, 0.3  # for each user. Both bind
EVERYONE = slice(None)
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


def write_log(path: Path, users: int, rows: slice = EVERYONE) -> None:
    ids = pa.array([f"+91{9_000_000_000 + 7 * user}" for user in range(users)])
    slots = pa.array([f"slot-{slot}" for slot in range(SLOTS)])
    schema = pa.schema({"user": pa.string(), "slot": pa.string(), "reward": pa.int8()})
    with pq.ParquetWriter(path, schema) as file:
        for arms, rewards in islice(weeks(users), HISTORY):
            file.write_table(pa.table([ids, slots.take(arms), rewards], schema=schema)[rows])


def command(folder: Path, arguments: str) -> str:
    """Run `bayes-collab` in the folder, and say what it did and what that took."""
    program = [sys.executable, "-c", "from bayes_collab.cli.main import main; main()"]
    start = time.perf_counter()
    child = subprocess.Popen(
        [*program, *shlex.split(arguments)], cwd=folder, stdout=PIPE, text=True
    )
    lines = child.stdout.read().splitlines()
    _, status, usage = os.wait4(child.pid, 0)
    seconds, status = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if status not in (0, GATE_FAILED):
        sys.exit(f"bayes-collab {arguments}\nexit {status}")
    said = [line for line in lines if re.match("Read|The state|Planned|Seconds|.*gate", line)]
    cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / GIB
    took = f"exit {status}, {seconds:.0f} s, {cpu:.0f} CPU s, {peak:.2f} GiB"
    return "\n".join([f"bayes-collab {arguments}", *said, took, ""])


def apart(function: Any, *arguments: Any) -> Any:
    """In a fresh process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def prepare_week(folder: Path, users: int, week: int) -> None:
    """Bring the state up to the week before this one, and write this one's export."""
    programme, path = big_programme.BigProgramme(users), folder / "state"
    with folders.locked(path):
        if folders.commit_id(path):
            state = read_state(path)
        else:
            policy = bc.ThompsonSampling(big_programme.SLOTS.labels)
            policy.observe(CallHistory([], slots=big_programme.SLOTS))
            state = SavedState(policy.history, policy, Programme())
        held = state.history
        if held.exports_added > week:
            sys.exit(f"{path} is past week {week}. Give later --weeks, or another folder")
        for number in trange(held.exports_added + 1, week, desc="history", disable=None):
            programme.add_week(held, number)
            if number % 8 == 0 or number == week - 1:  # a stopped run then loses little
                held.ordered()
                write_state(path, state)
    programme.write_week(folder / "export.csv", week)


def report(name: str, start: float) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / GIB
    print(f"{name}: {time.perf_counter() - start:.0f} s, {peak:.2f} GiB", flush=True)


def our_round(users: int, settings: dict[str, Any]) -> None:
    use_compilation_cache()
    policy, calls, everyone = (
        bc.ThompsonSampling(range(SLOTS), **settings),
        weeks(users),
        np.arange(users),
    )
    policy.update(counted(users, calls))
    policy.choose([0])
    arms, rewards = next(calls)
    start = time.perf_counter()
    policy.update(pd.DataFrame({"user": everyone, "arm": arms, "reward": rewards}))
    policy.choose(everyone)
    report(f"Our warm round {settings}\n{policy.verdict}\n", start)


def rival_round(users: int) -> None:
    """Its cost does not depend on the length of the history, which it never reads again."""
    rival = VowpalWabbit((users, SLOTS), 0)
    rival.propensity = np.full(users, 1 / SLOTS)
    arms, rewards = next(weeks(users))
    start = time.perf_counter()
    rival.learn(arms, rewards)
    rival.choose()
    report("Vowpal Wabbit's round", start)


def history(options: argparse.Namespace) -> None:
    """Only build the state that `week` starts from. That needs no idle machine."""
    folder = options.folder / f"week-{options.users}"
    apart(prepare_week, folder, options.users, min(options.weeks))


def week(options: argparse.Namespace) -> None:
    """Two runs for each length of history. The first leaves the chains, the compiled code and the
    plan to review that any real week would find, and the second is the result.
    """
    users, folder = options.users, options.folder / f"week-{options.users}"
    folder.mkdir(exist_ok=True)
    results = folder / "results.json"
    done = json.loads(results.read_text()) if results.exists() else {}
    for held in sorted(options.weeks):
        for number, title in ((held, "To warm up"), (held + 1, f"With {held} weeks of history")):
            if str(number) not in done:
                apart(prepare_week, folder, users, number)
                done[str(number)] = command(
                    folder,
                    f"plan export.csv --state state {big_programme.READING} "
                    f"--start {big_programme.thursday(number + 1)} --schedule 3,2,2,2 "
                    f"--budget {BUDGET * users:.0f} --lines {LINES * users:.0f} {options.flags}",
                )
                size = sum(file.stat().st_size for file in (folder / "state").rglob("*"))
                done[str(number)] += f"The state takes {size / 1e9:.2f} GB\n"
                results.write_text(json.dumps(done))
            print(f"{title}:\n{done[str(number)]}", flush=True)


def rival(_: argparse.Namespace) -> None:
    apart(our_round, 1_000_000, {})
    apart(our_round, 1_000_000, {"model": bc.LowRankMixture(), "sampler": bc.SGLD()})
    apart(rival_round, 1_000_000)


def growth(options: argparse.Namespace) -> None:
    # The first run fills the compile cache, which would otherwise flatter the growth.
    for users in (100_000, 100_000, 1_000_000):
        shutil.rmtree(options.folder / "state", ignore_errors=True)
        (options.folder / "plan.csv").unlink(missing_ok=True)
        if not (log := options.folder / f"history-{users}.parquet").exists():
            apart(write_log, log, users)
        flags = f"--state state --capacity {users // 12} --report report.html {options.flags}"
        print(command(options.folder, f"plan {log.name} {flags}"), flush=True)


def machines(options: argparse.Namespace) -> None:
    """A first run on one process, and on two that meet on loopback with half the users each."""
    folder, half = options.folder, options.users // 2
    for name, rows in {"all": EVERYONE, "0": slice(half), "1": slice(half, None)}.items():
        shutil.rmtree(folder / f"state-{name}", ignore_errors=True)
        (folder / f"plan-{name}.csv").unlink(missing_ok=True)
        if not (log := folder / f"share-{name}.parquet").exists():
            apart(write_log, log, options.users, rows)
    job = "plan share-{0}.parquet --state state-{0} --out plan-{0}.csv "
    print(command(folder, job.format("all")), flush=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        job += f"--own-users --coordinator 127.0.0.1:{free.getsockname()[1]} --processes 2 "
    with ThreadPoolExecutor() as pool:
        jobs = [f"{job.format(number)} --process-id {number}" for number in range(2)]
        print(*pool.map(partial(command, folder), jobs), sep="\n", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (history, week, rival, growth, machines)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts)[1:])
    parser.add_argument("--users", type=int, default=3_000_000, help="for `week` and `machines`")
    parser.add_argument("--weeks", type=int, nargs="+", default=[26, 72], help="of history")
    parser.add_argument("--flags", default="", help="further options for the command")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
