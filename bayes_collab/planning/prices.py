"""The prices at which the calls that users are worth just fill a calendar's limits."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

HIGHEST_PRICE = 100.0  # above any message's worth
_MOST_STEPS = 64  # slots that fill together raise each other's prices, a little at each step
# For the budget and for a slot's lines: the share of the room that prices aim to leave, how near
# that they must come, and the first change of a price for each unit of relative error.
_SPARE, _TOLERANCE, _GAIN = (0.003, 0.02), (0.004, 0.04), (0.4, 0.04)

PerLimit = Float[np.ndarray, " 1+slots"]  # the budget, and then each slot of each day


def clearing_prices(
    start: PerLimit,
    room: PerLimit,
    needs_at: Callable[[PerLimit], PerLimit],
    everywhere: Callable[[bool], bool] = bool,
) -> PerLimit:
    """Move each price by its limit's relative error. The gain halves on overshooting.

    `room` is infinite where there is no limit. Searches that must end together pass `everywhere`,
    which says whether all of them have settled.
    """
    limited, prices = np.flatnonzero(np.isfinite(room)), start.copy()
    spare, tolerance, gain = (np.take(x, np.sign(limited)) for x in (_SPARE, _TOLERANCE, _GAIN))
    room, before = np.maximum(room[limited], 1), np.zeros(len(limited))
    for _ in range(_MOST_STEPS):
        errors = np.log(np.maximum(needs_at(prices)[limited] / room + spare, 0.3)).clip(max=1)
        errors[(errors < 0) & (prices[limited] == 0)] = 0
        if everywhere(bool((np.abs(errors) <= np.maximum(tolerance, 1 / room)).all())):
            break
        is_slow = (errors * before > 0) & (np.abs(errors) > np.abs(before) / 2)
        gain *= np.select([errors * before < 0, is_slow], [0.5, 1.5], 1)
        prices[limited], before = (prices[limited] + gain * errors).clip(0, HIGHEST_PRICE), errors
    return prices
