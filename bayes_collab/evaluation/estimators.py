"""Off-policy estimates of a success rate, with intervals that treat users as the units."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from bayes_collab.evaluation.intervals import (
    Floats,
    Interval,
    difference,
    effective_size,
    rate_interval,
)
from bayes_collab.evaluation.replay import Integers, LoggedCalls, Replay

_FEWEST_EFFECTIVE_CALLS = 100
_FEWEST_USERS = 30
_REFUSAL_ERRORS = 3.3  # standard errors: about one false alarm in a thousand
_WIDENING_ERRORS = 2.5  # a false alarm here costs only width
_ROUNDING = 0.002  # of propensities, as exports write them
_SIGNIFICANCE = 5e-4
_ADVICE = "A control group would tell: see `plan --control`"
_UNKNOWN = Interval(*np.full(3, np.nan))


class Ratio(NamedTuple):
    """A ratio of sums over calls, with each user's first-order effect on it."""

    value: float
    influence: Floats

    @classmethod
    def of(cls, user: Integers, numerator: Floats, denominator: Floats) -> "Ratio":
        above, below = np.bincount(user, numerator), np.bincount(user, denominator)
        total = below.sum() or np.nan
        value = above.sum() / total
        return cls(float(value), (above - value * below) / total)

    @property
    def se(self) -> float:
        users = len(self.influence)
        return np.sqrt(users / (users - 1) * (self.influence**2).sum()) if users > 1 else np.nan

    def is_below_one(self) -> bool:
        return self.value < 1 - max(_ROUNDING, _WIDENING_ERRORS * self.se)


class Estimate(NamedTuple):
    """One method's answer. `rate` and `gain` are NaN where the log cannot give one."""

    method: str
    rate: Interval
    logged: float  # the log's own rate, on the same calls
    gain: Interval
    effective_calls: float


class _Sample(NamedTuple):
    """The calls that a method scores. A call's weight is 0 unless the policy chose its arm."""

    user: Integers
    reward: Floats
    weight: Floats

    def mean(self, values: Floats) -> Ratio:
        return Ratio.of(self.user, values, np.ones(len(values)))

    def interval(self, ratio: Ratio, weight: Floats, tail: float) -> Interval:
        users = effective_size(np.bincount(self.user, weight).astype(float))
        return rate_interval(ratio.value, ratio.se, users, tail, effective_size(weight))

    def estimate(self, method: str, ratio: Ratio, tail: float, widen: bool = False) -> Estimate:
        logged = self.mean(self.reward)
        own = self.interval(logged, np.ones(len(self.user)), tail)

        def with_gain(found: Ratio) -> tuple[Interval, Interval]:
            rate = self.interval(found, self.weight, tail)
            return rate, difference(rate, own, self._correlation(found, logged))

        answers = [with_gain(ratio)]
        if widen:  # the arms that the log never tries might always fail, or always succeed
            worst = self.weight * self.reward
            answers += [with_gain(self.mean(values)) for values in (worst, worst + 1 - self.weight)]
        rate, gain = (
            Interval(parts[0].value, np.min(parts, axis=0)[1], np.max(parts, axis=0)[2])
            for parts in zip(*answers, strict=True)
        )
        return Estimate(method, rate, logged.value, gain, effective_size(self.weight))

    def refusal(self, method: str) -> Estimate:
        logged = float(self.reward.mean())
        return Estimate(method, _UNKNOWN, logged, _UNKNOWN, effective_size(self.weight))

    def shortfall(self) -> str:
        """Why these calls are too few for an interval, if they are."""
        if (calls := effective_size(self.weight)) < _FEWEST_EFFECTIVE_CALLS:
            return (
                f"the overlap is too poor: the calls that match the policy are worth about "
                f"{calls:.0f}, and an interval needs {_FEWEST_EFFECTIVE_CALLS}"
            )
        if (users := len(np.unique(self.user[self.weight > 0]))) < _FEWEST_USERS:
            return f"an interval needs {_FEWEST_USERS} users who match, and the log has {users}"
        return ""

    def _correlation(self, one: Ratio, other: Ratio) -> float:
        """Shrunk towards 0 when it rests on a handful of successes or failures."""
        scale = np.linalg.norm(one.influence) * np.linalg.norm(other.influence)
        rarer = min(self.reward.sum(), (1 - self.reward).sum())
        return float(one.influence @ other.influence / scale * rarer / (rarer + 2)) if scale else 0


def estimate(calls: LoggedCalls, choices: Replay, level: float) -> tuple[list[Estimate], list[str]]:
    """Every estimate that applies to this log, and warnings: why one is missing or in doubt."""
    tail, is_known = (1 - level) / 2, ~np.isnan(calls.propensity)
    is_uniform = np.allclose(calls.propensity, 1 / len(calls.counts.arms), rtol=0.01)
    if not is_known.any():
        replayed, warnings = _replayed(calls, choices, tail, is_assumed=not calls.is_complete)
        return [replayed], warnings
    estimates, warnings = _weighted(calls, choices, tail, is_known)
    if calls.is_complete or is_uniform:
        replayed, more = _replayed(calls, choices, tail, is_assumed=False)
        if not calls.is_complete and np.isnan(estimates[0].rate.value):  # it needs overlap too
            replayed = replayed._replace(rate=_UNKNOWN, gain=_UNKNOWN)
        estimates, warnings = [replayed, *estimates], more + warnings
    return estimates, list(dict.fromkeys(warnings))


def _replayed(
    calls: LoggedCalls, choices: Replay, tail: float, is_assumed: bool
) -> tuple[Estimate, list[str]]:
    sample = _Sample(calls.user, calls.reward, (choices.arm == calls.arm).astype(float))
    reason = sample.shortfall()
    if is_assumed and not _looks_random(calls):
        reason = "it has no propensities, and its arms were not chosen uniformly at random"
    if reason:
        return sample.refusal("replay"), [_cannot_answer(reason)]
    ratio = Ratio.of(sample.user, sample.weight * sample.reward, sample.weight)
    caveat = "the log has no propensities, so replay assumes that its arms were chosen at random"
    return sample.estimate("replay", ratio, tail), [caveat] * is_assumed


def _weighted(
    calls: LoggedCalls, choices: Replay, tail: float, rows: NDArray[np.bool_]
) -> tuple[list[Estimate], list[str]]:
    user, reward = np.unique(calls.user[rows], return_inverse=True)[1], calls.reward[rows]
    weight = (choices.arm == calls.arm)[rows] / calls.propensity[rows]
    sample = _Sample(user, reward, weight)
    error = reward - choices.modelled_logged[rows]
    ratios = {
        "ips": sample.mean(weight * reward),
        "self-normalised": Ratio.of(user, weight * reward, weight),
        "doubly robust": sample.mean(choices.modelled_choice[rows] + weight * error),
    }
    warnings = []
    if not rows.all():
        warnings.append(f"{(~rows).sum():,} calls have no propensity, and were not weighted")

    # These are the shares of the policy's choices, and of all arms, that the log could have tried.
    overlap = sample.mean(weight)
    support = sample.mean(1 / (calls.propensity[rows] * len(calls.counts.arms)))
    reason = sample.shortfall()
    if not reason and abs(overlap.value - 1) > max(0.02, _REFUSAL_ERRORS * overlap.se):
        reason = (
            f"the overlap is too poor: the weights average {overlap.value:.2f}, not 1, so the "
            "policy picks arms that the log had no chance of trying, or the propensities are wrong"
        )
    if reason:
        return [sample.refusal(method) for method in ratios], [*warnings, _cannot_answer(reason)]
    if widen := overlap.is_below_one() or support.is_below_one():
        warnings.append(
            "the log had no chance of trying some arms, so the intervals allow for any outcome "
            f"there. {_ADVICE}"
        )
    return [sample.estimate(name, ratio, tail, widen) for name, ratio in ratios.items()], warnings


def _cannot_answer(reason: str) -> str:
    return f"the log cannot answer, because {reason}. {_ADVICE}"


def _looks_random(calls: LoggedCalls) -> bool:
    """Whether arms are even for each user and overall, and repeat by chance after any outcome."""
    trials = calls.counts.trials
    if _is_uneven(trials) or _is_uneven(trials.sum(axis=0, keepdims=True)):
        return False
    order = np.argsort(calls.user, kind="stable")
    follows, repeats = np.diff(calls.user[order]) == 0, np.diff(calls.arm[order]) == 0
    after = (repeats[follows & (calls.reward[order][:-1] == outcome)] for outcome in (0, 1))
    return all(
        stats.binomtest(same.sum(), len(same), 1 / trials.shape[1]).pvalue > _SIGNIFICANCE
        for same in after
        if len(same)
    )


def _is_uneven(trials: Integers) -> bool:
    """Pearson's test of equal shares in each row, with exact moments since rows hold few calls."""
    calls, arms = trials.sum(axis=1), trials.shape[1]
    even = calls[:, None] / arms
    mean, variance = len(calls) * (arms - 1), (2 * (arms - 1) * (1 - 1 / calls)).sum()
    if not variance:
        return False
    statistic = ((trials - even) ** 2 / even).sum()
    chance = stats.gamma.sf(statistic, mean**2 / variance, scale=variance / mean)
    return bool(chance < _SIGNIFICANCE)
