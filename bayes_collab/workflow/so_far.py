"""A round on the calendar as it stands at one moment: its plan, and each person's calls so far."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_collab.data.arrays import values
from bayes_collab.data.ordered import DAY
from bayes_collab.evaluation.pilots.design import CONTROL
from bayes_collab.history.users import find
from bayes_collab.planning.calendar import Calendar
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.handed import SKEW, minutes_of
from bayes_collab.workflow.limits import Limits, calendar_of

_POINT_SLOT = 30  # minutes for which a slot that is only a time, such as 08:00, stays open
PerPerson = Int[np.ndarray, " people"]
Who = Bool[np.ndarray, " people"]


@dataclass(frozen=True, eq=False)
class SoFar:
    """`now` is in minutes since 1970. `handed` has the calls of all the week's rounds."""

    state: SavedState
    position: int
    week: list[int]  # the positions of the week's rounds
    handed: pd.DataFrame
    now: int

    @cached_property
    def calendar(self) -> Calendar:
        return calendar_of(self.state.programme.rounds[self.position], self.arms)

    @cached_property
    def limits(self) -> Limits:
        return Limits.kept_by(self.state.programme)

    @property
    def arms(self) -> pd.Index:
        return self.state.history.counts.arms

    @cached_property
    def people(self) -> pd.Index:
        """As the plan spells them. Anyone who has opted out was erased from it."""
        return self.state.programme.planned_users(self.position + 1)

    @cached_property
    def rows(self) -> PerPerson:
        """In the history, or -1."""
        return find(self.people, self.state.history.counts.users, self.state.history.rules)

    @cached_property
    def plan(self) -> pd.DataFrame:
        """With each call's `person`, its `slot` among all the days' and its `minute` of the day."""
        more = ["time", "source", "expected", "propensity"]
        plan = self.state.programme.planned_calls(self.position + 1, more)
        assert plan is not None

        def coded(name: str, codes: np.ndarray) -> np.ndarray:
            return np.asarray(codes, np.int32)[plan[name].cat.codes]

        dates, arms, clocks = (plan[name].cat.categories for name in ("date", "arm", "time"))
        day = coded("date", pd.Index(self.calendar.dates.astype(str)).get_indexer(dates))
        plan["slot"] = day * len(self.arms) + coded("arm", self.arms.get_indexer(arms))
        plan["minute"] = coded("time", np.array([60 * int(x[:2]) + int(x[3:]) for x in clocks]))
        return plan.assign(person=(plan["attempt"] == 1).to_numpy().cumsum(dtype=np.int32) - 1)

    @cached_property
    def is_control(self) -> Who:
        if "group" not in self.plan:
            return np.zeros(len(self.people), bool)
        return (self.plan["group"] == CONTROL).to_numpy()[self.plan["attempt"].to_numpy() == 1]

    @cached_property
    def details(self) -> pd.DataFrame:
        return self.limits.details_of(self.people, self.state.history.rules)

    def allowed(self, people: np.ndarray) -> Bool[np.ndarray, "people arms"]:
        found = np.ones((len(people), len(self.arms)), bool)
        if (table := self.limits.allowed) is not None and len(table):
            rows = find(self.people[people], table.index, self.state.history.rules)
            flags = table.reindex(columns=self.arms, fill_value=False).to_numpy(bool)
            found[rows >= 0] = flags[rows[rows >= 0]]
        return found

    @cached_property
    def today(self) -> int:
        """The first of the calendar's days that is not over."""
        return int(np.searchsorted(self.calendar.midnights, self.now // DAY * DAY))

    @cached_property
    def is_to_come(self) -> Bool[np.ndarray, "days arms"]:
        """The slots that have not ended."""
        calendar = self.calendar
        ends = calendar.closes + (calendar.closes == calendar.opens) * (_POINT_SLOT - 1)
        return calendar.is_open & (calendar.midnights[:, None] + ends >= self.now)

    @cached_property
    def is_now(self) -> Bool[np.ndarray, "days arms"]:
        return self.is_to_come & (
            self.calendar.midnights[:, None] + self.calendar.opens <= self.now
        )

    @cached_property
    def handed_people(self) -> Int[np.ndarray, " handed"]:
        """-1 for someone whom a later plan of the week left out."""
        return find(pd.Index(self.handed["user"]), self.people, self.state.history.rules)

    @cached_property
    def results(self) -> pd.DataFrame:
        """The week's entries in the history, in a slot or not, for the people of the plan."""
        history, rounds = self.state.history, self.state.programme.rounds
        first, parts = outcomes.day_number(rounds[self.week[0]]["start"]), [np.zeros((4, 0), "i4")]
        person = np.full(len(history.counts.users) + 1, -1, np.int32)
        person[self.rows] = np.arange(len(self.people))
        columns = ["user", "reward", "weight", "time", "unsure_time", "second_of_day"]
        for segment in history.segments:
            if (segment.contents.span(history.date_order) or (0, 0))[1] >= first:
                for batch in segment.batches(columns):
                    user, reward, weight = (values(batch[name]) for name in columns[:3])
                    minute = minutes_of(batch, history)
                    kept = (weight != 0) & (person[user] >= 0) & (minute >= first * DAY)
                    kept &= minute < self.calendar.midnights[-1] + 7 * DAY  # or it is a stray
                    fields = person[user], minute, reward, weight
                    parts.append(np.array([field[kept] for field in fields], np.int32))
        return pd.DataFrame(np.hstack(parts).T, columns=["person", "minute", "reward", "weight"])

    @cached_property
    def is_reached(self) -> Who:
        person, _, reward, weight = self.results.to_numpy().T
        return self._summed(person, reward * weight) > 0

    def calls_since(self, minute: int) -> PerPerson:
        """Those handed over, or those in the results if the dialler has made more."""
        return np.maximum(*self._counts_since(minute))

    @cached_property
    def calls(self) -> PerPerson:
        return self.calls_since(0)

    @cached_property
    def is_pending(self) -> Who:
        """Whose last call has no result yet."""
        (asked, told), (at, minute) = self._counts_since(0), self._last_minutes
        return (asked > told) | ((minute < at - SKEW) & (minute != at // DAY * DAY))

    @cached_property
    def last_call(self) -> PerPerson:
        """Its minute, which is the planned one until its result comes."""
        planned = self._latest(self.handed_people, self.handed["time"].to_numpy())
        return np.maximum(np.maximum(*self._last_minutes), self.is_pending * planned)

    @cached_property
    def is_free(self) -> Who:
        """Who may be called at this moment."""
        calendar, midnight = self.calendar, self.now // DAY * DAY
        is_busy = self.last_call + calendar.least_gap > self.now
        phone = self.details["phone"].to_numpy()
        is_busy |= (phone >= 0) & np.isin(phone, phone[is_busy])
        has_room = self.calls_since(midnight) < calendar.attempts[self.today]
        return has_room & ~(is_busy | self.is_pending | self.is_reached)

    def loads(self, who: Who) -> Float[np.ndarray, " slots"]:
        """The calls to expect for these people in each slot to come, if they follow the plan."""
        person, slot, expected = (self.plan[x].to_numpy() for x in ("person", "slot", "expected"))
        rows = np.flatnonzero((who & ~self.is_reached)[person] & self.is_to_come.ravel()[slot])
        missed = np.log1p(-np.nan_to_num(expected[rows]).clip(0, 0.999).astype(float))
        before = missed.cumsum() - missed
        opens = np.diff(person[rows], prepend=-1) != 0
        dialled = np.exp(before - before[opens][opens.cumsum() - 1])
        # Their last call may yet prove to have been answered.
        waiting = np.flatnonzero(self.handed_people >= 0)
        chance = np.zeros(len(who))
        chance[self.handed_people[waiting]] = self.handed["expected"].fillna(0).to_numpy()[waiting]
        dialled *= 1 - (chance * self.is_pending)[person[rows]]
        return np.bincount(slot[rows], dialled, self.is_now.size)

    @cached_property
    def _last_minutes(self) -> tuple[PerPerson, PerPerson]:
        """At which a call was handed over, and of a result."""
        person, minute, *_ = self.results.to_numpy().T
        at = self.handed["at"].to_numpy()
        return self._latest(self.handed_people, at), self._latest(person, minute)

    def _counts_since(self, since: int) -> tuple[PerPerson, PerPerson]:
        person, minute, _, weight = self.results.to_numpy().T
        asked = self._summed(self.handed_people, self.handed["at"].to_numpy() >= since)
        return asked, self._summed(person, weight * (minute >= since))

    def _summed(self, people: np.ndarray, weights: np.ndarray) -> PerPerson:
        return np.bincount(people + 1, weights, len(self.people) + 1)[1:].astype(np.int32)

    def _latest(self, people: np.ndarray, minutes: np.ndarray) -> PerPerson:
        found = np.zeros(len(self.people) + 1, np.int32)
        np.maximum.at(found, people, minutes.astype(np.int32))
        return found[:-1]
