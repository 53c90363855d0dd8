"""Predicting a real log's later days from its earlier ones, call by call.

    python -m benchmarks.later_calls FOLDER [--logs covidaffect openplay]

FOLDER holds covidaffect_log.csv and openplay_log.csv. The default and trees are fitted on the first
70% of the calls, and predict each later one from the calls before it. Open Play has no dates, so
its numbered days are taken to follow each other. Boosted trees need scikit-learn.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_collab as bc
from benchmarks.boosted_trees import trees

_FITTED_SHARE = 0.7


def read(folder: Path, name: str) -> pd.DataFrame:
    log = pd.read_csv(folder / f"{name}_log.csv").rename(columns={"slot": "arm"})
    if "timestamp" in log:
        log["time"] = pd.to_datetime(log["timestamp"])
    else:
        log["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(
            24 * log["day"] + log["arm"], "h"
        )
    return log.sort_values(["user", "time"], ignore_index=True)[["user", "arm", "reward", "time"]]


def histories(log: pd.DataFrame) -> np.ndarray:
    """What is known of each call's person just before it."""
    own = log.groupby("user")
    answers = own["reward"].cumsum() - log["reward"]
    columns = [log["arm"], log["time"].dt.day_of_week, log.groupby(["user", answers]).cumcount()]
    columns += [own["time"].diff(back) / pd.Timedelta("1h") for back in (1, 2)]
    for keys in (["user"], ["user", "arm"]):
        rewards = log.groupby(keys)["reward"]
        calls, last = rewards.cumcount(), rewards.shift()
        rate = (rewards.cumsum() - log["reward"] + 1) / (calls + 2)
        lately = last.groupby([log[key] for key in keys]).transform(lambda x: x.ewm(5).mean())
        columns += [calls, rate, last, rewards.shift(2), lately]
    return np.column_stack(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--logs", nargs="+", default=["covidaffect", "openplay"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", bc.ConvergenceWarning)  # the table has the verdicts
    for name in args.logs:
        log = read(args.folder, name)
        is_earlier = log["time"] < log["time"].quantile(_FITTED_SHARE).floor("D")
        earlier, later, features = log[is_earlier], log[~is_earlier], histories(log)
        boosted = (
            trees(0).set_params(learning_rate=0.06).fit(features[is_earlier], earlier["reward"])
        )
        chances = {"boosted trees": boosted.predict_proba(features[~is_earlier])[:, 1]}
        posterior = bc.fit(earlier)
        method = f"{posterior.fit.method}, passed={posterior.verdict.passed}"
        chances[method] = posterior.predict(later).to_numpy()
        print(f"{name}: log loss on {len(later):,} calls, after {len(earlier):,}")
        for method, chance in chances.items():
            loss = -np.log(np.where(later["reward"], chance, 1 - chance)).mean()
            print(f"  {loss:.4f}  {method}", flush=True)


if __name__ == "__main__":
    main()
