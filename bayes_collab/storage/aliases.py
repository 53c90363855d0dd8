"""People's other names in a roster's columns, such as the phone number beside an id like M7."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayes_collab.data.ids import TEXT, joined
from bayes_collab.data.people import IdRules, person_keys
from bayes_collab.history.do_not_call import DoNotCall
from bayes_collab.history.users import find
from bayes_collab.io.small_table import role_columns
from bayes_collab.policies.base import BasePolicy

_BLOCK = 2**17  # aliases hashed at a time
_PHONE = r"\+?(?:[\s().-]*[0-9]){7,15}"
_CODE = r"[\w-]*(?:[A-Za-z][\w-]*[0-9]|[0-9][\w-]*[A-Za-z])[\w-]*"


def aliases_in(tables: Iterable[pd.DataFrame | None]) -> pd.DataFrame:
    """Each `user`'s `alias`, and whether it `is_own_number`, from tables of text indexed by user.

    An alias is a phone number or a code, in a column where most differ. One that has the form of
    the user's id may be someone else's id, so it counts only under a header that names the user.
    """
    empty = pd.Series([], dtype=TEXT)
    parts = [pd.DataFrame({"user": empty, "alias": empty, "is_own_number": np.zeros(0, bool)})]
    for table in (table for table in tables if table is not None):
        for name, column in table.items():
            cells = column[column.notna() & (column != "")].astype(TEXT)
            if not len(cells) or 2 * cells.nunique() < len(cells):
                continue
            form, is_named = _form(pd.Index(cells)), bool(role_columns([str(name)], "user"))
            counts = (form != "") & (is_named or form != _form(cells.index))
            found = {"user": cells.index, "alias": cells.array}
            parts.append(pd.DataFrame(found).assign(is_own_number=is_named & (form == "p"))[counts])
    return pd.concat(parts, ignore_index=True)


def forget(policy: BasePolicy, named: pd.Index, aliases: pd.DataFrame) -> pd.DataFrame:
    """Forget those named, and whoever has an alias that is named or is on the do-not-call list.

    Both names go on the list. So does the number of someone named by id, unless it is shared with
    a person who stays.

    Returns:
        The rows of `aliases` by which people were found.
    """
    history, rules = policy.history, policy.history.rules
    if not len(named) and not len(history.do_not_call):
        return aliases[:0]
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
    if len(leaving := joined(named[~is_alias], users[is_found])):
        policy.forget(leaving)
    if is_linked.any():
        ids = history.known_as(users[is_linked])
        history.do_not_call = history.do_not_call.linked(ids, names[is_linked], rules)
    return aliases[is_found & ~is_named]


def is_among(ids: pd.Index, others: pd.Index, rules: IdRules) -> np.ndarray:
    """As loosely as the do-not-call list matches."""
    return DoNotCall().plus(others, rules).holds(ids, rules)


def _form(cells: pd.Index) -> np.ndarray:
    """Whether each is a phone number (p), a code of letters and digits (c), or neither."""
    keys = person_keys(cells).to_pandas().astype(TEXT)
    forms = [keys.str.fullmatch(form).to_numpy(bool) for form in (_PHONE, _CODE)]
    return np.select(forms, ["p", "c"], "")
