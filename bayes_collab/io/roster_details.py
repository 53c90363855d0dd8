"""What a roster says of when each person is in the programme, and of whose phone they use."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import first_positions
from bayes_collab.data.people import IdRules, person_keys
from bayes_collab.errors import InputError
from bayes_collab.io.cells import plain, quoted
from bayes_collab.io.clocks import DAY
from bayes_collab.io.date_order import Earlier, order_of
from bayes_collab.io.layout import NAMES
from bayes_collab.io.roster import read_roster_columns, roster_headers, without_gaps
from bayes_collab.io.table import FilePath
from bayes_collab.io.times import day_under, days_written

DATES = ("enrolled", "leaves")
PHONE = "phone"
_PHONE_NAMES = {*NAMES["user"][-1], "msisdn", "number"}


def read_details(
    path: FilePath, user: str | None, rules: IdRules, date_order: str | None
) -> pd.DataFrame:
    """A row for each person of `read_roster`, with those of these columns that say anything.

    `enrolled` and `leaves` are days since 1970, and `phone` is as `sharers` gives it.
    """
    headers = roster_headers(path, user)
    wanted = [name for name in headers if plain(name) in {*DATES, *_PHONE_NAMES}]
    if not wanted:
        return pd.DataFrame()
    cells = read_roster_columns(path, wanted, user=user, rules=rules)
    dated = {plain(name): without_gaps(x) for name, x in cells.items() if plain(name) in DATES}
    found = _days(dated, date_order, path)
    if len(found) == 2 and (is_backwards := found["enrolled"] > found["leaves"]).any():
        raise InputError(f"{path}: {quoted(cells.index[is_backwards][0])} leaves before enrolling")
    if (name := phone_column(cells)) is not None:
        keys = person_keys(cells[name].fillna(""), rules)
        keys = pc.if_else(pc.match_substring_regex(keys, r"^\d{7,15}$"), keys, None)
        found[PHONE] = sharers(first_positions(keys, keys))
    return pd.DataFrame(found)


def phone_column(table: pd.DataFrame) -> str | None:
    """The first that is named like one, and has digits. Another may say only "own" or "shared"."""
    named = (str(name) for name in table if plain(str(name)) in _PHONE_NAMES)
    return next((x for x in named if table[x].dropna()[:100].str.contains(r"\d\d").any()), None)


def sharers(phones: np.ndarray) -> np.ndarray:
    """The same number for the people of one phone, and -1 for anyone who shares with nobody."""
    is_shared = (phones >= 0) & pd.Index(phones).duplicated(keep=False)
    found = np.full(len(phones), -1, np.int32)
    found[is_shared] = pd.factorize(phones[is_shared])[0]
    return found


def _days(
    columns: dict[str, pd.Series], order: str | None, path: FilePath
) -> dict[str, np.ndarray]:
    """A column with no date at all, such as one of yes and no, is passed over."""
    coded, written = {}, dict[str, dict[str, int] | None]()
    for name, column in columns.items():
        text = pc.replace_substring_regex(pa.array(column), r"[ T]\d\d?:\d\d.*$", "")
        codes, cells = pd.factorize(text.to_pandas())
        if any(days_written(cell[:100]) for cell in cells[:1000]):
            coded[name] = codes, cells
            written |= {cell: days_written(cell[:100]) for cell in cells}
    order = order_of(filter(None, written.values()), Earlier(order))
    found = {}
    for name, (codes, cells) in coded.items():
        days = [day_under(written[cell] or {}, order) for cell in cells]
        if None in days:
            cell = cells[days.index(None)]
            why = "could have the day or the month first" if written[cell] else "is not a date"
            raise InputError(
                f"{path}, column {name!r}: {quoted(cell)} {why}. Write dates as in 2026-03-02"
            )
        found[name] = np.append(np.array(days) // DAY, np.nan)[codes]
    return found
