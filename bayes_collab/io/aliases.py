"""People's other names in a roster's columns, such as the phone number beside an id like M7."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayes_collab.data.ids import TEXT
from bayes_collab.data.people import person_keys
from bayes_collab.io.small_table import role_columns

_PHONE = r"\+?(?:[\s().-]*[0-9]){7,15}"
_CODE = r"[\w-]*(?:[A-Za-z][\w-]*[0-9]|[0-9][\w-]*[A-Za-z])[\w-]*"


def aliases_in(tables: Iterable[pd.DataFrame | None]) -> pd.DataFrame:
    """Each `user`'s `alias`, and whether it `is_own_number`, from tables of text indexed by user.

    An alias is a phone number or a code, in a column where most differ or whose header names the
    user. One that has the form of the user's id may be someone else's, and needs such a header.
    """
    empty = pd.Series([], dtype=TEXT)
    parts = [pd.DataFrame({"user": empty, "alias": empty, "is_own_number": np.zeros(0, bool)})]
    for table in (table for table in tables if table is not None):
        for name, column in table.items():
            cells = column[column.notna() & (column != "")].astype(TEXT)
            is_named = bool(role_columns([str(name)], "user"))
            if not len(cells) or (not is_named and 2 * cells.nunique() < len(cells)):
                continue
            form = _form(pd.Index(cells))
            counts = (form != "") & (is_named or form != _form(cells.index))
            found = {"user": cells.index, "alias": cells.array}
            parts.append(pd.DataFrame(found).assign(is_own_number=is_named & (form == "p"))[counts])
    return pd.concat(parts, ignore_index=True)


def _form(cells: pd.Index) -> np.ndarray:
    """Whether each is a phone number (p), a code of letters and digits (c), or neither."""
    keys = person_keys(cells).to_pandas().astype(TEXT)
    forms = [keys.str.fullmatch(form).to_numpy(bool) for form in (_PHONE, _CODE)]
    return np.select(forms, ["p", "c"], "")
