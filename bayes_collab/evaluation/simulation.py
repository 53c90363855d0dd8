"""Policies against problems over several seeds, with tidy results."""

import os
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from pathlib import Path
from typing import Protocol, TypeVar

import pandas as pd
from tqdm import tqdm

from bayes_collab.errors import InputError, require_whole
from bayes_collab.evaluation.catalogue import Policies, PolicyFactory, as_factories
from bayes_collab.evaluation.independent import IndependentCalls
from bayes_collab.evaluation.loop import Environment, play
from bayes_collab.evaluation.problems import Problem, ProblemSource, make_problem
from bayes_collab.evaluation.resume import Measures, resumed
from bayes_collab.policies.protocol import Policy

Name = str | os.PathLike[str]
Problems = Name | Iterable[Name] | Mapping[str, ProblemSource | Callable[[int], ProblemSource]]
_Problem = TypeVar("_Problem")


@dataclass(frozen=True, eq=False)
class Simulation:
    """Results per seed, and their means with standard errors. One seed has a NaN error."""

    runs: pd.DataFrame  # problem, policy, seed, metric, group, value
    run_curves: pd.DataFrame  # problem, policy, seed, group, round, regret

    @property
    def summary(self) -> pd.DataFrame:
        """Columns problem, policy, metric, group, mean, se and seeds."""
        return _over_seeds(self.runs, "value")

    @property
    def curves(self) -> pd.DataFrame:
        """Cumulative regret: columns problem, policy, group, round, mean, se and seeds."""
        return _over_seeds(self.run_curves, "regret")


class Simulator(Environment, Protocol):
    """One run of a problem whose truth is known."""

    arms: list
    rounds: int

    def measures(self) -> Measures: ...


def simulate(
    problems: Problems = "calls",
    policies: Policies = ("uniform", "pooled", "shrunk", "phased-mc"),
    *,
    seeds: int | Iterable[int] = 5,
    rounds: int = 35,
    users: int = 1000,
    attempts: int = 1,
    cohorts: Mapping[int, int] | None = None,
    goal: str = "pickup",
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Simulation:
    """Run every policy on every problem and seed, on shared coin flips.

    `problems` are names or files, or map labels to anything that `make_problem` takes. `policies`
    are names, or map labels to functions of (arms, seed). `seeds` is a count from 0, or a list.
    A round's `attempts` stop at the first call that meets `goal`, "pickup" or "engagement".
    `cohorts={10: 100}` holds back the last 100 of the users for 10 rounds. Finished runs are kept
    in `folder`, and reused when the matrix, these settings and the policy's own are the same.
    """

    def simulator(source: ProblemSource | Callable[[int], ProblemSource], seed: int) -> Simulator:
        problem = make_problem(source, users=users, seed=seed)
        return IndependentCalls(problem, seed, rounds, attempts, cohorts or {}, goal)

    return run_all(simulator, _labelled(problems), as_factories(policies), seeds, folder, progress)


def run_all(
    simulator: Callable[[_Problem, int], Simulator],
    problems: Mapping[str, _Problem],
    factories: Mapping[str, PolicyFactory],
    seeds: int | Iterable[int],
    folder: str | os.PathLike[str] | None,
    progress: bool,
) -> Simulation:
    """Run a fresh policy of each kind on the simulator of each problem and seed."""
    seeds, rounds, totals, curves = _as_seeds(seeds), 0, [], []
    for problem in problems.values():  # so that a mistake shows now, and not hours in
        first = simulator(problem, seeds[0])
        for factory in factories.values():
            factory(list(first.arms), seeds[0])
            rounds += first.rounds * len(seeds)
    with tqdm(total=rounds, unit="round", disable=not progress, leave=False) as bar:
        for (name, problem), seed in product(problems.items(), seeds):
            fresh = simulator(problem, seed)
            for label, factory in factories.items():
                bar.set_description(title := f"{name} {label} seed {seed}")
                policy, end = factory(list(fresh.arms), seed), bar.n + fresh.rounds
                job = partial(_measured, policy, deepcopy(fresh), bar.update)
                measures = resumed(folder, title, (policy, fresh, seed), job)
                totals += [(name, label, seed, *row) for row in measures.totals]
                curves += [(name, label, seed, *row) for row in measures.curves]
                bar.update(end - bar.n)
    keys = ["problem", "policy", "seed"]
    return Simulation(
        pd.DataFrame(totals, columns=[*keys, "metric", "group", "value"]),
        pd.DataFrame(curves, columns=[*keys, "group", "round", "regret"]),
    )


def _as_seeds(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        require_whole("seeds", seeds, 1)
        return list(range(seeds))
    listed = list(seeds)
    for seed in listed:
        require_whole("a seed", seed, 0)
    if not listed or len(set(listed)) < len(listed):
        raise InputError("seeds must list at least one seed, and none twice")
    return [int(seed) for seed in listed]


def _measured(policy: Policy, simulator: Simulator, on_round: Callable[[], object]) -> Measures:
    passed, seconds = [], 0.0
    for played in islice(play(policy, simulator), simulator.rounds):
        passed += [] if played.passed is None else [played.passed]
        seconds += played.cpu_seconds
        on_round()
    measures = simulator.measures()
    if passed:
        measures.totals.append(("gate_passed", "all", sum(passed) / len(passed)))
    measures.totals.append(("cpu_seconds", "all", seconds))
    return measures


def _labelled(problems: Problems) -> Mapping[str, ProblemSource | Callable[[int], ProblemSource]]:
    if isinstance(problems, Mapping) and problems:
        return problems
    if isinstance(problems, Problem | pd.DataFrame) or getattr(problems, "ndim", 1) == 2:
        return {"matrix": problems}
    names = [problems] if isinstance(problems, str | os.PathLike) else list(problems)
    if not names or not all(isinstance(name, str | os.PathLike) for name in names):
        raise InputError("problems must be names or files, or map labels to problems")
    by_stem = {Path(name).stem: name for name in names}
    return by_stem if len(by_stem) == len(names) else {os.fspath(name): name for name in names}


def _over_seeds(table: pd.DataFrame, value: str) -> pd.DataFrame:
    keys = [column for column in table if column not in ("seed", value)]
    by_run = table.groupby(keys, sort=False)[value]
    return by_run.agg(mean="mean", se="sem", seeds="size").reset_index()
