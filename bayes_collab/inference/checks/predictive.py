"""Posterior predictive checks: could this fit have produced a log like the real one?"""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import stats

from bayes_collab.errors import require_whole
from bayes_collab.inference.checks.samples import (
    MAX_CELLS,
    against_replays,
    checked_counts,
    gate_caveat,
    require_posterior,
)
from bayes_collab.inference.checks.sequences import ARM_RATE, sequence_check
from bayes_collab.inference.findings import Check
from bayes_collab.inference.posterior.fit import seeded
from bayes_collab.inference.posterior.queries import Posterior

Table = Int[np.ndarray, "users arms"]

_FLAGGED = 0.01  # two-sided
_BATCH = 64  # draws
_FEWEST_USERS = 20  # for the score tests, which rest on the central limit theorem
_LEAST_DISPERSION = 1.02  # with many users, an excess too small to matter is significant
TOO_NARROW = "The intervals are too narrow"
DISPERSIONS = ("scatter of cells", "scatter of users", "scatter of both")
RATE_EDGES = np.linspace(0, 1, 11)

# Each statistic, with what it means when the log has less of it than the fit expects, and more.
MEANINGS = {
    "spread of users' rates": (
        "Users are more alike than the model expects",
        "Users differ more than the model expects",
    ),
    "users with no success": (
        "Fewer users never succeed than the model expects",
        "More users never succeed than the model expects",
    ),
    "spread within users": (
        "Users' arms are more alike than the model expects",
        "Users have stronger arm preferences of their own than the model expects",
    ),
    "shared patterns": (
        "Users' preferences follow common patterns less than the model expects",
        "Users' preferences follow common patterns more than the model expects",
    ),
}


def predictive_check(
    posterior: Posterior, *, draws: int = 500, max_cells: int = MAX_CELLS, seed: int = 0
) -> Check:
    """Ask whether the fit could have produced the log.

    The log's calls are replayed under so many posterior `draws`, and each arm's rate and four
    statistics of how users differ are compared with the real ones. Three more rows test for
    variation that the model leaves out, which makes its intervals too narrow. A model of calls in
    order gets `sequence_check` instead. Beyond `max_cells` users x arms, users are sampled.

    A row of `table` fails when its two-sided `p_value` is under 0.01, and `low` and `high` hold 90%
    of what the model expects. `detail` is the histogram of users' own rates, in the same terms.
    """
    require_posterior(posterior)
    require_whole("draws", draws, 250, 100_000)  # with fewer, no p-value could be under 0.01
    fit, rng = posterior.fit, seeded(seed)
    if fit.observations.ordered:
        return sequence_check(posterior, seed=seed)
    counts, notes = checked_counts([posterior], max_cells, rng)
    is_called = counts.trials.any(axis=0)
    trials, successes = counts.trials[:, is_called], counts.successes[:, is_called]
    used = np.resize(fit.rates.spread(draws), max(draws, fit.shape[0]))
    replays, squares = [], np.zeros((2, len(DISPERSIONS), len(trials)))
    for start in range(0, len(used), _BATCH):
        theta = fit.theta(counts.users, used[start : start + _BATCH], rng)[..., is_called]
        theta = theta.clip(0, 1)
        replays += [_statistics(trials, rng.binomial(trials, each)) for each in theta]
        squares += _squared_residuals(trials, successes, theta) / len(used)

    whole = against_replays(_statistics(trials, successes), np.array(replays))
    names = [*MEANINGS, *(f"{ARM_RATE}{arm}" for arm in counts.arms[is_called])]
    table = whole[: len(names)].set_axis(names).assign(passed=lambda x: x["p_value"] >= _FLAGGED)
    reasons, dispersion = _reasons(table), _dispersion(*squares)
    if not dispersion["passed"].all():
        ratio = dispersion["observed"][~dispersion["passed"]].max()
        reasons += (
            f"{TOO_NARROW}: users' rates vary in ways that the model leaves out (the calls "
            f"scatter {ratio:.2f} times as much as it allows).",
        )
    bins = pd.IntervalIndex.from_breaks(RATE_EDGES.round(1), closed="left", name="rate")
    return Check(
        name="Posterior predictive check",
        passed=not reasons,
        reasons=reasons,
        notes=notes + gate_caveat(posterior),
        table=pd.concat([table, dispersion]).rename_axis("statistic"),
        detail=whole[len(names) :].set_axis(bins).drop(columns="p_value"),
    )


def _squared_residuals(
    trials: Table, successes: Table, theta: Float[np.ndarray, "draws users arms"]
) -> Float[np.ndarray, "2 dispersions users"]:
    """The squared residuals of `DISPERSIONS`, then their variances, each summed over the draws."""
    residuals = successes - trials * theta
    cells, users = (residuals**2).sum(axis=(0, 2)), (residuals.sum(axis=2) ** 2).sum(axis=0)
    variance = (trials * theta * (1 - theta)).sum(axis=(0, 2))
    return np.array([[cells, users, (cells + users) / 2], [variance] * 3])


def _dispersion(
    squares: Float[np.ndarray, "dispersions users"],
    variances: Float[np.ndarray, "dispersions users"],
) -> pd.DataFrame:
    """Score tests for a random effect that the model lacks, on the logit scale.

    Under a sound model a squared residual less its variance has mean zero, however the calls were
    chosen, and so has its posterior mean. Replays would add their own noise and hide a misfit.
    Users are the independent units. Their scores are skewed, which Hall's transformation removes.
    """
    scores, users = squares - variances, squares.shape[1]
    with np.errstate(all="ignore"):
        sd = scores.std(axis=1)
        t = scores.mean(axis=1) / sd
        skew = (((scores - scores.mean(axis=1, keepdims=True)) / sd[:, None]) ** 3).mean(axis=1)
        z = users**0.5 * (t + skew * t**2 / 3 + skew**2 * t**3 / 27 + skew / (6 * users))
        ratio, se = squares.sum(axis=1) / variances.sum(axis=1), sd / variances.mean(axis=1)
    p_value = 2 * stats.t.sf(np.abs(z), users - 1) if users >= _FEWEST_USERS else np.nan
    reach = stats.norm.isf(0.05) * se / users**0.5
    columns = {
        "observed": ratio,
        "expected": 1.0,
        "low": np.maximum(1 - reach, 0),
        "high": 1 + reach,
    }
    table = pd.DataFrame(columns | {"p_value": p_value}, list(DISPERSIONS))
    return table.assign(passed=~((table["p_value"] < _FLAGGED) & (ratio > _LEAST_DISPERSION)))


def _statistics(trials: Table, successes: Table) -> np.ndarray:
    """Those of `MEANINGS`, each arm's rate, and the histogram of users' rates."""
    calls, hits = trials.sum(axis=1), successes.sum(axis=1)
    rates, arm_rates = hits / calls, successes.sum(axis=0) / trials.sum(axis=0)
    # What is left of a cell once its arm's rate and its user's overall level are taken off.
    excess = successes - trials * arm_rates
    excess -= trials * (excess.sum(axis=1) / calls)[:, None]
    scaled = excess / np.sqrt(np.maximum(trials, 1))
    products = scaled.T @ scaled
    total = products.trace()
    # 1 if one contrast between arms explains all of that, and near 0 if none stands out.
    patterns = (products**2).sum() / total**2 if total > 1e-12 else 0.0
    overall = [rates.std(), (hits == 0).mean(), np.sqrt(total / calls.sum()), patterns]
    bins = np.minimum(hits * (len(RATE_EDGES) - 1) // calls, len(RATE_EDGES) - 2)
    histogram = np.bincount(bins, minlength=len(RATE_EDGES) - 1) / len(rates)
    return np.concatenate([overall, arm_rates, histogram]).round(9)  # so that ties are ties


def _reasons(table: pd.DataFrame) -> tuple[str, ...]:
    def reason(name: str, row: pd.Series) -> str:
        sides = (f"The {name} is {side} than the model expects" for side in ("lower", "higher"))
        meaning = (MEANINGS.get(name) or tuple(sides))[int(row["observed"] > row["expected"])]
        return f"{meaning} ({row['observed']:.3f} against {row['expected']:.3f})."

    return tuple(reason(str(name), row) for name, row in table[~table["passed"]].iterrows())
