"""The errors and warnings that callers can catch, and the checks that options share."""

import math
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Bad input. The message names the cause, and nothing was changed."""


class ConvergenceError(RuntimeError):
    """The gate failed under `on_fail="raise"`. `verdict` says why."""

    def __init__(self, message: str, verdict: Any = None) -> None:
        super().__init__(message)
        self.verdict = verdict


class Notice(UserWarning):
    """The work went on, but someone should look. A command lists each among its warnings."""


class ConvergenceWarning(Notice):
    """The gate failed, so the draws should not be trusted."""


def notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=2)


def require_whole(name: str, value: Any, low: int, high: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number {_bounds(low, high)}, not {value!r}")


def require_number(name: str, value: Any, low: float, high: float = math.inf) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and low <= value <= high):
        raise InputError(f"{name} must be a number {_bounds(low, high)}, not {value!r}")


def require_one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _bounds(low: float, high: float) -> str:
    return f"of at least {low}" if high == math.inf else f"from {low} to {high}"
