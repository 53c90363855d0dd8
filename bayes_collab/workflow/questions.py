"""What an analyst asks of a saved state: did it help, and how large should a pilot be?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayes_collab.data.ids import located
from bayes_collab.errors import InputError, notify
from bayes_collab.evaluation.pilots.dropout import DropOutRule
from bayes_collab.evaluation.pilots.impact import Impact, measure_impact
from bayes_collab.history import CallHistory
from bayes_collab.history.users import find
from bayes_collab.reports import impact_words
from bayes_collab.storage import pilot_columns
from bayes_collab.storage.folder import Folder, Record
from bayes_collab.storage.state import SavedState, read_state
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.handed import handed
from bayes_collab.workflow.importing import import_exports
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.pilot import Pilot
from bayes_collab.workflow.rosters import for_users, missing_from, roster_columns, spelt_as

_PRACTICES = ("in random slots", "on one fixed schedule", "on a rota of fixed schedules")
_BEGUN_SHARE = 0.1  # of a group, below which a week's calls are only strays from another


def impact(
    state: Folder | SavedState,
    *,
    by: pd.DataFrame | None = None,
    rule: DropOutRule | None = None,
    level: float = 0.95,
) -> Impact:
    """The results of the pilot that `bayes-collab plan --control` has been running.

    Args:
        state: The state's folder, which is only read.
        by: Columns to break the results down by, indexed by user. By default, those that
            `plan` was given with `--by` or `--covariates`.
        rule: What counts as dropping out. By default six missed weeks in a row, or nine of sixteen.
        level: The chance that an interval holds the true value at every weekly look.

    Returns:
        The tables `overall`, `looks`, `by_week`, `hardest`, `by_column` and `returned`. If the
        groups' planned calls did not come back alike, `withheld` is true and there are no gains.
    """
    held = state if isinstance(state, SavedState) else read_state(state)
    pilot_columns.keep_named(held.programme, held.history.covariates)
    if (pilot := Pilot.kept_by(held)) is None:
        raise InputError("the state has had no control group. Start one with `plan --control 0.2`")
    by = (
        pilot.design.covariates() if by is None else for_users(by, pilot.design.members.index, held)
    )
    found = measure_impact(pilot.design, _weeks(held, pilot), by=by, rule=rule, level=level)
    if found.withheld:
        notify(f"the verdict is withheld. {impact_words.returns_in_words(found)}")
    records = (each.get("pilot") for each in held.programme.rounds[pilot.first_round :])
    practices = dict.fromkeys(_PRACTICES[min(len(each["rota"]), 2)] for each in records if each)
    return replace(found, practice=", and later ".join(practices))


def breakdown_columns(
    state: SavedState, roster: Path | None, names: Sequence[str]
) -> pd.DataFrame | None:
    """For `impact`. What members had on joining comes first, as a roster lacks those who left."""
    pilot_columns.keep_named(state.programme, state.history.covariates, names)
    if not names or (pilot := Pilot.kept_by(state)) is None:
        return None
    kept = spelt_as(pilot.design.covariates(), names)
    kept = kept.join(roster_columns(state, roster, missing_from(kept, names), kept.index))
    return kept[[name for name in names if name in kept]]


def history_of(logs: Sequence[str], reading: Record) -> CallHistory:
    """The exports as a first run of the weekly job would take them."""
    job = Job(logs=logs, out=Path(), kind="", reading=reading, accept_unusual=True)
    return import_exports(job, None).history


def _weeks(state: SavedState, pilot: Pilot) -> Iterator[tuple[int, pd.DataFrame]]:
    """The pilot's finished weeks, for `measure_impact`. One with no export is skipped."""
    history, rounds, first = state.history, state.programme.rounds, pilot.first_round
    design = pilot.design.enrolled()
    users, is_control = design.members.index, design.began_as_control()
    weeks = [
        np.add(each, first)
        for each in outcomes.in_weeks(history, rounds[first:][: len(design.shares)])
    ]
    week_of_round = np.full(len(rounds) + 1, -1)
    for number, positions in enumerate(weeks):
        week_of_round[positions] = number
    found = outcomes.totals(
        history,
        len(weeks),
        lambda calls: week_of_round[outcomes.round_followed(calls, rounds)],
        rounds[first]["exports"],
    )
    rows, newest = located(history.counts.users, users), history.last_day
    spilled = np.zeros(len(users), np.int32)
    for number, positions in enumerate(weeks):
        calls, answers, engaged, others = (np.append(table[number], 0)[rows] for table in found[:4])
        due, planned, members = np.zeros((3, len(users)), np.int32)
        for position in positions:
            is_in, own, standing, end = _attempts(state, position, users, position != positions[-1])
            due, planned = due + standing, planned + own
            members |= is_in
        # An attempt that a later plan overtook may or may not have been dialled.
        due, spilled = np.clip(calls, due, planned + spilled), planned - due
        called, people = (np.bincount(is_control, each > 0, 2) for each in (calls, members))
        last = rounds[positions[-1]] | {"end": end}
        if (called > _BEGUN_SHARE * people).any() and outcomes.is_finished(last, newest):
            columns = {"planned": members > 0, "due": due, "calls": calls, "delivered": answers > 0}
            if found.has_engagement[number]:
                is_unknown = (answers > 0) & (engaged + others == 0)
                columns["engaged"] = np.where(is_unknown, np.nan, engaged > 0)
            yield positions[-1] - first, pd.DataFrame(columns, users)


def _attempts(
    state: SavedState, position: int, users: pd.Index, is_replaced: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, str | None]:
    """Who is in a plan, their attempts, those before any later plan began, and their last date.

    Where `due` ran the round, the attempts are the calls that it handed over.
    """
    programme, end = state.programme, state.programme.rounds[position].get("end")
    plan = programme.planned_calls(position + 1)
    assert plan is not None  # every round of a pilot has one
    starts = [each["start"] for each in programme.rounds[position + 1 :] if each.get("start")]
    stands = np.full(len(plan), not is_replaced)
    if end and starts:
        dates = plan["date"].cat.categories
        stands = (dates < min(starts))[plan["date"].cat.codes]
        end = max(dates[dates < min(starts)], default=end)
    person = (plan["attempt"].to_numpy() == 1).cumsum(dtype=np.int32) - 1
    rows = find(users, programme.planned_users(position + 1), state.history.rules)
    own, standing = (
        np.append(np.bincount(person, counted), 0).astype(np.int32)[rows]
        for counted in (None, stands)
    )
    if (calls := handed(programme, [position])) is None:
        return own > 0, own, standing, end
    rows = find(pd.Index(calls["user"]), users, state.history.rules)
    asked = np.bincount(rows + 1, minlength=len(users) + 1)[1:]
    return own > 0, asked, asked, end
