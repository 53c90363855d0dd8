"""Every set of calls that one day of the calendar has room for."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import csr_array

from bayes_collab.data.ordered import DAY
from bayes_collab.errors import InputError
from bayes_collab.planning.calendar import Calendar

_MOST_WITH_REPEATS, _MOST_SETS = 512, 4096


@dataclass(frozen=True, eq=False)
class DaySets:
    """A tree in depth-first order: set 0 is empty, and every other is its parent and a later call.

    So the sets that start with the calls of set `s` are those from `s` up to `stops[s]`.
    """

    arms: Int[np.ndarray, "sets calls"]  # in clock order, and then -1
    parents: Int[np.ndarray, " sets"]
    last_arms: Int[np.ndarray, " sets"]
    last_minutes: Int[np.ndarray, " sets"]  # of the day, a typical gap after the parent's
    sizes: Int[np.ndarray, " sets"]
    paths: Int[np.ndarray, "sets calls"]  # the set that each call completes, and then 0
    stops: Int[np.ndarray, " sets"]
    ancestors: csr_array  # sets x sets: 1 along each path
    uses: Bool[np.ndarray, "sets arms"]

    @classmethod
    def of(cls, calendar: Calendar, day: int, repeats: bool = True) -> Self:
        """With `repeats`, a slot may be called twice, unless that makes too many sets to weigh."""
        most, open_arms = calendar.attempts[day], np.flatnonzero(calendar.is_open[day])
        ordered = open_arms[calendar.clock_order(open_arms[None])[0]].tolist()
        found = _listed(calendar, ordered, most, repeats=repeats) or _listed(
            calendar, ordered, most
        )
        if not found:
            raise InputError(
                f"{most} attempts in a day of {len(ordered)} slots can be set in over "
                f"{_MOST_SETS:,} ways, too many to weigh. Use fewer attempts a day, or wider slots"
            )
        numbers = {calls: number for number, calls in enumerate(found)}
        arms, paths = np.full((len(found), most), -1), np.zeros((len(found), most), int)
        stops = np.full(len(found), len(found))
        for number, calls in enumerate(found[1:], 1):
            path = [numbers[calls[: size + 1]] for size in range(len(calls))]
            arms[number, : len(calls)], paths[number, : len(calls)] = calls, path
            stops[path] = number + 1
        each, last = np.arange(len(found)), (arms >= 0).sum(axis=1) - 1
        parents = np.array([numbers[calls[:-1]] for calls in found])
        gaps = np.diff(np.add(*calendar.windows(arms)) // 2, prepend=0)[each, last] * (last >= 0)
        minutes = (gaps[paths] * (paths > 0)).sum(axis=1).clip(max=DAY - 1)
        members, calls_made = np.nonzero(paths)
        ones = np.ones(len(members), np.float32)
        return cls(
            arms,
            parents,
            arms[each, last],
            minutes,
            last + 1,
            paths,
            stops,
            csr_array((ones, (members, paths[members, calls_made])), shape=2 * (len(found),)),
            (arms[..., None] == np.arange(len(calendar.opens))).any(axis=1),
        )


def _listed(
    calendar: Calendar, arms: list[int], most: int, *, repeats: bool = False
) -> list[tuple[int, ...]]:
    """The sets that keep the least gap, or none if they are too many."""
    found: list[tuple[int, ...]] = []
    waiting: list[tuple[tuple[int, ...], int, int]] = [((), 0, 0)]
    while waiting:
        calls, first_arm, first_minute = waiting.pop()
        found.append(calls)
        if len(found) > (_MOST_WITH_REPEATS if repeats else _MOST_SETS):
            return []
        for index in reversed(range(first_arm, len(arms) if len(calls) < most else 0)):
            minute = max(first_minute, calendar.opens[arms[index]])
            if minute <= calendar.closes[arms[index]]:
                later = index + (not repeats), minute + calendar.least_gap
                waiting.append(((*calls, arms[index]), *later))
    return found
