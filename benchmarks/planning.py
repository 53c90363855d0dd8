"""The planner's own CPU time, with a scorer that costs next to nothing.

python -m benchmarks.planning [USERS ...]
"""

import argparse
import time

import numpy as np
import pandas as pd

from bayes_collab.evaluation import make_problem
from bayes_collab.planning.planner import make_plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer, Scores

ARMS, DRAWS, BLOCK = 14, 32, 4096


def seconds(users: int, attempts: int, is_limited: bool) -> float:
    rng = np.random.default_rng(0)
    rates = make_problem("calls", users=BLOCK).pickup.astype(np.float32)
    draws = rates + 0.05 * rng.standard_normal((DRAWS, BLOCK, ARMS), np.float32)
    scorer = Scorer(lambda _, block, rng: Scores(draws[:, : len(block)], rates[: len(block)]), "")
    allowed = capacity = None
    if is_limited:
        is_open = rng.random((users, ARMS), np.float32) < 0.7
        is_open[np.arange(users), rng.integers(ARMS, size=users)] = True
        allowed, capacity = pd.DataFrame(is_open), dict.fromkeys(range(ARMS), users // 13)
    start = time.process_time()
    arms, retired = pd.RangeIndex(ARMS), np.zeros(ARMS, bool)
    request = Request.of(pd.RangeIndex(users), arms, retired, attempts, allowed, capacity)
    make_plan(request, scorer, rng)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("users", nargs="*", type=int, default=[1000, 100_000, 1_000_000])
    print("| Users | 1 attempt | 9 attempts | 1 attempt, allowed and capacity |\n|---|---|---|---|")
    for users in parser.parse_args().users:
        cases = [seconds(users, *case) for case in ((1, False), (9, False), (1, True))]
        print(f"| {users:,} | " + " | ".join(f"{case:.2g}" for case in cases) + " |", flush=True)


if __name__ == "__main__":
    main()
