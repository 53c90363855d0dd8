"""The REAL-Bandit paper's experiment, and RealBandit's defaults on other shapes. All synthetic.

python -m benchmarks.real_bandit          # seeds 0 to 4: the tables and the plot
python -m benchmarks.real_bandit --tune   # seed 100: the settings tried for the tuned baselines
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab import RealBandit
from bayes_collab.evaluation.contextual import ContextualProblem, simulate_contextual
from bayes_collab.policies.baselines import OFUL, LinearThompson
from bayes_collab.reports.curves import plot_regret
from benchmarks.common import IMAGES, ROOT, print_table

PAPER = ContextualProblem()
OTHER_SHAPES = [
    ContextualProblem(arms=60, features=80, rank=2, steps=15_000),
    ContextualProblem(arms=60, features=80, rank=5, steps=15_000, noise=3),
    ContextualProblem(arms=300, features=20, rank=3, steps=15_000),
    ContextualProblem(arms=14, features=100, rank=2, steps=5_000, batch=100),
]


def oful(scale: float) -> Callable[[list[Any], int], OFUL]:
    """OFUL, told the true noise and the length of the true matrix."""

    def make(arms: list[Any], seed: int) -> OFUL:
        length = float(np.linalg.norm(PAPER.coefficients(seed=seed)))
        return OFUL(arms, noise=PAPER.noise, bound=length, scale=scale, seed=seed)

    return make


POLICIES = {
    "REAL-Bandit, defaults": "real",
    "REAL-Bandit, as published": "real:variant=published",
    "OLS-Bandit": "ols",
    "Linear Thompson sampling": partial(
        LinearThompson, prior_sd=PAPER.rank**-0.5, noise=PAPER.noise
    ),
    "LASSO-Bandit": "lasso",
    "OFUL": oful(1),
    "OFUL, tuned": oful(0.0002),
    "OLS-Bandit, tuned": "ols:gap=Infinity",
}
TRIED = {
    **{f"OFUL, radius x {scale}": oful(scale) for scale in (0.002, 0.0005, 0.0002)},
    **{f"OLS-Bandit, gap {gap}": f"ols:gap={gap}" for gap in (5, 15, "Infinity")},
}


def print_regrets(summary: pd.DataFrame, by: str) -> None:
    rows = []
    for label, metrics in summary.groupby(by, sort=False):
        mean, se = (metrics.set_index("metric")[column] for column in ("mean", "se"))
        regret = f"{mean['regret']:,.0f} ± {se['regret']:,.0f}"
        rows.append([label, regret, f"{mean['share_of_random']:.1%}", f"{mean['cpu_seconds']:.1f}"])
    print_table([by, "regret", "share of random play's", "CPU s"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--runs", type=Path, default=ROOT / "benchmarks/runs/real_bandit")
    options = parser.parse_args()
    simulate = partial(simulate_contextual, folder=options.runs, progress=True)
    paper = {"201 arms, 200 features, rank 3": PAPER}
    if options.tune:
        print_regrets(simulate(paper, TRIED, seeds=[100]).summary, "policy")
        return

    result = simulate(paper, POLICIES, seeds=options.seeds)
    print_regrets(result.summary, "policy")
    figure = plot_regret(result.curves, unit="step")
    figure.set_size_inches(8, 3.8)
    figure.savefig(IMAGES / "real-bandit.png", dpi=100)

    summaries = []
    for one in OTHER_SHAPES:
        name = (
            f"{one.arms} x {one.features}, rank {one.rank}, noise {one.noise:g}, "
            f"{one.steps:,} steps in batches of {one.batch}"
        )
        policy = {"defaults": partial(RealBandit, rank=one.rank)}
        summaries.append(simulate({name: one}, policy, seeds=options.seeds).summary)
    print_regrets(pd.concat(summaries), "problem")


if __name__ == "__main__":
    main()
