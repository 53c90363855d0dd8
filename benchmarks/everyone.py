"""Fitting on everyone: how close it comes to exact NUTS, and what it gains as a programme grows.

Each finished case is kept in the runs folder, so a stopped benchmark resumes.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.data.counts import Counts
from bayes_collab.evaluation.problems import make_problem
from benchmarks.common import Cases, NoGate, Result, parser_for, print_table

USERS, CALLS, ROUNDS = 20_000, 30, 20
SIZES = (1_000, 10_000, 100_000)


def random_calls(problem: str, users: int, seed: int) -> Counts:
    truth, rng = make_problem(problem, users=users, seed=seed).pickup, np.random.default_rng(seed)
    arms = truth.shape[1]
    trials = rng.multinomial(CALLS, np.full(arms, 1 / arms), users)
    tables = (table.astype(np.int32) for table in (trials, rng.binomial(trials, truth)))
    return Counts(pd.RangeIndex(users), pd.RangeIndex(arms), *tables)


def moments(problem: str, seed: int, **keywords: object) -> Result:
    post = bc.fit(random_calls(problem, USERS, seed), seed=seed, **keywords)
    fit, users = post.fit, range(500)
    shared = {"Arms' means": fit.arm_means, "Scalar sites": np.dstack(list(fit.scalars.values()))}
    pooled = {name: x.reshape(-1, x.shape[-1]).astype(float) for name, x in shared.items()}
    found = {name: [x.mean(axis=0), x.std(axis=0)] for name, x in pooled.items()}
    found["Users' rates"] = [np.ravel(query(users=users)) for query in (post.mean, post.sd)]
    return {
        "verdict": repr(post.verdict),
        "moments": {k: np.array(x).tolist() for k, x in found.items()},
    }


def agreement(cases: Cases, problems: list[str], seed: int) -> None:
    fits = {
        "exact": {"max_users": USERS, "sampler": bc.NUTS(), "gate": bc.Gate(extensions=1)},
        "Everyone": {},
        "A sample of 2,048": {"max_users": 2048},
    }
    rows = []
    for problem in problems:
        done = {
            name: cases.get(f"{problem} {seed} {name}", partial(moments, problem, seed, **own))[0]
            for name, own in fits.items()
        }
        print(*(f"{name}, {x['cpu']:.0f} s. {x['verdict']}" for name, x in done.items()), sep="\n")
        exact = done.pop("exact")["moments"]
        for name, result in done.items():
            for quantity, (mean, sd) in result["moments"].items():
                gap = abs(np.subtract(mean, exact[quantity][0])) / exact[quantity][1]
                ratio = np.divide(sd, exact[quantity][1])
                gaps = f"{np.sqrt(np.mean(gap**2)):.2f}, {gap.max():.2f}"
                ratios = "{:.2f} ({:.2f} to {:.2f})".format(*np.quantile(ratio, [0.5, 0, 1]))
                rows.append([problem, name, quantity, gaps, ratios])
    print_table(["Problem", "Fit", "Of", "Gap in sds: RMS, most", "Sd ratio"], rows)


def regret_of(users: int, most: int | None, seed: int) -> Result:
    """Of the same world's first users, with one short chain and no gate."""
    pickup, rng = (
        make_problem("calls", users=SIZES[-1], seed=seed).pickup,
        np.random.default_rng(seed),
    )
    policy = bc.ThompsonSampling(
        range(pickup.shape[1]),
        sampler=bc.Gibbs(chains=1, warmup=60, draws=32),
        gate=NoGate(extensions=0),
        max_users=most,
        seed=seed,
    )
    total, best = 0.0, pickup[:users].max(axis=1)
    for _ in range(ROUNDS):
        calls = policy.choose(range(users))[["user", "arm"]]
        chances = pickup[calls["user"], calls["arm"]]
        total += best[calls["user"]] - chances
        policy.update(calls.assign(reward=(rng.random(users) < chances).astype(int)))
    return {"regret": [float(np.mean(total[:size])) for size in SIZES if size <= users]}


def regret(cases: Cases, seeds: list[int]) -> None:
    runs = [(users, None) for users in SIZES] + [(SIZES[-1], 2048)]
    rows = {
        (seed, users, most): cases.get(
            f"regret {seed} {users} {most}", partial(regret_of, users, most, seed)
        )[0]["regret"]
        for seed in seeds
        for users, most in runs
    }
    print_table(
        ["Seed", "Users", "max_users", *(f"Regret a user, of the first {x:,}" for x in SIZES)],
        [[*key, *(f"{x:.3f}" for x in values)] for key, values in rows.items()],
    )


def main() -> None:
    parser = parser_for(__doc__, "everyone", 3, ("agreement", "regret"))
    parser.add_argument("--problems", nargs="+", default=["calls"])
    options = parser.parse_args()
    warnings.simplefilter("ignore", bc.ConvergenceWarning)
    cases = Cases(options.runs)
    if "agreement" in options.only:
        agreement(cases, options.problems, options.seeds[0])
    if "regret" in options.only:
        regret(cases, options.seeds)


if __name__ == "__main__":
    main()
