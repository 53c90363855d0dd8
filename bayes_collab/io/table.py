"""The one table reader: delimited text, Parquet or a workbook, in batches of columns."""

import csv
import io
import os
import re
import sys
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from operator import eq
from pathlib import Path
from typing import TYPE_CHECKING

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from bayes_collab.errors import InputError
from bayes_collab.io.cells import as_text

if TYPE_CHECKING:  # slow to import, and seldom needed
    from openpyxl import Workbook
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

FilePath = str | os.PathLike[str]
Rows = list[list[str]]

HEAD_ROWS = 500
BATCH_CELLS = 500_000
_HEAD_BYTES = 1 << 20
_LONGEST_LINE = 1 << 26
_FAILURES = (
    *(OSError, EOFError, ValueError, KeyError, SyntaxError, csv.Error),
    *(pa.ArrowException, zipfile.BadZipFile, zlib.error),
)


class Table(ABC):
    """A table in a file. Rows count from 0, with titles, empty rows and the header included."""

    head: Rows  # the first rows, trimmed
    form: str

    def __init__(self, path: Path) -> None:
        self.path = path

    def count_lines(self) -> int:
        """Roughly how many rows there are, far more quickly than reading them; 0 if unknown."""
        return 0

    @abstractmethod
    def batches(self, start: int, width: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """The rows from `start`: these columns, and then whether a cell past `width` is filled.

        Read them under `failing_plainly`. `as_text` turns a column of any type into trimmed text.
        """

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a person would find this row."""


def open_table(
    path: FilePath,
    score: Callable[[Rows], int],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Table:
    """`score` says how much a file's first rows look like the table sought; 0 is not at all."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not a {type(path).__name__}")
    path = Path(path).expanduser()
    with failing_plainly(path):
        if not path.is_file():
            raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
        with open_bytes(path) as file:
            start = file.read(_HEAD_BYTES)
        if start.startswith(b"PAR1"):
            return _Parquet(path)
        if start.startswith(b"PK\x03\x04"):
            return _Workbook(path, score, sheet)
        return _Text(path, start, score, encoding)


def open_bytes(path: Path) -> pa.NativeFile:
    """The file's content, decompressed if its suffix says so."""
    return pa.input_stream(str(path), compression="detect")


@contextmanager
def failing_plainly(path: Path) -> Iterator[None]:
    """Turn the libraries' many ways of failing on a file into an `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path}: its text is not all in one encoding ({error}). Save it as UTF-8, or name "
            "its encoding with --encoding (encoding= in Python)"
        ) from error
    except _FAILURES as error:
        raise InputError(f"{path}: cannot be read: {error}") from error


class _Text(Table):
    """Arrow parses each block that has one regular row a line, and Python's `csv` the others.

    DuckDB's own reader drops empty lines uncounted, and refuses or silently cuts ragged rows.
    """

    def __init__(
        self, path: Path, start: bytes, score: Callable[[Rows], int], encoding: str | None
    ) -> None:
        super().__init__(path)
        if len(start) == _HEAD_BYTES:  # end on a whole character
            ends = range(_HEAD_BYTES - 2, 0, -2)
            start = start[: next((end for end in ends if start[end] >> 6 != 0b10), 0)]
        encoding = encoding or _likely_encoding(start)
        text = "\0" if encoding is None else start.decode(encoding, "replace")
        if "\0" in text:
            raise InputError(
                f"{path}: is not text in a usual encoding. Save it as UTF-8 CSV, Parquet or xlsx, "
                "or name its encoding with --encoding (encoding= in Python)"
            )
        text = _unfenced(text.removeprefix("\ufeff"))
        heads = {mark: _first_rows(text, mark) for mark in "\t;,|"}
        fits = {mark: (score(rows), *_evenness(rows)) for mark, rows in heads.items()}
        best = max(fits, key=fits.__getitem__)  # on a tie, the commas are decimal ones
        self._delimiter = "," if fits[best] == fits[","] and not fits[best][1] else best
        self._encoding = str(encoding).replace("_", "-").lower()
        self._extra_lines: list[tuple[int, int]] = []  # rows that span lines, and how many more
        self.head, self.form = heads[self._delimiter], f"text, {self._encoding}"

    def batches(self, start: int, width: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        self._extra_lines, row = [], start
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        with io.TextIOWrapper(open_bytes(self.path), encoding, newline="") as file:
            # The last three lines are not the file's: only a quote left open takes them in.
            lines = chain(iter(lambda: file.readline(_LONGEST_LINE), ""), "\n\n\n")
            list(islice(self._rows(lines, 0, sys.maxsize, sys.maxsize), start))
            usual = max(1, _evenness(self.head[max(start - 1, 0) :])[1])
            while block := file.read(2 * BATCH_CELLS) + file.readline(_LONGEST_LINE):
                block = _unfenced(block)
                if batch := self._parsed_at_once(block, width, columns):
                    batches: Iterable[list[pa.Array]] = [batch]
                else:
                    own = io.StringIO(block, newline="").readlines()
                    rows = self._rows(chain(own, lines), row, len(own), usual)
                    batches = _in_batches(rows, width, columns)
                for batch in batches:
                    row += len(batch[0])
                    yield batch

    def count_lines(self) -> int:
        with failing_plainly(self.path), open_bytes(self.path) as file:
            return sum(block.count(b"\n") for block in iter(lambda: file.read(_HEAD_BYTES), b""))

    def _parsed_at_once(self, block: str, width: int, columns: Sequence[int]) -> list[pa.Array]:
        """The batch, or nothing if the block has a ragged row or an unusual quote."""
        mark, content = self._delimiter, block.encode()
        text, has_quotes = np.frombuffer(content, np.uint8), '"' in block
        if has_quotes:
            quotes = np.flatnonzero(text == ord('"'))
            after_space = quotes[text.take(quotes - 1, mode="clip") == ord(" ")]
            ends = np.isin(text.take(after_space + 1, mode="clip"), list(f"{mark}\r\n".encode()))
            if len(quotes) % 2 or not ends.all():
                return []
        count = len([*_first_rows(block[:100_000].partition("\n")[0], mark), []][0])
        if not max(columns) < count <= min(width, 500):
            return []
        names = list(map(str, range(count)))
        wanted = {names[at]: pa.string() for at in columns}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=wanted, include_columns=list(wanted)
                ),
            ).combine_chunks()
        except pa.ArrowInvalid:
            return []
        if has_quotes and len(table) != np.count_nonzero(text[:-1] == ord("\n")) + 1:
            return []
        texts = (table[names[at]].chunk(0) for at in columns)
        return [*texts, pa.repeat(False, len(table))]

    def _rows(
        self, lines: Iterable[str], first: int, count: int, width: int
    ) -> Iterator[list[str]]:
        """The rows that begin in the next `count` lines, of which the first is row `first`."""
        reader, line = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True), 0
        number = first
        with suppress(csv.Error):  # a cell of over 131,072 characters
            for row in reader:
                if extra := reader.line_num - line - 1:
                    if row[-1].endswith("\n\n\n") or self._holds_rows(row, width):
                        break
                    self._extra_lines.append((number, extra))
                yield row
                number, line = number + 1, line + extra + 1
                if line >= count:
                    return
            else:
                return
        raise InputError(
            f"{self.path}: a quote on line {self._line(number)} is never closed, or a cell there "
            "is far too long, and may hold the rows below it. Remove or double any stray quote"
        )

    def _holds_rows(self, row: list[str], width: int) -> bool:
        """Whether a later line of this row is as wide as a row, with digits where the first has."""
        first, *later = (
            [any(map(str.isdigit, cell)) for cell in line.split(self._delimiter)]
            for line in self._delimiter.join(row).splitlines()
        )
        return any(
            len(line) >= width and (width == 1 or 2 * sum(map(eq, line, first)) >= width)
            for line in later
        )

    def _line(self, row: int) -> int:
        return row + 1 + sum(extra for earlier, extra in self._extra_lines if earlier < row)

    def place(self, row: int) -> str:
        return f"{self.path}, line {self._line(row)}"


def _unfenced(text: str) -> str:
    """The fence around text that was copied from a chat or a wiki is as good as an empty line."""
    has_fence = "`" in text or "~" in text
    return re.sub(r"(?m)^[ \t]*(`{3,}|~{3,})[\w \t]*(?=\r?$)", " ", text) if has_fence else text


def _likely_encoding(start: bytes) -> str | None:
    with suppress(UnicodeDecodeError):  # the guesser would take rare characters for Windows-1252
        start.decode()
        return "utf-8"
    match = charset_normalizer.from_bytes(start, cp_isolation=["utf_16", "cp1252"]).best()
    return match.encoding if match else None


def _first_rows(text: str, delimiter: str) -> Rows:
    rows = []
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    with suppress(csv.Error):  # a huge cell, which the full read reports with its line
        for row in islice(reader, HEAD_ROWS):
            rows.append([cell.strip() for cell in row])
    return rows


def _evenness(rows: Rows) -> tuple[int, int]:
    """How many rows share the commonest width, and that width, if it is above one."""
    widths = Counter(len(row) for row in rows if any(row))
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return (count, width) if width > 1 else (0, 0)


def _in_batches(
    rows: Iterator[list[str]], width: int, columns: Sequence[int]
) -> Iterator[list[pa.Array]]:
    while True:
        # One flat list of text: the garbage collector would spend its time on a list of rows.
        cells: list[str] = []
        too_wide = []
        for row in islice(rows, max(1, BATCH_CELLS // len(columns))):
            too_wide.append(len(row) > width and bool("".join(row[width:]).strip()))
            if len(row) < width:
                row += [""] * (max(columns) + 1 - len(row))
            cells += map(row.__getitem__, columns)
        if not too_wide:
            return
        texts = [cells[at :: len(columns)] for at in range(len(columns))]
        yield [*(pa.array(text, pa.string()) for text in texts), pa.array(too_wide)]


class _Parquet(Table):
    """Arrow reads it, as DuckDB would lose the zone of a column of times."""

    form = "Parquet"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with pq.ParquetFile(path, pre_buffer=False) as file:
            schema = file.schema_arrow
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            names = [field.name for field in schema if not pa.types.is_nested(field.type)]
            self._names = sorted(names, key=lambda name: name not in index)
            # Columns of about a byte a row have few values, and are quicker to read as codes.
            first = file.metadata.row_group(0) if file.num_row_groups else None
            chunks = map(first.column, range(first.num_columns)) if first else ()
            self._coded = [
                chunk.path_in_schema
                for chunk in chunks
                if chunk.total_uncompressed_size < chunk.num_values
            ]
            sample = next(file.iter_batches(HEAD_ROWS, columns=self._names), None)
        columns = [_shown(sample[name]) for name in self._names] if sample else []
        self.head = [self._names, *map(list, zip(*columns, strict=True))]

    def batches(self, start: int, width: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self._names[column] for column in columns]
        size = max(1, BATCH_CELLS // len(names))
        with pq.ParquetFile(
            self.path,
            pre_buffer=False,
            buffer_size=_HEAD_BYTES,
            read_dictionary=[name for name in self._coded if name in names],
        ) as file:
            for batch in file.iter_batches(size, columns=list(set(names)), use_threads=False):
                yield [*(batch[name] for name in names), pa.repeat(False, len(batch))]

    def count_lines(self) -> int:
        return 1 + pq.read_metadata(self.path).num_rows

    def place(self, row: int) -> str:
        return f"{self.path}, row {row}"


def _shown(column: pa.Array) -> list[str]:
    try:
        return as_text(column).to_pylist()
    except pa.ArrowException:  # such as raw bytes, which matter only if the column is used
        return [""] * len(column)


class _Workbook(Table):
    def __init__(self, path: Path, score: Callable[[Rows], int], sheet: str | None) -> None:
        super().__init__(path)
        with self._open() as book:
            heads = {
                tab.title: list(islice(_sheet_rows(tab), HEAD_ROWS)) for tab in book.worksheets
            }
        filled = [name for name, head in heads.items() if any(map(any, head))]
        fitting = [name for name in filled if score(heads[name])] or filled or list(heads)
        if sheet not in heads and (sheet is not None or len(fitting) != 1):
            raise InputError(
                f"{path}: the table could be on sheet {' or '.join(map(repr, fitting))}. "
                "Choose one with --sheet (sheet= in Python), or save it as a file of its own"
            )
        self._sheet = sheet or fitting[0]
        self.head, self.form = heads[self._sheet], f"sheet {self._sheet!r}"

    @contextmanager
    def _open(self) -> Iterator["Workbook"]:
        import openpyxl

        with self.path.open("rb") as file:
            yield openpyxl.load_workbook(file, read_only=True, data_only=True)

    def batches(self, start: int, width: int, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        with self._open() as book:
            rows = (row[:width] for row in islice(_sheet_rows(book[self._sheet]), start, None))
            yield from _in_batches(rows, width, columns)

    def place(self, row: int) -> str:
        return f"{self.path}, {self.form}, row {row + 1}"


def _sheet_rows(sheet: "Worksheet") -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs record too small a range
    return ([_cell_text(cell) for cell in row] for row in sheet.iter_rows())


def _cell_text(cell: "Cell") -> str:
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value).strip()
    if abs(value) >= 1e15:  # Excel keeps 15 digits, so this cannot serve as an id
        return f"{value:E}"
    if value != int(value):
        return str(value)
    shown_digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
    return str(int(value)).zfill(shown_digits)
