"""A synthetic programme that is quick to simulate for millions of people.

Each week, a person is called in random slots until they answer, up to 3, 2, 2 and 2 times from
Thursday to Sunday. That makes about 4 calls a person, over 7 weekday and 7 weekend slots. People
have routines and quirks, and phones stay off for days. The calls do not follow any plan.
"""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayes_collab.data.calls import CALLS
from bayes_collab.data.ids import TEXT
from bayes_collab.data.slots import Slots
from bayes_collab.history import CallHistory

SCHEDULE = (3, 2, 2, 2)
SLOTS = Slots.of(range(8, 24, 2), split_weekend=True)
READING = "--slot-edges 8,10,12,14,16,18,20,22 --split-weekend"

_FIRST_THURSDAY = np.datetime64("2025-01-02")
_EACH_DAY, _ROUTINES, _SPELL_DAYS = 7, 4, 8
_BATCH = 1_000_000


def thursday(week: int) -> np.datetime64:
    """Weeks are counted from 1."""
    return _FIRST_THURSDAY + 7 * (week - 1)


class BigProgramme:
    def __init__(self, users: int) -> None:
        rng = np.random.default_rng(0)
        numbers = pa.array(919_000_000_000 + 7 * rng.permutation(users)).cast(pa.string())
        self.ids = pd.Index(pd.array(numbers, TEXT), name="user")
        peaks = rng.uniform(0, _EACH_DAY - 1, (_ROUTINES, 2, 1))
        routines = 0.35 + 0.65 * np.exp(-0.5 * ((np.arange(_EACH_DAY) - peaks) / 1.3) ** 2)
        rates = routines.reshape(_ROUTINES, -1).astype("f4")[rng.integers(_ROUTINES, size=users)]
        rates *= rng.beta(1.25, 0.8, (users, 1))
        rates *= np.exp(0.15 * rng.standard_normal(rates.shape, "f4"))
        self._rates, self._off_share = rates.clip(max=0.97), rng.beta(0.5, 2.75, users)
        self._spells = enumerate(self._phones_off(), 1)

    def add_week(self, history: CallHistory, week: int) -> None:
        """As if its export had been read. Weeks must be asked for in rising order."""
        calls = self._calls(week)
        known = {
            "row": np.arange(len(calls)),
            "second_of_day": (calls["time"].cast(pa.int64()).to_numpy() % 86400).astype(np.int32),
            "has_seconds": pa.repeat(True, len(calls)),
            **{name: calls[name] for name in calls.column_names},
        }
        columns = [known.get(name, pa.nulls(len(calls))) for name in CALLS.names]
        table = pa.table(columns, CALLS.names).cast(CALLS)
        batches = (table.slice(start, _BATCH) for start in range(0, len(table), _BATCH))
        history.add_export(f"week-{week}.csv", self.ids, batches)

    def write_week(self, path: Path, week: int) -> int:
        """Write the week's export, and return how many calls it has."""
        calls, words = self._calls(week), pa.array(["no answer", "answered", "unreachable"])
        status = words.take(calls["reward"].to_numpy() + 2 * calls["unreachable"].to_numpy())
        columns = {"phone": pa.array(self.ids).take(calls["user"]), "time": calls["time"]}
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns | {"status": status}), path, options)
        return len(calls)

    def _phones_off(self) -> Iterator[list[np.ndarray]]:
        """For each week, whose phones are off on each day of the schedule."""
        rng, is_off = np.random.default_rng(1), np.zeros(len(self.ids), bool)
        for _ in count():
            days = []
            for wait in (8 - len(SCHEDULE), *[1] * (len(SCHEDULE) - 1)):
                redrawn = -np.expm1(-wait / _SPELL_DAYS)
                luck = rng.random(len(is_off), "f4") / redrawn
                days.append(is_off := np.where(luck < 1, luck < self._off_share, is_off))
            yield days

    def _calls(self, week: int) -> pa.Table:
        """In the order of time."""
        days_off = next(days for number, days in self._spells if number == week)
        rng, waiting, parts = np.random.default_rng([2, week]), np.arange(len(self.ids)), []
        for day, (attempts, is_off) in enumerate(zip(SCHEDULE, days_off, strict=True)):
            clocks = np.sort(rng.integers(8 * 3600, 22 * 3600, (len(waiting), attempts), "i4"))
            for attempt in range(attempts):
                second, off = clocks[:, attempt], is_off[waiting]
                slot = (second - 8 * 3600) // 7200 + _EACH_DAY * (day >= 2)
                luck, told = rng.random((2, len(waiting)), "f4")
                answered = ~off & (luck < self._rates[waiting, slot])
                unreachable = ~answered & (told < np.where(off, 0.85, 0.1))
                parts.append((waiting.astype("i4"), 86400 * day + second, answered, unreachable))
                waiting, clocks = waiting[~answered], clocks[~answered]
        user, second, reward, unreachable = map(np.concatenate, zip(*parts, strict=True))
        order = np.sort(second.astype(np.int64) << 32 | np.arange(len(second))) & (2**32 - 1)
        columns = {
            "user": user[order],
            "time": thursday(week).astype("datetime64[s]") + second[order],
            "reward": reward[order].astype(np.int8),
            "unreachable": unreachable[order].astype(np.int8),
        }
        return pa.table(columns)
