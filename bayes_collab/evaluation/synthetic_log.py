"""A made-up export, of a programme that has so far called its users at random times."""

import numpy as np
import pandas as pd

from bayes_collab.data.slots import Slots
from bayes_collab.evaluation.problems import make_problem

_FIRST_DAY = np.datetime64("2026-01-05", "s")
_DAYS = 84
_CALLS_PER_USER = 30


def synthetic_log(users: int, seed: int) -> pd.DataFrame:
    """Columns user, time and status, for the people of the `calls7` problem."""
    pickup = make_problem("calls7", users=users, seed=seed).pickup
    rng, slots = np.random.default_rng([seed, 5]), Slots.of(None, split_weekend=False)
    user = np.repeat(np.arange(users), _CALLS_PER_USER)
    second = rng.integers(slots.edges[0], slots.edges[-1], len(user))
    time = _FIRST_DAY + 86_400 * rng.integers(_DAYS, size=len(user)) + second
    is_answered = rng.random(len(user)) < pickup[user, slots.codes(second, time)]
    log = {
        "user": pd.Index([f"synthetic-{number:04d}" for number in range(users)]).take(user),
        "time": time,
        "status": np.where(is_answered, "completed", "no-answer"),
    }
    return pd.DataFrame(log).sort_values("time", kind="stable", ignore_index=True)
