"""PSIS-LOO over user x arm cells, and the comparison of fits by it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayes_collab.data.counts import Counts
from bayes_collab.data.ids import located
from bayes_collab.errors import InputError, notify
from bayes_collab.inference import arviz_bridge
from bayes_collab.inference.checks.samples import (
    MAX_CELLS,
    checked_counts,
    gate_caveat,
    require_posterior,
)
from bayes_collab.inference.findings import Check, as_html
from bayes_collab.inference.posterior.fit import Fit, seeded
from bayes_collab.inference.posterior.queries import Posterior

Name = TypeVar("Name", bound=Hashable)

_DRAWS, _FEWEST_DRAWS = 1000, 40
_CLEAR = 2  # standard errors
_COLUMNS = ["elpd", "se", "elpd_diff", "diff_se", "p_loo", "high_k", "max_k", "converged"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """`table` has a row a fit, the highest `elpd` first. `best` is the first that converged.

    `notes` says in words what the table shows.
    """

    table: pd.DataFrame
    best: Hashable
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.table.to_string(
            float_format="{:.1f}".format, formatters={"max_k": "{:.2f}".format}
        )
        return "\n".join([table, "", *self.notes])

    def _repr_html_(self) -> str:
        return as_html(self.notes[0], self.best is not None, self.notes[1:], self.table)


def loo(posterior: Posterior, *, max_cells: int = MAX_CELLS, seed: int = 0) -> Check:
    """How well the fit predicts each user x arm cell from all the others, by ArviZ's PSIS-LOO.

    The `table` has the `elpd` (higher is better), its `se` and `p_loo`, and `detail` has each
    cell's `elpd` and `pareto_k`. The check fails, with a warning, if any k is too high to trust.
    Beyond `max_cells` users x arms, users are sampled under `seed`.
    """
    require_posterior(posterior)
    counts, notes = checked_counts([posterior], max_cells, seeded(seed))
    cells = _pointwise(posterior, counts)
    reasons = _pareto_warning(cells, "the fit")
    return Check(
        name="PSIS-LOO's Pareto-k check",
        passed=not reasons,
        reasons=reasons,
        notes=notes + gate_caveat(posterior),
        table=pd.DataFrame([_totals(cells)], index=["loo"]),
        detail=cells,
    )


def compare(
    posteriors: Mapping[Name, Posterior], *, max_cells: int = MAX_CELLS, seed: int = 0
) -> Comparison:
    """Rank two or more fits of one log, given by name, by `loo` on the same cells.

    In the table, `elpd_diff` is a fit's difference from the best, `diff_se` the standard error of
    that, and `high_k` the number of cells whose estimate is unreliable.
    """
    if not isinstance(posteriors, Mapping) or len(posteriors) < 2:
        raise InputError("compare takes a dict of two or more posteriors, by name")
    _require_one_log(posteriors)
    counts, notes = checked_counts(list(posteriors.values()), max_cells, seeded(seed))
    in_turn = any(x.fit.model.reads_order for x in posteriors.values())
    cells = {
        name: _pointwise(x, counts, in_turn) for name, x in posteriors.items() if x.fit.is_finite
    }
    for name in (
        name for name, x in posteriors.items() if in_turn and not x.fit.model.sums_out_users
    ):
        notes += (f"{name} predicts each cell from later calls too, which flatters it here.",)
    rows = [_totals(cells[name]) if name in cells else {} for name in posteriors]
    names = pd.Index(list(posteriors), name="model", tupleize_cols=False)
    table = pd.DataFrame(rows, names).reindex(columns=_COLUMNS)
    table["converged"] = [fit.verdict.passed for fit in posteriors.values()]
    table = table.sort_values("elpd", ascending=False, kind="stable")
    best = next(iter(table.index[table["converged"]]), None)
    if cells:
        base = cells[table.index[0] if best is None else best]["elpd"]
        gaps = [
            cells[name]["elpd"] - base if name in cells else base * np.nan for name in table.index
        ]
        table["elpd_diff"] = [gap.sum(skipna=False) for gap in gaps]
        table["diff_se"] = [_standard_error(gap) for gap in gaps]
    for name, fit in posteriors.items():
        if not fit.verdict.passed:
            notes += (f"{name} failed the convergence gate. {' '.join(fit.verdict.reasons)}",)
    for name in cells:
        notes += _pareto_warning(cells[name], str(name))
    return Comparison(table=table, best=best, notes=(_advice(table, best), *notes))


def _pointwise(posterior: Posterior, counts: Counts, in_turn: bool = False) -> pd.DataFrame:
    draws = posterior.fit.rates.spread(_DRAWS)
    if len(draws) < _FEWEST_DRAWS:
        raise InputError(f"PSIS-LOO needs {_FEWEST_DRAWS} draws, but a fit kept only {len(draws)}")
    fit = posterior.fit
    if in_turn and fit.model.sums_out_users and not fit.model.reads_order:
        values = _given_earlier_cells(fit, counts, draws)
    else:
        values = fit.cell_log_likelihood(counts, draws)
    by_chain = values.reshape(posterior.fit.rates.chains, -1, values.shape[1])
    elpd, pareto_k, limit = arviz_bridge.psis_loo(by_chain)
    in_sample = logsumexp(values, axis=0) - np.log(len(draws))
    return pd.DataFrame(
        {
            "elpd": elpd,
            "p_loo": in_sample - elpd,
            "pareto_k": pareto_k,
            "reliable": pareto_k <= limit,
        },
        pd.MultiIndex(
            [counts.users, counts.arms], np.nonzero(counts.trials), names=["user", "arm"]
        ),
    )


def _given_earlier_cells(fit: Fit, counts: Counts, draws: np.ndarray) -> np.ndarray:
    """A user's then add up to the chance of their whole record, as under a model of calls in order.

    Given all the other cells, a model of counts would have the later calls' help.
    """
    own, arm = fit.observations.for_users(counts.users), np.nonzero(counts.trials)[1]
    values, columns = np.empty((len(draws), len(arm))), np.arange(own.trials.shape[1])
    for last in range(len(counts.arms)):
        kept = (columns >= fit.columns.start) & (columns <= fit.columns.start + last)
        table = Counts(own.users, own.table.arms, own.trials * kept, own.successes * kept)
        part = replace(fit, observations=replace(own, table=table))
        values[:, arm == last] = part.cell_log_likelihood(counts, draws)[:, arm == last]
    return values


def _totals(cells: pd.DataFrame) -> dict[str, float]:
    return {
        "elpd": cells["elpd"].sum(),
        "se": _standard_error(cells["elpd"]),
        "p_loo": cells["p_loo"].sum(),
        "high_k": int((~cells["reliable"]).sum()),
        "max_k": cells["pareto_k"].max(),
    }


def _standard_error(terms: pd.Series) -> float:
    """Of their sum. A user's cells are not independent, so users are the units."""
    by_user = pd.Series(np.bincount(terms.index.codes[0], terms))
    return float(by_user.std() * np.sqrt(len(by_user)))


def _pareto_warning(cells: pd.DataFrame, name: str) -> tuple[str, ...]:
    if cells["reliable"].all():
        return ()
    message = (
        f"Pareto k is too high for {(~cells['reliable']).sum():,} of the {len(cells):,} cells of "
        f"{name} (up to {cells['pareto_k'].max():.2f}). Their estimates are unreliable, and "
        "tend to flatter the fit. If they are many, use calibration on held-out calls instead."
    )
    notify(message)
    return (message,)


def _advice(table: pd.DataFrame, best: Hashable) -> str:
    if best is None:
        return "No fit passed the convergence gate, so none can be recommended."
    rivals = table[table["converged"]].iloc[1:]
    if not len(rivals):
        return f"Only {best} passed the convergence gate."
    close = rivals.index[~(-rivals["elpd_diff"] > _CLEAR * rivals["diff_se"])]
    advice = f"Of the fits that converged, {best} predicts best"
    if not len(close):
        return f"{advice}, by more than {_CLEAR} standard errors."
    return (
        f"{advice}, but not clearly better than {', '.join(map(str, close))} (within {_CLEAR} "
        "standard errors). Prefer the simplest of these."
    )


def _require_one_log(posteriors: Mapping[Name, Posterior]) -> None:
    for fit in posteriors.values():
        require_posterior(fit, finite=False)
    (first, counts), *others = ((name, x.fit.goal_counts) for name, x in posteriors.items())
    for name, other in others:
        rows = located(other.users, counts.users)
        if not (
            other.arms.equals(counts.arms)
            and len(other.users) == len(rows) == (rows >= 0).sum()
            and np.array_equal(other.trials[rows], counts.trials)
            and np.array_equal(other.successes[rows], counts.successes)
        ):
            raise InputError(f"{first} and {name} were not fitted to the same calls, arms and goal")
