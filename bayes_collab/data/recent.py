"""Each user's latest calls, in the order in which they were dialled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_collab.data.clock import local_times
from bayes_collab.data.ids import as_ids, located, positions

RECENT_CALLS = 64  # a user's; older ones are known only by their counts
DAY = 24 * 60  # minutes
WEEK = 7 * DAY
_TAKEN_USERS = 2**14  # at a time, since an index is larger than the calls that it picks


class Outcome(IntEnum):
    RANG_OUT = 0
    ANSWERED = 1
    UNREACHABLE = 2
    MISSED = 3  # and the log does not say why


class CallTable(NamedTuple):
    """A row of calls for each user, oldest first. Rows end in padding, whose arm is -1."""

    arm: Int[np.ndarray, "users calls"]
    minute: Int[np.ndarray, "users calls"]  # of local time, since 1970
    outcome: Int[np.ndarray, "users calls"]

    @property
    def present(self) -> Bool[np.ndarray, "users calls"]:
        return self.arm >= 0

    def in_turn(self) -> Iterator[tuple[Int[np.ndarray, " users"], Bool[np.ndarray, " users"]]]:
        """Everyone's first arms and whether they answered, then the second, and so on."""
        return zip(self.arm.T.clip(0), self.outcome.T == Outcome.ANSWERED, strict=True)

    def tally(self, chosen: Bool[np.ndarray, "users calls"], arms: int) -> np.ndarray:
        """Users x arms: how many calls are chosen."""
        cells = (self.arm + arms * np.arange(len(self.arm))[:, None])[chosen & self.present]
        return np.bincount(cells, minlength=len(self.arm) * arms).reshape(len(self.arm), arms)


@dataclass(frozen=True, eq=False)
class RecentCalls:
    """The calls of user `i` are those from `starts[i]` to `starts[i + 1]`.

    >>> recent = RecentCalls.of([1, 1, 1], [4, 5, 6], [30, 10, 20], [0, 0, 1], users=2, length=2)
    >>> recent.table(np.arange(2), 2).arm.tolist()
    [[-1, -1], [6, 4]]
    """

    starts: Int[np.ndarray, " users+1"]
    arm: Int[np.ndarray, " calls"]
    minute: Int[np.ndarray, " calls"]
    outcome: Int[np.ndarray, " calls"]

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        arms: np.ndarray,
        minutes: np.ndarray,
        outcomes: np.ndarray,
        *,
        users: int,
        length: int = RECENT_CALLS,
    ) -> Self:
        """Each user's last `length` calls, from a value a call in any order."""
        rows, minutes = np.asarray(rows, np.int64), np.asarray(minutes, np.int32)
        order, sizes = call_order(rows, minutes), np.bincount(rows, minlength=users)
        order = order[np.repeat(sizes.cumsum(), sizes) - np.arange(len(order)) <= length]
        return cls(
            np.append(0, np.minimum(sizes, length).cumsum()),
            np.asarray(arms, np.int16)[order],
            minutes[order],
            np.asarray(outcomes, np.int8)[order],
        )

    @classmethod
    def of_log(cls, log: pd.DataFrame, users: pd.Index, arms: pd.Index) -> Self:
        """From those rows of a log that have a time of day, and one of these users."""
        if "time" not in log and "date" not in log:
            return cls.of(*np.zeros((4, 0), int), users=len(users))
        rows = located(users, as_ids(log["user"], "user"))
        calls = encoded(log, arms)
        kept = (rows >= 0) & (calls[1] % DAY > 0)  # midnight stands for a date alone
        return cls.of(*(column[kept] for column in (rows, *calls)), users=len(users))

    def __len__(self) -> int:
        return len(self.arm)

    def take(self, rows: Int[np.ndarray, " users"]) -> Self:
        """These users' calls. A row of -1 is a stranger, who has none."""
        sizes = np.where(rows >= 0, self.starts[rows + 1] - self.starts[rows], 0)
        starts = np.append(0, sizes.cumsum())
        fields = (self.arm, self.minute, self.outcome)
        taken = [np.empty(starts[-1], field.dtype) for field in fields]
        for first in range(0, len(rows), _TAKEN_USERS):
            own = slice(first, first + _TAKEN_USERS)
            begin, end = starts[first], starts[min(own.stop, len(rows))]
            calls = np.repeat(self.starts[rows[own]] - starts[:-1][own], sizes[own])
            calls += np.arange(begin, end)
            for part, field in zip(taken, fields, strict=True):
                part[begin:end] = field[calls]
        return type(self)(starts, *taken)

    def extended(self, users: int) -> Self:
        """With so many users in all, of whom the new ones have no calls."""
        if not (added := users + 1 - len(self.starts)):
            return self
        return replace(self, starts=np.pad(self.starts, (0, added), "edge"))

    def table(self, rows: Int[np.ndarray, " users"], width: int = RECENT_CALLS) -> CallTable:
        """These users' calls, of which none may have more than `width`."""
        own = self.take(rows)
        present = np.arange(width) < np.diff(own.starts)[:, None]
        table = CallTable(*np.full((3, len(rows), width), -1, np.int32))
        for padded, values in zip(table, (own.arm, own.minute, own.outcome), strict=True):
            padded[present] = values
        return table


def call_order(rows: np.ndarray, minutes: np.ndarray) -> np.ndarray:
    """By user and then by time. Calls of one minute stay as they were listed."""
    return np.argsort((rows.astype(np.int64) << 32) + minutes, kind="stable")


def encoded(log: pd.DataFrame, arms: pd.Index) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's position among `arms`, its minute or else 0, and its `Outcome`."""
    local = local_times(log)[0].to_numpy().astype("datetime64[m]")
    minutes = np.where(np.isnat(local), 0, local.astype(np.int64))
    told = np.full(len(log), np.nan)
    if "unreachable" in log:
        told = log["unreachable"].to_numpy(dtype=float, na_value=np.nan)
    outcomes = np.select(
        [log["reward"].to_numpy(dtype=float) == 1, told == 1, told == 0],
        [Outcome.ANSWERED, Outcome.UNREACHABLE, Outcome.RANG_OUT],
        Outcome.MISSED,
    )
    return positions(arms, as_ids(log["arm"], "arm"), "arm"), minutes, outcomes
