"""An export that was pasted into one file twice, and has no call ids to show it."""

import numpy as np

from bayes_collab.data.arrays import earlier_equals
from bayes_collab.errors import InputError
from bayes_collab.io.row_checks import RowChecks

HEADER_AGAIN = "the header again"
_FEWEST = 10  # different rows that repeat, below which chance may explain it
_ROWS_READ = 300_000  # beyond which the rows of some of the users tell as much


def require_one_copy(rows: RowChecks, calls: str) -> None:
    """Stop if rows of the view `calls` repeat in a way that separate calls would not."""
    found = rows.db.execute(f"""
        SELECT row, reward, second_of_day NOT NULL AS has_clock,
            coalesce(time, unsure_time) NOT NULL AS has_date,
            hash(user, time, unsure_time, second_of_day, arm, attempt, reward, engaged) AS key
        FROM {calls} WHERE call_id IS NULL AND user % {1 + rows.cells.count // _ROWS_READ} = 0
        ORDER BY row
    """).fetchnumpy()
    row, reward, has_clock, has_date, key = map(np.asarray, found.values())
    _, first, kind, copies = np.unique(key, True, True, True)
    if (copies > 1).sum() < _FEWEST:
        return
    is_timed, is_dated = (has_clock & has_date).all(), has_date.all()
    times = np.gcd.reduce(copies)
    is_copy = earlier_equals(key) >= copies[kind] // times
    # Weeks with no dates may well call everyone alike, but hardly with the same outcomes.
    is_telling = is_dated or times == 2 or HEADER_AGAIN in rows.summary.left_out
    if not (times > 1 and is_telling and (is_timed or 0 < reward.mean() < 1)):
        # A missed call may be tried again on the same day and slot, but an answered one is not.
        is_copy = _in_repeated_run(first[kind], np.ones_like(reward) if is_timed else reward)
        is_copy &= is_dated
    if is_copy.any():
        at = int(is_copy.argmax())
        place, original = (rows.place(int(row[n])) for n in (at, first[kind[at]]))
        raise InputError(
            f"{place}: this row and others repeat earlier ones ({original}), as if an export "
            "had been pasted in twice. Remove the copies, or give the exports as separate files. "
            "If they are all different calls, add a call_id column or give plan --no-overlap"
        )


def _in_repeated_run(first: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Whether each row is in a heavy enough run of rows that came before, in the same order."""
    is_repeat = first < np.arange(len(first))
    run = np.cumsum((np.diff(first, prepend=-2) != 1) | ~is_repeat)
    return is_repeat & (np.bincount(run, weight * is_repeat)[run] >= _FEWEST)
