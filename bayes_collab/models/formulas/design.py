"""From calls' columns and people's covariates to a formula's predictors, in two steps.

`encoded` gives one number for each factor, which is small enough to travel with a person's summary.
`fixed` and `varying` spread those over levels and splines, for any arms. NaN stands for a value
that is not known yet, as of a planned call, and gets the average over the fitted calls.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PyTree
from scipy.interpolate import BSpline

from bayes_collab.data.covariates import label
from bayes_collab.data.ids import TEXT, located
from bayes_collab.data.kept import as_category
from bayes_collab.data.observations import Observations
from bayes_collab.data.ordered import OrderedCalls, is_answer
from bayes_collab.errors import InputError
from bayes_collab.io.leaks import require_known_before, warn_if_leaking
from bayes_collab.models.formulas.parsing import Factor, Term, parsed

GAP, NEW = "(gap)", "(new)"
MOST_FIXED, MOST_VARYING = 500, 3000
_LARGE = 1e5  # beyond it, single precision keeps under two decimals

Encoded = Float[np.ndarray, "factors cases"]
Arms = Int[np.ndarray, "#options #cases"]


class Varying(NamedTuple):
    """Which of the varying effects each term adds to each case, and times what."""

    place: Int[PyTree, "terms ... cases"]
    value: Float[PyTree, "terms ... cases"]
    blends: Float[PyTree, "blends effects"] | None = None  # averages, placed after the effects

    def weighed(self, effects: Float[PyTree, "*draws effects"]) -> Float[PyTree, "*draws cases"]:
        """In NumPy or in JAX."""
        if self.blends is not None:
            both = [effects, effects @ self.blends.T]
            effects = effects.__array_namespace__().concat(both, axis=-1)
        return sum(effects[..., at] * x for at, x in zip(self.place, self.value, strict=True))


class Design:
    """A formula, with the `coding` that it learnt from a fit's calls, as JSON values.

    Categories are contrasts with their first level, and columns are centred, unless it `is_plain`.
    """

    def __init__(self, coding: dict[str, Any]) -> None:
        self.coding, self.formula = coding, parsed(coding["formula"])
        self.is_plain, self._is_learning = coding["is_plain"], False

    @classmethod
    def of(cls, observations: Observations) -> Self | None:
        return None if observations.coding is None else cls(observations.coding)

    @classmethod
    def learnt(cls, text: str, own: Observations, *, is_plain: bool = False) -> Self:
        """`own` has its calls in order."""
        calls, design = own.ordered, cls({"formula": text, "is_plain": is_plain})
        assert calls is not None
        sources = {name: _source(name, own, calls) for name in design.formula.columns()}
        design.coding["sources"], design._is_learning = sources, True
        cases = design.cases(own, calls)
        for name in design.columns("call", "steady"):
            require_known_before(name)
            if sources[name] == "call":
                warn_if_leaking(name, cases[name], is_answer(calls.outcome))
        design.coding["arms"] = [str(arm) for arm in own.arms]
        encoded, arm = design.encoded(cases), calls.arm[None].astype(int)
        design.fixed(encoded, arm)
        design.varying(encoded, arm)
        return cls(design.coding)

    def columns(self, *sources: str) -> list[str]:
        """Those of a "call", a "covariate", or a call but "steady": one value for each person."""
        return [name for name, source in self.coding["sources"].items() if source in sources]

    def cases(self, own: Observations, calls: OrderedCalls | None = None) -> pd.DataFrame:
        """The formula's columns for each of these calls, or else for each user's next call."""
        found: dict[str, Any] = dict.fromkeys(self.columns("user"), own.users.array)
        if own.covariates is not None:
            table = own.covariates.table
            rows = located(table.index, own.users)
            found |= {
                x: table[x].array.take(rows, allow_fill=True) for x in self.columns("covariate")
            }
        last = own.ordered.last_columns if own.ordered else None
        for name in self.columns("covariate"):
            if last is not None and name in last:
                found[name] = _filled(last[name], pd.Series(found[name]))
        found |= {name: np.nan if last is None else last[name] for name in self.columns("steady")}
        cases = pd.DataFrame(found, pd.RangeIndex(len(own.users)))
        if calls is None:
            return cases
        cases = cases.take(calls.rows).reset_index(drop=True)
        for name in self.columns("call", "steady") if calls.columns is not None else ():
            cases[name] = calls.columns[name]  # type: ignore[index]
        return cases

    def encoded(self, cases: pd.DataFrame) -> Encoded:
        rows = np.full((len(self.formula.factors), len(cases)), np.nan, np.float32)
        for row, factor in zip(rows, self.formula.factors.values(), strict=True):
            if all(name in cases for name in factor.columns):
                is_category = self._learnt("is category", factor, self._is_category, factor, cases)
                row[:] = (self._codes if is_category else self._numbers)(factor, cases)
        return rows

    def fixed(self, encoded: Encoded, arm: Arms) -> Float[np.ndarray, "weights options cases"]:
        if self._is_learning and (size := len(self.labels)) > MOST_FIXED:
            raise InputError(
                f"the formula has {size:,} coefficients, and the limit is {MOST_FIXED}. Let a "
                "category with many levels vary instead, as in (1 | district)"
            )
        shape = np.broadcast_shapes(arm.shape, (1, encoded.shape[1]))
        values, parts = self._by_factor(encoded, arm), [np.zeros((0, *shape), np.float32)]
        for term in self.fixed_terms:
            blocks = (self._block(x, values[x])[self._is_contrast(x, term) :] for x in term.factors)
            block = np.broadcast_to(x := reduce(_crossed, blocks), (len(x), *shape))
            centre = self._learnt("centre", term, block.mean, (1, 2), float)
            self._learnt("sd", term, block.std, (1, 2), float)
            parts.append(block - np.array(centre, np.float32)[:, None, None] * (not self.is_plain))
        return np.concatenate(parts, dtype=np.float32)

    def varying(self, encoded: Encoded, arm: Arms) -> Varying | None:
        """A group that the fit never saw takes one of its term's last effects, the new ones."""
        if not self.varying_terms:
            return None
        shape = np.broadcast_shapes(arm.shape, (1, encoded.shape[1]))
        values, places, slopes = self._by_factor(encoded, arm), [], []
        blends: list[np.ndarray] = []
        start, total = 0, 0 if self._is_learning else sum(map(len, self.varying_labels.values()))
        for term in self.varying_terms:
            grouped = self._grouped(term)
            codes = np.stack([np.broadcast_to(values[x], shape).ravel() for x in grouped], axis=1)
            distinct, which, counts = _distinct(np.nan_to_num(codes, nan=-2).astype(int))
            seen = np.array(self._learnt("groups", term, np.column_stack, [distinct, counts]))
            sizes = [len(levels) for levels in self._slope_levels(term)]
            if (end := start + len(seen) + prod(sizes)) > MOST_VARYING:
                raise InputError(f"the formula has over {MOST_VARYING:,} varying effects")
            is_open = distinct == -2
            match = ((distinct[:, None] == seen[:, :-1]) | is_open[:, None]).all(axis=2)
            slope_codes = tuple(distinct.T[: len(sizes)])
            new = np.ravel_multi_index(slope_codes, sizes, "clip") if sizes else 0
            place = start + np.where(match.any(axis=1), match.argmax(axis=1), len(seen) + new)
            for row in np.flatnonzero(is_open.any(axis=1) & match.any(axis=1)):
                place[row], shares = total + len(blends), match[row] * seen[:, -1]
                blends.append(np.pad(shares / shares.sum(), (start, total - start - len(seen))))
            numbers = [self._block(x, values[x]) for x in term.factors if x not in grouped]
            if any(len(block) > 1 for block in numbers):
                raise InputError(f"in {term.name}, a spline or a polynomial cannot vary by group")
            slope = reduce(np.multiply, numbers, np.ones((1, *shape), np.float32))[0]
            self._learnt("sd", term, lambda x: np.sqrt(np.mean(x**2, dtype=float)), slope)
            places.append(place[which].reshape(shape))
            slopes.append(slope)
            start = end
        averages = np.array(blends, np.float32) if blends else None
        return Varying(np.array(places, np.int32), np.array(slopes, np.float32), averages)

    @cached_property
    def fixed_terms(self) -> list[Term]:
        """The arms have weights of their own already."""
        terms = (term for term in self.formula.terms if not term.group)
        return [x for x in terms if self.formula.columns(x) != ("arm",) and self._labels(x)]

    @cached_property
    def varying_terms(self) -> list[Term]:
        return [term for term in self.formula.terms if term.group]

    @cached_property
    def fixed_labels(self) -> dict[str, list[str]]:
        """By term."""
        return {term.name: self._labels(term) for term in self.fixed_terms}

    @cached_property
    def labels(self) -> list[str]:
        return [f"{x}[{y}]" if y else x for x, labels in self.fixed_labels.items() for y in labels]

    @cached_property
    def varying_labels(self) -> dict[str, list[str]]:
        found = {}
        for term in self.varying_terms:
            levels = [self.levels(name) for name in self._grouped(term)]
            groups = self.coding[f"groups of {term.name}"]
            names = (", ".join(x[code] for x, code in zip(levels, y, strict=False)) for y in groups)
            new = product(*self._slope_levels(term), [NEW])
            found[term.name] = [*names, *map(", ".join, new)]
        return found

    def levels(self, factor: str) -> list[str]:
        """Empty for a number."""
        if self.formula.factors[factor].columns == ("arm",):
            return self.coding["arms"]
        return self.coding.get(f"levels of {factor}", [])

    def units(self, term: Term) -> Float[np.ndarray, "*weights"]:
        """The spread of each of its columns. That of levels and splines is taken to be 1."""
        factors = [self.formula.factors[name] for name in term.factors]
        has_units = any(not self.levels(x.name) and x.transform != "bs" for x in factors)
        sds = np.array(self.coding[f"sd of {term.name}"])
        return np.where(has_units & (sds > 0), sds, 1)

    def _learnt(self, what: str, of: Factor | Term, find: Callable, *arguments: Any) -> Any:
        key = f"{what} of {of.name}"
        if self._is_learning and key not in self.coding:
            self.coding[key] = np.asarray(find(*arguments)).tolist()
        return self.coding[key]

    def _is_category(self, factor: Factor, cases: pd.DataFrame) -> bool:
        is_group = any(factor.name in term.group for term in self.varying_terms)
        if factor.numbers is not None:
            if is_group:
                raise InputError(f"the group after | must be a column, not {factor.name}")
            return False
        is_text = cases[name := factor.columns[0]].dtype != float or name == "user"
        return is_group or is_text or factor.transform == "C"

    def _codes(self, factor: Factor, cases: pd.DataFrame) -> np.ndarray:
        """A level that the fit never saw is -1."""
        given = as_category(cases[factor.columns[0]])
        names = [*given.categories, GAP]

        def used() -> list[str]:
            levels = [names[code] for code in np.unique(given.codes.astype(int) % len(names))]
            first = levels[0] if factor.option is None else label(factor.option)
            if first not in levels:
                raise InputError(f"in {factor.name}, no call has the level {first!r}")
            return list(dict.fromkeys([first, *levels]))

        levels = pd.Index(self._learnt("levels", factor, used), dtype=TEXT)
        return levels.get_indexer(names)[given.codes]

    def _numbers(self, factor: Factor, cases: pd.DataFrame) -> np.ndarray:
        table = {}
        for name in factor.columns:
            if name == "user" or (cases[name].dtype != float and cases[name].notna().any()):
                raise InputError(f"{factor.name} needs numbers, and {name!r} is a category")
            table[name] = cases[name].to_numpy(float, na_value=np.nan)
        with np.errstate(all="ignore"):
            values = table[name] if factor.numbers is None else factor.numbers(table)
        is_gap = np.isnan(list(table.values())).any(axis=0)
        if (is_bad := ~(abs(values) < 1e15) & ~is_gap).any():
            where = ", ".join(f"{name} is {x[is_bad][0]:g}" for name, x in table.items())
            raise InputError(f"{factor.name} is infinite, vast or undefined where {where}")
        if self._is_learning and is_gap.all():
            raise InputError(f"{factor.name} has no value for any call")
        # Single precision would lose the last digits of a number such as the date 20260105.
        origin = self._learnt("origin", factor, lambda: np.median(values[~is_gap]))
        return np.where(is_gap, np.nan, values - origin)

    def _by_factor(self, encoded: Encoded, arm: Arms) -> dict[str, np.ndarray]:
        pairs = zip(self.formula.factors.values(), encoded, strict=True)
        return {x.name: arm if x.columns == ("arm",) else row[None] for x, row in pairs}

    def _block(self, name: str, values: np.ndarray) -> Float[np.ndarray, "columns options cases"]:
        factor, levels = self.formula.factors[name], self.levels(name)
        is_known = values >= 0 if levels else ~np.isnan(values)
        origin = self.coding.get(f"origin of {name}", 0)
        known = values[is_known].astype(float) + origin
        if levels:
            columns = known == np.arange(len(levels))[:, None]
        elif factor.transform == "bs":
            knots = self._learnt("knots", factor, _knots, factor, known)
            basis = BSpline(knots, np.eye(len(knots) - 4), 3)
            columns = basis(known.clip(knots[0], knots[-1])).T[1:]
        elif factor.transform:
            mean, sd = self._learnt("moments", factor, lambda: [known.mean(), known.std() or 1])
            scaled = (known - mean) / (1 if factor.transform == "center" else sd)
            columns = scaled ** np.arange(1, 1 + (factor.option or 1))[:, None]
        else:
            columns = known[None]
        kind = float if abs(origin) > _LARGE else np.float32  # until `fixed` has centred it
        block = np.empty((len(columns), *values.shape), kind)
        block[:] = np.array(self._learnt("average", factor, columns.mean, 1))[:, None, None]
        block[:, is_known] = columns
        return block

    def _is_contrast(self, factor: str, term: Term) -> bool:
        """As in R: whether it is a category, and the rest of the term is in the model too."""
        rest = Term(tuple(name for name in term.factors if name != factor))
        is_there = rest in self.formula.terms or self.formula.columns(rest) in ((), ("arm",))
        return bool(self.levels(factor)) and is_there and not self.is_plain

    def _labels(self, term: Term) -> list[str]:
        parts = []
        for factor in (self.formula.factors[name] for name in term.factors):
            if levels := self.levels(factor.name):
                parts.append(levels[self._is_contrast(factor.name, term) :])
            elif factor.transform in ("bs", "poly"):
                parts.append([str(number + 1) for number in range(factor.option)])
        if np.prod([len(part) for part in parts], dtype=float) > MOST_FIXED:
            raise InputError(
                f"{term.name} has over {MOST_FIXED} coefficients. Let a category with many levels "
                "vary instead, as in (1 | district)"
            )
        return [", ".join(names) for names in product(*parts)]

    def _grouped(self, term: Term) -> list[str]:
        """A category that varies by group has an effect for each pair of their levels."""
        return [name for name in (*term.factors, *term.group) if self.levels(name)]

    def _slope_levels(self, term: Term) -> list[list[str]]:
        """Of the categories that vary by group. A new group needs an effect for each."""
        return [levels for name in term.factors if (levels := self.levels(name))]


def _source(name: str, own: Observations, calls: OrderedCalls) -> str:
    if name in ("user", "arm"):
        return name
    covariates = [] if own.covariates is None else list(own.covariates.table)
    if calls.columns is not None and name in calls.columns:
        codes, follows = pd.factorize(calls.columns[name])[0], ~calls.is_first
        if (codes != np.roll(codes, 1))[follows].any() or not (follows.any() or name in covariates):
            return "call"
        return "covariate" if name in covariates else "steady"
    if name in covariates:
        return "covariate"
    require_known_before(name)
    raise InputError(
        f"the model reads {name!r}, which is neither a column of the calls nor a covariate"
        f"{f' ({chr(44).join(covariates)})' * bool(covariates)}. Read a log's column with --keep "
        "(keep= in Python), and a roster's with --covariates"
    )


def _filled(logged: pd.Series, listed: pd.Series) -> pd.Series | pd.Categorical:
    """The log's value for each user, or else the covariate's."""
    if logged.dtype == listed.dtype == float:
        return logged.fillna(listed)
    own, other = as_category(logged), as_category(listed)
    levels = other.categories.append(own.categories).unique()
    return own.set_categories(levels).fillna(other.set_categories(levels))


def _knots(factor: Factor, values: np.ndarray) -> np.ndarray:
    """Of a cubic spline, at quantiles: of the distinct values, if there would be ties."""
    if len(distinct := np.unique(values)) <= factor.option:
        raise InputError(f"{factor.name} needs over {factor.option} different values")
    shares = np.linspace(0, 1, factor.option - 1)
    knots = np.quantile(values, shares)
    return np.pad(knots if np.diff(knots).all() else np.quantile(distinct, shares), 3, "edge")


def _distinct(codes: Int[np.ndarray, "cases factors"]) -> tuple[np.ndarray, ...]:
    """As `np.unique` by row, which is far slower: the rows, the inverse and the counts."""
    keys = np.ravel_multi_index(tuple(codes.T + 2), tuple(codes.max(axis=0, initial=0) + 3))
    _, first, which, counts = np.unique(keys, True, True, True)
    return codes[first], which, counts


def _crossed(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    both = left[:, None] * right
    return both.reshape(len(left) * len(right), *both.shape[2:])
