"""Calibration: of the held-out calls given a 30% chance, were 30% answered?"""

import numpy as np
import pandas as pd
from scipy import stats

from bayes_collab.data.counts import Counts
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import encoded
from bayes_collab.errors import InputError, require_whole
from bayes_collab.inference.checks.samples import gate_caveat, require_posterior
from bayes_collab.inference.findings import Check
from bayes_collab.inference.posterior.queries import Posterior
from bayes_collab.models.distributions import inside

_ALPHA = 0.01  # over all bins together
_SMALLEST_GAP = 0.01  # with millions of calls, a gap too small to matter is significant


def calibration(posterior: Posterior, held_out: pd.DataFrame | Counts, *, bins: int = 10) -> Check:
    """Compare the posterior's means with calls that the fit never saw.

    The calls are sorted by predicted chance into at most `bins` groups of about equal size, each a
    row of `table`. One fails when its gap is over one point and more than chance explains. `detail`
    has the Brier score and log loss a call, beside those of the fitted log's own rate per arm.
    """
    require_posterior(posterior)
    require_whole("bins", bins, 1, 100)
    fit = posterior.fit
    counts = Observations.of(Counts.of(held_out, fit.arms), fit.settings.goal).goal_counts
    users, arms = np.nonzero(counts.trials)
    if not len(users):
        raise InputError("the held-out log has no calls to check")
    is_in_order = fit.observations.ordered and fit.settings.goal == "pickup"
    if is_in_order and isinstance(held_out, pd.DataFrame):  # chances depend on the earlier calls
        chances, users = posterior.predict(held_out).to_numpy(), pd.factorize(held_out["user"])[0]
        arms, wins = encoded(held_out, fit.arms)[0], held_out["reward"].to_numpy()
        calls = np.ones(len(wins), np.int64)
    else:
        chances = posterior.mean(users=counts.users).to_numpy()[users, arms]
        calls, wins = counts.trials[users, arms], counts.successes[users, arms]
    cells = pd.DataFrame(
        {"user": users, "chance": inside(chances), "calls": calls, "successes": wins}
    ).astype({"calls": np.int64, "successes": np.int64})
    fitted = fit.goal_counts
    table = _binned(cells, bins, int(fitted.for_users(fit.fitted_users).trials.sum()))
    arm_rates = (fitted.successes.sum(axis=0) + 1) / (fitted.trials.sum(axis=0) + 2)
    scores = {
        "model": _scores(cells, cells["chance"]),
        "arm rates": _scores(cells, arm_rates[arms]),
    }
    reasons = tuple(
        f"Of the calls given a chance of about {row.predicted:.0%}, {row.observed:.0%} succeeded."
        for row in table[~table["passed"]].itertuples()
    )
    note = (
        f"On {cells['calls'].sum():,} held-out calls the Brier score is "
        f"{scores['model']['brier']:.4f}, against {scores['arm rates']['brier']:.4f} for each "
        "arm's overall rate. Lower is better."
    )
    return Check(
        name="Calibration on held-out calls",
        passed=not reasons,
        reasons=reasons,
        notes=(note, *gate_caveat(posterior)),
        table=table,
        detail=pd.DataFrame(scores).T,
    )


def _binned(cells: pd.DataFrame, bins: int, fitted_calls: int) -> pd.DataFrame:
    chance, calls = cells["chance"], cells["calls"]
    edges = np.quantile(chance, np.arange(1, bins) / bins, weights=calls, method="inverted_cdf")
    parts = cells.assign(
        bin=np.searchsorted(edges, chance),
        expected=calls * chance,
        variance=calls * chance * (1 - chance),
    )
    by_user = parts.groupby(["bin", "user"])[["calls", "successes", "expected", "variance"]].sum()
    totals = by_user.groupby("bin").sum()
    gap = (totals["successes"] - totals["expected"]) / totals["calls"]
    # A user's calls share that user's error, so the standard errors are clustered by user.
    residuals = by_user["successes"] - by_user["expected"] - by_user["calls"].mul(gap, level="bin")
    variance = np.maximum((residuals**2).groupby("bin").sum(), totals["variance"])
    # All users share the error of the fit itself, which is that of the calls it was fitted on.
    variance *= 1 + (calls.sum() / fitted_calls if fitted_calls else 0)
    se = np.sqrt(variance) / totals["calls"]
    limit = np.maximum(stats.norm.isf(_ALPHA / 2 / len(totals)) * se, _SMALLEST_GAP)
    table = pd.DataFrame(
        {
            "calls": totals["calls"],
            "predicted": totals["expected"] / totals["calls"],
            "observed": totals["successes"] / totals["calls"],
            "se": se,
            "passed": gap.abs() <= limit,
        }
    )
    return table.reset_index(drop=True).rename_axis("bin")


def _scores(cells: pd.DataFrame, chance: np.ndarray | pd.Series) -> dict[str, float]:
    hits, misses = cells["successes"], cells["calls"] - cells["successes"]
    return {
        "brier": (hits * (1 - chance) ** 2 + misses * chance**2).sum() / cells["calls"].sum(),
        "log_loss": -(hits * np.log(chance) + misses * np.log1p(-chance)).sum()
        / cells["calls"].sum(),
    }
