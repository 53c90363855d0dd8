"""Sharing a budget or lines between planners that each have users of their own.

They find one set of prices together, each on a sample of its users. Each then takes the part of
the pool that its users need at those prices, and plans alone within it.
"""

from collections.abc import Callable, Collection

import numpy as np
from jaxtyping import Bool, Float

from bayes_collab.errors import InputError
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.priced import PricedPlanner
from bayes_collab.planning.prices import PerLimit, clearing_prices
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer

POOLS = ("budget", "lines")
_UNUSED_WEIGHT = 1e-3  # so a slot that no sample wants is still shared, as it was brought

Amounts = Float[np.ndarray, " 1+arms"]  # of the budget, and then of each arm's lines
Summed = Callable[[np.ndarray], np.ndarray]  # over the planners, which must all call it in step


def is_pooled(calendar: Calendar, pools: Collection[str]) -> Bool[np.ndarray, " 1+arms"]:
    is_named = np.repeat([name in pools for name in POOLS], [1, len(calendar.lines)])
    return is_named & np.isfinite(calendar.limits)


def borrowed(
    request: Request,
    scorer: Scorer | None,
    pools: Collection[str],
    summed: Summed,
    *,
    standing: Amounts | None = None,
) -> Amounts:
    """How much this planner gets beyond its own limits. It is negative where it lends.

    A planner whose plan stands gives what it borrowed for that as `standing`, and keeps it.
    """
    calendar = _calendar(request)
    pooled, limits = is_pooled(calendar, pools), calendar.limits
    is_open = standing is None and len(request.users) > 0
    brought = np.where(pooled & is_open, limits, 0)
    kept = np.zeros(len(limits)) if standing is None else standing * pooled
    pool = np.maximum(summed(brought - kept), 0)
    needs = _needs(request, scorer if is_open else None, pooled, brought, pool, summed)
    # Where prices leave some planner short of a call each, all go back to what they brought.
    for weights in (needs + _UNUSED_WEIGHT * brought, brought):
        share = pool * weights / np.maximum(summed(weights), 1e-9)
        change = np.where(pooled & is_open, share - brought, kept)
        change[1:] = np.floor(change[1:] + 1e-9)
        if not summed(np.array(is_open and not _is_feasible(request, change))):
            break
    return change


def with_borrowed(request: Request, amounts: Amounts) -> Request:
    """Raises InputError if no plan can meet the limits that result."""
    calendar = _calendar(request)
    return request.limited(calendar.budget + amounts[0], calendar.lines + amounts[1:])


def _needs(
    request: Request,
    scorer: Scorer | None,
    pooled: Bool[np.ndarray, " 1+arms"],
    brought: Amounts,
    pool: Amounts,
    summed: Summed,
) -> Amounts:
    """At the common prices. A planner that cannot weigh prices needs what it brought."""
    calendar, demand = _calendar(request), None
    if scorer is not None and scorer.look_ahead is not None and request.allowed is not None:
        # Its own random stream, so that the plan does not depend on who else took part.
        rng = np.random.default_rng(0)
        demand = PricedPlanner(calendar, request.room, scorer.look_ahead, rng).demand()
    is_common, own = calendar.for_each_day(pooled), calendar.for_each_day(brought)

    def needs_at(prices: PerLimit) -> PerLimit:
        nonlocal own
        own = demand(prices) if demand else own
        return np.where(is_common, summed(own), own)

    room = calendar.for_each_day(np.where(pooled, pool, calendar.limits))
    clearing_prices(np.zeros(len(room)), room, needs_at, lambda x: not summed(np.array(not x)))
    # An arm has the same lines on every day, so its busiest day decides.
    return np.append(own[0], own[1:].reshape(len(calendar.dates), -1).max(axis=0))


def _is_feasible(request: Request, amounts: Amounts) -> bool:
    try:
        with_borrowed(request, amounts)
    except InputError:
        return False
    return True


def _calendar(request: Request) -> Calendar:
    assert request.calendar is not None
    return request.calendar
