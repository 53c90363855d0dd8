"""The one loop of every simulation and replay: a policy plans, and learns from the outcomes."""

import time
import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from bayes_collab.data.ids import positions
from bayes_collab.errors import ConvergenceWarning, InputError
from bayes_collab.policies.protocol import Policy

Arguments = dict[str, Any]


class Environment(Protocol):
    """What a policy plays against. Rounds count from 0."""

    def request(self, now: int) -> Arguments:
        """`users`, and any other keywords of `choose`. `features` go to `update` too."""

    def respond(self, now: int, request: Arguments, plan: pd.DataFrame) -> pd.DataFrame:
        """The log that the policy learns from."""


class Round(NamedTuple):
    plan: pd.DataFrame
    log: pd.DataFrame
    passed: bool | None  # the gate, if the policy has one
    cpu_seconds: float  # in `choose` and `update`


def play(policy: Policy, environment: Environment) -> Iterator[Round]:
    """One round after another, for as long as they are asked for."""
    for now in count():
        request = environment.request(now)
        options = {name: value for name, value in request.items() if name != "users"}
        start = time.process_time()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # counted, and reported as a share
            plan = policy.choose(request["users"], **options)
        seconds = time.process_time() - start
        verdict = getattr(policy, "verdict", None)
        passed = None if verdict is None else bool(verdict.passed)

        log = environment.respond(now, request, plan)
        features = {"features": options["features"]} if "features" in options else {}
        start = time.process_time()
        policy.update(log, **features)
        yield Round(plan, log, passed, seconds + time.process_time() - start)


def chosen_arms(request: Arguments, plan: pd.DataFrame, arms: pd.Index) -> np.ndarray:
    """Users x attempts positions among `arms`."""
    users, attempts = request["users"], request.get("attempts", 1)
    if not np.array_equal(plan["user"], users.repeat(attempts)):
        raise InputError("a plan must have a row per user and attempt, in the order asked")
    return positions(arms, pd.Index(plan["arm"]), "arm").reshape(len(users), attempts)
