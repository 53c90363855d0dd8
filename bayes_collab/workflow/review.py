"""How the last plan turned out: its forecast against what happened, and how it was dialled."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_collab.data.arrays import occurrences
from bayes_collab.data.ids import located
from bayes_collab.evaluation.pilots.design import CONTROL
from bayes_collab.history.users import find
from bayes_collab.storage.folder import Record
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.handed import handed

_LOOKED_BACK = 3  # rounds, as a programme that plans ahead has some still to be dialled


class Review(NamedTuple):
    """Of one round. The forecast and the outcomes leave out any control group."""

    round: int
    people: int
    has_control: bool
    goal: str
    forecast: Record | None  # `delivered` and `calls`, each with a mean, low and high per person
    delivered: float  # the share of the people who answered or, under that goal, engaged
    calls: float  # per person
    as_written: float  # the share of the calls due, in both groups, that were made as planned
    unplanned: int  # other calls to the people in the plan
    dialled: int  # in both groups
    budget: float | None


def review(state: SavedState, before: int) -> Review | None:
    """Of the latest of the first `before` rounds whose calls have come in."""
    history, rounds = state.history, state.programme.rounds[:before]
    for position in reversed(range(len(rounds))[-_LOOKED_BACK:]):
        if not outcomes.is_finished(rounds[position], history.last_day):
            continue
        parts = [
            calls.where(outcomes.round_followed(calls, rounds) == position)
            for calls in outcomes.entries(history, rounds[position]["exports"])
        ]
        if any(len(part.user) for part in parts):
            calls = outcomes.Calls(*map(np.concatenate, zip(*parts, strict=True)))
            parts.clear()
            return _reviewed(state, position, calls)
    return None


def _reviewed(state: SavedState, position: int, calls: outcomes.Calls) -> Review | None:
    history, record = state.history, state.programme.rounds[position]
    plan, known = state.programme.planned_calls(position + 1), history.counts
    if plan is None or not len(plan):
        return None
    is_first = plan["attempt"].to_numpy() == 1
    person, people = is_first.cumsum(dtype=np.int32) - 1, plan[is_first]
    users = state.programme.planned_users(position + 1)
    rows = find(users, known.users, history.rules)
    places = np.full(len(known.users), -1)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    calls = calls.where(places[calls.user] >= 0)
    caller, goal = places[calls.user], record.get("goal", "pickup")
    dialled, answers, engaged = (
        np.bincount(caller, calls.weight * counts, len(people))
        for counts in (1, calls.reward, calls.engaged == 1)
    )

    # What the dialler was asked for is the plan, or else the calls that `due` handed over.
    attempts = np.bincount(person)
    due = np.where(answers > 0, np.minimum(attempts, dialled), attempts).sum()
    if (asked := handed(state.programme, [position])) is not None:
        person = find(pd.Index(asked["user"]), users, history.rules)
        dates = asked["at"].to_numpy().astype("datetime64[m]").astype("datetime64[D]")
        plan, due = asked.assign(date=dates)[person >= 0], len(person := person[person >= 0])

    # A call is as written if the plan has one for that person in its slot, and on any day it sets.
    codes, arms = pd.factorize(plan["arm"])
    cell, call_cell = located(known.arms, pd.Index(np.asarray(arms)))[codes] + 1, calls.arm + 1
    cells = len(known.arms) + 1
    if "date" in plan and not np.isnan(calls.day).any():
        codes, dates = pd.factorize(plan["date"])
        days = pd.Index([outcomes.day_number(date) for date in dates])
        cell += cells * (codes + 1)
        call_cell = call_cell + cells * (days.get_indexer(calls.day.astype(int)) + 1)
        cells *= len(days) + 1
    cell += person * np.int64(cells)
    cell.sort()
    made = call_cell + caller * cells
    made_cells, added = np.unique(made[calls.weight == 1], return_counts=True)
    added -= occurrences(np.sort(made[calls.weight == -1]), made_cells)
    matched = np.minimum(added, occurrences(cell, made_cells)).sum()

    counted = (people["group"] != CONTROL).to_numpy() if "group" in people else slice(None)
    successes = (answers if goal == "pickup" else engaged)[counted]
    return Review(
        round=position + 1,
        people=len(successes),
        has_control="group" in people,
        goal=goal,
        forecast=record.get("forecast"),
        delivered=float((successes > 0).sum() / max(1, len(successes))),
        calls=float(dialled[counted].sum() / max(1, len(successes))),
        as_written=float(matched / max(1, due)),
        unplanned=int(dialled.sum() - matched),
        dialled=int(dialled.sum()),
        budget=record.get("calendar", {}).get("budget"),
    )
