"""Checks of a prior: what it implies before there are data, and whether the data contradict it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import Id, as_distinct_ids
from bayes_collab.errors import InputError, require_whole
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.checks.samples import checked_counts, gate_caveat, require_posterior
from bayes_collab.inference.findings import Check
from bayes_collab.inference.fitting import fit
from bayes_collab.inference.posterior import export
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.models.tracing import NumPyroModel

RARELY = 0.1
_USERS = 100
_ALPHA = 0.05  # for each kind of quantity, over all arms together
_CELLS, _PRIOR_DRAWS, _POSTERIOR_DRAWS, _BATCH = 3000, 2000, 400, 200
_LEAST_LEARNT = 0.2  # of the prior's variance; below this the shift is mostly Monte Carlo error


def sample_prior(
    arms: int | Iterable[Id],
    *,
    model: NumPyroModel | None = None,
    users: int | Iterable[Id] | None = None,
    covariates: pd.DataFrame | None = None,
    seed: int = 0,
) -> Posterior:
    """What a model believes before any call, as a `Posterior` with all of its queries.

    `arms` and `users` are ids, or how many there are. The users are by default those of
    `covariates`, or else 100. The other arguments are as in `fit`.
    """
    if users is None:
        users = covariates.index if isinstance(covariates, pd.DataFrame) else _USERS
    return fit(no_calls(users, arms), model=model, covariates=covariates, seed=seed)


def prior_predictive(
    arms: int | Iterable[Id],
    *,
    model: NumPyroModel | None = None,
    users: int | Iterable[Id] | None = None,
    covariates: pd.DataFrame | None = None,
    calls: int = 4,
    seed: int = 0,
) -> arviz_bridge.Container:
    """Simulate logs in which each user gets so many `calls` in each arm, for ArviZ's plots.

    The other arguments are as in `sample_prior`. It returns ArviZ's container, with the groups
    `prior`, `prior_predictive` and `constant_data`.
    """
    require_whole("calls", calls, 1, 10**6)
    prior = sample_prior(arms, model=model, users=users, covariates=covariates, seed=seed).fit
    design = replace(prior.goal_counts, trials=prior.goal_counts.trials + calls)
    return arviz_bridge.container(export.prior_only(prior, design, seeded(seed)))


def prior_conflict(posterior: Posterior, *, seed: int = 0) -> Check:
    """Ask whether the calls moved the fit further than its prior thought plausible.

    The quantities are those that statements speak of: each arm's mean rate, how much users differ
    in their liking for each arm, and the share of users who almost never answer. Each has a row of
    `table`, with its `prior` mean and 90% interval, its `posterior` mean and a two-sided `p_value`.
    `detail` holds the posterior draws.
    """
    require_posterior(posterior)
    fitted, rng = posterior.fit, seeded(seed)
    counts, notes = checked_counts([posterior], _CELLS, rng)
    before = _quantities(fitted.prior, counts.users, _PRIOR_DRAWS, rng)
    after = _quantities(fitted, counts.users, _POSTERIOR_DRAWS, rng)
    names = [
        f"share of users with a rate under {RARELY:.0%}",
        *(f"mean rate in arm {arm}" for arm in counts.arms),
        *(f"spread of users' liking for arm {arm}" for arm in counts.arms),
    ]
    low, high = np.quantile(before, [0.05, 0.95], axis=0)
    table = pd.DataFrame(
        {"prior": before.mean(axis=0), "low": low, "high": high, "posterior": after.mean(axis=0)},
        pd.Index(names, name="quantity"),
    ).assign(p_value=list(map(_p_value, before.T, after.T)))
    limits = np.r_[_ALPHA, np.full(len(table) - 1, max(_ALPHA / (len(table) - 1), 2 / len(before)))]
    table["passed"] = ~(table["p_value"] < limits)
    reasons = tuple(
        f"The prior put the {row.Index} at about {row.prior:.1%} ({row.low:.1%} to "
        f"{row.high:.1%}), but the calls moved it to {row.posterior:.1%}."
        for row in table[~table["passed"]].itertuples()
    )
    return Check(
        name="Prior against the calls",
        passed=not reasons,
        reasons=reasons,
        notes=notes + gate_caveat(posterior),
        table=table,
        detail=pd.DataFrame(after, columns=names),
    )


def no_calls(users: int | Iterable[Id], arms: int | Iterable[Id]) -> Counts:
    """Each argument is a list of ids, or how many there are."""
    return Counts.empty(_ids(arms, "arm")).for_users(_ids(users, "user"))


def _ids(given: int | Iterable[Id], role: str) -> pd.Index:
    if not isinstance(given, Iterable):
        require_whole(f"{role}s", given, 1)
        return pd.RangeIndex(given, name=role)
    if not len(ids := as_distinct_ids(given, role)):
        raise InputError(f"there must be at least one {role}")
    return ids


def _quantities(
    source: Fit, users: pd.Index, count: int, rng: np.random.Generator
) -> Float[np.ndarray, "draws quantities"]:
    draws, parts = source.rates.spread(count), []
    for start in range(0, len(draws), _BATCH):
        theta = source.theta(users, draws[start : start + _BATCH], rng).astype(float)
        overall = theta.mean(axis=2, keepdims=True)
        rare, liking = (overall < RARELY).mean(axis=1), (theta - overall).std(axis=1)
        parts.append(np.hstack([rare, theta.mean(axis=1), liking]))
    return np.concatenate(parts)


def _p_value(prior: Float[np.ndarray, " draws"], posterior: Float[np.ndarray, " others"]) -> float:
    """Box's prior predictive test, on a scale where the prior is a standard normal.

    If the prior is right, the posterior mean varies over logs by what the posterior has lost of
    the prior's variance. Unlike a replay of the calls, this holds however they were chosen.
    """
    ordered = np.sort(prior)
    ranks = sum(np.searchsorted(ordered, posterior, side) for side in ("left", "right"))
    scores = stats.norm.ppf((ranks + 1) / (2 * len(prior) + 2))
    return float(
        2 * stats.norm.sf(abs(scores.mean()) / max(1 - scores.var(), _LEAST_LEARNT) ** 0.5)
    )
