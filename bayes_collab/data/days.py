"""Which days of a log can be believed. Days are counted from 1970."""

from collections.abc import Iterable, Mapping
from datetime import date

import numpy as np

_MOST_DAYS_AHEAD = 366  # days past both today and all other calls, beyond which a date is wrong
# Calls after a pause of over a week are strays, until they come to this share of the week before.
STRAY_SHARE = 0.1


def today() -> int:
    return (date.today() - date(1970, 1, 1)).days


def named(day: int) -> str:
    return str(np.datetime64(int(day), "D"))


def last_sound_day(calls_by_day: Mapping[int, int], pause: int = 7) -> int | None:
    """The day of the newest call, leaving out a few that stand apart, as mistyped ones do.

    >>> last_sound_day({10: 100, 11: 100, 41: 1}), last_sound_day({10: 100, 41: 100})
    (11, 41)
    """
    if not (found := sorted((day, n) for day, n in calls_by_day.items() if n > 0)):
        return None
    days, calls = np.array(found).T
    for at in np.flatnonzero(np.diff(days) > pause):
        week_before = calls[(days > days[at] - 7) & (days <= days[at])].sum()
        if calls[at + 1 :].sum() <= STRAY_SHARE * week_before:
            return int(days[at])
    return int(days[-1])


def first_far_day(spans: Iterable[tuple[int, int]], known: int | None = None) -> int | None:
    """The start of the first span of days that lies far past today, and past a `known` day."""
    reached = max(today(), known or 0)
    for first, last in sorted(spans):
        if first > reached + _MOST_DAYS_AHEAD:
            return first
        reached = max(reached, last)
    return None
