"""The cost of a first fit in a new process, and how a fit's cost grows with the arms.

python -m benchmarks.first_fit [--only compiling arms] [--package CHECKOUT] [--arms 50 500]

The data are synthetic, and times are CPU seconds. `--package` times another version.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def measure(case: dict) -> dict:
    """Run in a new process. Nothing heavy is imported before it, so that imports are counted."""
    import numpy as np
    import pandas as pd

    import bayes_collab as bc

    rng, users, arms, calls = np.random.default_rng(0), case["users"], case["arms"], case["calls"]
    odds = rng.normal(0, 0.5, arms) + rng.normal(0, 0.5, (3, arms))[rng.integers(3, size=users)]
    user, arm = rng.integers(users, size=calls), rng.permutation(calls) % arms
    reward = rng.random(calls) < 1 / (1 + np.exp(-odds[user, arm]))
    log = pd.DataFrame({"user": user, "arm": arm, "reward": reward.astype(int)})
    options = {
        "model": getattr(bc, case["model"])(),
        "sampler": getattr(bc, case.get("sampler", "Gibbs"))(),
        "gate": bc.Gate(extensions=case.get("extensions", 0)),
    }
    warnings.simplefilter("ignore", bc.ConvergenceWarning)
    fit, imports = bc.fit, time.process_time()
    if case.get("apart"):  # too short to do much but compile
        short = replace(options["sampler"], chains=1, warmup=0, draws=1)
        fit(log, model=options["model"], sampler=short, gate=bc.Gate(extensions=0))
    start = time.process_time()
    verdict = fit(log, **options).verdict
    found = {"imports": imports, "compiling": start - imports, "fit": time.process_time() - start}
    found["draws"] = verdict.draws
    return found | {"passed": verdict.passed, "ess": verdict.table["ess_bulk"].min()}


def in_new_process(case: dict, package: Path, cache: str) -> dict:
    """With `cache` as the user's cache folder, and none of JAX's settings."""
    usual = {name: x for name, x in os.environ.items() if not name.startswith(("JAX_", "XLA_"))}
    variables = usual | {"PYTHONPATH": str(package), "XDG_CACHE_HOME": cache}
    command = [sys.executable, "-P", __file__, "--case", json.dumps(case)]
    return json.loads(subprocess.check_output(command, env=variables))


def compiling(options: argparse.Namespace) -> list[list]:
    rows = [["Model", "Process", "Imports", "Fit", "In all"]]
    for model in ("HierarchicalMixture", "LowRankMixture"):
        case = {"model": model, "users": 200, "arms": 7, "calls": 3000}
        with tempfile.TemporaryDirectory() as cache:
            for process in ("First", "Later")[: options.processes]:
                found = in_new_process(case, options.package, cache)
                seconds = found["imports"], found["fit"], found["imports"] + found["fit"]
                rows.append([model, process, *(f"{x:.1f}" for x in seconds)])
    return rows


def arms(options: argparse.Namespace) -> list[list]:
    rows = [["Arms", "Compiling", "Fit", "Draws", "Least ESS", "Passed"]]
    for count in options.arms:
        case = {"users": 20, "arms": count, "calls": max(1000, count), "apart": True}
        case |= {name: vars(options)[name] for name in ("model", "sampler", "extensions")}
        with tempfile.TemporaryDirectory() as cache:
            found = in_new_process(case, options.package, cache)
        seconds = [f"{found[part]:.1f}" for part in ("compiling", "fit")]
        rows.append([count, *seconds, found["draws"], round(found["ess"]), found["passed"]])
    return rows


def main() -> None:
    parts = {part.__name__: part for part in (compiling, arms)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--package", type=Path, default=ROOT)
    parser.add_argument("--processes", type=int, choices=(1, 2), default=2)
    parser.add_argument("--arms", type=int, nargs="+", default=[50, 200, 500, 2000])
    parser.add_argument("--model", default="HierarchicalMixture")
    parser.add_argument("--sampler", default="Gibbs")
    parser.add_argument("--extensions", type=int, default=0)
    parser.add_argument("--case", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.case:
        print(json.dumps(measure(options.case)))
        return
    from benchmarks.common import print_table

    for name in options.only:
        header, *rows = parts[name](options)
        print_table(header, rows)


if __name__ == "__main__":
    main()
