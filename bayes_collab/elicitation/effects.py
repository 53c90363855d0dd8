"""From statements about a formula's terms to their priors, which have a closed form."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri

from bayes_collab.elicitation.statements import Effect, percent
from bayes_collab.errors import InputError
from bayes_collab.models.calls.model import CallRegression
from bayes_collab.models.formulas.priors import term_named
from bayes_collab.models.protocol import Model

Row = tuple[str, str, float, bool]  # of `Elicitation.table`

_HALF_NORMAL = ndtri(0.5 + (np.arange(1000) + 0.5) / 2000)


def with_effects(model: Model, effects: Sequence[Effect], pickup: float) -> tuple[Model, list[Row]]:
    if not effects:
        return model, []
    if not isinstance(model, CallRegression):
        raise InputError("an Effect is about a term of a formula, so give a model that has one")
    priors = {term_named(key, model.formula): x for key, x in (model.priors or {}).items()}
    rows, stated = [], set()
    for effect in effects:
        if (key := term_named(effect.term, model.formula)) in stated:
            raise InputError(f"there are two statements about {effect.term}")
        stated.add(key)
        priors[key], got = _prior(effect, effect.at or pickup, varies=bool(key[0].group))
        rows.append((str(effect), got, 0.0, True))
    named = {x.name + ("" if y is None else f"[{y}]"): prior for (x, y), prior in priors.items()}
    return replace(model, priors=named), rows


def _prior(effect: Effect, rate: float, *, varies: bool) -> tuple[tuple[float, float], str]:
    """The mean and the sd or scale, and in words what they give."""
    if not 0 < rate + effect.low < rate + effect.high < 1:
        raise InputError(f"from a pick-up of {percent(rate)}, it cannot be that {effect}")
    low, high = logit([rate + effect.low, rate + effect.high]) - logit(rate)
    mean, sd = (low + high) / 2, (high - low) / 2 / ndtri((1 + effect.sure) / 2)
    if varies:
        if not low < 0 < high:
            raise InputError(f"{effect.term} varies about 0, so its interval must hold 0")

        def excess(scale: float) -> float:
            sds = scale * _HALF_NORMAL
            return (ndtr(high / sds) - ndtr(low / sds)).mean() - effect.sure

        if excess(1e-9) <= 0:
            raise InputError(f"the interval of {effect.term} is too near 0")
        mean, sd = 0, brentq(excess, 1e-9, 1e3)
    ends = " to ".join(percent(expit(logit(rate) + end)) for end in (low, high))
    return (float(f"{mean:.4g}"), float(f"{sd:.4g}")), f"from {percent(rate)}, {ends}"
