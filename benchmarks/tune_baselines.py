"""One pass of coordinate search over each collaborative baseline's settings, on tuning seeds.

    python -m benchmarks.tune_baselines [REAL_DATA_FOLDER]

A setting's score is the geometric mean, over the problems, of its mean regret.
"""

import argparse
import json
from pathlib import Path

from scipy.stats import gmean

from bayes_collab.evaluation import simulate

SEEDS = (100, 101)
RUNS = Path(__file__).parent / "runs" / "tune_baselines"

# The search starts from each option's first value.
GRIDS: dict[str, dict[str, list[float]]] = {
    "greedy-mc": {"explore": [4, 1, 2, 3, 6], "penalty": [1.0, 0.5, 0.7, 1.4]},
    "phased-mc": {
        "penalty": [1.0, 0.6, 0.8, 1.3],
        "beta": [100, 50, 200, 500],
        "phase_length": [1, 2],
    },
    "altmin": {
        "width": [0.6, 0.3, 1.0],
        "rank": [3, 2, 5],
        "user_penalty": [1, 0.3, 3],
        "arm_penalty": [10, 3, 30],
    },
    "lattice": {
        "phase_length": [2, 1],
        "clusters": [5, 10],
        "gap": [0.1, 0.02, 0.05, 0.2],
        "penalty": [0.8, 0.6, 1.0],
    },
    "ucb": {"width": [2**0.5, 0.5, 0.2, 0.1, 0.03]},
}


def score(name: str, settings: dict[str, float], problems: list[str]) -> float:
    policy = name + ":" + ",".join(f"{key}={json.dumps(value)}" for key, value in settings.items())
    summary = simulate(problems, policy, seeds=SEEDS, folder=RUNS).summary
    return gmean(summary.query("metric == 'regret' and group == 'all'")["mean"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, help="a folder with *_matrix.csv files")
    data = parser.parse_args().data
    problems = ["lowrank", "cluster", "mixture", "calls"]
    problems += sorted(map(str, data.glob("*_matrix.csv"))) if data else []
    for name, grid in GRIDS.items():
        best = {option: values[0] for option, values in grid.items()}
        for option, values in grid.items():
            scores = {value: score(name, best | {option: value}, problems) for value in values}
            best[option] = min(scores, key=scores.__getitem__)
            listed = ", ".join(f"{value:g}: {found:.0f}" for value, found in scores.items())
            print(f"{name} {option}  {listed}", flush=True)
        print(f"{name} best: {best}", flush=True)


if __name__ == "__main__":
    main()
