"""Agreement and speed of the samplers on LowRankMixture: 1,000 users, 20 arms, 35,000 pulls.

python -m benchmarks.samplers [--only agreement adaptive cores] [--runs FOLDER]

The data are synthetic: `mixture` called at random or, for `adaptive`, by the shrunk Beta rule.
Each sampler runs in a new process with no cache. Its result is kept in FOLDER, and is not measured
again until its file is deleted. `cores` needs an idle machine.
"""

import argparse
import os
import pickle
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import jax
import numpy as np

import bayes_collab as bc
from bayes_collab.cli.fit_options import use_compilation_cache
from bayes_collab.data.counts import Counts
from bayes_collab.evaluation import simulate
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.monitoring import monitored_cells
from bayes_collab.policies.baselines import ShrunkBeta, Uniform
from benchmarks.common import ROOT, print_table
from benchmarks.rival_samplers import DRAWS, RIVALS

MODEL = bc.LowRankMixture(rank=4)
TURNS = 5
LONG, SHORT = f"{DRAWS} draws, with compiling", "Defaults, compiled"
SAMPLERS = {
    "Gibbs": bc.Gibbs(),
    "SGLD, full": bc.SGLD(),
    "SGLD, alternating": bc.SGLD(scheme="alternating"),
}


def history(is_random: bool = True) -> Counts:
    policy = (Uniform if is_random else ShrunkBeta)(range(20))
    simulate("mixture", {"history": lambda *_: policy}, seeds=1)
    return policy.counts


def timed(
    counts: Counts, clock: Callable[[], float] = time.process_time, **options: object
) -> tuple[bc.Posterior, float]:
    start = clock()
    return bc.fit(counts, **options), clock() - start


def measure(name: str, counts: Counts) -> dict[str, tuple]:
    """By run: the cells' means and sds, the 5th percentile of their bulk ESS, and CPU seconds."""
    jax.config.update("jax_enable_compilation_cache", False)
    if name in RIVALS:
        start = time.process_time()
        theta = RIVALS[name](MODEL, counts)
        seconds = time.process_time() - start
        rows, arms = monitored_cells(counts.trials.shape, np.random.default_rng(0))
        ess = np.quantile(arviz_bridge.ess(theta[:, :, rows, arms], "bulk"), 0.05)
        return {LONG: (theta.mean((0, 1), float), theta.std((0, 1), float), ess, seconds)}
    found = {}
    for length, sampler in {
        LONG: replace(SAMPLERS[name], draws=DRAWS),
        SHORT: SAMPLERS[name],
    }.items():
        posterior, seconds = timed(counts, model=MODEL, sampler=sampler)
        ess = posterior.verdict.table.query("kind == 'cell'")["ess_bulk"].quantile(0.05)
        found[length] = posterior.mean().to_numpy(), posterior.sd().to_numpy(), ess, seconds
    return found


def agreement(folder: Path, is_random: bool = True) -> None:
    """Speed is from a first fit as long as the stock one, so that all count compiling alike."""
    counts, results = history(is_random), {}
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*RIVALS, *SAMPLERS):
        if not (path := folder / f"{name}.pickle").exists():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                path.write_bytes(pickle.dumps(process.submit(measure, name, counts).result()))
        results[name] = pickle.loads(path.read_bytes())
    stock_mean, stock_sd, stock_ess, stock_seconds = results["Stock NumPyro NUTS"][LONG]

    def figures(mean: np.ndarray, sd: np.ndarray, ess: float, seconds: float) -> list[str]:
        error, spread = ((mean - stock_mean) ** 2).mean() ** 0.5, np.median(sd / stock_sd)
        speed = ess / seconds * stock_seconds / stock_ess
        return f"{error:.4f} {spread:.3f} {ess:,.0f} {seconds:.1f} {speed:.1f}".split()

    rows = [[name, x, *figures(*runs[x])] for name, runs in results.items() for x in runs]
    print_table(["Sampler", "Run", "RMS error", "Sd ratio", "ESS", "Seconds", "x stock"], rows)


def cores() -> None:
    """A process for each count of cores, as XLA sizes its threads once.

    They take turns, so that a shared machine's changes of speed fall on both alike.
    """
    allowed, counts, rows = sorted(os.sched_getaffinity(0)), history(), []
    pinned = partial(ProcessPoolExecutor, 1, get_context("spawn"), os.sched_setaffinity)
    with pinned((0, allowed[:1])) as one, pinned((0, allowed[:2])) as two:
        for name in ("Gibbs", "SGLD, full"):
            turns = [
                [pool.submit(wall_seconds, name, counts).result() for pool in (one, two)]
                for _ in range(1 + TURNS)
            ]
            slow, fast = np.median(turns[1:], axis=0)  # the first turn compiles
            rows.append([name, *(f"{x:.2f}" for x in (slow[0], fast[0], *(slow / fast)))])
    print_table(["Sampler", "One core, s", "Two, s", "Speed-up", "With the gate"], rows)


def wall_seconds(name: str, counts: Counts) -> tuple[float, float]:
    """Of a fit, without and with the gate, for which ArviZ uses one core."""
    use_compilation_cache()
    checks = []

    class TimedGate(bc.Gate):
        def check(self, *arguments: Any, **options: Any) -> bc.Verdict:
            start = time.perf_counter()
            verdict = super().check(*arguments, **options)
            checks.append(time.perf_counter() - start)
            return verdict

    sampler, gate = replace(SAMPLERS[name], draws=DRAWS), TimedGate(extensions=0)
    _, seconds = timed(counts, time.perf_counter, model=MODEL, sampler=sampler, gate=gate)
    return seconds - sum(checks), seconds


def main() -> None:
    parts = {
        "agreement": lambda folder: agreement(folder / "random"),
        "adaptive": lambda folder: agreement(folder / "adaptive", is_random=False),
        "cores": lambda _: cores(),
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=Path, default=ROOT / "benchmarks" / "runs" / "samplers")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.runs)


if __name__ == "__main__":
    main()
