"""Predicting later calls from a fit, one after another."""

import numpy as np
import pandas as pd

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import as_ids, located
from bayes_collab.data.kept import own_columns
from bayes_collab.data.ordered import OrderedCalls, encoded, log_order, rows_of
from bayes_collab.errors import InputError
from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.models.formulas.design import Design

_BLOCK_USERS, _BLOCK_CALLS = 1024, 2**18


def predict(fit: Fit, calls: pd.DataFrame) -> pd.Series:
    """See `Posterior.predict`."""
    users = Counts.of(calls, fit.arms).users  # which also checks the rows
    rows = located(users, as_ids(calls["user"], "user"))
    arms, minutes, outcomes = encoded(calls, fit.arms)
    # As listed, unless every call has a date.
    order = log_order(calls, rows) if (minutes > 0).all() else np.arange(len(calls))
    order = order[np.argsort(rows[order], kind="stable")]
    sizes = np.bincount(rows, minlength=len(users))
    design = Design.of(fit.observations)
    names = design.columns("call", "steady") if design else []
    if missing := [name for name in names if name not in calls]:
        raise InputError(f"the model reads the column {missing[0]!r}, which these calls lack")
    fields = arms[order], minutes[order], outcomes[order], rows_of(own_columns(calls, names), order)
    ordered = OrderedCalls(np.append(0, sizes.cumsum()), *fields)
    chances, waiting = np.empty(len(calls)), np.argsort(-sizes, kind="stable")
    while len(waiting):  # users with as many calls share a table, so that little of it is padding
        width = sizes[waiting[0]]
        block, waiting = np.split(waiting, [np.clip(_BLOCK_CALLS // width, 1, _BLOCK_USERS)])
        table = ordered.table(block, width)
        places = (ordered.starts[block, None] + np.arange(width))[table.present]
        chances[order[places]] = fit.rates.predict(users[block], table)[table.present]
    return pd.Series(chances, calls.index, name="expected")
