"""The synthetic problem of the REAL-Bandit paper, for policies with features."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError, require_number, require_whole
from bayes_collab.evaluation.catalogue import Policies, as_factories
from bayes_collab.evaluation.loop import Arguments, chosen_arms
from bayes_collab.evaluation.resume import Measures
from bayes_collab.evaluation.simulation import Simulation, run_all


@dataclass(frozen=True, kw_only=True)
class ContextualProblem:
    """Standard normal features, and rewards that are linear in them, plus normal noise.

    Each step is a new user. Outcomes come back `batch` steps at a time.
    """

    arms: int = 201
    features: int = 200
    rank: int = 3
    noise: float = 1.0
    steps: int = 40_000
    batch: int = 200

    def __post_init__(self) -> None:
        for name in ("arms", "features", "rank", "steps", "batch"):
            require_whole(name, getattr(self, name), 1)
        require_number("noise", self.noise, 0)

    def coefficients(self, *, seed: int = 0) -> np.ndarray:
        """Arms x features: U V^T, with each row of U and of V uniform on the unit sphere."""
        rows = np.random.default_rng([seed, 1]).normal(size=(self.arms + self.features, self.rank))
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return rows[: self.arms] @ rows[self.arms :].T


def simulate_contextual(
    problems: ContextualProblem | Mapping[str, ContextualProblem] | None = None,
    policies: Policies = "real",
    *,
    seeds: int | Iterable[int] = 5,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Simulation:
    """Run every policy on every problem and seed, on shared features and noise.

    The default problem is the paper's. `policies` are names such as "real:rank=2", or map labels to
    names or to functions of (arms, seed). The rest is as in `simulate`, but a curve's `round`
    counts steps. `share_of_random` is regret over uniform play's exact regret on the same features.
    """
    if not isinstance(problems, Mapping):
        problems = {"contextual": ContextualProblem() if problems is None else problems}
    if not problems or not all(isinstance(one, ContextualProblem) for one in problems.values()):
        raise InputError("problems must be a ContextualProblem, or map labels to them")
    factories = as_factories(policies, contextual=True)
    return run_all(_LinearRewards, problems, factories, seeds, folder, progress)


class _LinearRewards:
    """The simulator of one run. A round is a batch."""

    def __init__(self, problem: ContextualProblem, seed: int) -> None:
        self.arms, self.rounds = list(range(problem.arms)), -(-problem.steps // problem.batch)
        self._problem, self._truth = problem, problem.coefficients(seed=seed)
        self._features, self._noise = (np.random.default_rng([seed, stream]) for stream in (2, 3))
        self._regret = self._random_regret = 0.0
        self._curve: list[tuple[str, int, float]] = []

    def request(self, now: int) -> Arguments:
        problem = self._problem
        users = np.arange(now * problem.batch, min((now + 1) * problem.batch, problem.steps))
        features = self._features.standard_normal((len(users), problem.features))
        return {"users": users, "features": features}

    def respond(self, now: int, request: Arguments, plan: pd.DataFrame) -> pd.DataFrame:
        users, means = request["users"], request["features"] @ self._truth.T
        chosen = chosen_arms(request, plan, pd.Index(self.arms))[:, 0]
        gained = means[np.arange(len(users)), chosen]
        self._regret += float((means.max(axis=1) - gained).sum())
        self._random_regret += float((means.max(axis=1) - means.mean(axis=1)).sum())
        self._curve.append(("all", int(users[-1]) + 1, self._regret))
        reward = gained + self._noise.normal(0, self._problem.noise, len(users))
        return pd.DataFrame({"user": users, "arm": chosen, "reward": reward})

    def measures(self) -> Measures:
        share = self._regret / (self._random_regret or np.nan)
        totals = [("regret", "all", self._regret), ("share_of_random", "all", share)]
        return Measures(totals, self._curve)
