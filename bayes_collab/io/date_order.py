"""Whether dates such as 03/04/2026 have the day, the month or the year first."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayes_collab.data.days import today
from bayes_collab.io.clocks import DAY
from bayes_collab.io.options import DATE_ORDERS

_NEAR = 21 * DAY


class Earlier(NamedTuple):
    """What earlier exports have shown."""

    order: str | None = None
    last_day: int | None = None
    accepts_future: bool = False  # someone has said that dates far ahead are meant


def order_of(dates: Iterable[dict[str, int]], earlier: Earlier) -> str | None:
    """The order that a column shows, or else the one that follows on from earlier exports.

    Each date has its midnight under every order that gives one. The answer is "disputed" if the
    usual order puts the dates far from the earlier ones, and another puts them next.
    """
    distinct = {tuple(days.items()): days for days in dates if days and "" not in days}
    if not (ordered := list(distinct.values())):
        return None
    readings = {order: [days[order] for days in ordered if order in days] for order in DATE_ORDERS}
    most = max(map(len, readings.values()))
    possible = {order: days for order, days in readings.items() if len(days) == most}
    if len(possible) > 1 and "year-first" in possible:
        # 14/03/26 and 15/03/26 are not a year apart and a decade old, but 26-03-14 may be recent.
        oddness = {
            order: (np.ptp(days) > 300 * DAY, abs(max(days) - today() * DAY))
            for order, days in possible.items()
        }
        if min(oddness, key=oddness.__getitem__) != "year-first":
            del possible["year-first"]
    if len(possible) == 1:
        (shown,) = possible
        other = {"dmy": "mdy", "mdy": "dmy"}.get(shown, shown)
        # One mistyped date must not turn days in a row into the same day of several months.
        is_slip = len(readings[other]) == most - 1 >= 3 and np.ptp(readings[other]) < 12 * DAY
        both = [days[shown] for days in ordered if other in days and shown in days]
        return other if is_slip and np.ptp(both or [0]) > 50 * DAY else shown
    if most < len(ordered):  # the dates contradict each other, and some will be refused
        return earlier.order if earlier.order in possible else next(iter(possible))
    end = np.nan if earlier.last_day is None else earlier.last_day * DAY
    near = [order for order, days in possible.items() if abs(np.array(days) - end).max() <= _NEAR]
    if earlier.order in possible:
        return "disputed" if near and earlier.order not in near else earlier.order
    return near[0] if len(near) == 1 else None
