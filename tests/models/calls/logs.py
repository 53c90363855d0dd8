"""Synthetic logs with retries, and fits to them that several files share."""

from functools import cache

import pandas as pd

import bayes_collab as bc
from bayes_collab.evaluation.programme.callers import Limits, RandomSlots
from bayes_collab.evaluation.programme.world import Programme, World


def programme(users=200, weeks=8, seed=100, **constants):
    """The log, and the world as it then stands."""
    world = World(Programme(**constants), seed, users)
    caller = RandomSlots(world, seed, Limits())
    return pd.concat([caller.call() for _ in range(weeks)], ignore_index=True), world


@cache
def fitted(**constants):
    log, world = programme(**constants)
    return log, world, bc.fit(log)
