"""Who leaves the programme in this run of the weekly job, and who comes back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.ids import as_ids, joined
from bayes_collab.data.people import match_people
from bayes_collab.data.strangers import notify_of_strangers
from bayes_collab.errors import InputError, notify
from bayes_collab.history.users import find
from bayes_collab.io.cells import plain
from bayes_collab.io.roster import read_roster, read_roster_columns
from bayes_collab.io.small_table import role_columns
from bayes_collab.storage import aliases
from bayes_collab.storage.state import State
from bayes_collab.workflow.job import Job


class Departures(NamedTuple):
    forgotten: int  # how many of those who left had calls,
    uncalled: int  # and how many had none


def readmitted(job: Job, saved: State | None) -> int:
    """How many come off the saved do-not-call list."""
    named = _typed(job.readmit)
    is_listed = saved.policy.history.is_barred(named) if saved else np.zeros(len(named), bool)
    notify_of_strangers("--readmit", named[~is_listed], "Only those who were forgotten need it")
    return int(is_listed.sum())


def forget_leavers(job: Job, state: State) -> Departures:
    """Forget those named, by their ids or by the names that a roster has beside them."""
    policy, history = state.policy, state.policy.history
    rules, user = history.rules, state.programme.reading.get("user")
    named = _typed(job.forget)
    if job.forget_list:
        named = joined(named, read_roster(job.forget_list, user=user, rules=rules)).unique()
    if len(named) and (is_both := match_people(named, _typed(job.readmit), rules) >= 0).any():
        raise InputError(f"user {named[is_both][0]!r} cannot be both forgotten and readmitted")
    if not len(named) and not len(history.do_not_call):
        return Departures(0, 0)

    carried, roster = state.programme.carried(), None
    if job.roster:
        roster = read_roster_columns(job.roster, user=user, rules=rules)
        used = {plain(name) for name in [*job.carry, *([] if carried is None else carried)]}
        roster = roster[[x for x in roster if plain(x) in used or role_columns([x], "user")]]
    new = named[~history.is_barred(named)]
    unknown, before = _unknown(new, state, roster), history.counts.users
    # The number that she has just changed still finds her, but only if it is named.
    tables = [roster, carried if len(new) or roster is None else None]
    found = aliases.forget(policy, named, aliases.aliases_in(tables))
    names, people = pd.Index(found["alias"]), pd.Index(found["user"])
    strangers = unknown[~aliases.is_among(unknown, names, rules)]
    notify_of_strangers(
        "--forget" if job.forget else str(job.forget_list),
        strangers,
        f"Whoever has such an id is kept off {'later plans' if job.state else 'this plan'}, but "
        "nobody else is. Check the spelling, and give --forget once for each id",
    )
    if len(unasked := people[~aliases.is_among(names, named, rules)].unique()):
        notify(
            f"forgot {len(unasked):,} user(s), such as {unasked[0]!r}, whose number in the roster "
            "is on the do-not-call list. To call them, --readmit that number"
        )
    forgotten = len(before) - len(history.counts.users)
    return Departures(forgotten, max(0, len(new) - len(unknown) + people.nunique() - forgotten))


def _typed(users: Sequence[str]) -> pd.Index:
    return as_ids([user.strip() for user in users], "user").unique()


def _unknown(ids: pd.Index, state: State, roster: pd.DataFrame | None) -> pd.Index:
    """Those that no call, roster or table of covariates has."""
    rules = state.policy.history.rules
    ids = ids[find(ids, state.policy.counts.users, rules) < 0]
    if not len(ids):
        return ids
    kept = state.programme.table("roster")
    tables = (roster, None if kept is None else kept.set_index("user"), state.policy.covariates)
    for table in (table for table in tables if table is not None):
        ids = ids[find(ids, table.index, rules) < 0]
    return ids
