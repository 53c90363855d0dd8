"""A roster's further columns, such as the district, matched to people by id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from bayes_collab.data.ids import as_ids
from bayes_collab.errors import InputError
from bayes_collab.history.users import find
from bayes_collab.io.cells import plain
from bayes_collab.io.roster import numbers_if_all, read_roster_columns
from bayes_collab.storage import pilot_columns
from bayes_collab.storage.state import State
from bayes_collab.workflow.job import Job


def named_columns(job: Job, state: State, users: pd.Index) -> pd.DataFrame:
    """Those of `--by` and the covariates, for a pilot or a report. No other is ever used."""
    pilot_columns.keep_named(state.programme, state.policy.covariates, job.by)
    columns = roster_columns(state, job.roster, job.by, users)
    has_pilot = job.control or any(each.get("pilot") for each in state.programme.rounds[-1:])
    if (known := state.policy.covariates) is None or not (has_pilot or job.report):
        return columns
    return pd.concat([columns, known[missing_from(columns, known)].reindex(users)], axis=1)


def roster_columns(
    state: State, roster: Path | None, names: Sequence[str], users: pd.Index, *, all_: bool = True
) -> pd.DataFrame:
    """The named columns, with a row for each user. Without `all_`, those that the roster has."""
    if names and roster is None and all_:
        raise InputError(f"--by {names[0]} needs a --roster that has that column")
    if not names or roster is None:
        return pd.DataFrame(index=users)
    user, rules = state.programme.reading.get("user"), state.policy.history.rules
    table = read_roster_columns(roster, names if all_ else None, user=user, rules=rules)
    table = spelt_as(table, names)
    found = {name: numbers_if_all(table[name]) for name in names if name in table}
    return for_users(pd.DataFrame(found, table.index), users, state)


def missing_from(table: pd.DataFrame, names: Iterable[str]) -> list[str]:
    """Those that it has in no case or spacing."""
    held = {plain(str(name)) for name in table}
    return [name for name in names if plain(str(name)) not in held]


def spelt_as(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """With these names for any columns that differ from them only in case or spacing."""
    held = {plain(str(name)): name for name in table}
    others = (name for name in names if name not in table and plain(name) in held)
    return table.rename(columns={held[plain(name)]: name for name in others})


def for_users(table: pd.DataFrame, users: pd.Index, state: State) -> pd.DataFrame:
    """The table's row for each of these users, however it spells them, or else an empty one."""
    if not isinstance(table, pd.DataFrame) or not table.index.is_unique:
        raise InputError("by must be a DataFrame with one row for each user, indexed by user")
    rows = find(users, as_ids(table.index.astype(str), "user"), state.policy.history.rules)
    if len(users) and (rows < 0).all():
        raise InputError(f"the roster lists none of the programme's people, such as {users[0]!r}")
    return table.reset_index(drop=True).reindex(rows).set_axis(users)
