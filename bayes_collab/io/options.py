"""The reading options, checked once."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from bayes_collab.data.people import IdRules
from bayes_collab.data.slots import Slots
from bayes_collab.errors import InputError, require_number, require_one_of, require_whole
from bayes_collab.io.cells import number, plain, seconds

NAMED_COLUMNS = (
    "user",
    "arm",
    "reward",
    "time",
    "call_id",
    "engaged",
    "seconds_heard",
    "attempt",
    "propensity",
)
STATUSES = ("answered", "unanswered", "unreachable", "not placed")
DATE_ORDERS = {"dmy": "day-first", "mdy": "month-first", "year-first": "year-first"}


def option(keyword: str) -> str:
    """An option as both kinds of user would type it."""
    flag = keyword.replace("_", "-") + ("-column" if keyword in NAMED_COLUMNS else "")
    return f"--{'status' if keyword == 'statuses' else flag} ({keyword}= in Python)"


def updated(remembered: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Remembered options with this run's on top, as plain JSON. A given None unsets one.

    Example:
        >>> updated({"timezone": "UTC", "sheet": "a"}, {"sheet": None, "split_weekend": True})
        {'timezone': 'UTC', 'split_weekend': True}
    """
    merged = {**remembered, **given}
    if given.get("statuses"):
        words = {status_key(word) for word in given["statuses"]}
        earlier = remembered.get("statuses", {}).items()
        merged["statuses"] = {w: s for w, s in earlier if status_key(w) not in words}
        merged["statuses"] |= given["statuses"]
    return ReadOptions(**{k: v for k, v in merged.items() if v is not None}).to_plain()


def status_key(word: object) -> str:
    """What two spellings of one status share: No-Answer and NO ANSWER, or 2001 and 2001.0."""
    value = number(text := str(word).strip())
    return (plain(text) or text) if np.isnan(value) else f"{value:.15g}"


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The keywords of `read_log`, which describes them."""

    user: str | None = None
    arm: str | None = None
    reward: str | None = None
    time: str | None = None
    call_id: str | None = None
    engaged: str | None = None
    seconds_heard: str | None = None
    attempt: str | None = None
    propensity: str | None = None
    keep: str | Sequence[str] | None = None
    message_length: float | str | None = None
    statuses: Mapping[str, str] | None = None
    timezone: str | None = None
    file_timezone: str | None = None
    slot_edges: str | Sequence[float | str] | None = None
    split_weekend: bool = False
    weekend: str | None = None
    date_order: str | None = None
    since: str | date | None = None
    until: str | date | None = None
    last_days: int | None = None
    country_code: int | str | None = None
    similar_ids: str | None = None
    skip_bad_rows: bool = False
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for switch in ("split_weekend", "skip_bad_rows"):
            object.__setattr__(self, switch, bool(getattr(self, switch)))
        for keyword in (*NAMED_COLUMNS, "timezone", "file_timezone", "sheet", "encoding"):
            if not isinstance(value := getattr(self, keyword), str | None):
                raise InputError(f"{keyword} must be a name, not {value!r}")
        if self.engaged and self.seconds_heard:
            raise InputError(f"give {option('engaged')} or {option('seconds_heard')}, not both")
        if self.date_order is not None:
            require_one_of("date_order", self.date_order, DATE_ORDERS)
        if self.last_days is not None:
            require_whole("last_days", self.last_days, 1, 36_500)
        if self.message_seconds is not None:
            require_number("message_length", self.message_seconds, 0.001)
        if self.window[0] >= self.window[1]:
            raise InputError(f"since ({self.since}) is after until ({self.until})")
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except LookupError:
            raise InputError(f"unknown encoding {self.encoding!r}; try utf-8 or cp1252") from None
        for keyword in ("timezone", "file_timezone"):
            try:
                ZoneInfo("UTC" if (zone := getattr(self, keyword)) is None else zone)
            except (KeyError, ValueError, OSError):
                raise InputError(
                    f"unknown {keyword} {zone!r}; use a name such as Asia/Kolkata"
                ) from None
        _ = self.slots, self.id_rules, self.status_words, self.kept

    def to_plain(self) -> dict[str, Any]:
        """The options that are set, as JSON values. `ReadOptions(**plain)` reads them back."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values = {k: v for k, v in values.items() if v is not None and v is not False}
        if not isinstance(edges := values.get("slot_edges", ""), str):
            values["slot_edges"] = ",".join(map(str, edges))
        if self.keep is not None:
            values["keep"] = list(self.kept)
        if self.statuses is not None:
            values["statuses"] = {str(word): status for word, status in self.statuses.items()}
        values = {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
        return {k: v.isoformat() if isinstance(v, date) else v for k, v in values.items()}

    @cached_property
    def id_rules(self) -> IdRules:
        code: Any = self.country_code
        is_typed = isinstance(code, str) and code.lstrip("+").isdecimal()
        return IdRules(int(code.lstrip("+")) if is_typed else code, self.similar_ids)

    @cached_property
    def status_words(self) -> dict[str, str]:
        """`statuses`, by `status_key`."""
        if not isinstance(self.statuses, Mapping | None):
            raise InputError(f"statuses must map words to statuses, not be {self.statuses!r}")
        words: dict[str, str] = {}
        for word, given in (self.statuses or {}).items():
            status = next((s for s in STATUSES if plain(s) == plain(str(given))), given)
            require_one_of(f"in statuses, the meaning of {word!r}", status, STATUSES)
            if words.setdefault(status_key(word), status) != status:
                raise InputError(f"statuses gives {word!r} two meanings")
        return words

    @cached_property
    def kept(self) -> tuple[str, ...]:
        keep: Any = () if self.keep is None else self.keep
        names = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
        for name in names:
            if not isinstance(name, str) or not name or not name.isprintable():
                raise InputError(f"keep must be the names of columns, not {name!r}")
            if name in ("user", "arm", "time", "date", "call_id", "propensity", "export"):
                raise InputError(
                    f"keep cannot take {name!r}, which is the name of a log's own column"
                )
        return tuple(name for name in dict.fromkeys(names) if name != "attempt")  # always read

    @cached_property
    def slots(self) -> Slots:
        return Slots.of(self.slot_edges, self.split_weekend, self.weekend)

    @property
    def message_seconds(self) -> float | None:
        """`message_length` where it is a length, and not a column's name."""
        if not isinstance(self.message_length, str):
            return self.message_length
        length = seconds(self.message_length)
        return None if np.isnan(length) else length

    @property
    def filters_dates(self) -> bool:
        return (self.since, self.until, self.last_days) != (None, None, None)

    @cached_property
    def window(self) -> tuple[np.datetime64, np.datetime64]:
        """The local times kept: from the first, and before the second."""
        start = datetime.min if self.since is None else _span("since", self.since)[0]
        end = datetime.max if self.until is None else _span("until", self.until)[1]
        return np.datetime64(start, "us"), np.datetime64(end, "us")

    def column_name(self, role: str) -> str | None:
        """The column asked for: None leaves it to be found, and "" wants none."""
        if role == "message_length" and self.message_length is not None:
            return str(self.message_length) if self.message_seconds is None else ""
        return getattr(self, role) if role in NAMED_COLUMNS else None


def _span(keyword: str, value: str | date) -> tuple[datetime, datetime]:
    """The start and end of a whole day, or of an instant."""
    text = value.isoformat() if isinstance(value, date) else value
    try:
        start = datetime.fromisoformat(text)
        if start.tzinfo is None:
            length = timedelta(days=1) if len(text) <= 10 else timedelta(microseconds=1)
            return start, start + min(length, datetime.max - start)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{keyword} must be a local date or time, such as 2026-03-31 or 2026-03-31T18:00, "
        f"not {value!r}"
    )
