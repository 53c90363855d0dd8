"""What a prior learnt from an earlier cohort does to regret in the first rounds of `calls`.

python -m benchmarks.learnt_prior [--seeds 5] [--mismatch]
"""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.evaluation import make_problem, simulate
from benchmarks.common import ROOT, mean_and_error, per_seed, print_table

USERS, ROUNDS = 1000, 5
EARLIER_USERS, EARLIER_CALLS, STRENGTH = 250, 35, 100
COLD = "default prior"


def cohorts(seed: int) -> list[np.ndarray]:
    """The new users' rates and the earlier users': different people of one population."""
    return np.split(make_problem("calls", users=2 * USERS, seed=seed).pickup, 2)


@cache
def learnt_model(seed: int) -> bc.HierarchicalMixture:
    """From some of the earlier users, called at random."""
    rates, rng = cohorts(seed)[1], np.random.default_rng([seed, 7])
    user = np.repeat(np.arange(EARLIER_USERS), EARLIER_CALLS)
    arm = rng.integers(rates.shape[1], size=len(user))
    reward = (rng.random(len(user)) < rates[user, arm]).astype(int)
    log = pd.DataFrame({"user": user, "arm": arm, "reward": reward})
    return bc.elicit(range(rates.shape[1]), past=log, strength=STRENGTH, seed=seed).model


def warm(source: Callable[[int], int]) -> Callable[..., bc.ThompsonSampling]:
    return lambda arms, seed: bc.ThompsonSampling(arms, model=learnt_model(source(seed)), seed=seed)


def print_changes(runs: pd.DataFrame) -> None:
    regret, passed = (per_seed(runs, metric)["calls"] for metric in ("regret", "gate_passed"))
    rows = []
    for policy in regret:
        change = 100 * (regret[policy] / regret[COLD] - 1)
        shown = "" if policy == COLD else f"{change.mean():+.0f}% ± {change.sem():.0f}%"
        rows.append([policy, mean_and_error(regret[policy]), shown, f"{passed[policy].mean():.0%}"])
    print_table(["Prior", "Regret", "Change, seed by seed", "Rounds that passed"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--mismatch", action="store_true", help="also learn from the wrong people")
    parser.add_argument("--runs", type=Path, default=ROOT / "benchmarks/runs/learnt_prior")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("a standard error, and another population, need at least 2 seeds")
    policies = {COLD: "thompson", "learnt from the same population": warm(lambda seed: seed)}
    if options.mismatch:
        # Each seed has its own routines, so the next seed's cohort is a misleading guide.
        policies["learnt from another population"] = warm(lambda seed: (seed + 1) % options.seeds)
    problem = {"calls": lambda seed: cohorts(seed)[0]}
    result = simulate(
        problem, policies, seeds=options.seeds, rounds=ROUNDS, folder=options.runs, progress=True
    )
    print_changes(result.runs)


if __name__ == "__main__":
    main()
