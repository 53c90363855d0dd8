"""A roster's further columns, such as the district, matched to people by id."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from bayes_collab.data.ids import as_ids
from bayes_collab.errors import InputError
from bayes_collab.history import CallHistory
from bayes_collab.history.users import find
from bayes_collab.io.cells import plain
from bayes_collab.io.roster import numbers_if_all, read_roster_columns, without_gaps
from bayes_collab.storage import pilot_columns
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow.job import Job


def roster_covariates(job: Job, history: CallHistory, user: str | None) -> pd.DataFrame | None:
    """The history's, after the roster's columns that are named, or else those of last time."""
    held = history.covariates
    are_categories = {} if held is None else {name: x.dtype != float for name, x in held.items()}
    is_replaced = False
    if job.covariates is not None:
        given = {
            name: is_category or are_categories.get(name, False)
            for name, is_category in job.covariates.items()
        }
        is_replaced, are_categories = given != are_categories, given
        if is_replaced and given and not job.roster:
            raise InputError("--covariates needs a --roster that has those columns")
    found = {}
    if are_categories and job.roster:
        named = None if job.covariates is None else list(are_categories)
        cells = read_roster_columns(job.roster, named, user=user, rules=history.rules)
        cells = spelt_as(cells, are_categories)
        for name, is_category in are_categories.items():
            if name in cells:  # a later roster may lack a column, whose last values then stand
                text = without_gaps(cells[name])
                found[name] = text if is_category else numbers_if_all(text)
    return history.covariates_after(pd.DataFrame(found) if found else None, replacing=is_replaced)


def is_same_table(ours: pd.DataFrame | pd.Index | None, theirs: object) -> bool:
    return ours is theirs or (ours is not None and ours.equals(theirs))


def named_columns(job: Job, state: SavedState, users: pd.Index) -> pd.DataFrame:
    """Those of `--by` and the covariates, for a pilot or a report. No other is ever used."""
    pilot_columns.keep_named(state.programme, state.history.covariates, job.by)
    columns = roster_columns(state, job.roster, job.by, users)
    has_pilot = job.control or state.programme.latest.get("pilot")
    if (known := state.history.covariates) is None or not (has_pilot or job.report):
        return columns
    return pd.concat([columns, known[missing_from(columns, known)].reindex(users)], axis=1)


def roster_columns(
    state: SavedState,
    roster: Path | None,
    names: Sequence[str],
    users: pd.Index,
    *,
    all_: bool = True,
) -> pd.DataFrame:
    """The named columns, with a row for each user. Without `all_`, those that the roster has."""
    if names and roster is None and all_:
        raise InputError(f"--by {names[0]} needs a --roster that has that column")
    if not names or roster is None:
        return pd.DataFrame(index=users)
    user, rules = state.programme.reading.get("user"), state.history.rules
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


def for_users(table: pd.DataFrame, users: pd.Index, state: SavedState) -> pd.DataFrame:
    """The table's row for each of these users, however it spells them, or else an empty one."""
    if not isinstance(table, pd.DataFrame) or not table.index.is_unique:
        raise InputError("by must be a DataFrame with one row for each user, indexed by user")
    rows = find(users, as_ids(table.index.astype(str), "user"), state.history.rules)
    if len(users) and (rows < 0).all():
        raise InputError(f"the roster lists none of the programme's people, such as {users[0]!r}")
    return table.reset_index(drop=True).reindex(rows).set_axis(users)
