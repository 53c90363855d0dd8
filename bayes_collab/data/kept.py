"""A call's own columns, such as who made it.

In a history they are one cell of text a call, of names and values in turn. So exports may keep
different columns, and whatever moves, corrects or erases a call does the same to them.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import values
from bayes_collab.data.covariates import LABEL_KINDS, NUMBER_KINDS, category_of
from bayes_collab.data.ids import TEXT
from bayes_collab.errors import InputError

SEPARATOR = "\x1f"
_AS_TEXT = "\x1e"  # before a value that a frame held as text, even if it looks like a number
# Codes such as 007, phone numbers, and ids too long for a float are text.
_NUMBER = r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?"


def own_columns(log: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame | None:
    """Those of `names` that the log has, as floats or as categories of text."""
    found = {name: _typed(name, log[name]) for name in names if name in log}
    return pd.DataFrame(found) if found else None


def packed(columns: Mapping[str, pa.Array]) -> pa.Array:
    """From text, which is empty for a gap."""
    cleaned = (pc.replace_substring(text, SEPARATOR, " ") for text in columns.values())
    parts = (part for pair in zip(columns, cleaned, strict=True) for part in pair)
    return pc.binary_join_element_wise(*parts, SEPARATOR)


def packed_frame(columns: pd.DataFrame) -> pa.Array:
    """From `own_columns`."""

    def text(column: pd.Series) -> pa.Array:
        cells = pa.array(column, from_pandas=True).cast(pa.string())
        if column.dtype != float:
            cells = pc.binary_join_element_wise(_AS_TEXT, cells, "")
        return cells.fill_null("")

    return packed({str(name): text(column) for name, column in columns.items()})


def unpacked(cells: pa.ChunkedArray) -> dict[str, pd.Series]:
    """A column is of numbers if it holds nothing else.

    >>> cells = packed({"agent": pa.array(["007", ""]), "lines": pa.array(["2", "1.5"])})
    >>> {name: x.tolist() for name, x in unpacked(pa.chunked_array([cells])).items()}
    {'agent': ['007', nan], 'lines': [2.0, 1.5]}
    """
    if cells.null_count == len(cells):
        return {}
    coded = cells.cast(pa.large_string()).combine_chunks().dictionary_encode()
    lists, found = pc.split_pattern(coded.dictionary, SEPARATOR), {}
    flat, parents = lists.flatten(), values(pc.list_parent_indices(lists))[::2]
    names, texts = (flat[start::2].to_pandas().astype(TEXT) for start in (0, 1))
    rows = values(coded.indices.fill_null(-1))
    for name, text in texts.set_axis(parents).groupby(names.to_numpy(), sort=False):
        filled = text[text != ""]
        is_numeric = filled.str.fullmatch(_NUMBER).all()
        column = filled.astype(float) if is_numeric else filled.str.removeprefix(_AS_TEXT)
        found[str(name)] = column.reindex(rows).reset_index(drop=True)
    return found


def _typed(name: str, column: pd.Series) -> np.ndarray | pd.Categorical:
    if isinstance(column, pd.DataFrame):
        raise InputError(f"the log has two columns called {name!r}")
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind in NUMBER_KINDS:
        numbers = column.to_numpy(float, na_value=np.nan)
        if kind != "integer" or not (abs(numbers) > 2**53).any():
            return numbers
    elif kind not in LABEL_KINDS:
        raise InputError(f"the column {name!r} holds {kind} values. Give a number or a category")
    return as_category(column)


def as_category(column: pd.Series) -> pd.Categorical:
    """Of text. Levels keep a category's order, or else are sorted."""
    is_text = column.dtype == object or pd.api.types.is_string_dtype(column.dtype)
    return category_of(*pd.factorize(column, sort=not is_text), is_sorted=not is_text)
