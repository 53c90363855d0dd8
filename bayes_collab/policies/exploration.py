"""From a posterior to the scores by which users choose their arms."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import comb
from operator import mul

import numpy as np
from jaxtyping import Float

from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.models.rates import Belief, spaced
from bayes_collab.planning.request import Request

DIRECTED = "directed"

PerArm = Float[np.ndarray, " arms"]
PerCell = Float[np.ndarray, "users arms"]
Candidates = Float[np.ndarray, "candidates users arms"]

# These were tuned on the benchmark problems' seeds of 100 and above.
_SHARED_WEIGHT = 0.5
_KNOWLEDGE_WEIGHT = 4.5
_LOOKAHEAD_CALLS = 3

_OWN_SDS = 3  # the widest margin for a user, in sds of their own rate
_FLOOR_CANDIDATES = 16
_SAMPLED_USERS = 1024
_TINY = 1e-9


@dataclass(frozen=True)
class ExplorationRule:
    """Scores the users of one plan. `exploration` is as in `ThompsonSampling`."""

    exploration: float | str
    fit: Fit
    request: Request

    def scores(self, belief: Belief, count: int, rng: np.random.Generator) -> Candidates:
        """Up to `count` equally likely candidates. A user plays the best arm of one of them."""
        columns = self.fit.columns
        mean = belief.mean[:, columns]
        if self.exploration == DIRECTED:
            return directed_scores(belief, columns, self._margins, count, rng)
        if self.exploration == 0:
            return mean[None]
        return mean + np.float32(self.exploration) * (belief.draws(count, rng)[..., columns] - mean)

    @cached_property
    def _margins(self) -> PerArm:
        """How far each arm's upper bound lies above its mean, or 0 if the data have settled it.

        An arm is settled once its bound is below the population mean of the best arm that users
        may take. To ask that of each user's own rates instead leaves nearly every arm open for
        someone, which costs regret where users differ.
        """
        means, allowed = self.fit.arm_means.mean(axis=0), self.request.allowed
        if allowed is None:
            allowed = np.ones((1, len(means)), bool)
        allowed = allowed[spaced(len(allowed), _SAMPLED_USERS)]
        best = np.where(allowed, means, 0).max(axis=1, keepdims=True)
        margins = upper_margins(self.fit.arm_means, self.fit.worth)
        return np.where((means + margins - best).sum(axis=0, where=allowed) > 0, margins, 0)


def upper_margins(arm_means: Float[np.ndarray, "draws arms"], users: float) -> PerArm:
    """How much better than its posterior mean each arm's population mean could plausibly be.

    The margin is sqrt(2 log(1 + users / calls)) posterior sds, where `calls` is what the posterior
    is worth in calls. So it is wide while one round could teach far more than is known, and
    narrower in a small programme, which has fewer users to repay a long search.
    """
    mean, variance = arm_means.mean(axis=0), arm_means.var(axis=0)
    users_per_call = users * variance / np.maximum(mean * (1 - mean), _TINY)
    return np.sqrt(2 * variance * np.log1p(users_per_call))


def directed_scores(
    belief: Belief, columns: slice, margins: PerArm, count: int, rng: np.random.Generator
) -> Candidates:
    """Partial Thompson sampling, a knowledge gradient, and a floor under the arms with a margin."""
    mean, covariance = belief.mean[:, columns], belief.covariance()[:, columns, columns]
    bonus = _KNOWLEDGE_WEIGHT * knowledge_gradient(mean, covariance)
    scores = _SHARED_WEIGHT * belief.conditional_means(count, rng)[..., columns]
    scores += (1 - _SHARED_WEIGHT) * mean + bonus
    if margins.any():
        if len(scores) < _FLOOR_CANDIDATES:  # or an arm's floor would reach only a few users
            scores = np.tile(scores, (-(-_FLOOR_CANDIDATES // len(scores)), 1, 1))
        # A user's own calls can settle an arm for them before it is settled for the population.
        own_sd = np.sqrt(np.maximum(np.einsum("uaa->ua", covariance), 0))
        bound = mean + np.minimum(margins, _OWN_SDS * own_sd)
        # The leading arms have the largest bonuses, which would otherwise cancel the margin.
        bound += bonus.max(axis=1, keepdims=True)
        _raise_at_random(scores, bound, np.flatnonzero(margins), rng)
    return scores


def _raise_at_random(
    scores: Candidates, bound: PerCell, arms: np.ndarray, rng: np.random.Generator
) -> None:
    """Raise each of `arms` to its bound in an even share of the candidates, at most half in all."""
    picks = rng.integers(max(scores.shape[2], 2 * len(arms)), size=scores.shape[:2])
    candidate, user = np.nonzero(picks < len(arms))
    arm = arms[picks[candidate, user]]
    scores[candidate, user, arm] = np.maximum(scores[candidate, user, arm], bound[user, arm])


def knowledge_gradient(mean: PerCell, covariance: Float[np.ndarray, "users arms arms"]) -> PerCell:
    """How much a user's best mean should rise after a few more calls on each arm.

    One yes/no outcome seldom changes which arm is best, so a one-call lookahead would undervalue
    every arm. The called arm's rate is taken to be Beta, and the others' means to move linearly
    with it. Normal outcomes would miss that, near a rate of 1, only a failure says much.
    """
    # Users come last, so that each operation runs along a long contiguous axis.
    means, calls = np.ascontiguousarray(mean.T), _LOOKAHEAD_CALLS
    variance = np.maximum(means * (1 - means), _TINY)  # of one outcome
    correlation = np.clip(np.einsum("uaa->au", covariance) / variance, _TINY, 1 - 1e-6)  # of two
    scale, expected = 1 / (variance * (1 + (calls - 1) * correlation)), calls * means
    # The best mean of any arm, by the number of successes and the arm that was called.
    bests = np.full((calls + 1, *means.shape), -np.inf, means.dtype)
    for other, covariances in zip(means, covariance.T, strict=True):
        shift = covariances * scale
        moved = other - expected * shift
        for best in bests:
            np.maximum(best, moved, out=best)
            moved += shift
    best = sum(x * y for x, y in zip(_beta_binomial(calls, means, correlation), bests, strict=True))
    return (best - means.max(axis=0)).T


def _beta_binomial(calls: int, mean: np.ndarray, correlation: np.ndarray) -> list[np.ndarray]:
    """The chance of each number of successes.

    It goes by the correlation of two outcomes, since a known rate has no finite Beta parameters.
    """
    step = correlation / (1 - correlation)

    def rising(start: np.ndarray) -> list[np.ndarray]:
        factors = (start + done * step for done in range(calls))
        return list(accumulate(factors, mul, initial=np.ones((), mean.dtype)))

    hits, misses, both = map(rising, (mean, 1 - mean, np.ones((), mean.dtype)))
    return [comb(calls, n) * hits[n] * misses[calls - n] / both[-1] for n in range(calls + 1)]
