"""A saved pilot holds only the roster's columns that an option names.

Those of `--by` are marked, and stay. Any other stays only while it is a covariate of the policy.
That also clears the pilots which were saved with every column, and no mark on any.
"""

from collections.abc import Iterable

import pandas as pd

from bayes_collab.data.parquet import opened
from bayes_collab.errors import notify
from bayes_collab.evaluation.pilots.design import COVARIATE
from bayes_collab.io.cells import plain
from bayes_collab.storage.programme import Programme

BY = "by "  # in place of COVARIATE


def keep_named(
    programme: Programme, covariates: pd.DataFrame | None, by: Iterable[str] = ()
) -> None:
    """Mark the columns called `by`, and clear every pilot of those that nothing names."""
    learnt = set() if covariates is None else {plain(str(name)) for name in covariates}
    asked, cleared = set(map(plain, by)), set()
    for file_name in [name for name in programme.tables if name.startswith("pilot-")]:
        with opened(programme.tables[file_name]) as file:
            headers = file.schema_arrow.names
        held = {x: x.removeprefix(COVARIATE) for x in headers if x.startswith(COVARIATE)}
        marked = {x: BY + name for x, name in held.items() if plain(name) in asked}
        others = [x for x, name in held.items() if plain(name) not in asked | learnt]
        stem = file_name.removesuffix(".parquet")
        if (marked or others) and (table := programme.table(stem)) is not None:
            programme.set_table(stem, table.drop(columns=others).rename(columns=marked))
            cleared.update(others)
    if cleared:
        notify(
            f"the saved pilot had {len(cleared)} roster column(s) that no option names, which are "
            "no longer shown or saved. If you need one, give it with --by and --roster"
        )
