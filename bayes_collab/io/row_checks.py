"""The query that turns a log's cells into calls, and the checks that each row must pass.

Python works out what a value means once per distinct value, and SQL joins the meanings to the
rows. No text from a file or an option is ever part of the SQL.
"""

import json
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from bayes_collab.data.calls import Database, new_table_name
from bayes_collab.errors import InputError
from bayes_collab.io.cells import MISSING, quoted
from bayes_collab.io.loading import LoadedCells
from bayes_collab.io.options import option
from bayes_collab.io.summary import FileSummary

_LONGEST_LIST = 256  # of meanings written into the SQL, beyond which a join is quicker


def present(cell: str) -> str:
    """SQL for a cell, or null where it holds a word for empty such as N/A."""
    listed = ", ".join(f"'{word}'" for word in MISSING)
    return f"CASE WHEN strlen({cell}) > 4 OR lower({cell}) NOT IN ({listed}) THEN {cell} END"


class _Check(NamedTuple):
    kind: Literal["empty", "leave out", "refuse", "ask"]
    condition: str
    role: str
    text: str | Callable[[str], str]
    fix: str


class RowChecks:
    """Columns and checks are added in order. A row goes at the first check that it fails."""

    def __init__(self, db: Database, cells: LoadedCells) -> None:
        table, layout = cells.table, cells.layout
        self.db, self.cells, self.table, self.layout = db, cells, table, layout
        self.summary = FileSummary(
            str(table.path),
            ", ".join(filter(None, [table.form, layout.vendor_name])),
            {role: layout.name(role) for role in layout.columns},
        )
        self.query = f"SELECT rowid AS row, * FROM {cells.name}"  # from the first row of data
        self.tables = [cells.name]
        self._failed: dict[int | None, tuple[int, int]] = {}  # how many rows, and the first
        self._outcomes = np.zeros((2, 2), int)
        self._checks = [_Check("empty", cells.is_empty, "", "", "")]
        self.refuse("too_wide", "", "has more cells than the header")

    def has(self, role: str) -> bool:
        return role in self.layout.columns

    def define(self, **columns: str) -> None:
        """Add columns, each of which may use those before it."""
        for name, value in columns.items():
            self.query = f"SELECT *, {value} AS {name} FROM ({self.query})"

    def join(self, key: str, keys: pa.Array, **columns: pa.Array) -> None:
        """Add columns that say what each of these values of the SQL `key` means, or else null."""
        self.tables.append(name := new_table_name("meanings"))
        self.db.register("meanings", pa.table({"key": keys, **columns}))
        self.db.execute(f"CREATE TEMP TABLE {name} AS FROM meanings")
        self.db.unregister("meanings")
        self.query = (
            f"SELECT * EXCLUDE key FROM ({self.query}) LEFT JOIN {name} ON {key} = {name}.key"
        )

    def look_up(self, code: str, /, **columns: pa.Array) -> None:
        """Add columns of numbers or flags, each with an entry for every value of the SQL `code`."""
        entries = pa.table(columns)
        for name, kind in zip(list(columns), self.db.from_arrow(entries).types, strict=True):
            if columns[name].null_count == len(entries):  # DuckDB drops the steps that use it
                value = f"NULL::{kind}"
            elif len(entries) > _LONGEST_LIST:
                continue
            elif len(set(listed := columns[name].to_pylist())) == 1:  # and folds a constant
                value = f"if({code} IS NULL, NULL, '{json.dumps(listed[0])}'::{kind})"
            else:
                value = f"('{json.dumps(listed)}'::{kind}[])[{code} + 1]"
            self.define(**{name: value})
            del columns[name]
        if columns:
            self.join(code, pa.array(np.arange(len(entries), dtype=np.int32)), **columns)

    def interpret(self, role: str, meaning: Callable[[str], float], name: str = "value") -> str:
        """Add a column of the number that `meaning` gives each cell, or null for NaN."""
        meanings = [float(meaning(cell)) for cell in self.cells.values[role].to_pylist()]
        numbers = pa.array(meanings, pa.float64(), from_pandas=True)
        self.look_up(f"{role}_code", **{(column := f"{role}_{name}"): numbers})
        return column

    def is_present(self, role: str) -> str:
        """SQL for whether a coded cell holds more than a word for empty such as N/A."""
        filled = self.interpret(role, lambda cell: cell.lower() not in MISSING, "filled")
        return f"coalesce({filled} = 1, false)"

    def leave_out(self, condition: str, reason: str) -> None:
        """Rows that say nothing about the person. The summary counts them."""
        self._checks.append(_Check("leave out", condition, "", reason, ""))

    def refuse(self, condition: str, role: str, problem: str, fix: str = "Correct it") -> None:
        """Bad rows, which stop the read unless they are to be skipped."""
        self._checks.append(_Check("refuse", condition, role, problem, fix))

    def ask(self, condition: str, role: str, question: str | Callable[[str], str]) -> None:
        """A doubt that skipping rows would not settle.

        A function is given SQL for the rows in doubt, and returns the question.
        """
        self._checks.append(_Check("ask", condition, role, question, ""))

    def tally(self, group: str = "NULL") -> list[tuple[int | None, int]]:
        """Check every row. Give the number that pass for each value of the SQL `group`.

        The columns `is_placed` and `is_answered` must have been defined.
        """
        found = self.db.execute(f"""
            SELECT fault, {group} AS g, count(*), min(row), count(*) FILTER (is_placed),
                count(*) FILTER (is_answered)
            FROM {self.checked} GROUP BY ALL
        """).fetchall()
        self._failed, self._outcomes = {}, np.zeros((2, 2), int)
        for fault, _, count, row, *outcomes in found:
            before, first = self._failed.get(fault, (0, row))
            self._failed[fault] = before + count, min(first, row)
            if fault is None or self._checks[fault].kind == "refuse":
                self._outcomes[int(fault is not None)] += outcomes
        self.summary.counted = self._failed.pop(None, (0, 0))[0]
        return [(value, count) for fault, value, count, *_ in found if fault is None]

    def outcomes(self, *, skipped: bool = False) -> list[int]:
        """After a `tally`, how many good rows, or bad ones, were placed and were answered."""
        return self._outcomes[int(skipped)].tolist()

    def settle(self, *, skip_bad_rows: bool) -> None:
        """After a `tally`, stop at a doubt or the first bad row, or else count the rows that go."""
        failed = [
            (self._checks[n], n, *self._failed[n]) for n in sorted(filter(None, self._failed))
        ]
        for check, number, _, row in sorted(failed, key=lambda f: (f[0].kind != "ask", f[3])):
            if check.kind == "ask":
                rows = f"{self.checked} WHERE fault = {number}"
                question = check.text if isinstance(check.text, str) else check.text(rows)
                raise InputError(f"{self._locate(row, check.role)} {question}")
            if check.kind == "refuse" and not skip_bad_rows:
                raise InputError(
                    f"{self._locate(row, check.role)} {check.text}. {check.fix}, or leave such "
                    f"rows out with {option('skip_bad_rows')}"
                )
        for check, _, count, _ in failed:
            subject = repr(self.layout.name(check.role)) if check.role else "it"
            prefix = f"bad row, as {subject} " if check.kind == "refuse" else ""
            self.summary.left_out[f"{prefix}{check.text}"] += count
        self.summary.rows = self.summary.counted + self.summary.left_out.total()

    def passing(self, schema: pa.Schema, values: Mapping[str, str]) -> str:
        """A query for the rows that pass. `values` has SQL for columns; the rest are null."""
        types = zip(schema.names, self.db.from_arrow(schema.empty_table()).types, strict=True)
        columns = ", ".join(f"({values.get(k, 'NULL')})::{kind} AS {k}" for k, kind in types)
        return f"SELECT {columns} FROM {self.checked}" + " WHERE fault IS NULL" * bool(self._failed)

    @property
    def checked(self) -> str:
        """SQL for the rows with `fault`, the number of the first check that each fails."""
        cases = (f"WHEN {check.condition} THEN {n}" for n, check in enumerate(self._checks))
        return f"(SELECT *, CASE {' '.join(cases)} END AS fault FROM ({self.query}))"

    def place(self, row: int) -> str:
        return self.table.place(self.layout.first_row + row)

    def _locate(self, row: int, role: str) -> str:
        place = self.place(row)
        if not role:
            return f"{place}: the row"
        return f"{place}, column {self.layout.name(role)!r}: {quoted(self.cells.shown(row, role))}"
