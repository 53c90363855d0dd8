"""From each user's calls in order to the arrays that the likelihood reads."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from bayes_collab.data.observations import Observations
from bayes_collab.data.recent import DAY, RECENT_CALLS, WEEK, CallTable, Outcome, RecentCalls

STRETCH = 8  # calls, after which a user's class may change
KEPT_WEIGHT = 0.85  # of a call, in the faded counts, after each later call in its arm
_ACTIVE_WEEKS = 2
_OVERFLOW_SHARE = 0.35  # of the active users, who have more calls in the period than a fit reads
_ONE_HOT = np.eye(len(Outcome) + 1, len(Outcome), dtype=np.float32)  # the last row is for padding

PerCall = Float[np.ndarray, "users calls"]


class Period(NamedTuple):
    """The minutes that the shared sites are fitted on. The trend is level outside them."""

    start: int
    end: int

    @classmethod
    def of(cls, observations: Observations, calls: int) -> "Period":
        """From a date after which most users have had at most `calls`, to the last call.

        Everyone's last `calls` would be a biased sample, as a week's calls tend to end in an
        answer. The first `calls` after one date are not.
        """
        recent = observations.recent
        if recent is None or not len(recent):
            return cls(0, 0)
        first, end = int(recent.minute.min()), int(recent.minute.max())
        sizes, stops = np.diff(recent.starts), recent.starts[1:]
        is_active = (sizes > 0) & (recent.minute[stops - 1] > end - _ACTIVE_WEEKS * WEEK)
        full_from = np.where(sizes >= calls, recent.minute[np.maximum(stops - calls, 0)], first)
        return cls(int(np.quantile(full_from[is_active], 1 - _OVERFLOW_SHARE)) // DAY * DAY, end)


class OwnCounts(NamedTuple):
    """Of a user's calls in an arm, less the unreachable ones. Faded counts favour later calls."""

    trials: Float[np.ndarray, "users n"]
    successes: Float[np.ndarray, "users n"]
    faded_trials: Float[np.ndarray, "users n"]
    faded_successes: Float[np.ndarray, "users n"]

    def weighted(self, fading: Float[PyTree, "..."]) -> tuple[PyTree, PyTree]:
        """The trials and the successes, if this share of a call's weight fades."""
        return (
            self.trials + fading * (self.faded_trials - self.trials),
            self.successes + fading * (self.faded_successes - self.successes),
        )


class Sequences(NamedTuple):
    """Users' calls, oldest first, each with what came before it. Zeros are padding.

    The older counts may run on to further users, who have no calls in order.
    """

    arm: Int[np.ndarray, "users calls"]
    outcome: Float[np.ndarray, "users calls outcomes"]  # 1 at the call's Outcome
    gap: PerCall  # days since the last call
    after_miss: PerCall
    after_answer: PerCall
    age: PerCall  # weeks before the period's end
    own: OwnCounts  # of the user's earlier calls in this arm
    own_at_end: OwnCounts  # in every arm
    span: Float[np.ndarray, " users"]  # the period's length in weeks
    older_trials: Float[np.ndarray, "users arms"]  # before the first of these calls
    older_successes: Float[np.ndarray, "users arms"]

    @classmethod
    def of(
        cls, table: CallTable, trials: np.ndarray, successes: np.ndarray, period: Period
    ) -> "Sequences":
        """`trials` and `successes` count the calls before those in the table."""
        present, answered = table.present, table.outcome == Outcome.ANSWERED
        span = (period.end - period.start) / WEEK
        gaps = np.diff(table.minute, axis=1, prepend=table.minute[:, :1]).clip(0) * present
        values = (
            _ONE_HOT.take(table.outcome, axis=0),
            gaps.astype(np.float32) / DAY,
            *(np.pad(x[:, :-1], ((0, 0), (1, 0))) for x in (present & ~answered, answered)),
            ((period.end - table.minute).astype(np.float32) / WEEK).clip(0, span),
            *_own_counts(table, trials, successes),
            np.full(len(present), span),
            trials,
            successes,
        )
        return cls(table.arm.clip(0), *jax.tree.map(lambda x: np.asarray(x, np.float32), values))

    def following(self, users: int) -> "Sequences":
        """With the calls in order of only the first `users`."""
        return Sequences._make([*jax.tree.map(lambda x: x[:users], self[:-2]), *self[-2:]])


def _own_counts(
    table: CallTable, trials: np.ndarray, successes: np.ndarray
) -> tuple[OwnCounts, OwnCounts]:
    """Before each call, and at the end."""
    weight = (1 - KEPT_WEIGHT**trials) / (1 - KEPT_WEIGHT) / np.maximum(trials, 1)  # on average
    counts = [trials, successes, weight * trials, weight * successes]
    totals = np.ascontiguousarray(np.stack(counts, -1), np.float32)
    # By outcome, and then for padding: what a call multiplies the four counts by, and adds to them.
    has_rung = np.append(np.arange(len(Outcome)) != Outcome.UNREACHABLE, False)
    kept, answered = np.where(has_rung, KEPT_WEIGHT, 1), _ONE_HOT[:, Outcome.ANSWERED]
    factors = np.stack([kept**0, kept**0, kept, kept], 1, dtype="f4")
    steps = np.stack([has_rung, answered] * 2, 1, dtype="f4")
    cells = table.arm.T.clip(0) + trials.shape[1] * np.arange(len(trials))
    whole = totals.reshape(-1).view("V16")  # a cell's four counts then move as one
    before = np.empty((*cells.shape, 4), np.float32)
    for own, cell, outcome in zip(before, cells, table.outcome.T, strict=True):
        own[:] = whole.take(cell).view("f4").reshape(-1, 4)
        after = own * factors.take(outcome, axis=0) + steps.take(outcome, axis=0)
        whole[cell] = after.reshape(-1).view("V16")
    return OwnCounts(*before.T.copy()), OwnCounts(*np.moveaxis(totals, -1, 0).copy())


def recent_table(own: Observations) -> tuple[CallTable, np.ndarray, np.ndarray]:
    """These users' recent calls, and the trials and successes of all their other calls.

    Engagement is known only by its counts, less the calls that could not reach the phone.
    """
    (users, columns), arms = own.trials.shape, len(own.arms)
    if own.recent is None:
        return CallTable(*np.full((3, users, RECENT_CALLS), -1)), own.trials, own.successes
    table = own.recent.table(np.arange(users))
    trials = own.trials - table.tally(table.present, columns)
    successes = own.successes - table.tally(table.outcome == Outcome.ANSWERED, columns)
    if columns > arms:
        unreachable = table.tally(table.outcome == Outcome.UNREACHABLE, arms)
        trials[:, arms:] = np.maximum(trials[:, arms:] - unreachable, successes[:, arms:])
    return table, trials, successes


def first_in_period(
    own: Observations, period: Period, calls: int, is_followed: Bool[np.ndarray, " users"]
) -> Sequences:
    """Each followed user's first `calls` in the period. Earlier calls join the counts.

    So do all the calls of a user who is not followed.
    """
    table, trials, successes = recent_table(own)
    whole = Sequences.of(table, trials, successes, period)
    is_older = table.present & ((table.minute < period.start) | ~is_followed[:, None])
    has_rung, columns = table.outcome != Outcome.UNREACHABLE, trials.shape[1]
    places = is_older.sum(axis=1, keepdims=True) + np.arange(calls)

    def kept(field: np.ndarray) -> np.ndarray:
        padded = np.concatenate([field, np.zeros_like(field[:, :calls])], axis=1)
        return padded[np.arange(len(field))[:, None], places]

    trials = trials + table.tally(is_older & has_rung, columns)
    successes = successes + table.tally(is_older & (table.outcome == Outcome.ANSWERED), columns)
    older = trials.astype(np.float32), successes.astype(np.float32)
    return Sequences._make([*jax.tree.map(kept, whole[:-4]), whole.own_at_end, whole.span, *older])


def followed_first(recent: RecentCalls, period: Period) -> Int[np.ndarray, " users"]:
    """The rows in a fixed random order, with those who were called in the period first."""
    sizes = np.diff(recent.starts)
    is_called = sizes > 0
    is_called[is_called] = recent.minute[recent.starts[1:][is_called] - 1] >= period.start
    return np.argsort(np.random.default_rng(0).random(len(sizes)) - is_called)


def merged(earlier: CallTable, calls: CallTable) -> tuple[CallTable, Int[np.ndarray, "users n"]]:
    """Both tables in the order of time, and where `calls` stand. A call in both counts once."""
    rows, arms = np.arange(len(calls.arm))[:, None], max(earlier.arm.max(), calls.arm.max()) + 2
    keys = [((rows << 32) + x.minute) * arms + x.arm for x in (earlier, calls)]
    earlier = CallTable(*np.where(np.isin(*keys), -1, earlier))
    size = earlier.arm.shape[1] + calls.arm.shape[1]
    padding = np.full((3, len(rows), (1 << (size - 1).bit_length()) - size), -1)
    both = CallTable(*np.concatenate([earlier, calls, padding], axis=2))
    order = np.argsort(np.where(both.present, both.minute, np.inf), axis=1, kind="stable")
    places = np.argsort(order, axis=1)[:, earlier.arm.shape[1] : size]
    return CallTable(*(np.take_along_axis(field, order, axis=1) for field in both)), places
