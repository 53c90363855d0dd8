"""How often the convergence gate passes on hard logs, and how often its diagnosis is right.

Each finished case is kept in the runs folder, so a stopped benchmark resumes. With `--report`
nothing is run, and the tables are of the cases that have finished.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy import signal, special

import bayes_collab as bc
from bayes_collab.evaluation.problems import make_problem
from bayes_collab.policies.baselines import ShrunkBeta
from benchmarks.common import Cases, Result, parser_for, print_table

ROUNDS = 150
LOGS = ("openplay", "calls", "mixture", "cluster", "two groups")
TWO_GROUPS = np.array([[0.9, 0.8, 0.1, 0.1], [0.1, 0.2, 0.9, 0.7]])


def played(policy: Any, pickup: np.ndarray, seed: int) -> Iterator[pd.DataFrame]:
    """Each round's log, in a programme in which everyone gets one call a round."""
    rng = np.random.default_rng(seed)
    for _ in range(ROUNDS):
        calls = policy.choose(range(len(pickup)))[["user", "arm"]]
        is_answered = rng.random(len(calls)) < pickup[calls["user"], calls["arm"]]
        log = calls.assign(reward=is_answered.astype(int))
        policy.update(log)
        yield log


def even_log(rates: np.ndarray, calls: int, seed: int) -> pd.DataFrame:
    """Every user gets `calls` calls in every arm."""
    user, arm, _ = np.indices((*rates.shape, calls)).reshape(3, -1)
    reward = np.random.default_rng(seed).random(len(user)) < rates[user, arm]
    return pd.DataFrame({"user": user, "arm": arm, "reward": reward.astype(int)})


def hard_log(name: str, seed: int, data: Path) -> pd.DataFrame:
    if name == "openplay":
        return bc.read_log(data / "openplay_log.csv")
    if name == "two groups":
        return even_log(TWO_GROUPS[np.arange(60) % 2], 8, seed)
    pickup = make_problem(name, seed=seed).pickup
    policy = ShrunkBeta(range(pickup.shape[1]), seed=seed)
    return pd.concat(played(policy, pickup, seed), ignore_index=True)


def described(verdict: Any) -> Result:
    return {"passed": verdict.passed, "draws": verdict.draws, "verdict": repr(verdict)}


def summarised(posterior: Any) -> Result:
    tables = (x.sort_index().sort_index(axis=1) for x in (posterior.mean(), posterior.sd()))
    mean, sd = (table.to_numpy().tolist() for table in tables)
    return described(posterior.verdict) | {"mean": mean, "sd": sd}


def one_fit(name: str, log_seed: int, seed: int, data: Path) -> Result:
    return summarised(bc.fit(hard_log(name, log_seed, data), seed=seed)) | {"log": log_seed}


def gap(first: Result, second: Result) -> float:
    """The RMS difference of two fits' means, in posterior standard deviations."""
    variance = (np.square(first["sd"]) + np.square(second["sd"])) / 2
    return float(np.sqrt(np.mean(np.subtract(first["mean"], second["mean"]) ** 2 / variance)))


def fits(cases: Cases, seeds: list[int], data: Path, logs: list[str]) -> None:
    """Seeds 0 and 1 fit one simulated log, 2 and 3 the next, and so on."""
    results: dict[str, list[Result]] = {name: [] for name in logs}
    for seed in seeds:
        for name in logs:
            log_seed = 0 if name == "openplay" else seed // 2
            results[name] += cases.get(
                f"{name} {seed}", partial(one_fit, name, log_seed, seed, data)
            )

    def row(name: str, done: list[Result]) -> list[object]:
        passed = [result for result in done if result["passed"]]
        gaps = [gap(a, b) for a, b in combinations(passed, 2) if a["log"] == b["log"]]
        draws, cpu = (", ".join(f"{x[key]:.0f}" for x in done) for key in ("draws", "cpu"))
        return [
            name,
            f"{len(passed)} of {len(done)}",
            draws,
            cpu,
            f"{max(gaps):.2f}" if gaps else "",
        ]

    header = ["Log", "Passed", "Draws a chain", "CPU s", "Largest gap between passes, in sd"]
    print_table(header, [row(name, done) for name, done in results.items()])


def one_programme(seed: int) -> Result:
    pickup = make_problem("calls", seed=seed).pickup
    policy = bc.ThompsonSampling(range(pickup.shape[1]), seed=seed)
    regret, seconds, logs = 0.0, [time.process_time()], []
    for number, log in enumerate(played(policy, pickup, seed), 1):
        regret += (pickup.max(axis=1)[log["user"]] - pickup[log["user"], log["arm"]]).sum()
        logs.append(log)
        seconds.append(time.process_time())
        verdict, cpu = policy.verdicts[-1], seconds[-1] - seconds[-2]
        print(f"round {number}, {cpu:.1f} s:", verdict.headline(), *verdict.notes, file=sys.stderr)
    passed = [verdict.passed for verdict in policy.verdicts]
    result = {"seed": seed, "passed": passed, "seconds": np.diff(seconds).tolist()}
    # A fit from fresh points owes nothing to the draws that were carried from round to round.
    fresh = summarised(bc.fit(pd.concat(logs[:-1]), seed=seed))
    distance = gap(summarised(policy.posterior), fresh)
    return result | {"regret": regret, "gap": distance, "fresh": fresh["verdict"]}


def rounds(cases: Cases, seeds: list[int]) -> None:
    done = [x for seed in seeds for x in cases.get(f"rounds {seed}", partial(one_programme, seed))]
    rows = [
        [
            x["seed"],
            sum(x["passed"]),
            f"{sum(x['seconds']) / 60:.1f}",
            f"{np.median(x['seconds']):.1f}, {max(x['seconds']):.0f}",
            f"{x['regret']:.0f}",
            f"{x['gap']:.2f}",
        ]
        for x in done
    ]
    header = ["Seed", f"Of {ROUNDS} rounds, passed", "CPU minutes", "Median, longest s", "Regret"]
    print_table([*header, "Last round's gap from a fresh fit, in sd"], rows)


def low_rank(cases: Cases, seeds: list[int], data: Path) -> None:
    def one(chains: int, seed: int) -> Result:
        log, model = bc.read_log(data / "covidaffect_log.csv"), bc.LowRankMixture(rank=5)
        return described(
            bc.fit(log, model=model, sampler=bc.Gibbs(chains=chains), seed=seed).verdict
        )

    rows = []
    for chains in (4, 8):
        names = {f"rank 5, {chains} chains, {seed}": partial(one, chains, seed) for seed in seeds}
        passes = [x["passed"] for case in names.items() for x in cases.get(*case)]
        rows.append([chains, f"{sum(passes)} of {len(passes)}"])
    print_table(["Chains of LowRankMixture(rank=5)", "Passed"], rows)


def additive(trials: Any, successes: Any = None) -> None:
    """Log-concave, so it has one mode."""
    b = numpyro.sample("b", dist.Normal().expand(trials.shape[1:]).to_event(1))
    with numpyro.plate("user", len(trials)):
        z = numpyro.sample("z", dist.Normal())
        theta = numpyro.deterministic("theta", jax.nn.sigmoid(z[:, None] + b))
        numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)


def short_fit(seed: int) -> Any:
    rates = special.expit(np.random.default_rng(seed).normal(size=(60, 1)) + np.linspace(-1, 1, 4))
    sampler, gate = bc.NUTS(warmup=50, draws=50), bc.Gate(extensions=0)
    log = even_log(rates, 5, seed)
    return bc.fit(log, model=additive, sampler=sampler, gate=gate, seed=seed).verdict


def autoregressions(shift: float, draws: int, seed: int) -> Any:
    """Ten quantities that forget in up to 2 to 200 draws. One chain of the first is shifted."""
    rng = np.random.default_rng(seed)
    slowest, quantities = np.exp(rng.uniform(np.log(2), np.log(200))), {}
    for index, forgetting in enumerate(slowest ** rng.uniform(size=10)):
        memory, noise = np.exp(-1 / forgetting), rng.normal(size=(4, draws))
        noise[:, 1:] *= np.sqrt(1 - memory**2)
        quantities[f"x{index}"] = signal.lfilter([1], [1, -memory], noise)
    quantities["x0"][0] += shift
    return bc.Gate().check(quantities)


def diagnoses(cases: Cases) -> None:
    trials = {"One mode, sigmoid(z + b) by NUTS, 50 draws": (short_fit, 20)}
    for name, shift in (("One mode", 0), ("Two modes 4 sd apart", 4)):
        for draws in (50, 150, 600, 2400):
            trials[f"{name}, {draws} draws"] = (partial(autoregressions, shift, draws), 100)

    def run(trial: Callable[[int], Any], count: int) -> Result:
        return {"diagnoses": [trial(seed).diagnosis for seed in range(count)]}

    said = ["too few draws", "separate modes", None]
    rows = [
        [name, *map(result["diagnoses"].count, said)]
        for name, trial in trials.items()
        for result in cases.get(name, partial(run, *trial))
    ]
    print_table(["Truth", "Too few draws", "Separate modes", "Passed"], rows)


def main() -> None:
    parser = parser_for(__doc__, "gate", 10, ("fits", "rounds", "lowrank", "diagnoses"))
    parser.add_argument("data", type=Path, help="the folder of the Open Play and CoVidAffect logs")
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument("--report", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", bc.ConvergenceWarning)
    cases = Cases(options.runs, may_run=not options.report)
    if "diagnoses" in options.only:
        diagnoses(cases)
    if "lowrank" in options.only:
        low_rank(cases, options.seeds, options.data)
    if "fits" in options.only:
        fits(cases, options.seeds[:8], options.data, options.logs)
    if "rounds" in options.only:
        rounds(cases, options.seeds[:2])


if __name__ == "__main__":
    main()
