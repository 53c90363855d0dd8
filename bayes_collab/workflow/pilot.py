"""A pilot in the weekly job: its design in the state, and the control group's part of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError
from bayes_collab.evaluation.pilots.design import COVARIATE, Design
from bayes_collab.history.users import find
from bayes_collab.io.cells import plain
from bayes_collab.storage.folder import Record
from bayes_collab.storage.pilot_columns import BY
from bayes_collab.storage.programme import Programme
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.limits import Limits
from bayes_collab.workflow.rosters import missing_from, roster_columns, spelt_as

_RANDOM = "random"
_ASSIGNMENT_STREAM = 0xC0117


@dataclass(frozen=True, eq=False)
class Pilot:
    """`rota` has the control group's slots for each week in turn, or is empty for random ones."""

    first_round: int  # a position among the programme's rounds
    design: Design
    rota: list[list[str]]
    by: list[str]  # the design's columns that `--by` has named
    week: int = 0  # of the round being planned, from 0. A week may have several rounds

    @classmethod
    def kept_by(cls, state: SavedState) -> "Pilot | None":
        """The latest pilot, even if it has ended. Its members are spelt as in the history."""
        rounds = state.programme.rounds
        if not (records := [each["pilot"] for each in rounds if each.get("pilot")]):
            return None
        first = records[-1]["first_round"]
        shares = tuple(each["share"] for each in records if each["first_round"] == first)
        return cls.saved(state, first, shares, records[-1]["rota"])

    @classmethod
    def saved(
        cls, state: SavedState, first_round: int, shares: tuple[float, ...], rota: list[list[str]]
    ) -> "Pilot":
        """With any draws that were made for it, even for a plan that has since been replaced."""
        if (table := state.programme.table(f"pilot-{first_round + 1}")) is None:
            return cls(first_round, Design(shares), rota, [])
        by = [name.removeprefix(BY) for name in table if name.startswith(BY)]
        members = table.set_index("user").rename(columns={BY + x: COVARIATE + x for x in by})
        members.index = state.history.known_as(members.index)
        return cls(first_round, Design(shares, members[~members.index.duplicated()]), rota, by)

    @property
    def record(self) -> Record:
        """For the round's record."""
        return {"first_round": self.first_round, "share": self.design.shares[-1], "rota": self.rota}

    @property
    def slots(self) -> list[str]:
        """The control group's slots in the latest week, by attempt."""
        return self.rota[self.week % len(self.rota)] if self.rota else []

    def keep_in(self, programme: Programme) -> None:
        members = self.design.members.rename_axis("user").reset_index()
        members = members.rename(columns={COVARIATE + name: BY + name for name in self.by})
        programme.set_table(f"pilot-{self.first_round + 1}", members)


def control_share(job: Job, programme: Programme) -> float:
    """It stays as it was until it is given again. 0 means that there is no pilot."""
    latest = programme.latest.get("pilot")
    if job.control is None and not latest and job.control_slots:
        raise InputError("--control-slots needs a control group: give --control too")
    return latest["share"] if job.control is None and latest else job.control or 0


def pilot_for(
    job: Job, state: SavedState, people: pd.DataFrame, position: int, limits: Limits
) -> Pilot:
    """The pilot once the round at this position is planned for these people, who have covariates.

    One that starts after another has ended draws everyone anew.
    """
    policy, users = state.policy, people.index
    kept = Pilot.kept_by(state)
    if kept is None or kept.first_round + len(kept.design.shares) < position:
        kept = Pilot.saved(state, position, (), [])
    members, people = kept.design.members, spelt_as(people, kept.design.columns)
    by = [*kept.by, *(name for name in people if plain(str(name)) in map(plain, job.by))]
    remembered = roster_columns(state, job.roster, missing_from(people, by), users, all_=False)
    people = pd.concat([people, remembered], axis=1)
    # The count sets apart the draws of people who are added one run at a time.
    seed = [job.seed or state.programme.seed or 0, position, _ASSIGNMENT_STREAM, len(members)]
    found = find(members.index, users, policy.history.rules)
    if (found >= 0).any():  # a roster may respell someone who has no calls yet
        members = members.set_axis(members.index.where(found < 0, users[found]))
    design = replace(kept.design, members=members).enrol(
        position - kept.first_round,
        control_share(job, state.programme),
        users,
        policy.counts,
        np.random.default_rng(seed),
        people,
    )
    rota = _rota(job.control_slots) if job.control_slots else kept.rota
    room = limits.calendar.get("lines", limits.capacity)
    arms = [arm for arm in policy.arms if room.get(arm) != 0]
    offered = ", ".join(map(str, arms[:15]))
    if strange := [slot for slots in rota for slot in slots if slot not in arms]:
        raise InputError(
            f"the control group's slot {strange[0]!r} is not among {offered}. "
            "Give --control-slots with slots that are on offer"
        )
    history, start = policy.history, limits.calendar.get("start")
    now = {"start": start, "last_day": history.last_day, "exports": history.exports_added}
    weeks = outcomes.in_weeks(history, [*state.programme.rounds[kept.first_round : position], now])
    return Pilot(kept.first_round, design, rota, by, len(weeks) - 1)


def _rota(given: Sequence[str]) -> list[list[str]]:
    weeks = [[slot.strip() for slot in week.split(",")] for week in given]
    return [] if weeks == [[_RANDOM]] else weeks
