"""Whom to call in this slot, within the hard limits.

People follow the plan until they miss a call. Their retries are then chosen again, by the saved
model. A control group, and everyone under a policy that cannot look ahead, follows the plan still.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_collab.data.arrays import earlier_equals
from bayes_collab.data.ordered import DAY
from bayes_collab.history.dead_numbers import have_died
from bayes_collab.history.ordering import Ordering
from bayes_collab.models.prospects import LooksAhead
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.retries import rest_of_week
from bayes_collab.planning.room import Room
from bayes_collab.planning.scores import LookAhead
from bayes_collab.progress import stage
from bayes_collab.storage.state import trusted_posterior
from bayes_collab.workflow.limits import borrowed_in, enrolled_on
from bayes_collab.workflow.so_far import SoFar, Who

MOST_CHOSEN_AGAIN = 2**17  # people in one run, which bounds its time
_FIELDS = ["person", "slot", "minute", "expected", "propensity", "source"]
_STREAM = 0xD0E


def wanted_calls(now: SoFar, *, as_planned: bool) -> pd.DataFrame:
    """At most one for each person, as `_FIELDS`, whatever the limits. The most pressing lead."""
    calls = pd.concat([_planned(now), _overdue(now)]).drop_duplicates("person")
    if not as_planned and (found := _chosen_again(now)) is not None:
        calls = pd.concat([calls[~np.isin(calls["person"], found[0])], found[1]])
    made = now.calls[calls["person"]]
    return calls.iloc[np.lexsort((-calls["expected"].fillna(0).to_numpy(), made > 0))]


def within_limits(now: SoFar, calls: pd.DataFrame) -> pd.DataFrame:
    """Of calls in order of need: one to a phone, and no more than the lines and the budget hold."""
    phone = now.details["phone"].to_numpy()[calls["person"]]
    calls = calls[(phone < 0) | (earlier_equals(phone) == 0)]
    kept = []
    for members, calendar in _groups(now):
        own = calls[members[calls["person"]]]
        slot = own["slot"].to_numpy()
        own = own[earlier_equals(slot) < _lines_left(now, members, calendar)[slot]]
        is_first, left = now.calls[own["person"]] == 0, _budget_left(now, members, calendar)
        owed = members & (now.calls == 0)
        spare = left - np.count_nonzero(owed)
        kept.append(
            own[np.where(is_first, is_first.cumsum() <= left, (~is_first).cumsum() <= spare)]
        )
    return pd.concat(kept).sort_values(["minute", "person"])


def spent(now: SoFar, members: Who) -> int:
    """Of the round's budget. Calls to people who have since been forgotten are shared out."""
    record = now.state.programme.rounds[now.position].get("due", {})
    since = min([int(now.calendar.earliest.astype(int)), *record.get("runs", [])])
    gone = record.get("calls", 0) - np.count_nonzero(
        now.handed["at"][now.handed_people >= 0] >= since
    )
    return int(now.calls_since(since)[members].sum() + np.ceil(max(0, gone) * members.mean()))


def _budget_left(now: SoFar, members: Who, calendar: Calendar) -> float:
    return calendar.budget - spent(now, members) + 1e-6


def _lines_left(now: SoFar, members: Who, calendar: Calendar) -> np.ndarray:
    """For each slot of each day."""
    is_own = np.append(members, True)[now.handed_people] & (
        now.handed["at"] >= now.now // DAY * DAY
    )
    left = np.tile(calendar.lines, (len(calendar.dates), 1))
    left[now.today] -= now.handed["arm"][is_own].value_counts().reindex(now.arms, fill_value=0)
    return left.ravel()


def _groups(now: SoFar) -> list[tuple[Who, Calendar]]:
    """The treated and then any controls, each with its share of the limits."""
    groups = [
        (x, now.calendar.scaled(x.mean())) for x in (~now.is_control, now.is_control) if x.any()
    ]
    if "borrowed" in (record := now.state.programme.rounds[now.position]):
        (treated, own), extra = groups[0], borrowed_in(record, now.arms)
        groups[0] = treated, own.limited(own.budget + extra[0], own.lines + extra[1:])
    return groups


def _planned(now: SoFar) -> pd.DataFrame:
    """A person's second call in a slot is due once the first has been made, and so on."""
    plan = now.plan
    own = plan[now.is_now.ravel()[plan["slot"]] & now.is_free[plan["person"]]]
    opened = now.now // DAY * DAY + now.calendar.opens[now.is_now.any(axis=0)].min()
    person = own["person"].to_numpy()
    own = own[earlier_equals(person) == now.calls_since(opened)[person]]
    # A propensity is given the calls that were planned before it.
    is_on_course = own["attempt"] == now.calls[own["person"]] + 1
    return own.assign(propensity=own["propensity"].where(is_on_course))[_FIELDS]


def _overdue(now: SoFar) -> pd.DataFrame:
    """First calls whose time has passed, such as after a run was missed, in any slot allowed."""
    plan = now.plan
    first = plan[plan["attempt"].to_numpy() == 1]
    is_late = now.is_free & (now.calls == 0) & ~now.is_to_come.ravel()[first["slot"]]
    # The control group keeps to its own slots for as long as it has any.
    is_late[
        plan["person"][now.is_to_come.ravel()[plan["slot"]] & now.is_control[plan["person"]]]
    ] = 0
    is_late &= enrolled_on(now.details, now.calendar.dates[[now.today]])[:, 0]
    people = np.flatnonzero(is_late)
    options = now.allowed(people) & now.is_now[now.today]
    slot = now.today * len(now.arms) + options.argmax(axis=1)
    late = first.iloc[people].assign(slot=slot, minute=now.now % DAY, propensity=np.nan)
    return late[options.any(axis=1)][_FIELDS]


def _chosen_again(now: SoFar) -> tuple[np.ndarray, pd.DataFrame] | None:
    """The people whose retries were chosen again, and those of their calls that are due."""
    history, _, programme = now.state
    is_missed = now.is_free & (now.calls > 0) & (now.rows >= 0) & ~now.is_control
    if not is_missed.any() or history.ordering is None or not programme.files:
        return None
    posterior = trusted_posterior(programme)
    if posterior is None or not posterior.fit.model.reads_order:
        return None
    # The same people each time, so that a choice to wait is not undone by the plan.
    people = np.random.default_rng(_STREAM).permutation(len(now.people))
    people = people[is_missed[people]][:MOST_CHOSEN_AGAIN]
    users, numbers = history.counts.users[now.rows[people]], np.full(len(history.counts.users), -1)
    numbers[now.rows[people]] = np.arange(len(people))
    held, done = history.ordering
    later = [segment.renumbered(numbers) for segment in history.segments[done:]]
    own = Ordering(held.extended(len(numbers)).take(now.rows[people]), 0)
    calls, midnight = own.updated(later, history.view, len(people)).calls, now.now // DAY * DAY
    fit, is_today = posterior.fit, calls.minute >= midnight
    counts = history.counts.for_users(users)
    before = fit.observations.after(counts, calls, left_out=is_today)
    if not isinstance(rates := replace(fit, observations=before).rates, LooksAhead):
        return None

    treated, calendar = _groups(now)[0]
    days = slice(now.today, None)
    others, share = now.loads(treated & ~is_missed), len(people) / is_missed.sum()
    lines = (_lines_left(now, treated, calendar) - others).reshape(now.is_now.shape)[days]
    limits = share * np.append(_budget_left(now, treated, calendar) - others.sum(), lines).clip(0)
    rest = replace(
        calendar,
        dates=calendar.dates[days],
        attempts=calendar.attempts[days],
        is_open=(calendar.is_open & now.is_to_come)[days],
    )
    most = enrolled_on(now.details.iloc[people], rest.dates) * np.array(rest.attempts)
    most[:, 0] = (most[:, 0] - now.calls_since(midnight)[people]).clip(0)
    room = Room(
        now.allowed(people), most * ~have_died(calls)[:, None], np.zeros(len(people), bool), False
    )
    mornings = LookAhead(lambda rows, minute: rates.plan_start(users[rows], minute), 0)
    today = calls.where(is_today).table(np.arange(len(people)), rest.attempts[0])
    rng = np.random.default_rng([programme.seed or 0, _STREAM, now.now])
    with stage("choosing retries", len(people), "user") as bar:
        draft = rest_of_week(rest, room, limits, mornings, today, rng, bar)
    arm = draft.arm[:, 0].astype(int)
    fields = people, now.today * len(now.arms) + arm, draft.minute[:, 0], draft.expected[:, 0]
    chosen = pd.DataFrame(dict(zip(_FIELDS, (*fields, np.nan, "retry"), strict=True)))
    return people, chosen[(arm >= 0) & now.is_now[now.today, arm]]
