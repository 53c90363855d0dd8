"""Attempts to connect on the synthetic `calls` problem, under four retry orders.

python -m benchmarks.retries
"""

from typing import Any

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.evaluation import make_problem
from bayes_collab.evaluation.independent import IndependentCalls, expected_attempts
from bayes_collab.evaluation.loop import play
from benchmarks.common import mean_and_error, parser_for, print_table

ATTEMPTS, WEEKS = 9, 8


class Scored(bc.ThompsonSampling):
    """Plays our order, and scores the simpler ones each week on the very same posterior."""

    def __init__(self, truth: np.ndarray, seed: int) -> None:
        super().__init__(range(truth.shape[1]), seed=seed)
        self.truth, self.weeks, self.dice = truth, [], np.random.default_rng([seed, 9])

    def choose(self, users: Any, **options: Any) -> pd.DataFrame:
        plan = super().choose(users, **options)
        ranked = np.argsort(-self.posterior.mean(users=users).to_numpy(), axis=1)
        orders = {
            "Each retry given the failures (ours)": plan["arm"].to_numpy().reshape(-1, ATTEMPTS),
            "Repeat the best slot": ranked[:, :1],
            "The top slots in order": ranked[:, :ATTEMPTS],
            "Random": self.dice.integers(ranked.shape[1], size=(len(users), ATTEMPTS)),
            "Knowing the truth": self.truth.argmax(axis=1)[:, None],
        }
        self.weeks.append(
            {
                name: expected_attempts(np.take_along_axis(self.truth, arms, axis=1))
                for name, arms in orders.items()
            }
        )
        return plan


def main() -> None:
    results = []
    for seed in parser_for(__doc__, "retries", 5).parse_args().seeds:
        problem = make_problem("calls", seed=seed)
        policy, best = Scored(problem.pickup, seed), problem.pickup.max(axis=1)
        weeks = play(policy, IndependentCalls(problem, seed, WEEKS, ATTEMPTS, {}, "pickup"))
        passed = [next(weeks).passed for _ in range(WEEKS)]
        print(f"seed {seed}: {sum(passed)} of {len(passed)} weeks passed the gate", flush=True)
        # The first week has no data, so no order can know anything.
        by_user = sum(map(pd.DataFrame, policy.weeks[1:])) / (WEEKS - 1)
        middle = by_user[(best >= 0.2) & (best <= 0.8)]
        results.append(pd.DataFrame({"all": by_user.mean(), "middle": middle.mean()}))
    seeds = pd.concat(results).groupby(level=0, sort=False)
    rows = ([name, *(mean_and_error(each[group], 3) for group in each)] for name, each in seeds)
    print_table(["Order", "All users", "Middle bucket"], rows)


if __name__ == "__main__":
    main()
