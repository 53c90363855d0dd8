"""The files that shape a plan: whom to call, when each may be called, and how many at once."""

import math
import os
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from bayes_collab.data.arrays import first_positions
from bayes_collab.data.ids import Id, as_distinct_ids, positions
from bayes_collab.data.limits import require_size, within_memory
from bayes_collab.data.people import DEFAULT_RULES, IdRules, person_keys, require_no_near_match
from bayes_collab.errors import InputError, naming, notify
from bayes_collab.io.cells import flag, look_alikes, number, plain, quoted
from bayes_collab.io.layout import columns_called
from bayes_collab.io.matrix import names_a_user, read_wide, user_header
from bayes_collab.io.small_table import SmallTable, filled, first_full_row, role_columns
from bayes_collab.io.table import FilePath, Rows, Table, open_table

_NO_VALUE = ("na", "n/a", "#n/a", "nan", "null")
_CAPACITY_NAMES = {"capacity", "limit", "max", "maxcalls", "calls", "users"}


@within_memory()
def read_roster(
    path: FilePath, *, user: str | None = None, rules: IdRules = DEFAULT_RULES
) -> pd.Index:
    """Whom to plan for, each person once and in the file's order.

    Args:
        path: A bare list of ids, or a table with a user column.
        user: One more name that the column may have, such as the one given for the logs.
        rules: What settles ids that nearly match. Without that, such ids are an error.
    """
    users = read_roster_columns(path, [], user=user, rules=rules).index
    require_size(len(users), 0)
    require_no_near_match(users, rules, source=str(path))
    return users


def read_roster_columns(
    path: FilePath,
    columns: Sequence[str] | None = None,
    *,
    user: str | None = None,
    rules: IdRules = DEFAULT_RULES,
) -> pd.DataFrame:
    """A roster's further columns as text, from each person's first row, indexed by user.

    Args:
        path, user, rules: As in `read_roster`.
        columns: Their headers, in any case or spacing. By default, all but the users'.
    """
    source = open_table(path, names_a_user)
    top, header, users = _header(source, user) or (0, [], -1)
    named = {name: at for at, name in enumerate(header) if name and at != users}
    wanted = named if columns is None else {name: _column(source, header, name) for name in columns}
    if header:
        table = SmallTable(source, top + 1, header, sorted({users, *wanted.values()}))
        table.refuse_total(users)
        ids, found = table.ids(users, "user"), {name: table.text(at) for name, at in wanted.items()}
    else:
        ids, found = _bare_list(source), {}
    keys = person_keys(ids, rules)
    is_first = first_positions(keys, keys) == np.arange(len(ids))
    return pd.DataFrame(found, range(len(ids))).set_axis(ids)[is_first]


def roster_headers(path: FilePath, user: str | None) -> list[str]:
    """Those of its further columns."""
    _, header, users = _header(open_table(path, names_a_user), user) or (0, [], -1)
    return [name for at, name in enumerate(header) if name and at != users]


def without_gaps(text: pd.Series) -> pd.Series:
    """With NaN for a word such as N/A. "None" may be a level, as of schooling, and stays."""
    text = text.mask(text.str.lower().isin(_NO_VALUE))
    for first, level in look_alikes(text.dropna().unique()[:1000])[:1]:
        notify(f"the roster's values {first!r} and {level!r} look alike, but count as two")
    return text


def numbers_if_all(text: pd.Series) -> pd.Series:
    """A column as numbers if it holds nothing else. Codes such as 007 and phone numbers stay text.

    >>> numbers_if_all(pd.Series(["1,5", "NA", "-2"])).tolist()
    [1.5, nan, -2.0]
    """
    codes, cells = pd.factorize(without_gaps(text))
    if cells.str.match(r"0\d|\+\d{7}").any() or all(math.isnan(number(x)) for x in cells[:100]):
        return text
    numbers = np.array([number(cell) for cell in cells], float)
    if (is_word := np.isnan(numbers)).any():
        if is_word.mean() < 1 / 3:
            word = quoted(cells[is_word][0])
            notify(f"a roster's column of numbers is read as categories, as it has {word}")
        return text
    return pd.Series(np.append(numbers, np.nan)[codes], text.index, name=text.name)


def _column(source: Table, header: list[str], name: str) -> int:
    if not (found := columns_called(header, name)):
        listed = ", ".join(map(quoted, filter(None, header[:20]))) or "the ids"
        raise InputError(f"{source.path}: has no column {quoted(name)}, only {listed}")
    return _only(source, header, found)


def _header(source: Table, user: str | None) -> tuple[int, list[str], int] | None:
    """The header's row number, its cells and the users' column, if there is a header."""
    rows = source.head
    asked = [
        (top, [column])
        for top, row in enumerate(rows)
        for column, name in enumerate(row)
        if user and plain(name) == plain(user)
    ]
    if asked:
        top, columns = asked[0]
    elif (found := user_header(rows)) is not None:
        top, columns = found, role_columns(rows[found], "user")
    else:
        return None
    return top, rows[top], _only(source, rows[top], columns)


def _bare_list(source: Table) -> pd.Index:
    rows = [row for row in source.head if any(row)]
    rename = "Name the column of ids 'user'"
    if any(filled(row) > 1 for row in rows):
        raise InputError(f"{source.path}: has several columns, and none names the user. {rename}")
    if not rows:
        raise InputError(f"{source.path}: is empty; a roster needs a header or at least one id")
    column = next(column for column, cell in enumerate(rows[0]) if cell)
    start = int(source.form == "Parquet")  # which always has a header
    table = SmallTable(source, start, [""] * (column + 1), [column])
    table.refuse_total(column)
    users = table.ids(column, "user")
    like_a_code = users[:100].str.fullmatch(r"(?:\S*\d\S*|[\d\s()+-]+)")
    if not start and len(users) and not like_a_code[0] and like_a_code.mean() >= 1 / 3:
        raise InputError(
            f"{source.path}: {quoted(users[0])} could be a header, a title or an id. {rename}, "
            "or put that header above it"
        )
    return users


def _only(source: Table, header: list[str], columns: list[int]) -> int:
    if len(columns) > 1:
        names = " or ".join(quoted(header[column]) for column in columns)
        raise InputError(f"{source.path}: the column could be {names}. Rename all but one")
    return columns[0]


@within_memory()
def read_allowed(
    path: FilePath, arms: pd.Index, offered: Iterable[Id], rules: IdRules = DEFAULT_RULES
) -> pd.DataFrame:
    """The boolean users x arms frame for `choose(allowed=)`.

    The file has a column of flags per arm, or a row for each allowed user and arm. Pairs forbid
    every arm not listed, and flags need a column for each arm that is `offered`.
    """

    def is_arm(name: str, cells: list[str]) -> bool:
        """A column of flags may be a misspelt arm, so only other columns are passed over."""
        is_flags = any(cells) and not any(math.isnan(_tick(cell)) for cell in cells)
        return _spelt_as(name, arms) in arms or is_flags

    source = open_table(path, names_a_user)
    top = user_header(source.head)
    is_long = top is not None and bool(role_columns(source.head[top], "arm"))
    if top is not None and is_long:
        allowed = _read_pairs(source, top, rules, arms)
    else:
        allowed = read_wide(source, _tick, "a flag such as 1, 0, yes or no", bool, is_arm, rules)
    with naming(source.path):
        names = as_distinct_ids([_spelt_as(name, arms) for name in allowed], "arm")
        positions(arms, names, "arm")
        missing = [arm for arm in offered if arm not in names]
        if missing and not is_long:
            raise InputError(
                f"has no column for {', '.join(map(quoted, missing[:15]))}, so it does not say "
                "who may be called then. Add a column of flags for every slot"
            )
    return allowed.set_axis(names, axis=1).reindex(columns=arms, fill_value=False)


def _spelt_as(name: str, arms: Iterable[Id]) -> str:
    """The arm that this names in any case or spacing, if there is just one, or else the name."""
    listed = list(map(str, arms))
    found = columns_called(listed, name)
    return listed[found[0]] if len(found) == 1 else name


def _tick(cell: str) -> float:
    """A flag, or a grid of crosses and blanks."""
    return {"": 0.0, "x": 1.0}.get(cell.casefold(), flag(cell))


def _read_pairs(source: Table, top: int, rules: IdRules, known: Iterable[Id]) -> pd.DataFrame:
    header = source.head[top]
    user, arm = (_only(source, header, role_columns(header, role)) for role in ("user", "arm"))
    flags = [c for c, name in enumerate(header) if plain(name) in ("allowed", "available")][:1]
    for column in set(range(len(header))) - {user, arm} if not flags else ():
        marks = {flag(row[column]) for row in source.head[top + 1 :] if any(row[column:][:1])}
        if marks in ({0}, {0, 1}):
            raise InputError(
                f"{source.path}: column {quoted(header[column])} looks like flags. Name it "
                "'allowed' if it says which pairs are allowed, or else remove it"
            )
    table = SmallTable(source, top + 1, header, [user, arm, *flags])
    ids = table.ids(user, "user")
    rows = person_keys(ids, rules).dictionary_encode().indices.to_numpy()
    users = ids[np.unique(rows, return_index=True)[1]]
    columns, written = table.ids(arm, "arm").factorize()
    require_size(len(users), len(written))
    places, arms = written.map(lambda name: _spelt_as(name, known)).factorize()
    columns = places[columns]
    grid = np.zeros((len(users), len(arms)), bool)
    grid[rows, columns] = True
    for column in flags:  # a pair listed both ways is forbidden
        forbidden = table.values(column, _tick, "a flag such as 1 or 0") == 0
        grid[rows[forbidden], columns[forbidden]] = False
    return pd.DataFrame(grid, users.rename("user"), arms)


def read_capacity(values: Iterable[str], arms: Sequence[str]) -> dict[str, int]:
    """The mapping for `choose(capacity=)`, from ARM=N values and files of arm and capacity.

    A bare N applies to each of `arms` that has no limit of its own.
    """
    capacity: dict[str, int] = {}
    default = None
    for value in values:
        # Path.is_file raises on a list of ARM=N that is too long for a file's name.
        names_a_file = os.path.isfile(value)  # noqa: PTH113
        if re.fullmatch(r"[-+\d\s.,_]*", value) and not names_a_file:
            if math.isnan(count := _count(value.strip())):
                raise InputError(
                    f"a capacity must be a whole number, ARM=N or a file, not {value!r}"
                )
            if default not in (None, count):
                raise InputError(
                    f"the capacity of every arm is given twice, as {default} and {value}"
                )
            default = int(count)
            continue
        is_file = names_a_file or "=" not in value
        for name, limit in _capacity_file(value) if is_file else _capacity_values(value):
            if (arm := _spelt_as(name, arms)) in capacity:
                raise InputError(f"arm {arm!r} is given two capacities")
            capacity[arm] = limit
    return capacity if default is None else dict.fromkeys(arms, default) | capacity


def _count(cell: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2}([,\s_]\d{3})+|[1-9]\d?(,\d\d)+,\d{3}", cell):
        return float(re.sub(r"\D", "", cell))
    is_doubtful = re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell)  # 1.000 is one or a thousand
    value = number(cell)
    return value if value >= 0 and value % 1 == 0 and not is_doubtful else math.nan


def _capacity_values(text: str) -> list[tuple[str, int]]:
    pairs = []
    for part in re.split(r",(?!\d{2,3}(?:,|\s*$))", text) if text.count("=") > 1 else [text]:
        arm, _, limit = (piece.strip() for piece in part.rpartition("="))
        if not arm or math.isnan(_count(limit)):
            raise InputError(f"a capacity must be ARM=N with a whole number N, not {part!r}")
        pairs.append((arm, int(_count(limit))))
    return pairs


def _arm_headers(rows: Rows) -> list[int]:
    return [top for top, row in enumerate(rows) if filled(row) > 1 and role_columns(row, "arm")]


def _capacity_file(path: FilePath) -> list[tuple[str, int]]:
    source = open_table(path, lambda rows: len(_arm_headers(rows)))
    top = [*_arm_headers(source.head), first_full_row(source.head)][0]
    first = source.head[top] if source.head else []
    used = [column for column, cell in enumerate(first) if cell]
    arms = role_columns(first, "arm") or used[:1]
    limits = [c for c in used if plain(first[c]) in _CAPACITY_NAMES and c not in arms]
    limits = limits or [column for column in used if column not in arms]
    if len(arms) != 1 or len(limits) != 1:
        raise InputError(f"{source.path}: needs the two columns 'arm' and 'capacity'")
    has_header = not re.match(r"[-+]?\d", first[limits[0]])
    header = first if has_header else [""] * len(first)
    table = SmallTable(source, top + has_header, header, arms + limits)
    if not len(counts := table.values(limits[0], _count, "a whole number of at least 0")):
        raise InputError(f"{source.path}: has no rows, so it sets no limit")
    return list(zip(table.ids(arms[0], "arm", distinct=True), map(int, counts), strict=True))
