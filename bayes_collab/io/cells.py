"""What the cells of a column say: text, ids, numbers and flags."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import packed_digits, text_bytes
from bayes_collab.data.limits import MAX_FIELD_LENGTH

_FLAGS = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n"], 0.0
)
# Words for an empty cell. They do not hold for users and arms, where NA is an id like any other.
MISSING = ("na", "n/a", "nan", "null", "none", "-", "#n/a", "\\n")
ROUNDED = r"\d([.,]\d+)?[eE]\+\d\d"
ID_FAULTS = (
    "is empty",
    f"is over the limit of {MAX_FIELD_LENGTH:,} characters",
    "is a rounded number, not an id (export the column as text)",
    "is a spreadsheet's error, not an id",
)
_SHEET_ERRORS = ["#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"]

# A spreadsheet set to another separator starts a new cell after it, whatever the quotes.
_CELL_START = r"(^|[;\t\r\n])"
_FORMULA = r"('*[\v\f\p{Zs}\"]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"
_CONTROL = r"('*[\t\r\n])"
_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


def as_text(column: pa.Array) -> pa.Array:
    """Trimmed text, with "" for a missing cell and no ".0" on a whole number."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column.type, pa.UuidType):
        column = pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    elif pa.types.is_duration(column.type):
        column = pc.divide(column.cast(pa.duration("ns")).cast(pa.int64()), 1e9)
    elif pa.types.is_timestamp(column.type):
        with suppress(pa.ArrowInvalid):  # whole seconds are quicker to write and to read
            column = column.cast(pa.timestamp("s", column.type.tz))
    text = column.cast(pa.string())
    if getattr(column.type, "tz", None) not in (None, "UTC", "Etc/UTC", "+00:00"):
        text = pc.replace_substring(text, "+0000", "")  # a local clock, as in London's winter
    if pa.types.is_floating(column.type):
        text = _without_exponents(column, text)
    text = text.fill_null("") if text.null_count else text
    bounds, content = text_bytes(text)
    ends = (content.take(at, mode="clip").view(np.int8) for at in (bounds[:-1], bounds[1:] - 1))
    if not len(content) or all(end.min() > ord(" ") for end in ends):  # far quicker than trimming
        return text
    return pc.utf8_trim(text, " \t\r\n\xa0\u200b\u202f\u3000\ufeff")


def _without_exponents(column: pa.Array, text: pa.Array) -> pa.Array:
    values = column.to_numpy(zero_copy_only=False)
    is_exact = (np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)) & (
        values == np.floor(values)
    )
    digits = pa.array(np.where(is_exact, values, 0).astype(np.int64)).cast(text.type)
    return pc.if_else(np.isnan(values), None, pc.if_else(is_exact, digits, text))


def id_faults(text: pa.Array) -> np.ndarray:
    """For each cell, the position in `ID_FAULTS` of why it cannot be an id, or -1."""
    sizes = np.asarray(pc.utf8_length(text))
    if packed_digits(text) is not None:  # far quicker than the search below
        return np.where(sizes == 0, 0, -1)
    is_rounded = np.asarray(pc.match_substring_regex(text, f"^{ROUNDED}$"))
    is_error = np.asarray(pc.is_in(text, pa.array(_SHEET_ERRORS, text.type)))
    return np.select([sizes == 0, sizes > MAX_FIELD_LENGTH, is_rounded, is_error], [0, 1, 2, 3], -1)


def escaped(text: pa.Array) -> pa.Array:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    is_risky = pc.and_not(
        pc.match_substring_regex(text, f"{_CELL_START}{_FORMULA}|^{_CONTROL}"),
        pc.match_substring_regex(text, _NUMBER),
    )
    if not is_risky.true_count:
        return text
    safe = pc.replace_substring_regex(text, _CELL_START + _FORMULA, r"\1'\2")
    return pc.if_else(is_risky, pc.replace_substring_regex(safe, f"^{_CONTROL}", r"'\1"), text)


def unescaped(text: pa.Array) -> pa.Array:
    """The inverse of `escaped`, so that the ids of a plan read back as themselves."""
    if not pc.match_substring(text, "'").true_count:
        return text
    text = pc.replace_substring_regex(text, f"^'{_CONTROL}", r"\1")
    return pc.replace_substring_regex(text, f"{_CELL_START}'{_FORMULA}", r"\1\2")


def number(cell: str) -> float:
    """A finite number, with a decimal point or comma or a percent sign; otherwise NaN."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):  # 1,200 could be either of two numbers
        return math.nan
    try:
        value = float(cell.removesuffix("%").replace(",", "."))
    except ValueError:
        return math.nan
    value /= 100 if cell.endswith("%") else 1
    return value if math.isfinite(value) else math.nan


def probability(cell: str) -> float:
    value = number(cell)
    return value if 0 <= value <= 1 else math.nan


def flag(cell: str) -> float:
    """1 or 0 in any usual spelling; otherwise NaN."""
    value = _FLAGS.get(cell.casefold(), number(cell))
    return value if value in (0, 1) else math.nan


def seconds(cell: str) -> float:
    """A duration as 75, 1:15 or 0:01:15; otherwise NaN."""
    if re.fullmatch(r"\d+(:[0-5]\d){1,2}(\.\d+)?", cell):
        return sum(float(part) * 60**place for place, part in enumerate(cell.split(":")[::-1]))
    value = number(cell)
    return value if value >= 0 and "%" not in cell else math.nan


def plain(name: str) -> str:
    """A header or a status without its case, spacing and punctuation."""
    return name and re.sub(r"[\W_]+", "", normalize("NFKC", name).casefold())


def look_alikes(labels: Iterable[str]) -> list[tuple[str, str]]:
    """Each label that is probably a slip for an earlier one, after that one."""
    seen: dict[str, str] = {}
    pairs = ((seen.setdefault(normalize("NFKC", x).casefold().rstrip("."), x), x) for x in labels)
    return [(first, label) for first, label in pairs if first != label]


def quoted(cell: object) -> str:
    text = str(cell)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
