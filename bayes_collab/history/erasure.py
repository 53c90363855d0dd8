"""Forgetting people by their ids, or by the other names that a roster has for them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.ids import joined
from bayes_collab.data.people import IdRules
from bayes_collab.history.call_history import CallHistory
from bayes_collab.history.do_not_call import DoNotCall
from bayes_collab.history.users import find

_BLOCK = 2**17  # aliases hashed at a time


class Erased(NamedTuple):
    users: pd.Index
    by_alias: pd.DataFrame  # the rows of the aliases by which people were found


def erase(history: CallHistory, named: pd.Index, aliases: pd.DataFrame) -> Erased:
    """Forget those named, and whoever has an alias that is named or is on the do-not-call list.

    Both names go on the list. So does the number of someone named by id, unless it is shared with
    a person who stays. `aliases` has the columns `user`, `alias` and `is_own_number`.
    """
    rules = history.rules
    if not len(named) and not len(history.do_not_call):
        return Erased(named, aliases[:0])
    aliases = aliases[~history.is_barred(pd.Index(aliases["user"]))]
    users, names = pd.Index(aliases["user"]), pd.Index(aliases["alias"])
    listed, starts = history.do_not_call.plus(named, rules), range(0, len(names) + 1, _BLOCK)
    is_found = np.concatenate([listed.holds(names[at : at + _BLOCK], rules) for at in starts])
    is_named = find(users, named, rules) >= 0
    is_shared = find(names, names[~is_named], rules) >= 0 if is_named.any() else is_named
    is_linked = is_found | (is_named & ~is_shared & aliases["is_own_number"].to_numpy())
    # An alias is listed as the roster spells it, so that readmitting lifts it with the id.
    is_alias = is_among(named, names[is_found], rules)
    is_alias &= find(named, joined(history.counts.users, users).unique(), rules) < 0
    history.forget(leaving := joined(named[~is_alias], users[is_found]))
    if is_linked.any():
        ids = history.known_as(users[is_linked])
        history.do_not_call = history.do_not_call.linked(ids, names[is_linked], rules)
    return Erased(leaving, aliases[is_found & ~is_named])


def is_among(ids: pd.Index, others: pd.Index, rules: IdRules) -> np.ndarray:
    """As loosely as the do-not-call list matches."""
    return DoNotCall().plus(others, rules).holds(ids, rules)
