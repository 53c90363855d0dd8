"""What each of a formula's terms does to the chance of an answer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls
from bayes_collab.models.calls.people import People
from bayes_collab.models.calls.timing import Timing
from bayes_collab.models.calls.weights import Regressions
from bayes_collab.models.formulas.design import GAP, Design
from bayes_collab.models.optional import TermEffect
from bayes_collab.models.rates import spaced

_USERS, _CALLS, _MOST_COMBINATIONS = 4096, 512, 400
_QUANTILES = np.linspace(0.05, 0.95, 5)


def term_effects(
    seen: Observations, shape: Regressions, timing: Timing, rates: Callable[[People], np.ndarray]
) -> Iterator[TermEffect]:
    """A sample of the calls is given each value in turn, as the first of their people's next round.

    What a person is, such as their district, is asked of newcomers. Their own record would hide it.
    """
    if (design := shape.design) is None or not seen.ordered:
        return
    own = seen.for_users(seen.users[spaced(len(seen.users), _USERS)])
    calls = own.ordered or OrderedCalls.none(0)
    every, picks = (
        design.cases(own, calls),
        np.random.default_rng(0).permutation(len(calls))[:_CALLS],
    )
    cases, known = every.take(picks), People.after(own, timing).take(calls.rows[picks])
    newcomers = People.of(shape.blank_record(len(picks)), known.covariates)

    def mean(people: People, changed: pd.DataFrame) -> np.ndarray:
        traits = np.vstack([people.covariates[: shape.covariates], design.encoded(changed)])
        return rates(replace(people, covariates=traits))

    values = {name: _values(design, name, every[name]) for name in every}
    crossed = ([x for x in design.formula.columns(y) if x != "arm"] for y in design.formula.terms)
    for names in {frozenset(x): x for x in [*([name] for name in every), *crossed] if x}.values():
        if len(names) > 1 and np.prod([len(values[x]) for x in names]) > _MOST_COMBINATIONS:
            continue
        people = known if set(names) <= set(design.columns("call")) else newcomers
        as_they_are = mean(people, cases)
        for labels in product(*(values[name] for name in names)):
            changed = cases.copy()
            for name, label in zip(names, labels, strict=True):
                changed[name] = values[name][label]
            yield TermEffect(":".join(names), ", ".join(labels), mean(people, changed), as_they_are)


def _values(design: Design, name: str, column: pd.Series) -> dict[str, Any]:
    """By label."""
    factors = [factor for factor in design.formula.factors.values() if name in factor.columns]
    if levels := max((design.levels(factor.name) for factor in factors), key=len):
        read = float if column.dtype == float else str
        return {level: np.nan if level == GAP else read(level) for level in levels}
    distinct = np.unique(column.dropna())
    is_linear = all(x.name in (name, f"scale({name})", f"center({name})") for x in factors)
    if is_linear and len(distinct) > len(_QUANTILES):
        mean, sd = column.mean(), column.std(ddof=0)
        return {"1 sd below": mean - sd, "1 sd above": mean + sd}
    if len(distinct) > len(_QUANTILES):
        distinct = np.nanquantile(column, _QUANTILES, method="nearest")
    labelled = ({f"{value:.{figures}g}": value for value in distinct} for figures in (4, 8, 17))
    return next(found for found in labelled if len(found) == len(set(distinct)))
