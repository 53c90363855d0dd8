"""Telling of ids that match nobody, which are nearly always mistyped."""

import pandas as pd

from bayes_collab.errors import notify

_MOST_NAMED = 10


def notify_of_strangers(source: str, ids: pd.Index, consequence: str) -> None:
    if len(ids):
        others = f" and {len(ids) - _MOST_NAMED:,} more" * (len(ids) > _MOST_NAMED)
        named = ", ".join(map(repr, ids[:_MOST_NAMED].tolist()))
        notify(f"{source}: {named}{others} matched nobody. {consequence}")
