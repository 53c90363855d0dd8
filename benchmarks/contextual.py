"""Gated low-rank Thompson sampling beside REAL-Bandit, on a small synthetic contextual problem.

python -m benchmarks.contextual
"""

from bayes_collab.evaluation import ContextualProblem, simulate_contextual
from benchmarks.common import mean_and_error, parser_for, per_seed, print_table

PROBLEM = ContextualProblem(arms=20, features=20, rank=2, steps=2000, batch=200)
POLICIES = {
    "ContextualThompson": "lowrank-thompson:rank=2",
    "RealBandit": "real:rank=2",
    "LinearThompson": f"linear-thompson:prior_sd={PROBLEM.rank**-0.5}",
}


def main() -> None:
    options = parser_for(__doc__, "contextual", 5).parse_args()
    runs = simulate_contextual(PROBLEM, POLICIES, seeds=options.seeds, folder=options.runs).runs
    regrets = per_seed(runs, "regret")
    print_table(["Policy", "Regret"], ([key[1], mean_and_error(x)] for key, x in regrets.items()))
    print(f"Batches that passed the gate: {per_seed(runs, 'gate_passed').mean(axis=None):.0%}")


if __name__ == "__main__":
    main()
