"""Overlap between exports whose rows have neither a date nor a usable id.

Only the order of such rows says which they are. An export that is an earlier one again, or either
of which begins with the whole of the other, is recognised. Any other long run of equal rows is an
error, because the overlap may reach further than the run shows.
"""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayes_collab.data.arrays import is_known, values
from bayes_collab.errors import InputError
from bayes_collab.history.segments import Segment
from bayes_collab.history.view import PLACING, View

_SHORTEST_RUN = 10
_WINDOW = _SHORTEST_RUN // 2  # every such run covers one of the windows that tile a file
_ALIGNMENTS_TRIED = 20
_CHANCE = 1e-6  # of a run that long between two exports that share no call
_ODD = np.uint32(0x9E3779B1)


class _Rows:
    """An export's rows that have no sure date, in order. A column is read when it is asked for."""

    def __init__(self, segment: Segment, view: View, with_ids: bool, without_ids: bool) -> None:
        self.segment, self.view = segment, view
        self.with_ids, self.without_ids = with_ids, without_ids

    def column(self, name: str) -> np.ndarray:
        return np.concatenate([values(batch[name]) for batch in self._batches([name])])

    @cached_property
    def user(self) -> np.ndarray:
        return self.column("user")

    @cached_property
    def has_clock(self) -> bool:
        return any(is_known(b["second_of_day"]).any() for b in self._batches(["second_of_day"]))

    def codes(self, with_clock: bool) -> np.ndarray:
        """A hash of each row's user, arm, attempt, outcome and, if asked, minute."""
        codes = []
        for batch in self._batches([*PLACING, "user", "attempt", "reward"]):
            code, attempt = values(batch["user"]).astype(np.uint32), batch["attempt"]
            is_blank = attempt.null_count == len(batch)
            parts = [self.view.arm_positions(batch)]
            parts += [np.ones(1, np.uint32) if is_blank else values(attempt.fill_null(1))]
            parts += [values(batch["second_of_day"].fill_null(0)) // 60] if with_clock else []
            for part in (*parts, values(batch["reward"])):
                code *= _ODD
                code += part.astype(np.uint32)
            codes.append(code)
        return np.concatenate(codes)

    def _batches(self, columns: list[str]) -> Iterator[pa.Table]:
        if self.with_ids and self.without_ids and not self.segment.contents.days:
            yield from self.segment.own_batches(columns)
            return
        for batch in self.segment.own_batches([*columns, "time", "call_id"]):
            has_id = is_known(batch["call_id"])
            # `read_log` leaves an unsure date empty, so `update` may have had such rows undated.
            kept = (has_id & self.with_ids | ~has_id & self.without_ids) & ~is_known(batch["time"])
            yield batch if kept.all() else batch.filter(kept)


def repeated_rows(
    new: Segment, held: Iterable[Segment], view: View, *, with_ids: bool, may_stop: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The `row` of each row with no sure date that repeats an undated call, and that call.

    `with_ids` takes in the rows that have an id, where ids have proved to start again.
    """
    rows = calls = np.zeros(0, np.int64)
    if not (earlier := [segment for segment in held if segment.contents.undated]):
        return rows, calls
    ours = _Rows(new, view, with_ids, without_ids=not new.source.always_counts)
    our_codes, unexplained = cache(ours.codes), []
    for segment in earlier if len(ours.user) else ():
        theirs = _Rows(segment, view, with_ids=True, without_ids=True)
        with_clock = ours.has_clock and theirs.has_clock
        mine, other = our_codes(with_clock), theirs.codes(with_clock)
        shared = min(len(mine), len(other))
        is_long_enough = len(other) <= len(mine) or shared >= _SHORTEST_RUN
        if is_long_enough and np.array_equal(mine[:shared], other[:shared]):
            if shared > len(rows):
                rows, calls = ours.column("row")[:shared], theirs.column("call")[:shared]
        elif len(mine) == len(other) and np.array_equal(np.sort(mine), np.sort(other)):
            rows, calls = ours.column("row"), theirs.column("call")
            return rows[mine.argsort(kind="stable")], calls[other.argsort(kind="stable")]
        elif may_stop and (run := _unlikely_run(mine, other, ours, theirs)):
            unexplained.append((run, segment.source.name))
    for (end, length), name in unexplained:
        if end > len(rows):
            raise InputError(
                f"{length:,} consecutive rows equal rows of {name}, and have no date or lasting "
                "call id to show which calls are new. Export the calls with their times, or "
                "without the overlap. If they are all different calls, give --no-overlap"
            )
    return rows, calls


def _unlikely_run(
    ours: np.ndarray, theirs: np.ndarray, our_rows: _Rows, their_rows: _Rows
) -> tuple[int, int] | None:
    """The end among `ours`, and the length, of a run of equal rows that chance does not explain."""
    found = []
    for shift in _likely_shifts(ours, theirs):
        start, stop = max(0, -shift), min(len(ours), len(theirs) - shift)
        mine, other = slice(start, stop), slice(start + shift, stop + shift)
        is_equal = ours[mine] == theirs[other]
        edges = np.flatnonzero(np.diff(is_equal, prepend=False, append=False)).reshape(-1, 2)
        first, last = edges[np.diff(edges).argmax()] if len(edges) else (0, 0)
        if last - first < _SHORTEST_RUN:
            continue
        # Weeks that call people in one order, in settled slots, often agree row by row.
        is_same_user = our_rows.user[mine] == their_rows.user[other]
        same_users = np.count_nonzero(is_same_user) - (last - first)
        chance = (np.count_nonzero(is_equal) - (last - first) + 1) / (same_users + 2)
        expected_longest = np.log(_CHANCE / len(is_equal)) / np.log(chance) if same_users else 0
        # One row written many times over says no more than it does once.
        changes = 1 + np.count_nonzero(np.diff(ours[start + first : start + last]))
        if changes >= max(_SHORTEST_RUN, expected_longest):
            found.append((int(start + last), int(last - first)))
    return max(found, default=None)


def _likely_shifts(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Where `ours` might lie along `theirs`: the shifts at which the most windows are equal."""
    if len(ours) > len(theirs):  # only the shorter is hashed at every position
        return -_likely_shifts(theirs, ours)
    if len(ours) < _SHORTEST_RUN:
        return np.zeros(0, np.int64)
    weights = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _WINDOW + 1, dtype=np.uint64)
    count = len(ours) - _WINDOW + 1
    hashes = sum(ours[n : n + count] * weight for n, weight in enumerate(weights))
    tiles = theirs[: len(theirs) // _WINDOW * _WINDOW]
    tiled = sum(tiles[n::_WINDOW] * weight for n, weight in enumerate(weights))
    places = pc.index_in(tiled, pa.array(hashes))
    shifts = np.flatnonzero(places.is_valid()) * _WINDOW - places.drop_null().to_numpy()
    distinct, votes = np.unique(shifts, return_counts=True)
    return distinct[np.argsort(-votes, kind="stable")[:_ALIGNMENTS_TRIED]]
