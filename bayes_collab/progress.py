"""The progress of long stages, with the time left, on stderr."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

SECONDS_A_LINE = 20
_options: ContextVar[dict[str, Any] | None] = ContextVar("progress", default=None)
_done: ContextVar[Counter[str] | None] = ContextVar("work done, by stage", default=None)


@contextmanager
def shown(*, as_bars: bool = True) -> Iterator[None]:
    """Show the stages within: as bars, or else as a plain line now and then, which suits a log."""
    lines = {
        "file": _Lines(),
        "bar_format": "{desc}: {percentage:.0f}% done, {remaining} left",
        "miniters": 1,
        **dict.fromkeys(("delay", "mininterval"), SECONDS_A_LINE),
    }
    done = _done.get()
    options = _options.set({"delay": 1, "leave": False} if as_bars else lines)
    tally = _done.set(Counter() if done is None else done)
    try:
        yield
    finally:
        _options.reset(options)
        _done.reset(tally)


def is_shown() -> bool:
    return _options.get() is not None


def stage(name: str, total: float, unit: str) -> tqdm:
    """A bar to `update`. It is silent outside `shown`, and if the stage is soon over.

    A stage that comes again, as sampling does after a failed gate, goes on from where it was.
    """
    return _Stage(name, total, unit)


def logged(name: str, total: float, unit: str) -> tqdm:
    """A `stage` only where progress goes to a log, for work that has its own bars."""
    return stage(name, total, unit) if "file" in (_options.get() or {}) else tqdm(disable=True)


class _Stage(tqdm):
    def __init__(self, name: str, total: float, unit: str) -> None:
        done, options = _done.get(), _options.get() or {"disable": True}
        self._name, self._tally = name, Counter() if done is None else done
        before = self._tally[name]
        size = {"initial": before, "total": before + total if total else None}
        if unit == "draw" and "file" not in options:  # a delay would blink between its stages
            options = options | {"delay": 0}
        style = {"desc": name, "unit": unit, "unit_scale": unit != "draw", "smoothing": 0.02}
        super().__init__(**style, **size, **options)

    def __exit__(self, *error: Any) -> None:
        self._tally[self._name] = self.n
        super().__exit__(*error)


class _Lines:
    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
