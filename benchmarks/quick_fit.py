"""Laplace and SVI on synthetic logs: how often they pass, how right they are, and their time.

python -m benchmarks.quick_fit [--only calls multilevel mixture] [--seeds 0 1 ...]
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit

import bayes_collab as bc
from bayes_collab.evaluation.programme.callers import Limits, RandomSlots
from bayes_collab.evaluation.programme.world import Programme, World
from benchmarks.common import parser_for, print_table
from benchmarks.gate import TWO_GROUPS, even_log


def programme_log(calls: int, seed: int) -> pd.DataFrame:
    caller = RandomSlots(World(Programme(), seed, calls // 25), seed, Limits())
    return pd.concat([caller.call() for _ in range(8)], ignore_index=True)[:calls]


def crossed(trials: Any, successes: Any = None) -> None:
    mu = numpyro.sample("mu", dist.Normal(0, 1.5))
    user_sd, arm_sd = (numpyro.sample(x, dist.HalfNormal(1.0)) for x in ("user_sd", "arm_sd"))
    slot = arm_sd * numpyro.sample("slot", dist.Normal().expand(trials.shape[1:]).to_event(1))
    with numpyro.plate("user", len(trials)):
        person = user_sd * numpyro.sample("person", dist.Normal())
        theta = numpyro.deterministic("theta", jax.nn.sigmoid(mu + person[:, None] + slot))
        numpyro.sample("successes", dist.Binomial(trials, theta).to_event(1), obs=successes)


def crossed_log(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng([seed, 1])
    return even_log(expit(rng.normal(0, 0.7, (60, 1)) + rng.normal(0, 0.5, 8)), 2, seed)


CASES: dict[str, dict[str, tuple[Any, Callable[[int], pd.DataFrame]]]] = {
    "calls": {
        f"`CallRegression`, {n:,} calls": (bc.CallRegression(), partial(programme_log, n))
        for n in (2000, 50_000)
    },
    "multilevel": {"Varying intercepts of 60 users and 8 arms": (crossed, crossed_log)},
    "mixture": {
        "`HierarchicalMixture`, two groups": (
            bc.HierarchicalMixture(),
            partial(even_log, TWO_GROUPS[np.arange(60) % 2], 2),
        )
    },
}


def timed(log: pd.DataFrame, **options: Any) -> tuple[bc.Posterior, float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    post = bc.fit(log, **options)
    return post, time.process_time() - cpu, time.perf_counter() - wall


def one_seed(model: Any, log: pd.DataFrame, seed: int) -> list[dict[str, Any]]:
    """Gaps are of the gate's global quantities, against a long exact fit."""
    rows, exact = [], None
    for name, sampler in {"Default": None, "Laplace": bc.Laplace(), "SVI": bc.SVI()}.items():
        post, cpu, wall = timed(log, model=model, sampler=sampler, seed=seed)
        verdict, gaps, ratios = post.verdict, [np.nan], [np.nan]
        exact = exact or post.extend(1000)
        if verdict.passed and exact.verdict.passed and sampler:
            own, true = post.fit.monitored, exact.fit.monitored
            names = [x for x in own if x in true and not x.startswith("theta")]
            gaps = [(own[x].mean() - true[x].mean()) / true[x].std() for x in names]
            ratios = [own[x].std() / true[x].std() for x in names]
        figures = {"cpu": cpu, "wall": wall, "k": verdict.pareto_k or np.nan}
        figures |= {"gap": np.abs(gaps).max(), "low": np.min(ratios), "high": np.max(ratios)}
        rows.append({"sampler": name, "passed": verdict.passed, **figures})
    return rows


def main() -> None:
    options, rows = parser_for(__doc__, "quick_fit", 5, list(CASES)).parse_args(), []
    warnings.simplefilter("ignore", bc.ConvergenceWarning)
    for name, (model, make) in (x for part in options.only for x in CASES[part].items()):
        runs = pd.DataFrame(x for seed in options.seeds for x in one_seed(model, make(seed), seed))
        for sampler, own in runs.groupby("sampler", sort=False):
            rows.append([name, sampler, f"{own['passed'].sum()} of {len(own)}"])
            rows[-1] += [f"{own['k'].median():.2f}", f"{own['gap'].max():.2f}"]
            rows[-1] += [f"{own['low'].min():.2f} to {own['high'].max():.2f}"]
            rows[-1] += [f"{own['cpu'].median():.1f} ({own['wall'].median():.1f})"]
    header = ["Case", "Sampler", "Passed", "Median k", "Largest gap of a pass, in sds"]
    print_table([*header, "Ratio of sds", "Median CPU (wall) s"], rows)


if __name__ == "__main__":
    main()
