"""Columns that are known only after a call, and so would give its outcome away to a model."""

import numpy as np
import pandas as pd
from scipy.special import bdtr

from bayes_collab.errors import InputError, notify
from bayes_collab.io.cells import plain
from bayes_collab.io.layout import LAYOUTS, words

OUTCOME_ROLES = words(LAYOUTS["after_the_call"]["roles"])
_COLUMNS = [
    LAYOUTS["columns"],
    LAYOUTS["fallbacks"],
    *(vendor.get("columns", {}) for vendor in LAYOUTS["vendors"].values()),
]
_KNOWN = {
    *words(LAYOUTS["after_the_call"]["names"]),
    *(
        name
        for columns in _COLUMNS
        for role, tiers in columns.items()
        if plain(role) in OUTCOME_ROLES
        for name in words(" ".join(tiers))
    ),
}
_BINS, _RARER, _CHANCE, _SHARE = 20, 20, 1e-6, 0.2


def require_known_before(name: str, *, is_outcome: bool = False) -> None:
    if is_outcome or plain(name) in _KNOWN:
        raise InputError(
            f"the column {name!r} is known only after a call, so it would leak the outcome into "
            "the model. Leave it out, or rename it if yours is set before dialling"
        )


def warn_if_leaking(name: str, column: pd.Series, answered: np.ndarray) -> None:
    """If it all but settles the outcome of a fifth of the answers, or of the misses."""
    groupings = [column.isna().to_numpy(int), pd.factorize(column)[0] + 1]
    if column.dtype == float and column.notna().any():
        edges = np.nanquantile(column, np.linspace(0, 1, _BINS + 1), method="nearest")
        groupings.append(np.searchsorted(edges, column))
    for groups in groupings if 0 < answered.sum() < len(answered) else ():
        for outcome, other in (("answered", ~answered), ("missed", answered)):
            calls, others = np.bincount(groups), np.bincount(groups, other).astype(int)
            is_settled = others <= calls * other.mean() / _RARER
            is_settled &= bdtr(others, calls, other.mean()) < _CHANCE
            if (calls - others)[is_settled].sum() >= _SHARE * (~other).sum():
                notify(
                    f"the column {name!r} may leak the outcome: some of its values almost always "
                    f"mean that a call was {outcome}. Leave it out if it is known only afterwards"
                )
                return
