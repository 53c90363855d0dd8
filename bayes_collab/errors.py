"""The errors and warnings that callers can catch, and the checks that options share."""

import errno
import math
import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

_NO_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|Out of memory|Cannot allocate memory|bad_alloc|can't start new thread"
)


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


@contextmanager
def having(outcome: str) -> Iterator[None]:
    """Note on any error what has been done by now, for the command's message."""
    try:
        yield
    except Exception as error:
        error.outcome = outcome  # type: ignore[attr-defined]
        raise


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Begin the message of any `InputError` with the file, line or flag at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that caused it, is some library's way of saying so."""
    if error is None:
        return False
    is_native = type(error).__name__ in ("JaxRuntimeError", "XlaRuntimeError", "RuntimeError")
    return (
        isinstance(error, MemoryError)  # Python, NumPy and Arrow
        or type(error).__name__ == "OutOfMemoryException"  # DuckDB
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or ((is_native or isinstance(error, OSError)) and bool(_NO_MEMORY.search(str(error))))
        or is_out_of_memory(error.__cause__)
    )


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
