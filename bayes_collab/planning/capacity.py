"""Assigning users to arms of limited capacity, for the largest total score.

This is a transport problem with many users and few arms. Each arm gets a price and each user takes
the arm that is best net of price. Surplus users then move along shortest paths in the small graph
of arms, many at a time. Prices start from those of a sample, so few moves are left to make, and the
duality gap certifies the result.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from bayes_collab.errors import InputError

GAP = 0.005  # the most that an assignment may lose, as a share of its gain on the worst arms
_FIRST_TOLERANCE = 0.02  # what a bulk move may cost a user, in units of the mean spread of scores
_REFINEMENTS = 12
_SAMPLE_SHARE = 6


def assign(scores: np.ndarray, limits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An arm per row of `scores` (users x arms, -inf where not allowed), within feasible limits."""
    favourites = _best(scores, rng)
    if (np.bincount(favourites, minlength=len(limits)) <= limits).all():
        return favourites
    order = rng.permutation(len(scores))  # so that a user's place in the list decides nothing
    gains = _gains(scores.take(order, axis=0), rng)
    prices, tolerance = _sample_prices(gains, limits, rng), _FIRST_TOLERANCE
    for _ in range(_REFINEMENTS):
        market = _Market(gains, limits, prices, rng)
        if not market.clear(tolerance):
            raise InputError("capacity cannot be met")
        if market.is_near_optimal():
            break
        prices, tolerance = market.prices, tolerance / 4
    favourites[order] = market.arm
    return favourites


def require_feasible(allowed: np.ndarray, limits: np.ndarray, arms: pd.Index) -> None:
    """Raise unless every user fits, naming a set of arms that too many users depend on."""
    if (found := shortfall(allowed, limits)) is not None:
        short, users = found
        places, names = int(limits[short].sum()), ", ".join(map(repr, arms[short].tolist()))
        raise InputError(
            f"capacity cannot be met: {users:,} users can only take {names}, where there is room "
            f"for {places:,} an attempt. Raise that by {users - places:,}, or allow other arms"
        )


def shortfall(allowed: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, int] | None:
    """A set of arms with too little room, and how many users can take no other. None if all fit."""
    if limits[allowed.all(axis=0)].sum() >= len(allowed):
        return None
    confined = allowed[~allowed[:, limits >= len(allowed)].any(axis=1)]
    gains = np.where(confined, np.float32(0), np.float32(-np.inf))
    market = _Market(gains, limits, np.zeros(len(limits)), np.random.default_rng(0))
    return None if market.clear(0.0) else (market.reached, int(market.reached[market.arm].sum()))


def _best(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The argmax of each row, with ties broken at random."""
    best = scores.argmax(axis=1)
    is_best = scores == np.take_along_axis(scores, best[:, None], axis=1)
    if np.count_nonzero(is_best) > len(scores):
        lots = rng.random(scores.shape, np.float32)
        lots += 1
        lots *= is_best
        best = lots.argmax(axis=1)
    return best.astype(np.int32)


def _gains(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each score's lead on the user's worst allowed arm, scaled so that the best averages 1."""
    scores -= scores.min(axis=1, keepdims=True, where=scores > -np.inf, initial=np.inf)
    if spread := scores.max(axis=1).mean():
        scores /= spread
    else:  # all tied: random preferences share the users out evenly
        scores += rng.random(scores.shape, np.float32)
    return scores.astype(np.float32, copy=False)


def _sample_prices(gains: np.ndarray, limits: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = len(gains) // _SAMPLE_SHARE
    if size < 2 * len(limits):
        return np.zeros(len(limits))
    sample, share = gains[:size], np.ceil(limits * (size / len(gains))).astype(np.int64)
    market = _Market(sample, share, _sample_prices(sample, share, rng), rng)
    market.clear(_FIRST_TOLERANCE)  # a sample may not fit, and its prices are still a start
    return market.prices


class _Market:
    """Minimum-cost flow on a node per arm and a last node, the sink, that the arms drain into."""

    def __init__(
        self, gains: np.ndarray, limits: np.ndarray, prices: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.gains, self.limits, self.sink = gains, limits, len(limits)
        self.arm = _best(gains - prices.astype(np.float32), rng)
        loads = np.bincount(self.arm, minlength=self.sink)
        self.drained = np.where(prices > 0, limits, np.minimum(loads, limits))
        self.surplus = np.append(loads - self.drained, self.drained.sum() - len(gains))
        self.potentials = np.append(prices, 0.0)
        self.reached = np.zeros(self.sink, bool)
        # The least that any user of the row's arm loses by moving to the column's.
        self.losses = np.full((self.sink + 1, self.sink + 1), np.inf)
        for arm in range(self.sink):
            self._measure(arm)

    @property
    def prices(self) -> np.ndarray:
        return np.maximum(self.potentials[:-1] - self.potentials[-1], 0)

    def clear(self, tolerance: float) -> bool:
        """Move users until all fit. If they cannot, `reached` marks the overfull set of arms."""
        while (self.surplus > 0).any():
            distances, previous = self._shortest_paths()
            to_room = np.where(self.surplus < 0, distances, np.inf)
            path = [int(to_room.argmin())]
            if np.isinf(to_room[path[0]]):
                self.reached = np.isfinite(distances[:-1])
                return False
            self.potentials += np.maximum(distances[path[0]] - distances, 0)
            while previous[path[0]] >= 0:
                path.insert(0, int(previous[path[0]]))
            self._push(path, tolerance)
        return True

    def is_near_optimal(self) -> bool:
        total = self.gains[np.arange(len(self.arm)), self.arm].sum(dtype=np.float64)
        net = (self.gains - self.prices.astype(np.float32)).max(axis=1)
        bound = net.sum(dtype=np.float64) + self.prices @ self.limits
        return bool(bound - total <= GAP * total + 1e-6)

    def _measure(self, arm: int) -> None:
        rows = np.ascontiguousarray(self.gains.take(np.flatnonzero(self.arm == arm), axis=0).T)
        self.losses[arm, :-1] = (rows[arm] - rows).min(axis=1, initial=np.inf)

    def _shortest_paths(self) -> tuple[np.ndarray, np.ndarray]:
        """Bellman-Ford from every node with a surplus, on losses net of prices."""
        self.losses[:-1, -1] = np.where(self.drained < self.limits, 0, np.inf)
        self.losses[-1, :-1] = np.where(self.drained > 0, 0, np.inf)
        costs = np.maximum(self.losses - self.potentials[:, None] + self.potentials, 0)
        distances = np.where(self.surplus > 0, 0, np.inf)
        previous = np.full(len(costs), -1)
        while True:
            through = distances[:, None] + costs
            shortest = through.min(axis=0)
            is_shorter = shortest < distances
            if not is_shorter.any():
                return distances, previous
            previous = np.where(is_shorter, through.argmin(axis=0), previous)
            distances = np.minimum(distances, shortest)

    def _push(self, path: list[int], tolerance: float) -> None:
        """Move as many users along `path` as every step can carry within `tolerance`."""
        count = min(self.surplus[path[0]], -self.surplus[path[-1]])
        moves = []
        for start, end in pairwise(path):
            if end == self.sink:
                count = min(count, self.limits[start] - self.drained[start])
            elif start == self.sink:
                count = min(count, self.drained[end])
            else:
                users = np.flatnonzero(self.arm == start)
                losses = self.gains[users, start] - self.gains[users, end]
                is_cheap = losses <= losses.min() + tolerance
                moves.append((start, end, users[is_cheap], losses[is_cheap]))
                count = min(count, np.count_nonzero(is_cheap))
        for start, end in pairwise(path):
            if end == self.sink:
                self.drained[start] += count
            elif start == self.sink:
                self.drained[end] -= count
        for start, end, users, losses in moves:
            moved = users[np.argpartition(losses, count - 1)[:count]]
            self.arm[moved] = end
            self._measure(start)
            arrivals = (self.gains[moved, end, None] - self.gains[moved]).min(axis=0)
            self.losses[end, :-1] = np.minimum(self.losses[end, :-1], arrivals)
        self.surplus[path[0]] -= count
        self.surplus[path[-1]] += count
