"""The weights' normal prior, made to hold what is believed about calls that a programme can see."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag
from scipy.special import logit, ndtri

from bayes_collab.data.ordered import DAY, Outcome
from bayes_collab.models.calls.people import People
from bayes_collab.models.calls.summary import F32, Result
from bayes_collab.models.calls.terms import FORMULA
from bayes_collab.models.calls.weights import ANSWER, UNREACHABLE, Regressions, Vector

_SURE = 0.9
# A newcomer's calls, in the average slot: the site, and the minutes since a first call rang out.
SITUATIONS = {
    "first_call": (ANSWER, None),
    "retry_after_an_hour": (ANSWER, 60),
    "retry_next_day": (ANSWER, DAY),
    "unreachable_share": (UNREACHABLE, None),
}


class Normal(NamedTuple):
    mean: Vector
    covariance: Float[np.ndarray, "weights weights"]


def normal_prior(
    shape: Regressions,
    site: str,
    arm_logit: np.ndarray,
    arm_logit_sd: np.ndarray,
    mu_sd: float,
    beliefs: Mapping[str, tuple[float, float]],
) -> Normal:
    (mean, sd), arms = shape.prior(site), slice(shape.arms)
    is_given = np.broadcast_to(~np.isnan(arm_logit) & (site == ANSWER), shape.arms)
    mean[arms], sd[arms] = np.where(
        is_given, [arm_logit + 0 * sd[arms], arm_logit_sd + 0 * sd[arms]], [mean[arms], sd[arms]]
    )
    covariance = np.diag(sd**2)
    covariance[arms, arms] += mu_sd**2 * np.outer(~is_given, ~is_given)
    stated = {name: x for name, x in situations(shape, site).items() if name in beliefs}
    if not stated:
        return Normal(mean, covariance)
    # The stated log odds get the stated margins, and the weights follow them as they did before.
    # The slots keep their own prior, unless a statement is about nothing else.
    kept = shape.arms * (site == ANSWER)
    low, high = logit([beliefs[name] for name in stated]).T
    rows = np.vstack([np.eye(kept, len(mean)), *stated.values()])
    wanted = np.append(mean[:kept], (low + high) / 2)
    spread = ((high - low) / 2 / ndtri((1 + _SURE) / 2)) ** 2
    before, after = rows @ covariance @ rows.T, block_diag(covariance[:kept, :kept], *spread)
    gain = np.linalg.solve(before, rows @ covariance).T
    return Normal(
        mean + gain @ (wanted - rows @ mean), covariance + gain @ (after - before) @ gain.T
    )


@lru_cache(64)
def situations(shape: Regressions, site: str) -> dict[str, Vector]:
    """The predictors of those `SITUATIONS` that are about this site."""
    found, arms = {}, np.arange(shape.arms)
    zeros = np.zeros(shape.arms, int)
    for name, gap in ((name, gap) for name, (own, gap) in SITUATIONS.items() if own == site):
        if gap is not None and not shape.history:
            continue
        blank = shape.blank_record(shape.arms)
        people = People.of(blank, np.zeros((shape.traits, shape.arms), F32)).with_mornings()
        if gap is not None:
            miss = Outcome.RANG_OUT if UNREACHABLE in shape.sites else Outcome.MISSED
            people.call(arms, Result.of(zeros + miss))
            people.wait(zeros + gap)
        assert people.morning is not None
        when = np.zeros((7, 1), F32), people.covariates, np.zeros(1, F32)
        terms = shape.terms(people.morning, people.today, arms[:, None], *when)
        found[name] = shape.predictors(site, terms).mean(axis=(1, 2))
        found[name][dict(shape.places(site)).get(FORMULA, slice(0))] = 0  # which is its average
    return found
