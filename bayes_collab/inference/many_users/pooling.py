"""One sample from the users of several machines, each of which holds only its own."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_collab.data.counts import Counts
from bayes_collab.data.covariates import Column, Covariates
from bayes_collab.data.ids import TEXT
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.inference.many_users.sample import PerUser, priority_sample
from bayes_collab.samplers.peers import Peers

_ROUNDING = 1e-12


def pooled_sample(own: Observations, size: int, peers: Peers) -> tuple[Observations, PerUser]:
    """Its users, who are numbered and not named, and their weights. All machines get the same."""
    users = len(own.users)
    rows, weights = priority_sample(
        own.table, max(1, size * users // peers.summed(np.array(users)))
    )
    return joined_rows(own, rows, peers), peers.joined(weights)


def joined_rows(own: Observations, rows: Int[np.ndarray, " users"], peers: Peers) -> Observations:
    """Those that each machine names of its own users."""
    trials, successes = peers.joined((own.trials[rows], own.successes[rows]))
    table, ordered = Counts(pd.RangeIndex(len(trials)), own.table.arms, trials, successes), None
    if own.ordered is not None:
        calls = own.ordered.take(rows)
        starts = np.append(0, peers.joined(calls.sizes).cumsum())
        ordered = OrderedCalls(starts, *peers.joined((calls.arm, calls.minute, calls.outcome)))
    if (covariates := own.covariates) is not None:
        values = peers.joined(covariates.values(own.users[rows]))
        columns = {
            name: values[name]
            if levels is None
            else pd.Categorical.from_codes(values[name], levels)
            for name, levels, *_ in covariates.columns
        }
        covariates = replace(covariates, table=pd.DataFrame(columns))
    return replace(own, table=table, ordered=ordered, covariates=covariates)


def on_common_scales(own: Observations, peers: Peers) -> Observations:
    """With the covariates' levels, shares, means and sds taken over every machine's users."""
    if own.covariates is None:
        return own
    users, columns = peers.summed(np.array(len(own.users))), []
    for (name, levels, shares, *_), values in zip(
        own.covariates.columns, own.covariates.values(own.users).values(), strict=True
    ):
        if levels is None:
            known = values[~np.isnan(values)]
            count = max(1, peers.summed(np.array(len(known))))
            mean = peers.summed(known.sum()) / count
            sd = np.sqrt(peers.summed(np.square(known - mean).sum()) / count)
            is_constant = sd <= _ROUNDING * abs(mean)
            columns.append(Column(name, None, shares, float(mean), 1.0 if is_constant else sd))
        else:
            common = pd.Index(peers.joined_words(levels.tolist()), dtype=TEXT).unique()
            counts = pd.Series(shares * len(own.users), levels).reindex(common, fill_value=0)
            columns.append(Column(name, common, peers.summed(counts.to_numpy()) / users))
    return replace(own, covariates=Covariates.read_as(own.covariates.table, columns))
