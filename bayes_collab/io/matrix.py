"""Users x arms tables from a file."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data.ids import as_distinct_ids
from bayes_collab.data.limits import require_size, within_memory
from bayes_collab.data.people import DEFAULT_RULES, IdRules, person_keys
from bayes_collab.errors import InputError, naming
from bayes_collab.io.cells import number, probability, unescaped
from bayes_collab.io.small_table import SmallTable, first_full_row, role_columns
from bayes_collab.io.table import FilePath, Rows, Table, open_table


@within_memory()
def read_matrix(path: FilePath) -> pd.DataFrame:
    """Success probabilities, with users down the first column and arms across the header."""
    source = open_table(path, names_a_user)
    matrix = read_wide(source, probability, "a probability from 0 to 1", float, _has_a_number)
    if matrix.empty:
        raise InputError(f"{source.path}: a matrix needs at least one user")
    return matrix


def _has_a_number(name: str, cells: list[str]) -> bool:
    """A column of nothing but words is remarks."""
    return not any(cells) or not np.isnan([number(cell) for cell in cells]).all()


def names_a_user(rows: Rows) -> int:
    return int(user_header(rows) is not None)


def user_header(rows: Rows) -> int | None:
    """The row that names a user column, if one stands above the data."""
    top = rows[: first_full_row(rows) + 4]
    named = [number for number, row in enumerate(top) if role_columns(row, "user")]
    # A title such as "To: field staff" has fewer cells than the header.
    return max(named, key=lambda number: sum(map(bool, top[number])), default=None)


def read_wide(
    source: Table,
    meaning: Callable[[str], float],
    wanted: str,
    dtype: type,
    is_arm: Callable[[str, list[str]], bool],
    rules: IdRules = DEFAULT_RULES,
) -> pd.DataFrame:
    """A frame with a row per user, and a column for each other name in the header.

    `is_arm` is given each name with its column's first cells, and may pass over it.
    """
    top = user_header(source.head)
    top = first_full_row(source.head) if top is None else top
    header = source.head[top] if source.head else []
    used = sorted({c for row in source.head[top:] for c, x in enumerate(row[: len(header)]) if x})
    user = (role_columns(header, "user") or used or [0])[0]
    columns = [column for column in used if column != user and header[column]]
    rows = source.head[top + 1 :]
    columns = [c for c in columns if is_arm(header[c], [x for row in rows for x in row[c : c + 1]])]
    labels = [*header, *(row[user] for row in source.head[top:] if len(row) > user)]
    if not columns or (user_header(source.head) is None and any(0 < number(x) < 1 for x in labels)):
        raise InputError(f"{source.path}: needs a header, with the user column and then the arms")
    names = pa.array([header[column] for column in columns], pa.string())
    with naming(source.place(top)):
        arms = as_distinct_ids(unescaped(names).to_pylist(), "arm")
        require_size(0, len(arms))
    require_size(source.count_lines() - top - 1, len(arms))  # before reading that many cells
    table = SmallTable(source, top + 1, header, [user, *columns])
    table.refuse_total(user)
    users = table.ids(user, "user")
    table.refuse(
        person_keys(users, rules).to_pandas().duplicated().to_numpy(), user, "is listed twice"
    )
    require_size(len(users), len(arms))
    values: list[np.ndarray] = [
        table.values(column, meaning, wanted).astype(dtype) for column in columns
    ]
    return pd.DataFrame(np.column_stack(values), users, arms)
