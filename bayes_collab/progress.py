"""The progress of long stages, with the time left, on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

SECONDS_A_LINE = 20
_options: ContextVar[dict[str, Any] | None] = ContextVar("progress", default=None)


@contextmanager
def shown(*, as_bars: bool = True) -> Iterator[None]:
    """Show the stages within: as bars, or else as a plain line now and then, which suits a log."""
    lines = {
        "file": _Lines(),
        "bar_format": "{desc}: {percentage:.0f}% done, {remaining} left",
        "miniters": 1,
        **dict.fromkeys(("delay", "mininterval"), SECONDS_A_LINE),
    }
    token = _options.set({"delay": 1} if as_bars else lines)
    try:
        yield
    finally:
        _options.reset(token)


def is_shown() -> bool:
    return _options.get() is not None


def stage(name: str, total: float, unit: str) -> tqdm:
    """A bar to `update`. It is silent outside `shown`, and if the stage is soon over."""
    options = _options.get() or {"disable": True}
    return tqdm(
        desc=name, total=total or None, unit=unit, unit_scale=True, smoothing=0.02, **options
    )


def logged(name: str, total: float, unit: str) -> tqdm:
    """A `stage` only where progress goes to a log, for work that has its own bars."""
    return stage(name, total, unit) if "file" in (_options.get() or {}) else tqdm(disable=True)


class _Lines:
    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)
