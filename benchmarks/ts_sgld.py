"""The experiments of Dasgupta et al. (2025), and a replay on the two real logs.

python -m benchmarks.ts_sgld DATA_FOLDER [--only regret attempts ...]
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import bayes_collab as bc
from bayes_collab.evaluation import Simulation, evaluate, on_engagement, simulate
from bayes_collab.reports.curves import plot_regret
from benchmarks.common import IMAGES, REAL, mean_and_error, parser_for, per_seed, print_table, ratio

WEEKS = 16
NEAR_ZERO = [[1.0]] * 3 + [[0.05]] * 2
RIVALS = {"Random": "uniform", "Phased MC": "phased-mc"}
MORE_RIVALS = RIVALS | {"AltMin": "altmin", "LATTICE": "lattice", "UCB": "ucb:width=1.414"}
MORE_RIVALS |= {"Pooled Beta": "pooled"}

Row = tuple[str, str]
Simulate = Callable[..., Simulation]


def paper(rank: int, scheme: str = "full", alpha: Any = 1.0, goal: str = "pickup") -> Any:
    """The paper's method: its model, one SGLD chain and textbook Thompson sampling, ungated."""
    return partial(
        bc.ThompsonSampling,
        model=bc.LowRankMixture(rank, alpha=alpha),
        sampler=bc.SGLD(scheme=scheme, chains=1, warmup=80, draws=64),
        gate=bc.Gate(extensions=0, on_fail="warn"),
        exploration=1.0,
        goal=goal,
    )


def change(result: Simulation, metric: str, group: str, ours: str, theirs: str) -> Iterator[Row]:
    values = per_seed(result.runs, metric, group)
    for problem in values.columns.unique("problem"):
        value, error = ratio(values[problem, ours], values[problem, theirs])
        yield (
            f"{problem}, {metric}, {group}: {ours} against {theirs}",
            f"{value - 1:+.0%} ± {error:.0%}",
        )


def levels(result: Simulation, metric: str, group: str = "all", digits: int = 0) -> Iterator[Row]:
    for (problem, policy), values in per_seed(result.runs, metric, group).items():
        yield f"{problem}, {metric}, {group}: {policy}", mean_and_error(values, digits)


def regret(run: Simulate) -> Iterator[Row]:
    low_rank = {"Full SGLD": paper(4), "Alternating SGLD": paper(4, "alternating")}
    calls = {"Full SGLD": paper(5), "Full SGLD, near-zero prior": paper(5, alpha=NEAR_ZERO)}
    results = [
        run("lowrank", low_rank | MORE_RIVALS),
        run("cluster", {"Full SGLD": paper(5)} | MORE_RIVALS),
        run("calls", calls | MORE_RIVALS, users=1100, cohorts={10: 100}),
    ]
    for result in results:
        yield from levels(result, "regret")
    yield from change(results[0], "regret", "all", "Full SGLD", "Phased MC")
    yield from change(results[1], "regret", "all", "Full SGLD", "LATTICE")
    for rival in ("Phased MC", "AltMin"):
        yield from change(results[2], "regret", "middle", "Full SGLD", rival)
    yield from change(results[2], "regret", "middle", "Full SGLD, near-zero prior", "Full SGLD")
    yield from change(results[2], "regret", "late", "Full SGLD", "Phased MC")
    curves = pd.concat([result.curves for result in results])
    plot_regret(curves[curves["policy"] != "Random"]).savefig(IMAGES / "ts-sgld.png", dpi=90)


def attempts(run: Simulate) -> Iterator[Row]:
    policies = {"Full SGLD": paper(5)} | RIVALS
    result = run(
        ["calls", "calls7"], policies, rounds=WEEKS, attempts=9, users=1100, cohorts={10: 100}
    )
    yield from levels(result, "attempts", "middle", 2)
    for rival in RIVALS:
        yield from change(result, "attempts", "middle", "Full SGLD", rival)
        yield from change(result, "drop_offs", "all", "Full SGLD", rival)
    yield from change(result, "attempts", "late", "Full SGLD", "Phased MC")


def engagement(run: Simulate) -> Iterator[Row]:
    policies = {"Full SGLD": paper(5, goal="engagement"), "Phased MC": on_engagement("phased-mc")}
    result = run("engagement", policies, rounds=WEEKS, attempts=9, goal="engagement")
    yield from change(result, "attempts", "middle", "Full SGLD", "Phased MC")


def ranks(run: Simulate) -> Iterator[Row]:
    result = run("calls", {f"rank {rank}": paper(rank) for rank in (2, 3, 5, 8)}, rounds=WEEKS)
    yield from levels(result, "regret")
    yield from change(result, "regret", "all", "rank 8", "rank 5")


def replay(data: Path) -> None:
    policies = {"Our defaults": "thompson", "The paper's method": paper(4)}
    policies |= {"Shrunk Beta": "shrunk", "Phased MC": "phased-mc", "REAL-Bandit": "real"}
    for name in REAL:
        table = evaluate(bc.read_log(data / f"{name}_log.csv"), policies, refits=8).table
        print(name, table.round(3).to_string(), sep="\n", end="\n\n", flush=True)


def main() -> None:
    experiments = {part.__name__: part for part in (regret, attempts, engagement, ranks)}
    parser = parser_for(__doc__, "ts_sgld", 5, [*experiments, "replay"])
    parser.add_argument("data", type=Path, help="the folder of the real logs")
    options = parser.parse_args()
    run = partial(simulate, seeds=options.seeds, folder=options.runs, progress=True)
    for name in options.only:
        if name == "replay":
            replay(options.data)
        else:
            print_table((name, "mean ± standard error"), list(experiments[name](run)))


if __name__ == "__main__":
    main()
