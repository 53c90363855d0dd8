"""The calls that `due` has handed to the dialler, and which results are theirs.

Round n's are the table `handed-n`. It has the plan's `user`, `attempt`, `arm`, `expected`,
`propensity` and `source`, the `number` if it is known, the minutes since 1970 `at` which
the call was handed over and of its `time`, its `run` of `due`, and the `part` of the outbox that
held it.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from bayes_collab.data import phones
from bayes_collab.data.arrays import values, with_columns
from bayes_collab.data.calls import CALLS
from bayes_collab.data.ids import TEXT, joined, located
from bayes_collab.data.ordered import DAY
from bayes_collab.data.people import person_keys
from bayes_collab.history import CallHistory
from bayes_collab.history.users import distinct_people, find
from bayes_collab.io.exports import Export
from bayes_collab.storage.programme import Programme

SKEW = 15  # minutes by which a dialler's clock may be behind ours


def handed(programme: Programme, positions: Iterable[int]) -> pd.DataFrame | None:
    """In the rounds at these positions, oldest first. None if `due` ran in none of them."""
    tables = [x for at in positions if (x := programme.table(f"handed-{at + 1}")) is not None]
    return pd.concat(tables, ignore_index=True) if tables else None


def minutes_of(batch: pa.Table, history: CallHistory) -> np.ndarray:
    """Since 1970: midnight for a call with no clock, and NaN for one with no date."""
    days = history.view.sure_days(batch).astype(float)
    return DAY * days + np.nan_to_num(values(batch["second_of_day"])) // 60


def by_person(
    history: CallHistory, programme: Programme, export: Export
) -> tuple[pd.Index, Iterable[pa.Table]]:
    """An export's users and calls, with the people in place of numbers that were handed over.

    A call to a shared phone is for whoever was last handed over by then. If she has been
    forgotten since, its user is -1.
    """
    ids, batches = export.users, export.calls(CALLS.names)
    rounds = [at for at, each in enumerate(programme.rounds) if each.get("due", {}).get("numbers")]
    if not rounds or not (is_new := find(ids, history.counts.users, history.rules) < 0).any():
        return ids, batches
    first = export.first_date
    reached = [at for at in rounds if programme.rounds[at]["end"] >= first]
    calls = handed(programme, reached or rounds[-1:])
    assert calls is not None
    calls = calls.loc[calls["number"].notna(), ["user", "number", "at"]]
    if (unclaimed := programme.table("unclaimed")) is not None:
        calls = pd.concat([calls, unclaimed.rename(columns={"user": "number"})])
    whole = calls["number"].str[1:].astype(np.int64).to_numpy()
    keys = person_keys(ids, history.rules).to_pandas().astype(TEXT)
    dialled = keys.where(keys.str.fullmatch(r"\d{6,17}") & is_new, "0").astype(np.int64).to_numpy()
    # Some diallers give a number back without its calling code.
    forms = np.append(whole, phones.split_code(whole)[1])
    rows = np.flatnonzero(np.isin(forms, dialled[dialled > 0]))
    if not len(rows):
        return ids, batches
    own = calls.iloc[rows % len(calls)]
    is_number = np.isin(dialled, forms[rows])
    codes, spellings = pd.factorize(own["user"])
    users = joined(ids[~is_number], pd.Index(spellings))
    named, users = users.factorize()
    person, users = distinct_people(users, history.rules)
    places = np.full(len(ids), -1)
    places[~is_number], owners = np.split(person[named], [np.count_nonzero(~is_number)])

    def renamed(batch: pa.Table) -> pa.Table:
        user = places[code := values(batch["user"])]
        asked = np.flatnonzero(user < 0)
        minutes = minutes_of(batch, history)[asked]
        found = _latest(forms[rows], own["at"].to_numpy(), dialled[code[asked]], minutes, True)
        user[asked] = np.append(owners, -1)[codes[found]]
        return with_columns(batch, user=user)

    return users, map(renamed, batches)


def with_propensities(history: CallHistory, programme: Programme) -> pd.DataFrame:
    """The history's calls. Each that was handed over has the propensity that it had then."""
    log, calls = history.calls(), handed(programme, range(len(programme.rounds)))
    log = log.drop(columns="export").dropna(axis=1, how="all")
    if calls is None or not len(calls) or "time" not in log:
        return log
    known, at = history.counts.users, calls["at"].to_numpy()
    minutes = (log["time"] - pd.Timestamp(0)).dt.total_seconds().to_numpy() // 60
    asked = find(pd.Index(calls["user"]), known, history.rules)
    found = _latest(asked, at, located(known, pd.Index(log["user"])), minutes, False)
    is_own = (found >= 0) & (minutes < at[found] + DAY)
    # A dialler's own retries, and calls that it put off to another slot, were not chosen.
    is_chosen = ~pd.Series(found).iloc[minutes.argsort(kind="stable")].duplicated().sort_index()
    is_chosen &= calls["arm"].to_numpy()[found] == log["arm"].to_numpy()
    chances = np.where(is_chosen, calls["propensity"].to_numpy()[found], np.nan)
    return log.assign(propensity=np.where(is_own, chances, log.get("propensity", np.nan)))


def _latest(
    keys: np.ndarray, at: np.ndarray, asked: np.ndarray, minutes: np.ndarray, or_first: bool
) -> np.ndarray:
    """For each asked key, its last row by that minute. If none is, its first row or else -1."""
    minutes = np.nan_to_num(minutes + np.where(minutes % DAY, SKEW, DAY - 1), nan=2**31 - 1)
    codes = pd.factorize(np.append(keys, asked))[0].astype(np.int64) << 32
    own, wanted = codes[: len(keys)] + at, codes[len(keys) :] + minutes.astype(np.int64)
    order = np.append(own.argsort(kind="stable"), -1)
    before = np.searchsorted(own[order[:-1]], wanted, "right") - 1
    is_same = (before >= 0) & (keys[order[before]] == asked)
    return np.where(is_same, order[before], order[before + 1] if or_first else -1)
