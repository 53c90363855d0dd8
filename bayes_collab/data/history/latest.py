"""Each user's latest calls, brought up to date from the exports that have come since.

So a week's work grows with its own calls and with the users, and not with the history.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bayes_collab.cores import in_order
from bayes_collab.data.arrays import earlier_equals, is_known, occurrences, values
from bayes_collab.data.history import standing
from bayes_collab.data.history.segments import Segment
from bayes_collab.data.history.view import View
from bayes_collab.data.recent import Outcome, RecentCalls
from bayes_collab.progress import stage

_COLUMNS = ["user", "reward", "unreachable"]
_BLOCK_USERS = 4096
_FEWEST_MERGED, _MERGED_A_USER = 2**22, 8  # calls that wait to be merged, which bounds the memory


class Latest(NamedTuple):
    """Each user's last `length` calls with a date and a clock, from so many leading segments."""

    calls: RecentCalls
    length: int
    segments: int

    @classmethod
    def empty(cls, length: int) -> Self:
        return cls(RecentCalls.of(*np.zeros((4, 0), int), users=0), length, 0)

    def without(self, is_erased: np.ndarray) -> "Latest":
        """Users who came later than these calls may be among them."""
        calls = self.calls.extended(len(is_erased))
        return self._replace(calls=calls.take(np.flatnonzero(~is_erased)))

    def updated(self, segments: Sequence[Segment], view: View, users: int) -> "Latest":
        """For a history that has only gained segments, users and arms since."""
        calls, later = self.calls.extended(users), segments[self.segments :]
        withdrawn = _Calls.joined(list(map(_Calls.of, standing.withdrawn(later, view, _COLUMNS))))
        for added in _in_lots(later, view, users):
            if (merged := _merged(calls, added, withdrawn, self.length)) is None:
                return Latest.empty(self.length).updated(segments, view, users)
            calls, withdrawn = merged, _Calls.joined([])
        return Latest(calls, self.length, len(segments))


class _Calls(NamedTuple):
    user: np.ndarray
    arm: np.ndarray
    minute: np.ndarray
    outcome: np.ndarray

    @classmethod
    def of(cls, batch: pa.Table) -> Self:
        is_timed = is_known(batch["time"]) & is_known(batch["second_of_day"])
        batch = batch if is_timed.all() else batch.filter(is_timed)
        told = values(batch["unreachable"])
        outcome = np.select(
            [values(batch["reward"]) == 1, told == 1, told == 0],
            [Outcome.ANSWERED, Outcome.UNREACHABLE, Outcome.RANG_OUT],
            Outcome.MISSED,
        ).astype(np.int8)
        minute = values(batch["time"]).astype("datetime64[m]").astype(np.int32)
        return cls(values(batch["user"]), values(batch["position"]), minute, outcome)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """By user, and otherwise in the order given."""
        nothing = cls(*(np.zeros(0, kind) for kind in ("i4", "i2", "i4", "i1")))
        fields = [np.concatenate(each) for each in zip(nothing, *parts, strict=True)]
        # Sorting numbers is several times faster than finding their order.
        order = fields[0].astype(np.int64) << 32
        order |= np.arange(len(order), dtype=np.uint32)
        order.sort()
        order &= 2**32 - 1
        return cls(*(field[order] for field in fields))

    def take(self, rows: slice | np.ndarray) -> "_Calls":
        return _Calls(*(field[rows] for field in self))

    def of_users(self, first: int, stop: int) -> "_Calls":
        """They must be in order. Their users are numbered from 0."""
        own = self.take(slice(*self.user.searchsorted(np.array([first, stop], self.user.dtype))))
        return own._replace(user=own.user - first)

    def times(self) -> np.ndarray:
        return (self.user.astype(np.int64) << 32) + self.minute

    def keys(self) -> np.ndarray:
        return (self.times() << 18) + (self.arm.astype(np.int64) << 2) + self.outcome


def _in_lots(segments: Sequence[Segment], view: View, users: int) -> Iterator[_Calls]:
    dated = [each for each in segments if each.contents.span() or each.has_corrections]
    parts: list[_Calls] = []
    total = sum(each.contents.new for each in dated if view.reaches(each))
    with stage("ordering calls", total, "call") as bar:
        for batch in standing.batches(dated, view, _COLUMNS):
            if sum(len(part.user) for part in parts) > max(_FEWEST_MERGED, _MERGED_A_USER * users):
                lot, parts = _Calls.joined(parts), []
                yield lot
            parts.append(_Calls.of(batch))
            bar.update(len(batch))
        if parts:
            lot, parts = _Calls.joined(parts), []
            yield lot


def _merged(held: RecentCalls, added: _Calls, withdrawn: _Calls, length: int) -> RecentCalls | None:
    """None if a withdrawn call left a place for an older one, which only the history has."""
    sizes = np.diff(held.starts)
    most = int(np.minimum(sizes + np.bincount(added.user, minlength=len(sizes)), length).sum())

    def block(first: int) -> tuple[np.ndarray, _Calls] | None:
        own = sizes[first : (stop := min(first + _BLOCK_USERS, len(sizes)))]
        rows = slice(held.starts[first], held.starts[stop])
        users = np.repeat(np.arange(len(own), dtype=np.int32), own)
        old = _Calls(users, held.arm[rows], held.minute[rows], held.outcome[rows])
        gone = withdrawn.of_users(first, stop)
        both = zip(_without(old, gone), added.of_users(first, stop), strict=True)
        calls = _Calls(*map(np.concatenate, both))
        counts = np.bincount(calls.user, minlength=len(own))
        ends, kept = counts.cumsum(), np.minimum(counts, length)
        places = np.repeat(ends - kept.cumsum(), kept) + np.arange(kept.sum())
        calls = calls.take(calls.times().argsort(kind="stable")[places])
        was_full = gone.user[own[gone.user] == length]
        if (kept[was_full] < length).any():
            return None
        oldest = calls.minute[kept.cumsum()[was_full] - length]
        has_gap = (oldest < held.minute[held.starts[first + was_full]]).any()
        return None if has_gap else (kept, calls)

    starts, fields = np.zeros_like(held.starts), [np.empty(most, x.dtype) for x in added[1:]]
    firsts = range(0, len(sizes), _BLOCK_USERS)
    with closing(in_order(block, firsts)) as results:
        for first, result in zip(firsts, results, strict=True):
            if result is None:
                return None
            kept, calls = result
            starts[first + 1 : first + 1 + len(kept)] = starts[first] + kept.cumsum()
            for field, part in zip(fields, calls[1:], strict=True):
                field[starts[first] : starts[first] + len(part)] = part
    return RecentCalls(starts, *(field[: starts[-1]] for field in fields))


def _without(calls: _Calls, gone: _Calls) -> _Calls:
    if not len(gone.user):
        return calls
    keys, is_kept = calls.keys(), np.ones(len(calls.user), bool)
    times = occurrences(np.sort(gone.keys()), keys)
    alike = np.flatnonzero(times)
    is_kept[alike] = earlier_equals(keys[alike]) >= times[alike]
    return calls.take(is_kept)
