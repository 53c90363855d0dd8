"""The columns that a model sees: pick-up per arm, and beside it engagement if that is the goal."""

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.errors import InputError

GOALS = ("pickup", "engagement")


def outcome_count(goal: str) -> int:
    return GOALS.index(goal) + 1


def goal_columns(goal: str, arms: int) -> slice:
    return slice(GOALS.index(goal) * arms, outcome_count(goal) * arms)


def side_by_side(counts: Counts, goal: str) -> Counts:
    """One table over all of the model's columns, so that both outcomes share users' archetypes."""
    if goal == "pickup":
        return Counts(counts.users, counts.arms, counts.trials, counts.successes)
    if counts.engaged is None or counts.engagement_trials is None:
        if counts.trials.any():
            raise InputError(
                "the goal is engagement, but no log has an 'engaged' column or seconds heard"
            )
        engagement = (counts.trials, counts.successes)
    else:
        engagement = (counts.engagement_trials, counts.engaged)
    columns = pd.Index([f"{outcome} {arm}" for outcome in GOALS for arm in counts.arms])
    tables = zip((counts.trials, counts.successes), engagement, strict=True)
    return Counts(counts.users, columns, *map(np.hstack, tables))
