"""Running a simulated programme, and scoring each of its weeks."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import pandas as pd
from tqdm import tqdm

from bayes_collab.errors import InputError, require_number, require_one_of, require_whole
from bayes_collab.evaluation.catalogue import PolicyFactory, named
from bayes_collab.evaluation.programme.callers import RIVALS, CallerFactory, Limits, PolicyCaller
from bayes_collab.evaluation.programme.world import ATTEMPT_DAYS, WORLDS, Programme, World

HEADLINES = ["delivered", "calls", "hardest_fifth", "in_a_gap"]
_GAP_WEEKS = 6


def simulate_programme(
    policies: Iterable[str] | Mapping[str, str | PolicyFactory],
    programme: Programme | str = "programme",
    *,
    budget: float | None = None,
    lines: int | None = None,
    seeds: Iterable[int] = range(5),
    weeks: int = 30,
    users: int = 1000,
    progress: bool = False,
) -> pd.DataFrame:
    """Compare policies on a synthetic weekly programme whose calls depend on each other.

    Args:
        policies: Names of rivals or of policies, or a dict from labels to such names or to
            functions `(arms, seed) -> policy`.
        programme: A world's name, or its constants.
        budget: The calls that may be dialled a week, per person.
        lines: The calls that may be dialled in any slot of any day. The rivals ignore it.
        seeds: Each makes its own people and luck, which all the policies meet.
        weeks: How long the programme runs.
        users: How many people are enrolled at any time.
        progress: Whether to show a progress bar.

    Returns:
        A row for each policy, seed and week, with the columns of `run_programme`.

    Example:
        >>> weeks = simulate_programme(["random"], budget=2.5, seeds=[0], weeks=3, users=200)
        >>> bool(0.5 < weeks["delivered"].mean() < 0.9)
        True
    """
    if not isinstance(programme, Programme):
        require_one_of("programme", programme, WORLDS)
        programme = WORLDS[programme]
    require_whole("weeks", weeks, 1)
    require_whole("users", users, 1)
    if budget is not None:
        require_number("budget", budget, 1)
    if lines is not None:
        require_whole("lines", lines, 1)
    labelled = policies if isinstance(policies, Mapping) else {name: name for name in policies}
    callers = {label: _caller(policy) for label, policy in labelled.items()}
    runs = [(label, seed) for seed in seeds for label in callers]
    if not runs:
        raise InputError("a simulation needs at least one policy and one seed")
    for _, seed in runs:
        require_whole("seed", seed, 0)
    run = partial(run_programme, limits=Limits(budget, lines), weeks=weeks, users=users)
    results = {
        (label, seed): run(callers[label], programme, seed)
        for label, seed in tqdm(runs, desc="simulating", unit="run", disable=not progress, delay=1)
    }
    return pd.concat(results, names=["policy", "seed"]).reset_index()


def run_programme(
    make: CallerFactory, programme: Programme, seed: int, *, limits: Limits, weeks: int, users: int
) -> pd.DataFrame:
    """One caller's scores, by week from 1.

    `delivered` is the share of people who answered, and `calls` those dialled per person.
    `hardest_fifth` is the share delivered among those least likely to answer a random call.
    `in_a_gap` is the share who have now had no message for six weeks or more. `over_lines` is the
    share of the slots in use that had too many calls. `dialled_n`, `answered_n` and `expected_n`
    are totals over everyone's n-th attempts, and `expected_share` is the forecast of `delivered`.
    """
    world = World(programme, seed, users)
    caller, unreached, rows = make(world, seed, limits), pd.Series(dtype=int), []
    for _ in range(weeks):
        people, ease = world.people.index, world.ease
        log = caller.call()
        reached = people.isin(log["user"][log["reward"] == 1])
        unreached = (unreached.reindex(people, fill_value=0) + 1) * ~reached
        row = {
            "delivered": reached.mean(),
            "calls": len(log) / users,
            "hardest_fifth": reached[ease <= np.quantile(ease, 0.2)].mean(),
            "in_a_gap": (unreached >= _GAP_WEEKS).mean(),
        }
        if limits.lines is not None:
            loads = log.groupby([log["time"].dt.day_of_week, "arm"]).size()
            row["over_lines"] = (loads > limits.lines).mean()
        if caller.gate_passed is not None:
            row["gate_passed"] = float(caller.gate_passed)
        rows.append(row | (_forecasts(log) if "expected" in log else {}))
    return pd.DataFrame(rows, index=pd.RangeIndex(1, weeks + 1, name="week"))


def summarised(weeks: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Weeks that have a `problem` and a `group`, as a `Simulation`'s summary and curves."""
    keys = ["problem", "group", "policy"]
    metrics = [name for name in (*HEADLINES, "over_lines", "gate_passed") if name in weeks]
    long = weeks.melt([*keys, "seed"], metrics, "metric").dropna()
    runs = long.groupby([*keys, "metric", "seed"], sort=False)["value"].mean()
    summary = runs.groupby([*keys, "metric"], sort=False).agg(mean="mean", se="sem", seeds="size")
    by_round = weeks.rename(columns={"week": "round"}).groupby([*keys, "round"], sort=False)
    return summary.reset_index(), by_round["delivered"].agg(mean="mean", se="sem").reset_index()


def _forecasts(log: pd.DataFrame) -> dict[str, float]:
    totals = {"expected_share": log.attrs["expected_share"]}
    weights = {"dialled": None, "answered": log["reward"], "expected": log["expected"]}
    for name, weight in weights.items():
        sums = np.bincount(log["attempt"] - 1, weight, len(ATTEMPT_DAYS))
        totals |= {f"{name}_{attempt}": total for attempt, total in enumerate(sums, 1)}
    return totals


def _caller(policy: str | PolicyFactory) -> CallerFactory:
    if isinstance(policy, str) and policy in RIVALS:
        return RIVALS[policy]
    return partial(PolicyCaller, make=named(policy) if isinstance(policy, str) else policy)
