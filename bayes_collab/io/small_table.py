"""A whole table of text in memory, for rosters, allowed slots, capacities and matrices."""

import re
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.ids import TEXT
from bayes_collab.data.limits import within_memory
from bayes_collab.errors import InputError
from bayes_collab.io.cells import ID_FAULTS, as_text, id_faults, plain, quoted, unescaped
from bayes_collab.io.layout import NAMES
from bayes_collab.io.table import Rows, Table, failing_plainly

_TOTAL = r"(grand )?totals?([\s:=(].*)?"


def role_columns(row: Sequence[str], role: str) -> list[int]:
    """The cells of a header that name a user or an arm. Outside a log, `id` names the user."""
    tiers = [[role], *NAMES[role], *[["id"], ["number"]] * (role == "user")]
    matches = ([c for c, name in enumerate(row) if plain(name) in tier] for tier in tiers)
    return next(filter(None, matches), [])


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def first_full_row(rows: Rows) -> int:
    """The first row as wide as most, which skips titles. A header may leave its corner empty."""
    widths = [filled(row) for row in rows]
    usual = np.bincount([width for width in widths if width] or [0]).argmax()
    for number, row in enumerate(rows):
        if widths[number] and widths[number] + (not row[0]) >= usual:
            return number
    return 0


class SmallTable:
    """The chosen columns of the rows from `start`, without the empty rows."""

    def __init__(self, source: Table, start: int, header: list[str], columns: list[int]) -> None:
        self._source, self._header = source, header
        chosen, columns = len(columns), list(dict.fromkeys([*columns, 0]))  # for `refuse_total`
        with within_memory(), failing_plainly(source.path):
            schema = pa.schema([*((str(at), pa.string()) for at in columns), ("wide", pa.bool_())])
            batches = (
                pa.record_batch([*map(as_text, cells), too_wide], schema)
                for *cells, too_wide in source.batches(start, len(header), columns)
            )
            *texts, is_wide = pa.Table.from_batches(batches, schema).columns
            is_kept = reduce(pc.or_, (pc.not_equal(text, "") for text in texts[:chosen]), is_wide)
            if any(header) and source.form != "Parquet":  # which comes again in joined files
                differs = (
                    pc.not_equal(t, header[at]) for at, t in zip(columns, texts, strict=True)
                )
                is_kept = pc.and_(is_kept, reduce(pc.or_, differs))
            self._rows = start + np.flatnonzero(is_kept)
            self._cells = {
                at: text.filter(is_kept).combine_chunks()
                for at, text in zip(columns, texts, strict=True)
            }
        if (wide_rows := start + np.flatnonzero(is_wide)).size:
            place = source.place(int(wide_rows[0]))
            raise InputError(f"{place}: the row has more cells than the first")

    def ids(self, column: int, role: str, *, distinct: bool = False) -> pd.Index:
        text = self._cells[column]
        faults = id_faults(text)
        for number, problem in enumerate(ID_FAULTS):
            self.refuse(faults == number, column, problem)
        text = text if self._source.form == "Parquet" else unescaped(text)
        ids = pd.Index(pd.array(text, TEXT), name=role)
        if distinct:
            self.refuse(ids.duplicated(), column, "is listed twice")
        return ids

    def refuse_total(self, column: int) -> None:
        """A spreadsheet's last row may add up the others, and say so here or in its first cell."""
        is_last = np.arange(len(self._rows)) == len(self._rows) - 1
        for at in (column, 0) if is_last.any() else ():
            if re.fullmatch(_TOTAL, self._cells[at][-1].as_py(), re.IGNORECASE):
                self.refuse(is_last, at, "looks like a total, and not a person. Delete that row")

    def text(self, column: int) -> pd.Series:
        """NaN where a cell is empty."""
        cells = pd.Series(pd.array(self._cells[column], TEXT))
        return cells.where(cells != "")

    def values(self, column: int, meaning: Callable[[str], float], wanted: str) -> np.ndarray:
        coded = self._cells[column].dictionary_encode()
        meanings = np.array([meaning(cell) for cell in coded.dictionary.to_pylist()], float)
        values = meanings[coded.indices.to_numpy()]
        self.refuse(np.isnan(values), column, f"is not {wanted}")
        return values

    def refuse(self, rows: np.ndarray, column: int, problem: str) -> None:
        if rows.any():
            row = int(rows.argmax())
            name = repr(self._header[column]) if self._header[column] else column + 1
            raise InputError(
                f"{self._source.place(int(self._rows[row]))}, column {name}: "
                f"{quoted(self._cells[column][row])} {problem}"
            )
