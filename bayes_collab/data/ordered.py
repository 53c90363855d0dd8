"""Each user's calls, in the order in which they were dialled."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_collab.data.clock import local_times
from bayes_collab.data.ids import as_ids, located, positions
from bayes_collab.data.kept import own_columns

DAY = 24 * 60  # minutes
WEEK = 7 * DAY
_TAKEN_USERS = 2**14  # at a time, since an index is larger than the calls that it picks


class Outcome(IntEnum):
    RANG_OUT = 0
    ANSWERED = 1  # and the log does not say whether they listened
    UNREACHABLE = 2
    MISSED = 3  # and the log does not say why
    ENGAGED = 4
    HUNG_UP = 5


def is_answer(outcome: Int[np.ndarray, "*calls"]) -> Bool[np.ndarray, "*calls"]:
    return (outcome == Outcome.ANSWERED) | (outcome >= Outcome.ENGAGED)


def outcomes_of(reward: np.ndarray, unreachable: np.ndarray, engaged: np.ndarray) -> np.ndarray:
    """From a log's columns. The last two are neither 0 nor 1 where the log does not say."""
    answers = np.select([engaged == 1, engaged == 0], [Outcome.ENGAGED, Outcome.HUNG_UP], 1)
    misses = np.select([unreachable == 1, unreachable == 0], [Outcome.UNREACHABLE, 0], 3)
    return np.where(reward == 1, answers, misses).astype(np.int8)


class CallTable(NamedTuple):
    """A row of calls for each user, oldest first. Rows end in padding, whose arm is -1."""

    arm: Int[np.ndarray, "users calls"]
    minute: Int[np.ndarray, "users calls"]
    outcome: Int[np.ndarray, "users calls"]
    columns: pd.DataFrame | None = None  # with a row for each call that is `present`

    @property
    def present(self) -> Bool[np.ndarray, "users calls"]:
        return self.arm >= 0

    def in_turn(self) -> Iterator[tuple[Int[np.ndarray, " users"], Bool[np.ndarray, " users"]]]:
        """Everyone's first arms and whether they answered, then the second, and so on."""
        return zip(self.arm.T.clip(0), is_answer(self.outcome.T), strict=True)


@dataclass(frozen=True, eq=False)
class OrderedCalls:
    """The calls of user `i` are those from `starts[i]` to `starts[i + 1]`.

    A minute is of local time since 1970, and midnight stands for a date alone. A call with no date
    has minus its attempt number instead, and comes before the user's dated calls.

    >>> calls = OrderedCalls.of([1, 1, 1], [4, 5, 6], [30, 10, 20], [0, 0, 1], users=2)
    >>> calls.table(np.arange(2), 2).arm.tolist()
    [[-1, -1], [6, 4]]
    """

    starts: Int[np.ndarray, " users+1"]
    arm: Int[np.ndarray, " calls"]
    minute: Int[np.ndarray, " calls"]
    outcome: Int[np.ndarray, " calls"]
    columns: pd.DataFrame | None = None  # those of the calls' own that a model asked for

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        arms: np.ndarray,
        minutes: np.ndarray,
        outcomes: np.ndarray,
        columns: pd.DataFrame | None = None,
        *,
        users: int,
    ) -> Self:
        """From a value a call. Calls that their minutes cannot order stay as they are listed."""
        rows, minutes = np.asarray(rows, np.int64), np.asarray(minutes, np.int32)
        order = call_order(rows, minutes)
        return cls(
            np.append(0, np.bincount(rows, minlength=users).cumsum()),
            np.asarray(arms, np.int16)[order],
            minutes[order],
            np.asarray(outcomes, np.int8)[order],
            rows_of(columns, order),
        )

    @classmethod
    def none(cls, users: int) -> Self:
        return cls.of(*np.zeros((4, 0), int), users=users)

    @classmethod
    def of_log(
        cls, log: pd.DataFrame, users: pd.Index, arms: pd.Index, columns: Iterable[str] = ()
    ) -> Self:
        """From these users' rows of a log that have a date or an attempt number.

        Only a call in order can hold `columns`. With any, the other rows are first attempts.
        """
        own = own_columns(log, (name for name in columns if name not in ("user", "arm")))
        if own is None and not {"time", "date", "attempt"} & set(log):
            return cls.none(len(users))
        rows = located(users, as_ids(log["user"], "user"))
        order, (arm, minute, outcome) = log_order(log, rows), encoded(log, arms)
        if own is not None:
            if not minute.any():  # a log that is sorted by outcome must not look like a sequence
                order = np.random.default_rng(0).permutation(len(log))
            minute = np.where(minute == 0, -1, minute)
        kept = order[(rows[order] >= 0) & (minute[order] != 0)]
        fields = rows[kept], arm[kept], minute[kept], outcome[kept]
        return cls.of(*fields, rows_of(own, kept), users=len(users))

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def sizes(self) -> Int[np.ndarray, " users"]:
        return np.diff(self.starts)

    @property
    def rows(self) -> Int[np.ndarray, " calls"]:
        """Each call's user."""
        return np.repeat(np.arange(len(self.starts) - 1), self.sizes)

    @property
    def is_first(self) -> Bool[np.ndarray, " calls"]:
        """Of its user's calls."""
        found = np.zeros(len(self) + 1, bool)
        found[self.starts] = True
        return found[:-1]

    @property
    def last_columns(self) -> pd.DataFrame | None:
        """Of each user's last call, with gaps for anyone who has none."""
        last = np.where(self.sizes > 0, self.starts[1:] - 1, -1)
        return None if self.columns is None else self.columns.reindex(last).reset_index(drop=True)

    def take(self, rows: Int[np.ndarray, " users"], last: int = 2**31) -> Self:
        """These users' calls, or only their `last` ones. A row of -1 is a stranger, with none."""
        stops = self.starts[rows + 1]
        sizes = np.where(rows >= 0, stops - self.starts[rows], 0).clip(max=last)
        starts = np.append(0, sizes.cumsum())
        fields = (self.arm, self.minute, self.outcome)
        taken = [np.empty(starts[-1], field.dtype) for field in fields]
        for first in range(0, len(rows), _TAKEN_USERS):
            own = slice(first, first + _TAKEN_USERS)
            begin, end = starts[first], starts[min(own.stop, len(rows))]
            calls = np.repeat(stops[own] - starts[1:][own], sizes[own])
            calls += np.arange(begin, end)
            for part, field in zip(taken, fields, strict=True):
                part[begin:end] = field[calls]
        if self.columns is None:
            return type(self)(starts, *taken)
        places = np.repeat(stops - starts[1:], sizes) + np.arange(starts[-1])
        return replace(type(self)(starts, *taken), columns=rows_of(self.columns, places))

    def where(self, is_kept: Bool[np.ndarray, " calls"]) -> Self:
        starts = np.append(0, is_kept.cumsum())[self.starts]
        fields = self.arm[is_kept], self.minute[is_kept], self.outcome[is_kept]
        return type(self)(starts, *fields, rows_of(self.columns, np.flatnonzero(is_kept)))

    def extended(self, users: int) -> Self:
        """With so many users in all, of whom the new ones have no calls."""
        if not (added := users + 1 - len(self.starts)):
            return self
        return replace(self, starts=np.pad(self.starts, (0, added), "edge"))

    def table(self, rows: Int[np.ndarray, " users"], width: int = 64) -> CallTable:
        """These users' last `width` calls."""
        own = self.take(rows, width)
        present = np.arange(width) < own.sizes[:, None]
        table = np.full((3, len(rows), width), -1, np.int32)
        table[:, present] = own.arm, own.minute, own.outcome
        return CallTable(table[0], table[1], table[2], own.columns)

    def tally(self, arms: int) -> Int[np.ndarray, "outcomes arms users"]:
        users = len(self.starts) - 1
        cells = (self.outcome.astype(np.int64) * arms + self.arm) * users + self.rows
        return np.bincount(cells, minlength=len(Outcome) * arms * users).reshape(-1, arms, users)


def rows_of(columns: pd.DataFrame | None, places: np.ndarray) -> pd.DataFrame | None:
    return None if columns is None else columns.take(places).reset_index(drop=True)


def call_order(rows: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """By user and then by time. Undated calls, and those of one minute, stay as they are listed."""
    return np.argsort((rows.astype(np.int64) << 32) + minutes.clip(0), kind="stable")


def dialling_order(rows: np.ndarray, times: np.ndarray, attempts: np.ndarray) -> np.ndarray:
    """An export's calls by time, then by attempt, and then as listed, unless it is newest first.

    Unknown `times` and `attempts` are 0. Undated calls are never sorted, as rounds would be mixed.
    """
    later_attempt = np.diff(attempts) * (abs(np.diff(attempts)) == 1)
    steps = np.where(times[1:] > 0, np.sign(np.diff(times)), later_attempt)
    if (own := steps[np.diff(rows) == 0]).any():
        is_backwards = own.sum() < 0
    else:  # neighbours are different people, so only dates that never rise can tell
        is_backwards = times.any() and steps.any() and (steps <= 0).all()
    listed = np.arange(len(rows))[:: -1 if is_backwards else 1]
    return listed[np.lexsort(((attempts * (times > 0))[listed], times[listed]))]


def log_order(log: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """The `dialling_order` of a frame's rows."""
    return dialling_order(rows, _times(log, "us"), _attempts(log))


def encoded(log: pd.DataFrame, arms: pd.Index) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's position among `arms`, its minute or else 0, and its `Outcome`."""
    minutes = _times(log, "m")
    outcomes = outcomes_of(*(_numbers(log, name) for name in ("reward", "unreachable", "engaged")))
    arm = positions(arms, as_ids(log["arm"], "arm"), "arm")
    return arm, np.where(minutes > 0, minutes, -_attempts(log)), outcomes


def _times(log: pd.DataFrame, unit: str) -> np.ndarray:
    return local_times(log)[0].to_numpy().astype(f"datetime64[{unit}]").astype(np.int64).clip(0)


def _attempts(log: pd.DataFrame) -> np.ndarray:
    """Some diallers count from 0."""
    attempts = _numbers(log, "attempt").clip(0, 2**30)
    return np.nan_to_num(attempts + (attempts == 0).any()).astype(np.int64)


def _numbers(log: pd.DataFrame, name: str) -> np.ndarray:
    if name not in log:
        return np.full(len(log), np.nan)
    return pd.to_numeric(log[name], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
