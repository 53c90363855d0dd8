"""One sample from the users of several machines, each of which holds only its own."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.data.recent import RecentCalls
from bayes_collab.inference.everyone.sample import PerUser, drawn
from bayes_collab.samplers import exchange


def pooled_sample(own: Observations, size: int) -> tuple[Observations, PerUser]:
    """Its users, who are numbered and not named, and their weights. All machines get the same."""
    users = len(own.users)
    rows, weights = drawn(own.table, max(1, size * users // exchange.summed(np.array(users))))
    trials, successes = (exchange.joined(x[rows]) for x in (own.trials, own.successes))
    table, recent = Counts(pd.RangeIndex(len(trials)), own.table.arms, trials, successes), None
    if own.recent:
        calls = own.recent.take(rows)
        fields = np.diff(calls.starts), calls.arm, calls.minute, calls.outcome
        sizes, *columns = map(exchange.joined, fields)
        recent = RecentCalls(np.append(0, sizes.cumsum()), *columns)
    return replace(own, table=table, recent=recent), exchange.joined(weights)
