"""From calls to counts: which arm each call is in, and which calls are inside the window."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import is_known, values
from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id
from bayes_collab.data.slots import DAYS_PREFIX, Slots
from bayes_collab.errors import InputError
from bayes_collab.history.segments import Segment, day_readings

SLOT_LABEL = rf"^(({DAYS_PREFIX})-)?\d\dh\d\d-\d\dh\d\d$"
PLACING = ["time", "unsure_time", "second_of_day", "arm"]  # the columns that a view reads
_COUNTED = [*PLACING, "user", "reward", "engaged", "weight", "in_balance", "call"]


def arm_names(arms: Iterable[Id]) -> pa.Array:
    """Arms as segments hold them. The prefix keeps 1 apart from "1"."""
    return pa.array([arm if isinstance(arm, str) else f"int:{arm}" for arm in arms], pa.string())


def is_slot_label(arm: Id) -> bool:
    return isinstance(arm, str) and bool(re.match(SLOT_LABEL, arm))


@dataclass(frozen=True, eq=False)
class Outage:
    """Calls that say nothing of the people called, and so do not count unless it is dismissed."""

    days: list[str]
    slots: list[str]  # none, if it took whole days
    group: str | None  # such as "district North", or None for everyone
    answered: int
    expected: int
    calls: np.ndarray  # their numbers, in order
    is_dismissed: bool = False

    def __str__(self) -> str:
        days = ", ".join(self.days) if len(self.days) < 8 else f"{self.days[0]} to {self.days[-1]}"
        slots = f", in {', '.join(self.slots)}" if self.slots else ""
        return (
            f"an outage on {days}{slots}, for {self.group or 'everyone'}: {self.answered:,} of "
            f"{len(self.calls):,} calls were answered, where about {self.expected:,} were expected"
        )


@dataclass(frozen=True, eq=False)
class View:
    """How a history's calls are read. Changing it changes no call."""

    arms: pd.Index
    slots: Slots | None = None
    date_order: str | None = None  # settles dates that were unsure when they were read
    first_day: int | None = None  # of the window, since 1970
    outages: tuple[Outage, ...] = ()

    def days(self, batch: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Each call's two possible days, which are equal unless its date is still unsure."""
        readings = dict(zip(("dmy", "mdy"), day_readings(batch), strict=True))
        return readings[self.date_order or "dmy"], readings[self.date_order or "mdy"]

    def arm_positions(self, batch: pa.Table) -> np.ndarray:
        """The call's own arm if the history has it, or else its clock's slot, or else -1."""
        found = np.full(len(batch), -1, np.int32)
        if batch["arm"].null_count < len(batch):
            arms = batch["arm"].dictionary_encode().combine_chunks()
            places = pc.index_in(arms.dictionary, arm_names(self.arms)).fill_null(-1)
            found = values(places.take(arms.indices).fill_null(-1))
        if self.slots is None:
            return found
        by_clock = (found < 0) & is_known(batch["second_of_day"])
        if not by_clock.any():
            return found
        dates = np.zeros(0, "datetime64[D]")  # only a split weekend reads them
        if self.slots.split_weekend:
            day = self.sure_days(batch.select(PLACING).filter(by_clock))
            if np.isnan(day).any():
                raise InputError("weekends cannot be split, because some calls have no date")
            dates = day.astype(int).astype("datetime64[D]")
        chosen = slice(None) if by_clock.all() else by_clock
        slot = self.slots.codes(values(batch["second_of_day"])[chosen], dates)
        found = found.copy()
        found[chosen] = np.append(self.arms.get_indexer(self.slots.labels), -1)[slot]
        return found

    def sure_days(self, batch: pa.Table) -> np.ndarray:
        day, other = self.days(batch)
        if (np.abs(day - other) > 0).any():
            raise InputError(
                "some calls have dates that could have the day or the month first. "
                "Give --date-order (date_order= in Python): dmy or mdy"
            )
        return day

    def in_window(self, batch: pa.Table) -> np.ndarray:
        """An undated call is in no window."""
        if self.first_day is None:
            return np.ones(len(batch), bool)
        return self.sure_days(batch) >= self.first_day

    def in_outage(self, batch: pa.Table) -> np.ndarray:
        numbers, found = values(batch["call"]), np.zeros(len(batch), bool)
        for calls in (x.calls for x in self.outages if not x.is_dismissed and len(batch)):
            if calls[0] <= numbers.max() and calls[-1] >= numbers.min():
                found |= np.isin(numbers, calls)
        return found

    def reaches(self, segment: Segment) -> bool:
        span = segment.contents.span(self.date_order)
        return self.first_day is None or (span is not None and span[1] >= self.first_day)

    def counted(self, start: Counts, segments: Iterable[Segment]) -> Counts:
        """`start` plus the calls of these segments, whose users and arms it must have."""
        tables = [table.copy() for table in start.tables]
        for segment in filter(self.reaches, segments):
            for batch in segment.batches(_COUNTED):
                arm, weight = self.arm_positions(batch), values(batch["weight"]).astype(np.int32)
                kept = (arm >= 0) & (weight != 0) & self.in_window(batch) & ~self.in_outage(batch)
                if self.first_day is None:  # a window leaves the balance out, and needs these
                    kept &= ~values(batch["in_balance"])
                cells = values(batch["user"]).astype(np.int64) * len(self.arms) + arm
                chosen = [kept, kept & (values(batch["reward"]) == 1)]
                if (has_engagement := kept & is_known(batch["engaged"])).any():
                    tables += [np.zeros_like(tables[0]) for _ in range(4 - len(tables))]
                    chosen += [has_engagement, kept & (values(batch["engaged"]) == 1)]
                for table, rows in zip(tables, chosen, strict=False):
                    at = slice(None) if rows.all() else np.flatnonzero(rows)
                    np.add.at(table.reshape(-1), cells[at], weight[at])
        return Counts(start.users, start.arms, *tables)
