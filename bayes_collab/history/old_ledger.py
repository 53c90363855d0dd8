"""Which calls a state of format 1 had counted. It kept only counts, and a hash of each call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bayes_collab.data.arrays import (
    as_text_array,
    earlier_equals,
    is_known,
    occurrences,
    text_bytes,
    values,
    with_columns,
)
from bayes_collab.data.counts import Counts
from bayes_collab.data.days import today
from bayes_collab.errors import InputError
from bayes_collab.history.do_not_call import new_salt, one_way
from bayes_collab.history.segments import Segment
from bayes_collab.history.view import View

# The cells that were hashed, as the export spelt them. Of the last two, one at most is given.
WRITTEN = ("written_user", "written_arm", "written_call_id", "written_time", "written_instant")
_FEWEST_MISFITS, _SHARE_OF_MISFITS = 5, 0.1
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class OldFile(NamedTuple):
    """An export with neither ids nor dates, which was known by its content."""

    sha256: str
    size: int
    rows: int


@dataclass(frozen=True, eq=False)
class OldLedger:
    """The old hashes could be run backwards, so these are salted one-way hashes of them, sorted.

    `last_day` is the day, since 1970, on which the state was last written, if that is known.
    """

    salt: bytes
    call_ids: np.ndarray
    timed_calls: np.ndarray
    files: Sequence[OldFile]
    last_day: int | None

    @classmethod
    def of(
        cls, call_ids: np.ndarray, timed: np.ndarray, files: Sequence[OldFile], last_day: int | None
    ) -> "OldLedger":
        salt = new_salt()
        ids, timed = (np.sort(_sealed(salt, keys)) for keys in (call_ids, timed))
        return cls(salt, ids, timed, files, last_day)

    def marked(
        self, new: Segment, written: pa.Table, known_rows: int, balance: Counts, view: View
    ) -> Segment:
        """`new`, with `in_balance` set on the calls that the balance has counted.

        `written` has `row` and `WRITTEN`, in order. The file's first `known_rows` rows were in an
        old file. `balance` has a row for every user.
        """
        rows = pa.concat_tables(new.batches())
        row, user, arm = values(rows["row"]), values(rows["user"]), view.arm_positions(rows)
        asked = self._could_be_old(view.days(rows))
        cells = written.take(np.searchsorted(values(written["row"]), row[asked]))
        by_id, by_time = np.zeros((2, len(rows)), bool)
        by_id[asked] = self._has_ids(cells, values(rows["attempt"].fill_null(1))[asked])
        by_time[asked] = self._has_times(cells)
        is_old = by_id | by_time | ((row < known_rows) & (arm >= 0))
        if not is_old.any():
            return new
        # These people were forgotten in the old state, and an old export must not bring them back.
        is_erased = is_old & (balance.trials.sum(axis=1)[user] == 0)
        doubtful = (
            by_id & ~by_time & ~is_erased & (arm >= 0) & (balance.trials.sum(axis=0)[arm] > 0)
        )
        reward = values(rows["reward"])[doubtful]
        is_old[doubtful] = _fit_the_balance(user[doubtful], arm[doubtful], reward, balance)
        return Segment.of(new.source, [with_columns(rows, in_balance=is_old).filter(~is_erased)])

    def _could_be_old(self, days: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """A call that was placed after the state was written cannot be in it, whatever its id."""
        if self.last_day is None:
            return np.ones(len(days[0]), bool)
        return ~((np.minimum(*days) > self.last_day + 1) & (np.minimum(*days) <= today() + 1))

    def _has_ids(self, cells: pa.Table, attempt: np.ndarray) -> np.ndarray:
        found = is_known(cells["written_call_id"]) & bool(len(self.call_ids))
        cells, retry = cells.filter(found), np.where(attempt > 1, attempt, 0)[found]
        keys = _combined(_hash_text(cells["written_call_id"]), _hash_text(cells["written_user"]))
        keys = _sealed(self.salt, keys ^ _mix(retry.astype(np.uint64)))
        found[found] = occurrences(self.call_ids, keys) > 0
        return found

    def _has_times(self, cells: pa.Table) -> np.ndarray:
        """Equal rows were separate calls, so each hash stands for one row."""
        found = is_known(cells["written_time"]) | is_known(cells["written_instant"])
        found &= bool(len(self.timed_calls))
        cells = cells.filter(found)
        instant = _mix(values(cells["written_instant"].fill_null(0)).astype(np.uint64))
        time = np.where(is_known(cells["written_time"]), _hash_text(cells["written_time"]), instant)
        keys = _combined(time, _hash_text(cells["written_user"]))
        with_arm = _combined(keys, _hash_text(cells["written_arm"]))
        keys = _sealed(self.salt, np.where(is_known(cells["written_arm"]), with_arm, keys))
        found[found] = earlier_equals(keys) < occurrences(self.timed_calls, keys)
        return found


def _fit_the_balance(
    user: np.ndarray, arm: np.ndarray, reward: np.ndarray, balance: Counts
) -> np.ndarray:
    """An id alone is weak evidence, as ids may start again. The counts must have room too."""
    cell = user.astype(np.int64) * len(balance.arms) + arm
    trials, successes = balance.trials[user, arm], balance.successes[user, arm]
    room = np.where(reward == 1, successes, trials - successes)
    misfits = np.count_nonzero(earlier_equals(2 * cell + reward) >= room)
    if misfits >= max(_FEWEST_MISFITS, _SHARE_OF_MISFITS * len(cell)):
        raise InputError(
            f"{len(cell):,} rows have a user and call id that an earlier release counted, but "
            f"{misfits:,} of them do not fit its counts, so the ids seem to start again in each "
            "export. That release lost such calls: build a new state from all the exports, or "
            "give --no-overlap if every call in this file is new"
        )
    return earlier_equals(cell) < trials


def _sealed(salt: bytes, keys: np.ndarray) -> np.ndarray:
    content = keys.astype("<u8").tobytes()
    return one_way(salt, (content[start : start + 8] for start in range(0, len(content), 8)))


def _mix(words: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64. This and the next two are format 1's, and must not change."""
    words = (words ^ (words >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> 27)) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> 31)


def _combined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _mix(_mix(first) ^ second)


def _hash_text(column: pa.ChunkedArray) -> np.ndarray:
    """Start from mix(size + 1), then mix in each 8 bytes of UTF-8 as a little-endian word."""
    bounds, content = text_bytes(as_text_array(column).fill_null(""))
    starts, sizes, padded = bounds[:-1], np.diff(bounds), bytes(content) + bytes(8)
    word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    hashes = _mix(sizes.astype(np.uint64) + 1)
    for done in range(0, sizes.max(initial=0), 8):
        rows = np.flatnonzero(sizes > done)
        words = word_at[starts[rows] + done] & _FIRST_BYTES[np.minimum(sizes[rows] - done, 8)]
        hashes[rows] = _mix(hashes[rows] ^ words)
    return hashes
