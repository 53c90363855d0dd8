"""Slots of the day, from the local clock."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bayes_collab.data.limits import require_size
from bayes_collab.errors import InputError

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = [name[:3] for name in DAY_NAMES]
_DAY = f"(?:{'|'.join(_DAYS)})"
DAYS_PREFIX = f"weekday|weekend|{_DAY}(?:-{_DAY})?"  # of a slot that is only on those days
_USUAL = {"weekday": "mon-fri", "weekend": "sat-sun"}


def days_of(prefix: str) -> np.ndarray:
    """Whether each day of the week, from Monday, is among those of a `DAYS_PREFIX`."""
    ends = [_DAYS.index(day) for day in _USUAL.get(prefix, prefix).split("-")]
    return (np.arange(7) - ends[0]) % 7 <= (ends[-1] - ends[0]) % 7


@dataclass(frozen=True, eq=False)
class Slots:
    """Each slot runs from one edge, in seconds after midnight, to just before the next."""

    edges: np.ndarray
    split_weekend: bool
    weekend: str = "sat-sun"

    @classmethod
    def of(
        cls,
        edges: str | Sequence[float | str] | None,
        split_weekend: bool,
        weekend: str | None = None,
    ) -> "Slots":
        """Naming the `weekend` splits it."""
        days = (True, _weekend(weekend)) if weekend is not None else (split_weekend, cls.weekend)
        if edges is None:
            return cls(np.linspace(8 * 3600, 20 * 3600, 8), *days)
        parts = edges.split(",") if isinstance(edges, str) else edges
        minutes = np.array([_minute(part) for part in parts] if isinstance(parts, Iterable) else [])
        in_day = ((minutes >= 0) & (minutes <= 24 * 60)).all()
        if len(minutes) < 2 or not in_day or (np.diff(minutes) <= 0).any():
            raise InputError(
                "slot_edges must be two or more rising times from 0 to 24, such as "
                f"8,12,16:30,20, not {edges!r}"
            )
        slots = cls(minutes * 60, *days)
        require_size(0, len(slots.labels))
        return slots

    @property
    def labels(self) -> list[str]:
        """Such as 08h00-09h43: these sort in clock order, and Excel leaves them as text."""
        clock = ["{:02d}h{:02d}".format(*divmod(math.ceil(edge / 60), 60)) for edge in self.edges]
        spans = [f"{start}-{end}" for start, end in pairwise(clock)]
        if not self.split_weekend:
            return spans
        # Another weekend is spelt out, so that whoever reads a slot's name knows its days.
        after, before = (_DAYS.index(day) for day in (self.weekend[-3:], self.weekend[:3]))
        days = [f"{_DAYS[(after + 1) % 7]}-{_DAYS[before - 1]}", self.weekend]
        days = list(_USUAL) if self.weekend == _USUAL["weekend"] else days
        return [f"{day}-{span}" for day in days for span in spans]

    def codes(self, second_of_day: np.ndarray, local: np.ndarray) -> np.ndarray:
        """Each call's position among the labels, or -1 outside every slot."""
        slot = self._of_second.take(second_of_day.astype(np.int32, copy=False))
        if self.split_weekend:
            is_weekend = np.is_busday(local.astype("datetime64[D]"), 1 * days_of(self.weekend))
            slot[is_weekend & (slot >= 0)] += len(self.edges) - 1
        return slot

    @cached_property
    def _of_second(self) -> np.ndarray:
        slot = np.searchsorted(self.edges, np.arange(24 * 3600), side="right") - 1
        return np.where(slot < len(self.edges) - 1, slot, -1).astype(np.int16)


def _weekend(text: str) -> str:
    words = re.findall(r"[a-z]+", str(text).lower())
    days = [x[:3] for x in words if len(x) > 2 and any(name.startswith(x) for name in DAY_NAMES)]
    if len(days) == len(words) in (1, 2):
        for weekend in ("-".join(dict.fromkeys(x)) for x in (days, days[::-1])):
            if days_of(weekend).sum() <= 3:
                return weekend
    raise InputError(f"weekend must be one to three days in a row, such as fri-sat, not {text!r}")


def _minute(edge: float | str) -> float:
    if clock := re.fullmatch(r"(\d\d?)[:h]([0-5]\d)", str(edge).strip()):
        return int(clock[1]) * 60 + int(clock[2])
    is_hours = re.fullmatch(r"\d+(\.\d*)?", str(edge).strip())
    return round(float(edge) * 60) if is_hours else math.nan
