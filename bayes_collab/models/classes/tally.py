"""The Beta-Binomial likelihood of every user under every class, from a sparse index of the counts.

A user's term for one arm and outcome depends only on how often they had it, and a thousand users
share a few hundred such (column, count) pairs. So the logarithms are taken once per pair, in a
table, and each user adds up a few of its rows. That is about 100 times less work than the dense
users x classes x arms sum.

Loops run for as long as the data need, inside arrays of generous fixed sizes, so that a growing
log is not compiled again. Gathers are written one by one because XLA then fuses them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Scalar

from bayes_collab.models.distributions import rising_slope, rising_value

_ROWS_A_STEP = 64
_RUNS_A_STEP = 128
_SLOTS_A_STEP = 8  # with fewer, XLA does not vectorise the sum
_RUN = 16  # users
_SMALL_GROWTH = 0.05
_MOST_COUNTED = 2**16


class Tally(NamedTuple):
    """One block's index. Columns are the arms' successes, then the arms' failures."""

    column: Int[Array, " rows"]  # row 0 has a count of 0, and so adds nothing
    times: Float[Array, " rows"]
    slots: Int[Array, "slots users"]  # the rows that each user adds up
    run_column: Int[Array, " runs"]  # a run is up to _RUN users who share a row
    run_times: Float[Array, " runs"]
    run_users: Int[Array, "places runs"]  # an empty place points one past the last user
    steps: Int[Array, " 3"]  # how many steps cover the rows, the slots and the runs
    level: Float[Array, " levels"]  # each distinct number of trials in a cell
    cell_level: Int[Array, "arms users"]


def tally_blocks(trials: np.ndarray, successes: np.ndarray) -> Tally:
    """The indexes of blocks x users x arms counts, stacked."""
    tallies = [_tally(*block) for block in zip(trials, successes, strict=True)]
    users, arms = trials.shape[1:]
    spare = 64 * min(arms, max(40, arms // 8))  # over many arms, calls are spread thinly
    rows = _capacity(max(len(tally[0]) for tally in tallies), spare)
    runs = _RUNS_A_STEP * -(-(rows + users * 2 * arms // _RUN) // _RUNS_A_STEP)
    levels = _capacity(max(len(tally[-2]) for tally in tallies), 256)
    slots = _SLOTS_A_STEP * -(-2 * arms // _SLOTS_A_STEP)
    shapes = [rows, rows, (slots, users), runs, runs, (_RUN, runs), 3, levels, (arms, users)]

    def stacked(field: str, shape: int | tuple[int, int], *parts: np.ndarray) -> np.ndarray:
        fill = users if field == "run_users" else 0
        whole = np.full(np.append(len(parts), shape), fill, parts[0].dtype)
        for target, part in zip(whole, parts, strict=True):
            target[tuple(map(slice, part.shape))] = part
        return whole

    return Tally._make(map(stacked, Tally._fields, shapes, *tallies))


def _distinct_pairs(counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of users x columns counts: each non-zero's user and pair; each pair's column and count."""
    cells = np.flatnonzero(counts != 0)
    user, column = np.divmod(cells, counts.shape[1])
    keys, pair = _distinct(counts.ravel()[cells].astype(np.int64) * counts.shape[1] + column)
    return user, pair, keys % counts.shape[1], keys // counts.shape[1]


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values in order, and each value's place among them. Small ones need no sort."""
    if values.max(initial=0) > _MOST_COUNTED:
        distinct, places = np.unique(values, return_inverse=True)
        return distinct, places.reshape(values.shape)
    is_used = np.bincount(values.ravel()) > 0
    return np.flatnonzero(is_used), (is_used.cumsum() - 1)[values]


def _tally(trials: np.ndarray, successes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The fields of one block's Tally, not yet padded."""
    user, pair, column, count = _distinct_pairs(np.hstack([successes, trials - successes]))
    slot = _places(user)
    slots = np.zeros((slot.max(initial=-1) + 1, len(trials)), np.int32)
    slots[slot, user] = pair + 1

    order = np.argsort(pair.astype(np.min_scalar_type(len(count))), kind="stable")  # a radix sort
    place = _places(pair[order]) % _RUN
    run_pair = pair[order][place == 0]
    run_users = np.full((_RUN, len(run_pair)), len(trials), np.int32)
    run_users[place, np.cumsum(place == 0) - 1] = user[order]

    level, cell_level = _distinct(trials.T)
    needed = np.array([len(count) + 1, len(slots), len(run_pair)])
    steps = -(-needed // [_ROWS_A_STEP, _SLOTS_A_STEP, _RUNS_A_STEP])
    return (
        np.append(0, column).astype(np.int32),
        np.append(0, count).astype(np.float32),
        slots,
        column[run_pair].astype(np.int32),
        count[run_pair].astype(np.float32),
        run_users,
        steps.astype(np.int32),
        level.astype(np.float32),
        cell_level.astype(np.int32),
    )


def _places(ordered: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... within each stretch of equal values."""
    sizes = np.bincount(ordered)
    return np.arange(len(ordered)) - np.repeat(sizes.cumsum() - sizes, sizes)


def _capacity(needed: int, least: int) -> int:
    while least < needed:
        least *= 4
    return least


class _Rising(NamedTuple):
    """log_rising(a, count) and its slope in a, at one logarithm and one division each.

    Two steps of the recurrence lead to `low`, where Stirling's series holds to about 1e-6. All that
    does not depend on the count is worked out here, once a column, which takes a third off a
    gradient's time against `rising_value`.
    """

    low: Array
    inverse_low: Array
    log_low: Array
    first: Array  # the value at a count of 1
    rest: Array  # at a count of 2, less the series at `low`
    first_slope: Array
    rest_slope: Array

    @classmethod
    def of(cls, a: Float[Array, "columns classes"]) -> "_Rising":
        low, inverse = a + 2, 1 / (a + 2)
        rest = jnp.log(a * (a + 1)) - _stirling(inverse)
        rest_slope = 1 / a + 1 / (a + 1) + _stirling_slope(inverse)
        return cls(low, inverse, jnp.log(low), jnp.log(a), rest, 1 / a, rest_slope)

    def rows(self, column: Array) -> "_Rising":
        return _Rising._make(_rows(field, column) for field in self)

    def value(self, count: Array) -> Array:
        more = jnp.maximum(count - 2, 0)
        high, growth = self.low + more, more * self.inverse_low
        # Where a is large, log(1 + x) would lose its digits, and log1p is slow.
        series = 1 - growth * (1 / 2 - growth * (1 / 3 - growth * (1 / 4 - growth / 5)))
        log_ratio = jnp.where(growth < _SMALL_GROWTH, growth * series, jnp.log(1 + growth))
        value = (high - 0.5) * log_ratio + more * (self.log_low - 1) + _stirling(1 / high)
        return jnp.where(count > 1, self.rest + value, count * self.first)

    def slope(self, count: Array) -> Array:
        high = self.low + jnp.maximum(count - 2, 0)
        slope = jnp.log(high * self.inverse_low) - _stirling_slope(1 / high)
        return jnp.where(count > 1, self.rest_slope + slope, count * self.first_slope)


def _stirling(inverse: Array) -> Array:
    """What lgamma(x) has beyond (x - 1/2) log x - x and a constant, given 1 / x."""
    square = inverse * inverse
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))


def _stirling_slope(inverse: Array) -> Array:
    """log x - digamma(x), given 1 / x."""
    square = inverse * inverse
    return inverse / 2 + square * (1 / 12 - square * (1 / 120 - square / 252))


@jax.custom_vjp
def rising_sums(
    start: Float[Array, " classes"], shapes: Float[Array, "columns classes"], tally: Tally
) -> Float[Array, "users classes"]:
    """For each user, start[class] + the sum of log_rising(shapes[column, class], count)."""

    def fill(step: Array, table: Array) -> Array:
        column, count = (_part(field, step, _ROWS_A_STEP) for field in (tally.column, tally.times))
        rows = rising.rows(column).value(count[:, None])
        return jax.lax.dynamic_update_slice_in_dim(table, rows, step * _ROWS_A_STEP, 0)

    def add(step: Array, sums: Array) -> Array:
        return sum((_rows(table, slot) for slot in _part(tally.slots, step, _SLOTS_A_STEP)), sums)

    rising, classes = _Rising.of(shapes), shapes.shape[1]
    table = jax.lax.fori_loop(0, tally.steps[0], fill, jnp.zeros((len(tally.times), classes)))
    return jax.lax.fori_loop(1, tally.steps[1], add, add(jnp.array(0), start))


def _with_saved(start: Array, shapes: Array, tally: Tally) -> tuple[Array, tuple]:
    return rising_sums(start, shapes, tally), (shapes, tally)


def _pullback(saved: tuple[Array, Tally], weights: Array) -> tuple:
    shapes, tally = saved
    rising, weights = _Rising.of(shapes), jnp.pad(weights, ((0, 1), (0, 0)))

    def add(step: Array, gradient: Array) -> Array:
        column, count = (
            _part(field, step, _RUNS_A_STEP) for field in (tally.run_column, tally.run_times)
        )
        members = _part(tally.run_users, step, _RUNS_A_STEP, axis=1)
        change = sum(_rows(weights, users) for users in members)
        change *= rising.rows(column).slope(count[:, None])
        return gradient.at[column].add(
            change, mode="promise_in_bounds", wrap_negative_indices=False
        )

    by_shapes = jax.lax.fori_loop(0, tally.steps[2], add, jnp.zeros_like(shapes))
    return weights.sum(axis=0), by_shapes, None


rising_sums.defvjp(_with_saved, _pullback)


@jax.custom_jvp
def rising_totals(kappa: Scalar, tally: Tally) -> Float[Array, " users"]:
    """For each user, the sum of log_rising(kappa, trials) over the arms."""
    return _rows(rising_value(kappa, tally.level), tally.cell_level).sum(axis=0)


@rising_totals.defjvp
def _rising_totals_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    kappa, tally = primals
    table = jnp.stack([rising_value(kappa, tally.level), rising_slope(kappa, tally.level)], axis=1)
    # The product keeps XLA from working the table's logarithms out again for every cell.
    value, slope = (_rows(x, tally.cell_level).sum(axis=0) for x in jnp.eye(2) @ table.T)
    return value, slope * tangents[0]


def _part(array: Array, step: Array, size: int, axis: int = 0) -> Array:
    return jax.lax.dynamic_slice_in_dim(
        array, step * size, size, axis, allow_negative_indices=False
    )


def _rows(table: Array, index: Array) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
