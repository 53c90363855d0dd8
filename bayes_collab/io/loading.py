"""A log's cells, loaded into a database table.

Most columns become integer codes on the way, since grouping, joining and spilling text would take
most of a read. Those whose cells nearly all differ stay text. An empty cell is null.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import packed_digits
from bayes_collab.data.calls import Database, new_table_name
from bayes_collab.data.kept import packed
from bayes_collab.data.limits import require_size
from bayes_collab.errors import InputError
from bayes_collab.io import table as tables
from bayes_collab.io.cells import MISSING, as_text, quoted
from bayes_collab.io.clocks import split_times, time_text
from bayes_collab.io.layout import Layout
from bayes_collab.io.options import option
from bayes_collab.progress import is_shown, stage

MOST_VALUES = 500_000  # in one column of statuses, flags, durations or days
_TEXTS = ("call_id", "parent", "answer_time", "play_start", "play_end", "propensity")
_GAPS = [word for word in MISSING if word != "none"]  # which may be a level


class LoadedCells:
    """The table `name` has `too_wide`, and for each role `<role>_cell` or `<role>_code`.

    A code is a position in `values[role]`, which is in order of first appearance. A time also has
    `micros` and `has_seconds`. With `as_written`, a coded role has its `<role>_cell` too.
    """

    def __init__(self, db: Database, table: tables.Table, layout: Layout, as_written: bool) -> None:
        self.table, self.layout, self.name = table, layout, new_table_name("cells")
        roles = [role for role in layout.columns if role != "date"]
        self.values = {role: pa.array([], pa.string()) for role in roles if role not in _TEXTS}
        self._texts = [role for role in roles if as_written or role in _TEXTS]
        types = {"too_wide": "BOOLEAN"} | {f"{role}_code": "INTEGER" for role in self.values}
        types |= {f"{role}_cell": "VARCHAR" for role in self._texts}
        filled = (f"{name} IS NULL" for name in types if name != "too_wide")
        self.is_empty = " AND ".join(["NOT too_wide", *filled])
        types |= {"kept": "VARCHAR"} if layout.kept else {}
        if "time" in roles:
            types |= {"micros": "BIGINT", "has_seconds": "BOOLEAN"}
        db.execute(f"CREATE TEMP TABLE {self.name} ({', '.join(map(' '.join, types.items()))})")
        self.count = 0
        lines = table.count_lines() if is_shown() else 0
        reading = stage(f"reading {table.path.name}", lines, "row")
        with reading as bar, tables.failing_plainly(table.path):
            for rows in self._gathered(map(self._prepared, self._batches())):
                # As a bare stream, it is read in order, with no threads of Arrow's.
                db.register("cells", self._coded(rows).__arrow_c_stream__())
                db.execute(f"INSERT INTO {self.name} BY NAME FROM cells")
                db.unregister("cells")
                self.count += len(rows)
                bar.update(len(rows))

    def shown(self, at: int, role: str) -> str:
        """A cell for a message. The file is read again, so that no text need be kept."""
        with tables.failing_plainly(self.table.path), closing(self._batches()) as batches:
            for batch in batches:
                if at < len(batch):
                    return self._text(batch.slice(at, 1), role)[0].as_py()
                at -= len(batch)
        raise InputError(f"{self.table.path}: changed while it was being read")

    def too_many(self, role: str, example: str) -> InputError:
        return InputError(
            f"{self.table.path}: column {self.layout.name(role)!r} has too many different "
            f"values to be the {role.replace('_', ' ')}, such as {quoted(example)}"
        )

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        layout = self.layout
        roles = layout.columns | {f"kept {name}": at for name, at in layout.kept.items()}
        columns = list(dict.fromkeys(roles.values()))
        for *arrays, too_wide in self.table.batches(layout.first_row, len(layout.header), columns):
            found = {role: arrays[columns.index(at)] for role, at in roles.items()}
            yield pa.record_batch(found | {"too_wide": too_wide})

    def _text(self, batch: pa.RecordBatch, role: str) -> pa.Array:
        return time_text(*self._time(batch)) if role == "time" else as_text(batch[role])

    def _time(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return [batch[role] for role in ("time", "date") if role in self.layout.columns]

    def _prepared(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {"too_wide": batch["too_wide"]}
        columns |= {f"{role}_cell": _null_if_empty(self._text(batch, role)) for role in self._texts}
        if kept := self.layout.kept:
            columns["kept"] = packed({name: _without_gaps(batch[f"kept {name}"]) for name in kept})
        for role in self.values:
            if role == "time":
                columns |= split_times(*self._time(batch))._asdict()
                columns["time_code"] = columns.pop("pattern")
            elif role == "user":  # too many to be worth a dictionary for each batch
                columns["user_code"] = _null_if_empty(as_text(batch[role]))
            else:
                columns[f"{role}_code"] = _as_dictionary(batch[role])
        return pa.record_batch(columns)

    def _gathered(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        """Coding hashes the known users again, so enough new rows must come to outweigh them."""
        waiting, size = [], 0
        for batch in batches:
            waiting.append(batch)
            size += batch.nbytes
            if size > max(64 * tables.BATCH_CELLS, 5 * self.values["user"].nbytes):
                yield pa.Table.from_batches(waiting)
                waiting, size = [], 0
        if waiting:
            yield pa.Table.from_batches(waiting)

    def _coded(self, rows: pa.Table) -> pa.Table:
        for role in self.values:
            column = rows[name := f"{role}_code"]
            if role == "user":
                codes = self._codes(role, column.chunks)
            else:
                whole = column.combine_chunks()
                codes = self._codes(role, [_null_if_empty(whole.dictionary)]).take(whole.indices)
            rows = rows.drop_columns(name).append_column(name, codes)
        return rows

    def _codes(self, role: str, texts: list[pa.Array]) -> pa.Array:
        known = self.values[role]
        codes, values = _encoded(pa.chunked_array([known, *texts]))
        self.values[role] = values
        if role not in ("user", "arm") and len(values) > MOST_VALUES:
            raise self.too_many(role, values[-1].as_py())
        try:
            require_size(len(values) * (role == "user"), len(values) * (role == "arm"))
        except InputError as error:
            slots = ", or pass '' to take slots from the times" * (role == "arm")
            raise InputError(
                f"{self.table.path}, column {self.layout.name(role)!r}, with values such as "
                f"{quoted(values[0])}: {error} Name another with {option(role)}{slots}"
            ) from None
        return codes[len(known) :]


def _as_dictionary(column: pa.Array) -> pa.DictionaryArray:
    """Only the distinct cells are trimmed, or turned into text."""
    if pa.types.is_dictionary(column.type):  # whose dictionary may have values that no row has
        coded = column.indices.dictionary_encode()
        cells = column.dictionary.take(coded.dictionary)
    else:
        is_plain = pa.types.is_string(column.type) or pa.types.is_integer(column.type)
        coded = (column if is_plain else as_text(column)).dictionary_encode()
        cells = coded.dictionary
    return pa.DictionaryArray.from_arrays(coded.indices, as_text(cells), safe=False)


def _encoded(text: pa.ChunkedArray) -> tuple[pa.Array, pa.Array]:
    """Each cell's code, and the distinct cells in order of first appearance."""
    keys = list(takewhile(lambda key: key is not None, map(packed_digits, text.chunks)))
    if len(keys) < text.num_chunks:
        coded = text.dictionary_encode().combine_chunks()
        return coded.indices, coded.dictionary
    codes = pa.chunked_array(keys).dictionary_encode().combine_chunks().indices
    highest = np.maximum.accumulate(codes.fill_null(-1).to_numpy())
    is_first = np.diff(highest, prepend=np.int32(-1)) > 0
    return codes, text.filter(is_first).combine_chunks()


def _without_gaps(column: pa.Array) -> pa.Array:
    text = as_text(column)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(_GAPS)), "", text)


def _null_if_empty(text: pa.Array) -> pa.Array:
    is_empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(is_empty, None, text) if is_empty.true_count else text
