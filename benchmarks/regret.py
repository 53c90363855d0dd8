"""Our defaults against every rival. Needs the `rivals` extra, unless --no-libraries is given.

python -m benchmarks.regret DATA_FOLDER [--only table away textbook] [--quick]

--quick swaps our default sampler and gate for one short chain and no gate, at a twentieth of the
cost. It shows what the model and the exploration earn, and says nothing of convergence.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.evaluation import simulate
from bayes_collab.reports.curves import plot_regret
from benchmarks.common import (
    IMAGES,
    REAL,
    NoGate,
    mean_and_error,
    parser_for,
    per_seed,
    print_table,
    ratio,
)
from benchmarks.rivals import LIBRARIES, RULES

OURS = "bayes_collab"
SYNTHETIC = ("lowrank", "cluster", "mixture", "calls")
AWAY = {
    "All users alike": {"problems": "alike"},
    "Users share nothing": {"problems": "unrelated"},
    "`calls`, 10,000 users": {"problems": "calls", "users": 10_000},
    "`calls`, 150 rounds": {"problems": "calls", "rounds": 150},
}


QUICK = {"sampler": bc.Gibbs(chains=1, warmup=50, draws=24), "gate": NoGate()}


def ours(options: argparse.Namespace) -> dict[str, Any]:
    return {OURS: partial(bc.ThompsonSampling, **QUICK if options.quick else {})}


def gate_share(passed: pd.DataFrame | pd.Series, options: argparse.Namespace) -> str:
    return "no gate" if options.quick else f"{np.mean(passed):.0%}"


def against_the_best(regrets: pd.DataFrame) -> tuple[str, float, float]:
    """From one problem's seeds x policies."""
    best = regrets.drop(columns=OURS).mean().idxmin()
    return best, *ratio(regrets[OURS], regrets[best])


def table(options: argparse.Namespace) -> None:
    problems = {name: name for name in SYNTHETIC}
    problems |= {name: options.data / f"{name}_matrix.csv" for name in REAL}
    policies = {**ours(options), **RULES, "Phased MC": "phased-mc", "REAL-Bandit": "real"}
    policies |= LIBRARIES if options.libraries else {}
    result = simulate(problems, policies, seeds=options.seeds, folder=options.runs, progress=True)
    regrets, passed, seconds = (
        per_seed(result.runs, metric) for metric in ("regret", "gate_passed", "cpu_seconds")
    )
    best, ratios, errors = zip(*(against_the_best(regrets[name]) for name in problems), strict=True)
    rows = [
        [
            policy,
            *(mean_and_error(regrets[name, policy]) for name in problems),
            f"{seconds.xs(policy, axis=1, level='policy').mean(axis=None):.1f}",
        ]
        for policy in policies
    ]
    rows.append(["Best rival", *best, ""])
    rows.append(["Ours / best", *map("{:.2f} ± {:.2f}".format, ratios, errors), ""])
    by_seed = pd.DataFrame(
        {
            name: regrets[name, OURS] / regrets[name, rival]
            for name, rival in zip(problems, best, strict=True)
        }
    )
    rows.append(["Median seed", *map("{:.2f}".format, by_seed.median()), ""])
    rows.append(["Worst seed", *map("{:.2f}".format, by_seed.max()), ""])
    rows.append(
        ["Gate passed", *(gate_share(passed[name, OURS], options) for name in problems), ""]
    )
    print_table(["Policy", *problems, "CPU s a run"], rows)
    score = np.exp(np.log(ratios).mean())
    error = score * np.linalg.norm(np.divide(errors, ratios)) / len(ratios)
    print(f"Score: {score:.3f} ± {error:.3f}\n")
    if options.libraries and not options.quick:  # the docs plot only the whole, gated table
        shown = result.curves[~result.curves["policy"].isin(["Uniform", "Per-user Beta"])]
        plot_regret(shown).savefig(IMAGES / "regret.png", dpi=85)


def away(options: argparse.Namespace) -> None:
    run = partial(simulate, seeds=options.seeds[:3], folder=options.runs, progress=True)
    rows = []
    for name, settings in AWAY.items():
        runs = run(policies=ours(options) | RULES, **settings).runs
        best, value, error = against_the_best(per_seed(runs, "regret")[settings["problems"]])
        passed = gate_share(per_seed(runs, "gate_passed"), options)
        rows.append([name, best, f"{value:.2f} ± {error:.2f}", passed])
    print_table(["Setting", "Best rule", "Ours / best", "Gate passed"], rows)


def textbook(options: argparse.Namespace) -> None:
    policies = {OURS: "thompson:exploration=1", "Per-user Beta": RULES["Per-user Beta"]}
    runs = simulate("cluster", policies, seeds=options.seeds[:1], folder=options.runs).runs
    shown = runs[runs["metric"].isin(["regret", "gate_passed"]) & (runs["group"] == "all")]
    print_table(["Policy", "Metric", "Value"], shown[["policy", "metric", "value"]].round(2).values)


def main() -> None:
    parts = {part.__name__: part for part in (table, away, textbook)}
    parser = parser_for(__doc__, "regret", 10, list(parts))
    parser.add_argument("data", type=Path, help="the folder of the real matrices")
    parser.add_argument("--libraries", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
