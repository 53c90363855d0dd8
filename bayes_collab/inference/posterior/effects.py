"""What covariates and a formula's terms do to the rates, in terms that labels cannot change."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from bayes_collab.data.covariates import Column
from bayes_collab.errors import InputError, require_number
from bayes_collab.inference.posterior.fit import Fit
from bayes_collab.models.optional import HasFormula, TermEffect
from bayes_collab.models.rates import DrawNumbers, spaced

_PEOPLE, _DRAWS = 256, 200
_NEWCOMERS = pd.RangeIndex(-(2**62), -(2**62) + _PEOPLE)  # ids that no log has


def covariate_effects(fit: Fit, level: float, by_arm: bool) -> pd.DataFrame:
    """See `Posterior.effects`."""
    require_number("level", level, 0, 1)
    draws, rows = fit.rates.spread(_DRAWS), {}
    terms = fit.rates.term_effects(draws) if isinstance(fit.rates, HasFormula) else ()
    for name, label, *both in chain(terms, _of_newcomers(fit, draws)):
        found, as_they_are = (x[:, fit.columns].astype(float) for x in both)
        if not by_arm:
            found, as_they_are = (x.mean(axis=1, keepdims=True) for x in (found, as_they_are))
        effect = found - as_they_are
        low, high = np.quantile(effect, [(1 - level) / 2, (1 + level) / 2], axis=0)
        table = {"rate": found.mean(0), "effect": effect.mean(0), "low": low, "high": high}
        rows[name, label] = pd.DataFrame(table, fit.arms if by_arm else None)
    if not rows:
        raise InputError("this was fitted without covariates or a formula, so it has no effects")
    whole = pd.concat(rows)
    # With its codes in order, pandas looks rows up without a warning.
    codes, levels = zip(
        *(whole.index.get_level_values(n).factorize() for n in range(3)), strict=True
    )
    index = pd.MultiIndex(levels, codes, names=["covariate", "value", "arm"])
    whole = whole.set_axis(index).iloc[np.lexsort(codes[::-1])]
    return whole if by_arm else whole.droplevel("arm")


def _of_newcomers(fit: Fit, draws: DrawNumbers) -> Iterator[TermEffect]:
    if (covariates := fit.observations.covariates) is None:
        return
    users = fit.rates.users_or_strangers
    sample = users[np.resize(spaced(len(users), _PEOPLE), _PEOPLE)]
    people = covariates.table.reindex(sample).set_axis(_NEWCOMERS)

    def rates(table: pd.DataFrame) -> np.ndarray:
        return fit.rates.newcomer_means(replace(covariates, table=table), draws)

    as_they_are, own = rates(people), fit.rates
    for column in own.unnamed_covariates() if isinstance(own, HasFormula) else covariates.columns:
        for label, value in _values(column):
            changed = people.copy()
            changed[column.name] = pd.Series(value, _NEWCOMERS, people[column.name].dtype)
            yield TermEffect(column.name, label, rates(changed), as_they_are)


def _values(column: Column) -> Iterator[tuple[str, object]]:
    if column.levels is None:
        yield "1 sd below", column.mean - column.sd
        yield "1 sd above", column.mean + column.sd
    else:
        yield from zip(column.levels, column.levels, strict=True)
        if column.shares.sum() < 1 - 1e-9:
            yield "(gap)", None
