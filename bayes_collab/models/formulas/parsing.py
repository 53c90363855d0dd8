"""From a formula's text to its terms.

`formulae` only parses it. Its evaluator can call any Python, so the tree is checked and evaluated
here, where nothing exists but columns, numbers and the functions listed below.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from formulae import expr
from formulae.parser import ParseError, Parser
from formulae.scanner import ScanError, Scanner

from bayes_collab.errors import InputError

_FUNCTIONS: dict[str, Callable] = {
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "I": np.positive,
}
_OPERATORS: dict[str, Callable] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
}
_COMPARISONS: dict[str, Callable] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
# Those that learn from the data, and so stand outermost: each one's option, and its default.
_TRANSFORMS: dict[str, tuple[str, Any]] = {
    "C": ("ref", None),
    "bs": ("df", 4),
    "poly": ("degree", 2),
    "scale": ("", None),
    "center": ("", None),
}
_SIZES = {"bs": range(3, 31), "poly": range(1, 6)}
_LONGEST, _MOST_TERMS = 2000, 100

Node = Any  # of formulae's tree
Numbers = Callable[[Mapping[str, np.ndarray]], np.ndarray]


class Factor(NamedTuple):
    """A column, or some arithmetic on columns, under at most one of `_TRANSFORMS`."""

    name: str
    columns: tuple[str, ...]
    numbers: Numbers | None  # None for a plain column, which may be a category
    transform: str = ""
    option: Any = None


@dataclass(frozen=True)
class Term:
    """A product of factors, by name. With a `group`, it varies over the levels of those."""

    factors: tuple[str, ...] = field(compare=False)
    group: tuple[str, ...] = field(default=(), compare=False)
    _key: tuple[frozenset, ...] = field(init=False)

    def __post_init__(self) -> None:
        vars(self)["_key"] = frozenset(self.factors), frozenset(self.group)

    @property
    def name(self) -> str:
        return "|".join(filter(None, [":".join(self.factors) or "1", ":".join(self.group)]))


_ONE, _ZERO = Term(()), Term(("0",))


class Formula(NamedTuple):
    factors: dict[str, Factor]
    terms: list[Term]

    def columns(self, term: Term | None = None) -> tuple[str, ...]:
        names = self.factors if term is None else (*term.factors, *term.group)
        return _each_once(x for name in names for x in self.factors[name].columns)


class _Parser(Parser):
    def multiple_interaction(self) -> Node:
        """Powers bind as in Python and R. `formulae` would read -x ** 2 as (-x) ** 2."""
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.multiple_interaction())
        base = self.call()
        if self.match("STAR_STAR"):
            return expr.Binary(base, self.previous(), self.multiple_interaction())
        return base


@lru_cache(64)
def parsed(text: str) -> Formula:
    """Raises InputError for anything but columns, operators and the listed transforms.

    >>> [term.name for term in parsed("C(agent) * log(age) + (1 | district)").terms]
    ['C(agent)', 'log(age)', 'C(agent):log(age)', '1|district']
    """
    factors: dict[str, Factor] = {}
    try:
        if len(text) > _LONGEST:
            raise InputError(f"it has over {_LONGEST:,} characters")
        parser = _Parser(Scanner(text).scan(add_intercept=False))
        tree = parser.random_effect()
        if parser.match("TILDE"):
            if _column(tree) not in ("reward", "answered"):
                raise InputError("the outcome is always `reward`, so leave out the left side")
            tree = parser.random_effect()
        if not parser.at_end():
            raise InputError(f"{parser.peek().lexeme!r} is out of place")
        terms = [term for term in _terms(tree, factors) if term not in (_ONE, _ZERO)]
    except (ValueError, ScanError, ParseError, RecursionError, OverflowError) as error:
        raise InputError(f"formula {text[:200]!r} cannot be read: {error}") from None
    except IndexError:  # how the scanner meets the end of the text
        raise InputError(f"formula {text[:200]!r} cannot be read: a ` is not closed") from None
    used = _each_once(name for term in terms for name in (*term.factors, *term.group))
    return Formula({name: factors[name] for name in used}, terms)


def _terms(node: Node, factors: dict[str, Factor]) -> tuple[Term, ...]:
    """Wilkinson's operators, and lme4's bar."""
    if isinstance(node, expr.Grouping):
        return _terms(node.expression, factors)
    if isinstance(node, expr.Literal) and node.value in (0, 1):
        return (_ONE if node.value else _ZERO,)
    if isinstance(node, expr.Unary) and _terms(node.right, factors) == (_ONE,):
        return (_ZERO if node.operator.lexeme == "-" else _ONE,)
    if not isinstance(node, expr.Binary):
        factor = _factor(node)
        if "arm" in factor.columns and factor.name not in ("arm", "C(arm)"):
            raise InputError(f"write a plain arm, not {factor.name}: it is always a category")
        factors[factor.name] = factor
        return (Term((factor.name,)),)
    sign, left = node.operator.lexeme, _terms(node.left, factors)
    if sign == "**" and getattr(node.right, "value", None) in (2, 3):
        return _each_once(reduce(_crossed, [(_ONE, *left)] * int(node.right.value))[1:])
    right = _terms(node.right, factors)
    if sign == "+":
        return _each_once([*left, *right])
    if sign == "-":
        return (*(term for term in left if term not in right), *[_ZERO] * (_ONE in right))
    if sign == ":":
        return _crossed(left, right)
    if sign == "*":
        return _each_once([*left, *right, *_crossed(left, right)])
    if sign == "/":
        whole = (Term(_each_once(x for term in _crossed(left, (_ONE,)) for x in term.factors)),)
        return _each_once([*left, *_crossed(whole, right)])
    if sign == "|" and not any(x.group for x in (*left, *right)) and not {_ONE, _ZERO} & {*right}:
        slopes = [x for x in _each_once([*[_ONE] * (_ZERO not in left), *left]) if x != _ZERO]
        return tuple(Term(x.factors, group.factors) for group in right for x in slopes)
    raise InputError(f"{sign!r} is out of place. Put arithmetic inside I(), as in I(age ** 2)")


def _crossed(left: tuple[Term, ...], right: tuple[Term, ...]) -> tuple[Term, ...]:
    if any(term.group or term == _ZERO for term in (*left, *right)):
        raise InputError("neither 0 nor a term with | can be in an interaction")
    found = _each_once(Term(_each_once(a.factors + b.factors)) for a in left for b in right)
    if len(found) > _MOST_TERMS:
        raise InputError(f"it has over {_MOST_TERMS} terms")
    return found


def _factor(node: Node) -> Factor:
    if (column := _column(node)) is not None:
        return Factor(column, (column,), None)
    if not isinstance(node, expr.Call):
        raise InputError("a term must be a column, or a transform of columns")
    columns: list[str] = []
    if (transform := _column(node.callee) or "") not in _TRANSFORMS:
        name, numbers = _arithmetic(node, columns)
        return Factor(name, _some(columns), numbers)
    (keyword, option), (first, *rest) = _TRANSFORMS[transform], node.args or [None]
    name, numbers = _arithmetic(first, columns)
    for given in rest:
        is_named = isinstance(given, expr.Assign)
        key, value = (_column(given.name), given.value) if is_named else (keyword, given)
        if not keyword or key != keyword or len(rest) > 1 or not isinstance(value, expr.Literal):
            raise InputError(f"{transform}() takes a column{keyword and f', and {keyword}='}")
        option = value.value
        name += f", {f'{key}=' * is_named}{option!r}"
    if transform in _SIZES and (type(option) is not int or option not in _SIZES[transform]):
        sizes = _SIZES[transform]
        raise InputError(f"{keyword} in {transform}() must be from {sizes[0]} to {sizes[-1]}")
    if transform == "C" and _column(first) is None:
        raise InputError("C() takes a column's name")
    kept = None if transform == "C" else numbers
    return Factor(f"{transform}({name})", _some(columns), kept, transform, option)


def _arithmetic(node: Node, columns: list[str]) -> tuple[str, Numbers]:
    """Its text, and what computes it. The columns that it reads are added to `columns`."""
    if (column := _column(node)) is not None:
        columns.append(column)
        return column, lambda table: table[column]
    if isinstance(node, expr.Literal) and isinstance(node.value, int | float):
        number = np.array(float(node.value))
        return str(node.value), lambda _: number
    function: Callable
    if isinstance(node, expr.Grouping):
        form, function, parts = "({})", np.positive, [node.expression]
    elif isinstance(node, expr.Unary) and node.operator.lexeme == "-":
        form, function, parts = "-{}", np.negative, [node.right]
    elif isinstance(node, expr.Binary) and (sign := node.operator.lexeme) in _OPERATORS:
        form, function, parts = f"{{}} {sign} {{}}", _OPERATORS[sign], [node.left, node.right]
    elif isinstance(node, expr.Binary) and sign in _COMPARISONS:
        if isinstance(node.left, expr.Binary) and node.left.operator.lexeme in _COMPARISONS:
            raise InputError("comparisons do not chain. Multiply, as in I((20 < age) * (age < 30))")
        form, function, parts = f"{{}} {sign} {{}}", _COMPARISONS[sign], [node.left, node.right]
    elif (name := _column(getattr(node, "callee", None))) in _FUNCTIONS and len(node.args) == 1:
        form, function, parts = f"{name}({{}})", _FUNCTIONS[name], node.args
    else:
        raise InputError(
            f"{f'{name}() is not allowed there. ' if name else ''}A formula runs no code: it has "
            f"only columns, numbers, {', '.join(_FUNCTIONS)} of one number, and outermost "
            f"{', '.join(_TRANSFORMS)}"
        )
    texts, inner = zip(*(_arithmetic(part, columns) for part in parts), strict=True)
    return form.format(*texts), lambda table: function(*(x(table) for x in inner)).astype(float)


def _column(node: Node) -> str | None:
    if isinstance(node, expr.QuotedName):
        return node.expression.lexeme[1:-1]
    return node.name.lexeme if isinstance(node, expr.Variable) and node.level is None else None


def _some(columns: list[str]) -> tuple[str, ...]:
    if not columns:
        raise InputError("a term must read a column")
    return _each_once(columns)


def _each_once(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))
