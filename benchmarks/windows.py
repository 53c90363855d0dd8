"""What the dated model loses by following only recent calls in order.

    python -m benchmarks.windows [--seeds 10] [--weeks 72]

A simple rule calls the synthetic programme for `--weeks`. The model is fitted on those calls by one
unchecked chain, and predicts the next two weeks' calls, each from the ones before it.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd

import bayes_collab as bc
from bayes_collab.data.recent import RECENT_CALLS
from bayes_collab.evaluation.programme.callers import BestSlots, Limits
from bayes_collab.evaluation.programme.world import Programme, World
from benchmarks.common import NoGate, print_table

_LATER_WEEKS, _USERS = 2, 1000
_FITTED_CALLS = (bc.DatedMixture().fitted_calls, RECENT_CALLS)


def losses(seed: int, weeks: int) -> pd.DataFrame:
    """A row for each later call, by its person, and a column for each pair of windows."""
    caller = BestSlots(World(Programme(), seed, _USERS), seed, Limits())
    logs = [caller.call() for _ in range(weeks + _LATER_WEEKS)]
    earlier, later = pd.concat(logs[:weeks]), pd.concat(logs[weeks:])
    # Under a new id a person has no older counts, so all of their calls are followed in order.
    whole = pd.concat(logs).assign(user=lambda log: -1 - log["user"])
    sampler, found = bc.Gibbs(chains=1, warmup=100, draws=32), {}
    for fitted in _FITTED_CALLS:
        model = bc.DatedMixture(fitted_calls=fitted)
        post = bc.fit(earlier, model=model, sampler=sampler, gate=NoGate(), seed=seed)
        for own, calls in ((RECENT_CALLS, later), ("all", whole)):
            chances = post.predict(calls).to_numpy()[-len(later) :]
            found[fitted, own] = -np.log(np.where(later["reward"], chances, 1 - chances))
    return pd.DataFrame(found, pd.Index(later["user"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs="+", default=[10])
    parser.add_argument("--weeks", type=int, default=72)
    args = parser.parse_args()
    table = pd.concat({seed: losses(seed, args.weeks) for seed in args.seeds})
    rows = []
    for windows in product(_FITTED_CALLS, (RECENT_CALLS, "all")):
        change = table[windows] - table.iloc[:, 0]
        by_person = (change - change.mean()).groupby(level=[0, 1]).sum()
        error = np.linalg.norm(by_person) / len(change)
        rows.append(
            [*windows, f"{table[windows].mean():.4f}", f"{change.mean():+.4f} ± {error:.4f}"]
        )
    print_table(["Fitted in order", "A person's own", "Log loss", "Less the default's"], rows)


if __name__ == "__main__":
    main()
