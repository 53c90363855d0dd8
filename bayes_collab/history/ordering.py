"""Each user's calls in order, brought up to date from the exports that have come since."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from bayes_collab.cores import in_order
from bayes_collab.data.arrays import earlier_equals, is_known, occurrences, values
from bayes_collab.data.ordered import OrderedCalls, call_order, dialling_order, outcomes_of
from bayes_collab.history import standing
from bayes_collab.history.segments import Segment
from bayes_collab.history.view import View
from bayes_collab.progress import stage

_COLUMNS = ["user", "reward", "unreachable", "engaged", "attempt"]
_BLOCK_USERS = 4096
_FEWEST_MERGED, _MERGED_A_USER = 2**22, 8  # calls that wait to be merged, which bounds the memory


class Ordering(NamedTuple):
    """The calls that have a date or an attempt number, from so many leading segments."""

    calls: OrderedCalls
    segments: int

    def without(self, is_erased: np.ndarray) -> "Ordering":
        """Users who came later than these calls may be among them."""
        calls = self.calls.extended(len(is_erased))
        return self._replace(calls=calls.take(np.flatnonzero(~is_erased)))

    def updated(self, segments: Sequence[Segment], view: View, users: int) -> "Ordering":
        """For a history that has only gained segments, users and arms since."""
        calls, later = self.calls.extended(users), segments[self.segments :]
        withdrawn = _Calls.joined(list(map(_Calls.of, standing.withdrawn(later, view, _COLUMNS))))
        for added in _in_lots(later, view, users):
            calls, withdrawn = _merged(calls, added, withdrawn), _Calls.joined([])
        return Ordering(calls, len(segments))


class _Calls(NamedTuple):
    user: np.ndarray
    arm: np.ndarray
    minute: np.ndarray
    outcome: np.ndarray

    @classmethod
    def of(cls, batch: pa.Table) -> Self:
        has_place = is_known(batch["time"]) | is_known(batch["attempt"])
        batch = batch if has_place.all() else batch.filter(has_place)
        user, attempt = values(batch["user"]), values(batch["attempt"].fill_null(-1))
        attempt = (attempt + (attempt == 0).any()).clip(0)  # some diallers count from 0
        time = values(batch["time"]).astype("datetime64[us]").view(np.int64).clip(0)
        minute = np.where(time > 0, time // 60_000_000, -attempt).astype(np.int32)
        outcome = outcomes_of(*(values(batch[name]) for name in _COLUMNS[1:4]))
        calls = cls(user, values(batch["position"]), minute, outcome)
        is_sorted = is_known(batch["second_of_day"]).all() and (np.diff(time) >= 0).all()
        return (
            calls if is_sorted and time.all() else calls.take(dialling_order(user, time, attempt))
        )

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

    def take(self, rows: slice | np.ndarray) -> Self:
        return type(self)(*(field[rows] for field in self))

    def of_users(self, first: int, stop: int) -> Self:
        """They must be in order. Their users are numbered from 0."""
        own = self.take(slice(*self.user.searchsorted(np.array([first, stop], self.user.dtype))))
        return own._replace(user=own.user - first)

    def keys(self) -> np.ndarray:
        times = (self.user.astype(np.int64) << 32) + self.minute
        return (times << 19) + (self.arm.astype(np.int64) << 3) + self.outcome


def _in_lots(segments: Sequence[Segment], view: View, users: int) -> Iterator[_Calls]:
    parts: list[_Calls] = []
    total = sum(each.contents.new for each in segments if view.reaches(each))
    with stage("ordering calls", total, "call") as bar:
        for batch in standing.batches(segments, view, _COLUMNS):
            if sum(len(part.user) for part in parts) > max(_FEWEST_MERGED, _MERGED_A_USER * users):
                lot, parts = _Calls.joined(parts), []
                yield lot
            parts.append(_Calls.of(batch))
            bar.update(len(batch))
        if parts:
            lot, parts = _Calls.joined(parts), []
            yield lot


def _merged(held: OrderedCalls, added: _Calls, withdrawn: _Calls) -> OrderedCalls:
    sizes = held.sizes

    def block(first: int) -> tuple[np.ndarray, _Calls]:
        own = sizes[first : (stop := min(first + _BLOCK_USERS, len(sizes)))]
        rows = slice(held.starts[first], held.starts[stop])
        users = np.repeat(np.arange(len(own), dtype=np.int32), own)
        old = _Calls(users, held.arm[rows], held.minute[rows], held.outcome[rows])
        kept = _without(old, withdrawn.of_users(first, stop))
        calls = _Calls(*map(np.concatenate, zip(kept, added.of_users(first, stop), strict=True)))
        order = call_order(calls.user, calls.minute)
        return np.bincount(calls.user, minlength=len(own)), calls.take(order)

    starts = np.zeros_like(held.starts)
    fields = [np.empty(len(held) + len(x), x.dtype) for x in added[1:]]
    firsts = range(0, len(sizes), _BLOCK_USERS)
    for first, (counts, calls) in zip(firsts, in_order(block, firsts), strict=True):
        starts[first + 1 : first + 1 + len(counts)] = starts[first] + counts.cumsum()
        for field, part in zip(fields, calls[1:], strict=True):
            field[starts[first] : starts[first] + len(part)] = part
    return OrderedCalls(starts, *(field[: starts[-1]] for field in fields))


def _without(calls: _Calls, gone: _Calls) -> _Calls:
    if not len(gone.user):
        return calls
    keys, is_kept = calls.keys(), np.ones(len(calls.user), bool)
    times = occurrences(np.sort(gone.keys()), keys)
    alike = np.flatnonzero(times)
    is_kept[alike] = earlier_equals(keys[alike]) >= times[alike]
    return calls.take(is_kept)
