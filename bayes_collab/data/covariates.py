"""What is known about users besides their calls: a table of numbers and categories, by id."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt8

from bayes_collab.data.ids import TEXT, as_distinct_ids, as_ids, in_natural_order, joined, located
from bayes_collab.data.people import IdRules, match_people
from bayes_collab.errors import InputError

MAX_COLUMNS, MAX_LEVELS = 100, 4000  # the levels of all the columns together
GAP, UNSEEN = -1, -2  # in place of a level's code

NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
LABEL_KINDS = ("string", "categorical", "mixed-integer", "mixed")


class Column(NamedTuple):
    """One covariate, and how it is spread over the users of a log."""

    name: str
    levels: pd.Index | None  # None for a number
    shares: Float[np.ndarray, " levels"]
    mean: float = 0.0
    sd: float = 1.0


@dataclass(frozen=True, eq=False)
class Covariates:
    """A checked table, with the levels and scales that a fit gave its columns.

    >>> people = pd.DataFrame({"age": [20, None], "town": ["b", "a"]}, index=["ana", "bo"])
    >>> Covariates.of(people, people.index).values(pd.Index(["bo", "cy", "ana"]))
    {'age': array([nan, nan, 20.]), 'town': array([ 0, -1,  1], dtype=int32)}
    """

    table: pd.DataFrame
    columns: tuple[Column, ...]

    @classmethod
    def of(cls, table: pd.DataFrame, users: pd.Index) -> Self:
        """The levels come from the whole table, and the shares and scales from the log's users."""
        table = checked(table)
        require_same_spelling(table.index, users)
        seen = _rows(table, users) if len(users) else table
        return cls(table, tuple(_described(table[name], seen[name]) for name in table))

    @classmethod
    def read_as(cls, table: pd.DataFrame, columns: Iterable[Column]) -> Self:
        """A checked table, with levels and scales that were found before, or on more users."""
        columns = tuple(columns)
        categories = {
            name: table[name].astype("category").cat.set_categories(levels)
            for name, levels, *_ in columns
            if levels is not None
        }
        return cls(pd.DataFrame(dict(table.items()) | categories), columns)

    def values(self, users: pd.Index) -> dict[str, np.ndarray]:
        """A number, with NaN for a gap, or else a level's code, GAP or UNSEEN."""
        rows, values = located(self.table.index, users), {}
        for name, levels, *_ in self.columns:
            found = self.table[name].array.take(rows, allow_fill=True)
            if levels is None:
                values[name] = found.to_numpy()
            else:
                codes = levels.get_indexer(found.categories)
                codes = np.append(np.where(codes < 0, UNSEEN, codes), GAP).astype(np.int32)
                values[name] = codes[found.codes]
        return values

    def updated(self, newer: pd.DataFrame) -> Self:
        """With more users or later values, which are read on the same scales."""
        return replace(self, table=updated(self.table, newer))


def checked(table: pd.DataFrame) -> pd.DataFrame:
    """A copy that is indexed by user, whose columns are floats or categories of text."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            f"covariates must be a DataFrame indexed by user, not {type(table).__name__}"
        )
    names = table.columns.map(str)
    if not names.is_unique:
        raise InputError(f"the covariate {names[names.duplicated()][0]!r} is there twice")
    table = table.set_axis(names, axis=1)
    if "user" in names:
        table = table.set_index("user")
    if not 0 < table.shape[1] <= MAX_COLUMNS:
        raise InputError(f"there must be 1 to {MAX_COLUMNS} covariates, not {table.shape[1]}")
    users = as_distinct_ids(table.index, "user")
    return _within_limits(pd.DataFrame({name: _column(table[name]) for name in table}, users))


def updated(table: pd.DataFrame | None, newer: pd.DataFrame) -> pd.DataFrame:
    """Each user's latest values. A gap in `newer` does not erase an earlier value."""
    newer = checked(newer)
    if table is None:
        return newer
    users = joined(table.index, newer.index[located(table.index, newer.index) < 0])
    columns = {name: column.array for name, column in _rows(table, users).items()}
    for name, column in _rows(newer, users).items():
        old, new = columns.get(name), column.array
        if old is None or old.isna().all():
            columns[name] = new
        elif not new.isna().all():
            columns[name] = _latest(name, pd.Series(old), pd.Series(new)).array
    return _within_limits(pd.DataFrame(columns, users))


def only(table: pd.DataFrame, is_kept: np.ndarray) -> pd.DataFrame:
    """These rows. A level that only the others had goes with them, since it tells of them."""
    if is_kept.all():
        return table
    table = table[is_kept]
    coded = table.select_dtypes("category").items()
    return pd.DataFrame(
        dict(table.items()) | {k: x.cat.remove_unused_categories() for k, x in coded}
    )


def require_same_spelling(described: pd.Index, logged: pd.Index) -> None:
    """Raise InputError if a user would miss their covariates by a spelling, as 2 does "2"."""
    lacking = logged[located(described, logged) < 0]
    if len(lacking) and len(spare := described[located(logged, described) < 0]):
        theirs, ours = (ids.astype(TEXT).str.strip().str.lstrip("0") for ids in (spare, lacking))
        found = match_people(theirs, ours, IdRules(similar_ids="same"), source="covariates")
        if (is_near := found >= 0).any():
            raise InputError(
                f"the covariates have user {spare[is_near].tolist()[0]!r}, and the log has "
                f"{lacking[found[is_near]].tolist()[0]!r}. Spell the ids as the log does"
            )


def to_bytes(table: pd.DataFrame) -> UInt8[np.ndarray, " bytes"]:
    """A checked table as Parquet, which cannot hold a mix of numbers and text in one column."""
    ids = table.index
    if ids.dtype == object:
        ids = pd.MultiIndex.from_arrays([ids.astype(str), [isinstance(x, str) for x in ids]])
    return np.frombuffer(table.set_axis(ids).to_parquet(index=True), np.uint8)


def from_bytes(saved: UInt8[np.ndarray, " bytes"]) -> pd.DataFrame:
    table = pd.read_parquet(io.BytesIO(saved.tobytes()))
    ids = table.index
    if ids.nlevels > 1:
        ids = as_ids([text if is_text else int(text) for text, is_text in ids], "user")
    return checked(table.set_axis(ids))


def _rows(table: pd.DataFrame, users: pd.Index) -> pd.DataFrame:
    rows = located(table.index, users)
    return pd.DataFrame({name: table[name].array.take(rows, allow_fill=True) for name in table})


def _column(column: pd.Series) -> np.ndarray | pd.Categorical:
    kind = pd.api.types.infer_dtype(column.dropna() if column.dtype == object else column)
    if kind in NUMBER_KINDS or column.isna().all():
        numbers = column.astype(object if kind not in NUMBER_KINDS else column.dtype)
        values = numbers.to_numpy(float, na_value=np.nan, copy=True)
        if (np.abs(values) > 1e30).any():
            raise InputError(f"the covariate {column.name!r} has an infinite or vast value")
        return values
    if kind not in LABEL_KINDS:
        raise InputError(
            f"the covariate {column.name!r} holds {kind} values. Give a number or a category"
        )
    given = pd.Categorical(column) if kind == "categorical" else None
    codes, found = pd.factorize(column) if given is None else (given.codes, given.categories)
    if len(found) > MAX_LEVELS:
        raise _too_many_levels(column.name)
    return category_of(codes, found, is_sorted=given is not None)


def category_of(codes: np.ndarray, found: pd.Index, *, is_sorted: bool) -> pd.Categorical:
    """From positions among values, which become levels of text. An empty one is a gap."""
    labels = pd.Index([label(value) for value in found], dtype=TEXT)
    levels = labels[labels != ""].unique()
    levels = levels if is_sorted else in_natural_order(levels)
    return pd.Categorical.from_codes(np.append(levels.get_indexer(labels), GAP)[codes], levels)


def label(value: object) -> str:
    """A gap turns a column of whole numbers into floats, and 17.0 is still district 17."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _latest(name: str, old: pd.Series, new: pd.Series) -> pd.Series:
    kinds = ["a number" if column.dtype == float else "a category" for column in (old, new)]
    if kinds[0] != kinds[1]:
        raise InputError(f"the covariate {name!r} was {kinds[0]}, and is now {kinds[1]}")
    if old.dtype != float:
        levels = old.cat.categories.append(new.cat.categories).unique()  # old codes stay
        old, new = old.cat.set_categories(levels), new.cat.set_categories(levels)
    return new.fillna(old)


def _within_limits(table: pd.DataFrame) -> pd.DataFrame:
    sizes = {name: len(x.cat.categories) for name, x in table.items() if x.dtype != float}
    if sum(sizes.values()) > MAX_LEVELS:
        raise _too_many_levels(max(sizes, key=sizes.__getitem__))
    if table.shape[1] > MAX_COLUMNS:
        raise InputError(f"there must be 1 to {MAX_COLUMNS} covariates, not {table.shape[1]}")
    return table


def _too_many_levels(name: object) -> InputError:
    return InputError(
        f"the covariates have over {MAX_LEVELS:,} levels, most of them in {name!r}. Is that a "
        "column of names, of ids, or of numbers written as text?"
    )


def _described(column: pd.Series, seen: pd.Series) -> Column:
    name = str(column.name)
    if column.dtype != float:
        shares = seen.value_counts(sort=False).to_numpy() / max(len(seen), 1)
        return Column(name, column.cat.categories, shares)
    # If the log's users are all alike, only the rest of the table can give a scale.
    known = (seen if seen.nunique() > 1 else column).dropna()
    mean, sd = (known.mean(), known.std(ddof=0)) if len(known) else (0.0, 0.0)
    return Column(name, None, np.empty(0), float(mean), float(sd) if known.nunique() > 1 else 1.0)
