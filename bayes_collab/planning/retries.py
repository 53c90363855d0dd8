"""Choosing the rest of a week again, for people whose calls so far were all missed."""

import numpy as np
from tqdm import tqdm

from bayes_collab.data.ordered import CallTable, Outcome
from bayes_collab.models.prospects import PlanStart, Prospects
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.draft import Draft
from bayes_collab.planning.priced import PricedPlanner
from bayes_collab.planning.prices import PerLimit
from bayes_collab.planning.room import Room
from bayes_collab.planning.scores import LookAhead


def rest_of_week(
    calendar: Calendar,
    room: Room,
    limits: PerLimit,
    mornings: LookAhead,
    today: CallTable,
    rng: np.random.Generator,
    bar: tqdm,
) -> Draft:
    """`mornings` has the people as the first day began, and `today` their calls since."""

    def start(rows: np.ndarray, minute: int) -> PlanStart:
        morning, calls = mornings.start(rows, minute), CallTable(*(x[rows] for x in today[:3]))
        now = _after(morning.expected, calls, minute)
        # Hard limits follow, so margins for the shared parameters would only waste lines.
        return morning._replace(expected=now, drawn=lambda _: [now], explored=lambda *_: now)

    draft = Draft(len(room.allowed), calendar)
    PricedPlanner(calendar, room, LookAhead(start, 0), rng, limits).fill(draft, bar)
    return draft


def _after(state: Prospects, calls: CallTable, midnight: int) -> Prospects:
    for arm, minute, outcome in zip(*(field.T[:, None] for field in calls[:3]), strict=True):
        if (arm >= 0).any():
            told = [outcome == Outcome.UNREACHABLE, outcome == Outcome.RANG_OUT]
            state = state.after_miss(arm, minute.clip(midnight), np.select(told, [1, 0], np.nan))
    return state
