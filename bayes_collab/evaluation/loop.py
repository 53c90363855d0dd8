"""One simulated run: a policy plans each round, and sees the outcomes of the calls placed."""

import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.ids import positions
from bayes_collab.errors import ConvergenceWarning, InputError, require_one_of, require_whole
from bayes_collab.evaluation.problems import Problem
from bayes_collab.planning.request import MAX_ATTEMPTS
from bayes_collab.policies.protocol import Policy


@dataclass(frozen=True)
class Schedule:
    """`cohorts` maps a number of rounds to the users, from the last rows, who join after them."""

    rounds: int = 35
    attempts: int = 1
    cohorts: Mapping[int, int] = field(default_factory=dict)
    goal: str = "pickup"

    def __post_init__(self) -> None:
        require_whole("rounds", self.rounds, 1)
        require_whole("attempts", self.attempts, 1, MAX_ATTEMPTS)
        require_one_of("goal", self.goal, ("pickup", "engagement"))
        for start, size in self.cohorts.items():
            require_whole("the rounds before a cohort joins", start, 1, self.rounds - 1)
            require_whole("a cohort's size", size, 1)

    def first_rounds(self, problem: Problem) -> np.ndarray:
        """Each user's first round, from 0, in rising order."""
        users, late = len(problem.pickup), sum(self.cohorts.values())
        if late >= users:
            raise InputError(f"{late} of {users} users join late, which leaves none to start")
        starts, sizes = zip((0, users - late), *sorted(self.cohorts.items()), strict=True)
        return np.repeat(starts, sizes)

    def truth(self, problem: Problem) -> np.ndarray:
        """The chances of what counts as success."""
        if self.goal == "pickup":
            return problem.pickup
        if problem.engagement is None:
            raise InputError("the goal is engagement, but the problem has no engagement matrix")
        return problem.engagement


class Trace(NamedTuple):
    """Rounds x users arrays, which are 0 before a user joins, and what the policy cost."""

    regret: np.ndarray  # of the first attempt
    attempts: np.ndarray  # expected, see `expected_attempts`
    calls: np.ndarray  # placed
    reached: np.ndarray  # whether a call met the goal
    listened: np.ndarray  # whether a call was engaged or, with no engagement matrix, answered
    passed: list[bool]  # the gate's verdicts, if the policy has any
    cpu_seconds: float


def run(
    policy: Policy,
    problem: Problem,
    schedule: Schedule,
    seed: int,
    on_round: Callable[[], object] = lambda: None,
) -> Trace:
    """Policies run on one seed share their coins: one for each user, round and attempt."""
    truth, first_rounds = schedule.truth(problem), schedule.first_rounds(problem)
    arms, everyone = pd.Index(problem.arms), len(truth)
    first_coins, retry_coins = (np.random.default_rng([seed, stream]) for stream in (1, 3))
    tables = (np.zeros((schedule.rounds, everyone), kind) for kind in "ffb??")
    regret, attempts, calls, reached, listened = tables
    passed, seconds = [], 0.0
    for now in range(schedule.rounds):
        users = np.flatnonzero(first_rounds <= now)
        coins = first_coins.random((everyone, 1))
        if schedule.attempts > 1:
            coins = np.hstack([coins, retry_coins.random((everyone, MAX_ATTEMPTS - 1))])
        coins = coins[users, : schedule.attempts]

        start = time.process_time()
        plan, chosen, verdict = planned(policy, users, arms, schedule.attempts)
        seconds += time.process_time() - start
        passed += verdict

        chances = truth[users[:, None], chosen]
        is_success = coins < chances
        is_placed = is_success.cumsum(axis=1) - is_success == 0
        log = _log(problem, plan, chosen, coins, is_placed)
        regret[now, users] = truth[users].max(axis=1) - chances[:, 0]
        attempts[now, users] = expected_attempts(chances)
        calls[now, users], reached[now, users] = is_placed.sum(axis=1), is_success.any(axis=1)
        listened[now, log["user"][log.get("engaged", log["reward"]) == 1]] = True

        start = time.process_time()
        policy.update(log)
        seconds += time.process_time() - start
        on_round()
    return Trace(regret, attempts, calls, reached, listened, passed, seconds)


def planned(
    policy: Policy, users: np.ndarray | pd.Index, arms: pd.Index, attempts: int = 1, **options: Any
) -> tuple[pd.DataFrame, np.ndarray, list[bool]]:
    """The plan, its arms as users x attempts positions, and the gate's verdict if there is one."""
    if attempts > 1:  # an outsider's policy need not know of attempts
        options["attempts"] = attempts
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # counted, and reported as a share
        plan = policy.choose(users, **options)
    if not np.array_equal(plan["user"], users.repeat(attempts)):
        raise InputError("a plan must have a row per user and attempt, in the order asked")
    chosen = positions(arms, pd.Index(plan["arm"]), "arm").reshape(len(users), attempts)
    verdict = getattr(policy, "verdict", None)
    return plan, chosen, [] if verdict is None else [bool(verdict.passed)]


def expected_attempts(chances: np.ndarray) -> np.ndarray:
    """The mean number of calls until one succeeds or nine are made. A shorter plan starts over."""
    failures = 1 - chances[:, np.arange(MAX_ATTEMPTS - 1) % chances.shape[1]]
    return 1 + failures.cumprod(axis=1).sum(axis=1)


def _log(
    problem: Problem,
    plan: pd.DataFrame,
    chosen: np.ndarray,
    coins: np.ndarray,
    is_placed: np.ndarray,
) -> pd.DataFrame:
    rows = np.flatnonzero(is_placed)
    users, flips = rows // chosen.shape[1], coins[is_placed]
    cells = users, chosen[is_placed]
    log = {"user": users, "arm": plan["arm"].array[rows]}
    log["reward"] = (flips < problem.pickup[cells]).astype(np.int8)
    if problem.engagement is not None:
        log["engaged"] = (flips < problem.engagement[cells]).astype(np.int8)
    if "propensity" in plan:
        log["propensity"] = plan["propensity"].to_numpy()[rows]
    return pd.DataFrame(log)
