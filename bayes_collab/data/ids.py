"""User and arm ids: any strings or integers, kept exactly as given."""

import re
from collections.abc import Iterable
from numbers import Integral

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError

Id = str | int


def as_ids(values: Iterable[Id], role: str) -> pd.Index:
    """Validated ids, in order. `role` is "user" or "arm", for messages."""
    if isinstance(values, str | bytes | pd.DataFrame) or not isinstance(values, Iterable):
        raise InputError(f"{role}s must be a list of ids, not a {type(values).__name__}")
    if isinstance(values, pd.Index | pd.Series | np.ndarray) and values.ndim == 1:
        ids = pd.Index(values, name=role)
    else:
        ids = pd.Index(list(values), dtype=object, name=role, tupleize_cols=False)
    if isinstance(ids, pd.CategoricalIndex):
        ids = pd.Index(np.asarray(ids), name=role)
    if ids.hasnans or (ids == "").any():
        raise InputError(f"every {role} needs an id, but one is empty")
    if ids.inferred_type not in ("string", "integer"):
        for value in ids:
            if isinstance(value, bool) or not isinstance(value, str | Integral):
                raise InputError(f"{role} {value!r} is neither a string nor an integer")
    return ids.infer_objects()


def as_distinct_ids(values: Iterable[Id], role: str) -> pd.Index:
    ids = as_ids(values, role)
    if not ids.is_unique:
        raise InputError(f"{role} {ids[ids.duplicated()].tolist()[0]!r} is listed twice")
    return ids


def joined(first: pd.Index, second: pd.Index) -> pd.Index:
    """`first` then `second`, with no id changing its type."""
    if not len(first) or not len(second):
        return first if len(first) else second
    if first.dtype != second.dtype:
        first, second = first.astype(object), second.astype(object)
    return first.append(second)


def positions(known: pd.Index, ids: pd.Index, role: str) -> np.ndarray:
    """Where each id stands in `known`. An unknown one is an error, never dropped."""
    found = known.get_indexer(ids)
    if (found < 0).any():
        unknown = ids[found < 0].tolist()[0]
        listed = ", ".join(map(repr, known[:15].tolist())) + (", ..." if len(known) > 15 else "")
        raise InputError(f"unknown {role} {unknown!r}; the {role}s are {listed}")
    return found


def in_natural_order(ids: pd.Index) -> pd.Index:
    """Sorted with numbers by value, so that slot 7 comes before slot 10."""

    def key(position: int) -> list[str | int]:
        parts = re.split(r"([0-9]+)", str(ids[position]))
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return ids[sorted(range(len(ids)), key=key)]
