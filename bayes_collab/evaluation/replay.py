"""Walking a policy through a log, so that each row is planned from earlier rows alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.data.arrays import earlier_equals
from bayes_collab.data.counts import Counts, factorized
from bayes_collab.data.ids import positions
from bayes_collab.errors import InputError
from bayes_collab.evaluation.intervals import Floats
from bayes_collab.evaluation.loop import Arguments, chosen_arms
from bayes_collab.policies.completion import arm_means

Integers = NDArray[np.integer]

_PRIOR_CALLS = 5


@dataclass(frozen=True, eq=False)
class LoggedCalls:
    """A validated log, oldest first, with each row's user, arm and period as numbers."""

    log: pd.DataFrame
    counts: Counts
    user: Integers
    arm: Integers
    reward: Floats
    propensity: Floats  # NaN where unknown
    period: Integers
    is_complete: bool  # every user's rows come in sweeps that try each arm once

    @classmethod
    def of(cls, log: pd.DataFrame, periods: int) -> "LoggedCalls":
        counts = Counts.of(log)
        if not len(log):
            raise InputError("the log has no calls to evaluate a policy on")
        propensity, times = _propensities(log), _time_ranks(log)
        order = np.arange(len(log)) if times is None else np.argsort(times, kind="stable")
        user = factorized(log["user"], "user")[0][order]
        codes, seen = factorized(log["arm"], "arm")
        arm, arms = positions(counts.arms, seen, "arm")[codes][order], len(counts.arms)

        when = earlier_equals(user)
        sweep = earlier_equals(user * arms + arm)
        is_complete = not (counts.trials.sum(axis=1) % arms).any() and (when // arms == sweep).all()
        if times is None:
            when = sweep if is_complete else when
        elif is_complete:  # a sweep is never split, or its first rows would betray its last
            when = pd.Series(times[order]).groupby([user, sweep]).transform("min").to_numpy()
        else:
            when = times[order]
        log = log.iloc[order]
        reward, period = log["reward"].to_numpy(float), _periods(when, periods)
        return cls(log, counts, user, arm, reward, propensity[order], period, bool(is_complete))


class Replay:
    """A log as an environment, whose rounds are its periods.

    The policy learns a period's rows, or only those that it chose. For each row, this keeps the
    policy's `arm`, and a reward model's estimates for that arm and for the logged one.
    """

    def __init__(self, calls: LoggedCalls, own_calls_only: bool) -> None:
        self._calls, self._own_calls_only = calls, own_calls_only
        self._trials, self._successes = map(np.zeros_like, calls.counts.tables[:2])
        self.arm = np.empty(len(calls.log), np.int64)
        self.modelled_choice, self.modelled_logged = np.empty((2, len(calls.log)))

    def request(self, now: int) -> Arguments:
        calls = self._calls
        return {"users": calls.counts.users[np.unique(calls.user[calls.period == now])]}

    def respond(self, now: int, request: Arguments, plan: pd.DataFrame) -> pd.DataFrame:
        calls = self._calls
        rows = np.flatnonzero(calls.period == now)
        user, logged = calls.user[rows], calls.arm[rows]
        place = np.unique(user, return_inverse=True)[1]
        chosen = self.arm[rows] = chosen_arms(request, plan, calls.counts.arms)[place, 0]

        rates = _modelled_rates(self._trials, self._successes)
        self.modelled_choice[rows] = rates[user, chosen]
        self.modelled_logged[rows] = rates[user, logged]
        np.add.at(self._trials, (user, logged), 1)
        np.add.at(self._successes, (user, logged), calls.reward[rows].astype(np.int32))
        return calls.log.iloc[rows[chosen == logged] if self._own_calls_only else rows]


def _modelled_rates(trials: Integers, successes: Integers) -> Floats:
    """Each cell's rate, shrunk towards the arm's mean plus the user's usual lead on it."""
    if not trials.any():  # a guess would only add noise, and report successes that never were
        return np.zeros(trials.shape)
    means = arm_means(trials, successes)
    lead = (successes - trials * means).sum(axis=1) / (trials.sum(axis=1) + _PRIOR_CALLS)
    prior = np.clip(means + lead[:, None], 0, 1)
    return (successes + _PRIOR_CALLS * prior) / (trials + _PRIOR_CALLS)


def _periods(when: Integers, most: int) -> Integers:
    """At most `most` periods that never split a moment. Early ones are short: more is learnt."""
    _, moment, sizes = np.unique(when, return_inverse=True, return_counts=True)
    if len(sizes) <= most:
        return moment
    steps = np.arange(1, most)
    wanted = np.searchsorted(sizes.cumsum(), len(when) * (steps / most) ** 2, side="right")
    starts = steps + np.maximum.accumulate(np.clip(wanted - steps, 0, len(sizes) - most))
    return np.searchsorted(starts, moment, side="right")


def _time_ranks(log: pd.DataFrame) -> Integers | None:
    if "time" not in log or log["time"].isna().any():
        return None
    if log["time"].dtype.kind not in "Miuf":
        raise InputError("the log's time column must hold datetimes or numbers, as from read_log")
    return pd.factorize(log["time"], sort=True)[0]


def _propensities(log: pd.DataFrame) -> Floats:
    if "propensity" not in log:
        return np.full(len(log), np.nan)
    given = log["propensity"]
    values = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
    if (is_bad := given.notna().to_numpy() & ~((values > 0) & (values <= 1))).any():
        row = int(is_bad.argmax())
        raise InputError(
            "a propensity must be above 0 and at most 1, or empty, "
            f"but row {row + 1} has {given.iloc[row : row + 1].tolist()[0]!r}"
        )
    return values
