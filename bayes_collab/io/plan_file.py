"""Writing a plan for a dialler, and for the people who open it in a spreadsheet."""

import csv
import io
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from bayes_collab.cores import in_order
from bayes_collab.data.people import dial_form
from bayes_collab.errors import InputError
from bayes_collab.io.atomic import replacing
from bayes_collab.io.cells import escaped
from bayes_collab.io.table import FilePath
from bayes_collab.progress import stage

_BLOCK_ROWS = 250_000


def write_plan(plan: pd.DataFrame, path: FilePath, *, user_header: str = "user") -> None:
    """Write a plan as .csv or .parquet. The file is replaced whole or not at all.

    In CSV, a user such as +91 98765 43210 is written as +919876543210, for the dialler. Other
    text that a spreadsheet would run as a formula gets an apostrophe in front, which the readers
    here take off again. Parquet keeps every id exactly. A new file is private to its owner.
    `user_header` is what the file calls the column `user`.

    Example:
        write_plan(policy.choose(users), "plan.csv")
    """
    if (suffix := Path(path).suffix.lower()) not in (".csv", ".parquet", ".pq"):
        raise InputError(f"cannot write {path}: a plan's name must end in .csv or .parquet")
    if not Path(path).resolve().parent.is_dir():
        raise InputError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    if not isinstance(plan, pd.DataFrame):
        raise InputError(f"a plan must be a DataFrame, not {type(plan).__name__}")
    names = [user_header if name == "user" else str(name) for name in plan]
    table = pa.table([_as_arrow(column) for _, column in plan.items()], names)
    with replacing(path, private=True) as file:
        if suffix != ".csv":
            pq.write_table(table, file)
        else:
            _write_csv(table, file, user_header)


def _as_arrow(column: pd.Series) -> pa.Array:
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # ids of mixed types, or integers beyond 64 bits
        return pa.array(column.astype(object).map(str, na_action="ignore"), from_pandas=True)


def _write_csv(table: pa.Table, file: BinaryIO, user_header: str) -> None:
    header = io.StringIO()
    names = escaped(pa.array(table.column_names, pa.string()))
    csv.writer(header, lineterminator="\n").writerow(names.to_pylist())
    file.write(header.getvalue().encode())
    starts = range(0, len(table), _BLOCK_ROWS)
    texts = in_order(lambda start: _as_csv(table.slice(start, _BLOCK_ROWS), user_header), starts)
    with stage("writing the plan", len(starts), "block") as bar, closing(texts):
        for text in texts:
            file.write(text)
            bar.update()


def _as_csv(block: pa.Table, user_header: str) -> pa.Buffer:
    columns, needs_quotes = [column.combine_chunks() for column in block.columns], False
    for number, column in enumerate(columns):
        kind = getattr(column.type, "value_type", column.type)
        if not (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
            continue
        if block.column_names[number] != user_header:
            coded = column.dictionary_encode()
            columns[number] = escaped(coded.dictionary).take(coded.indices)
            text = escaped(coded.dictionary.take(coded.indices.unique().drop_null()))
        elif pc.match_substring_regex(text := column.cast(kind), r"^\+?\d+$").false_count:
            text = columns[number] = escaped(dial_form(text))
        else:  # bare phone numbers, which need neither mending nor quotes
            continue
        needs_quotes |= bool(pc.match_substring_regex(text, '[",\r\n]').true_count)
    # Arrow quotes all text or none, and some diallers take quotes for part of the number.
    options = pyarrow.csv.WriteOptions(
        include_header=False, quoting_style="needed" if needs_quotes else "none"
    )
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns, block.column_names), sink, options)
    return sink.getvalue()
