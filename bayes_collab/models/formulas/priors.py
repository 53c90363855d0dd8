"""The priors of a formula's terms, on the scale of log odds."""

import re
from collections.abc import Mapping
from math import isfinite
from numbers import Real
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from pydantic import PlainValidator

from bayes_collab.errors import InputError, notify
from bayes_collab.models.formulas.design import Design
from bayes_collab.models.formulas.parsing import Term, parsed

# For a level, or for one sd of a number: a coefficient's sd, and the scale of a varying term's.
_FIXED_SD, _VARYING_SCALE = 2.5, 1.0


class TermPriors(dict[str, tuple[float, float]]):
    """The mean and the sd, by term or by coefficient, as in "C(agent)" or "C(agent)[ann]"."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def to_json(self) -> dict[str, float | list[float]]:
        return {name: [mean, sd] if mean else sd for name, (mean, sd) in self.items()}


def _checked(given: object) -> TermPriors:
    if not isinstance(given, Mapping):
        raise ValueError(f"priors must map terms to an sd, or to a mean and an sd, not {given!r}")
    priors = TermPriors()
    for key, value in given.items():
        pair = value if isinstance(value, list | tuple) else (0, value)
        numbers = [x for x in pair if isinstance(x, Real) and not isinstance(x, bool)]
        if not (len(pair) == len(numbers) == 2 and all(map(isfinite, pair)) and pair[1] > 0):
            raise ValueError(f"{key!r} must have an sd above 0, or a mean and an sd, not {value!r}")
        priors[str(key)] = float(pair[0]), float(pair[1])
    return priors


PriorsByTerm: TypeAlias = Annotated[Any, PlainValidator(_checked)]


def term_named(key: str, formula: str | None) -> tuple[Term, str | None]:
    """The formula's term however `key` spaces it, and any level in brackets."""
    terms = parsed(formula).terms if formula else []
    name, level = (
        (found[1], found[2]) if (found := re.fullmatch(r"(.*?)\[(.*)\]", key)) else (key, None)
    )
    named = [term for term in terms if term.name == name] or parsed(name).terms[-1:]
    if not named or named[0] not in terms or (named[0].group and level is not None):
        listed = ", ".join(term.name for term in terms) or "none"
        raise InputError(f"priors has {key!r}, which is no term of the formula. It has {listed}")
    return terms[terms.index(named[0])], level


def require_terms(priors: Mapping[str, tuple[float, float]], formula: str | None) -> None:
    for key, (mean, _) in priors.items():
        term = term_named(key, formula)[0]
        if term.group and mean:
            raise InputError(f"priors has a mean for {key!r}, which varies about 0. Give a scale")
        if not term.group and parsed(formula).columns(term) == ("arm",):
            raise InputError("priors cannot have the arms, whose prior is arm_logit")


class FormulaPrior(NamedTuple):
    """Coefficients are normal. A varying term's effects are too, and their sd is half-normal."""

    means: tuple[float, ...] = ()
    sds: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()


def formula_prior(design: Design, priors: Mapping[str, tuple[float, float]]) -> FormulaPrior:
    given = {term_named(key, design.coding["formula"]): x for key, x in priors.items()}
    pairs = []
    for term in design.fixed_terms:
        for level, unit in zip(design.fixed_labels[term.name], design.units(term), strict=True):
            usual = given.get((term, None), (0.0, _rounded(_FIXED_SD / unit)))
            pairs.append(given.pop((term, level), usual))
    for term, unused in given:
        if unused is not None:
            notify(
                f"the prior of {term.name}[{unused}] is not used: no call has that level, or it is "
                "the reference"
            )
    scales = (
        given.get((term, None), (0, _rounded(_VARYING_SCALE / design.units(term))))[1]
        for term in design.varying_terms
    )
    return FormulaPrior(tuple(x for x, _ in pairs), tuple(x for _, x in pairs), tuple(scales))


def _rounded(sd: np.ndarray) -> float:
    """So that next week's log seldom has to compile again."""
    return float(f"{float(sd):.2g}")
