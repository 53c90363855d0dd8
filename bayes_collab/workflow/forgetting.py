"""Who leaves the programme in this run of the weekly job."""

from typing import NamedTuple

import pandas as pd

from bayes_collab.data.ids import joined
from bayes_collab.data.people import match_people
from bayes_collab.data.strangers import notify_of_strangers
from bayes_collab.errors import InputError, notify
from bayes_collab.history import CallHistory
from bayes_collab.history.erasure import erase, is_among
from bayes_collab.history.users import find
from bayes_collab.io.aliases import aliases_in
from bayes_collab.io.cells import plain
from bayes_collab.io.roster import read_roster, read_roster_columns
from bayes_collab.io.small_table import role_columns
from bayes_collab.storage.programme import Programme
from bayes_collab.workflow.job import Job, typed_ids


class Departures(NamedTuple):
    users: pd.Index
    forgotten: int = 0  # how many of those who left had calls,
    uncalled: int = 0  # and how many had none


def forget_leavers(
    job: Job, history: CallHistory, programme: Programme, user: str | None
) -> Departures:
    """Erase those named, by their ids or by a roster's other names. `user` is the ids' header."""
    named, rules = typed_ids(job.forget), history.rules
    if job.forget_list:
        named = joined(named, read_roster(job.forget_list, user=user, rules=rules)).unique()
    if len(named) and (is_both := match_people(named, typed_ids(job.readmit), rules) >= 0).any():
        raise InputError(f"user {named[is_both][0]!r} cannot be both forgotten and readmitted")
    if not len(named) and not len(history.do_not_call):
        return Departures(named)

    carried, roster = programme.carried(), None
    if job.roster:
        roster = read_roster_columns(job.roster, user=user, rules=rules)
        used = {plain(name) for name in [*job.carry, *([] if carried is None else carried)]}
        roster = roster[[x for x in roster if plain(x) in used or role_columns([x], "user")]]
    new = named[~history.is_barred(named)]
    unknown, before = _unknown(new, history, programme, roster), history.counts.users
    # The number that she has just changed still finds her, but only if it is named.
    tables = [roster, carried if len(new) or roster is None else None]
    leavers, found = erase(history, named, aliases_in(tables))
    names, people = pd.Index(found["alias"]), pd.Index(found["user"])
    strangers = unknown[~is_among(unknown, names, rules)]
    notify_of_strangers(
        "--forget" if job.forget else str(job.forget_list),
        strangers,
        f"Whoever has such an id is kept off {'later plans' if job.state else 'this plan'}, but "
        "nobody else is. Check the spelling, and give --forget once for each id",
    )
    if len(unasked := people[~is_among(names, named, rules)].unique()):
        notify(
            f"forgot {len(unasked):,} user(s), such as {unasked[0]!r}, whose number in the roster "
            "is on the do-not-call list. To call them, --readmit that number"
        )
    forgotten = len(before) - len(history.counts.users)
    uncalled = max(0, len(new) - len(unknown) + people.nunique() - forgotten)
    return Departures(leavers, forgotten, uncalled)


def _unknown(
    ids: pd.Index, history: CallHistory, programme: Programme, roster: pd.DataFrame | None
) -> pd.Index:
    """Those that no call, roster or table of covariates has."""
    rules = history.rules
    ids = ids[find(ids, history.counts.users, rules) < 0]
    if not len(ids):
        return ids
    kept = programme.table("roster")
    tables = (roster, None if kept is None else kept.set_index("user"), history.covariates)
    for table in (table for table in tables if table is not None):
        ids = ids[find(ids, table.index, rules) < 0]
    return ids
