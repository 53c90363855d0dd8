"""The days and the times at which a plan may call, and the limits on its calls."""

import datetime
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self, TypedDict
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_collab.data.arrays import earlier_equals
from bayes_collab.data.ids import Id, as_distinct_ids, positions
from bayes_collab.data.ordered import DAY
from bayes_collab.data.slots import DAY_NAMES, DAYS_PREFIX, days_of
from bayes_collab.errors import InputError, require_number, require_whole
from bayes_collab.planning.capacity import shortfall

MAX_ATTEMPTS = 9
LEAST_GAP, LEAN, OVERFLOW_RISK = 30, 1.0, 0.025

_MOST_DAYS = 31
_FIRST_YEAR, _LAST_YEAR = 1700, 2250  # within the times that every pandas can put in a zone
_CLOCK = r"([01]?\d|2[0-4])[:h]([0-5]\d)"
_SLOT = re.compile(rf"(?:({DAYS_PREFIX})-)?{_CLOCK}(?:-{_CLOCK})?")

Date = str | datetime.date | np.datetime64


class CalendarOptions(TypedDict, total=False):
    """The keywords that put a plan on the calendar. `BasePolicy.choose` describes them."""

    start: Date | None
    timezone: str | None
    schedule: Sequence[int] | None
    budget: float | None
    lines: int | Mapping[Id, int] | None
    rest_days: Iterable[str]
    holidays: Iterable[Date]
    least_gap: int
    slot_times: Mapping[Id, str] | None
    lean: float
    overflow_risk: float


@dataclass(frozen=True, eq=False)
class Calendar:
    """Checked `CalendarOptions`. It has only the days on which there are attempts."""

    dates: np.ndarray  # of datetime64[D]
    attempts: tuple[int, ...]  # the most on each day
    is_open: Bool[np.ndarray, "days arms"]
    opens: Int[np.ndarray, " arms"]  # a slot's first and last minute of the day
    closes: Int[np.ndarray, " arms"]
    least_gap: int
    budget: float  # infinite if there is none, as are the lines
    lines: Float[np.ndarray, " arms"]
    lean: float
    overflow_risk: float
    earliest: np.datetime64  # the minute from which slots were used

    @classmethod
    def of(
        cls,
        arms: pd.Index,
        retired: Bool[np.ndarray, " arms"],
        newest_call: np.datetime64 | None = None,
        *,
        start: Date,
        schedule: Sequence[int],
        timezone: str | None = None,
        budget: float | None = None,
        lines: int | Mapping[Id, int] | None = None,
        rest_days: Iterable[str] = (),
        holidays: Iterable[Date] = (),
        least_gap: int = LEAST_GAP,
        slot_times: Mapping[Id, str] | None = None,
        lean: float = LEAN,
        overflow_risk: float = OVERFLOW_RISK,
    ) -> Self:
        """Raises InputError for a bad option, or a start before the day of the newest call."""
        require_whole("least_gap", least_gap, 1, DAY)
        require_number("lean", lean, 0, 10)
        require_number("overflow_risk", overflow_risk, 0.001, 0.5)
        if budget is not None:
            require_number("budget", budget, 0)
        attempts, limits = _checked_schedule(schedule), _line_limits(lines, arms)
        opens, closes, on_weekday = _slot_clocks(arms, retired, slot_times or {})
        is_working = on_weekday.any(axis=1) & ~_weekdays_named(rest_days)
        if not is_working.any():
            raise InputError("no day is left to call on: every day with a slot is a rest day")
        closed = [_as_date("a holiday", day) for day in _listed(holidays)]
        days = np.flatnonzero(attempts)
        zone = _zone(timezone)
        earliest = _earliest(start, newest_call, zone)
        first_day = earliest.astype("datetime64[D]")
        while True:  # a day that has no slot left is skipped, as a holiday is
            dates = np.busday_offset(first_day, days, "forward", 1 * is_working, closed)
            is_open = on_weekday[pd.DatetimeIndex(dates).day_of_week]
            is_open &= _lie_ahead(dates, opens, closes, earliest, zone)
            if not (lost := list(dates[~is_open.any(axis=1)])):
                break
            closed += lost
        is_open &= limits > 0
        each_day = tuple(count for count in attempts if count)
        calls = np.inf if budget is None else float(budget)
        rest = least_gap, calls, limits, lean, overflow_risk, earliest
        return cls(dates, each_day, is_open, opens, closes, *rest)

    @cached_property
    def attempt_days(self) -> Int[np.ndarray, " attempts"]:
        """The day of each attempt of the schedule."""
        return np.repeat(np.arange(len(self.dates)), self.attempts)

    @property
    def filling_order(self) -> Int[np.ndarray, " attempts"]:
        """The schedule's attempts, with every day's first before any day's second."""
        return earlier_equals(self.attempt_days).argsort(kind="stable")

    @cached_property
    def midnights(self) -> Int[np.ndarray, " days"]:
        """In minutes since 1970."""
        return self.dates.astype(np.int64) * DAY

    @property
    def has_lines(self) -> bool:
        return bool(np.isfinite(self.lines).any())

    @property
    def margin(self) -> float:
        """How many standard deviations of a slot's calls must fit under its lines."""
        return NormalDist().inv_cdf(1 - self.overflow_risk)

    @property
    def limits(self) -> Float[np.ndarray, " 1+arms"]:
        """The budget, and then each arm's lines."""
        return np.append(self.budget, self.lines)

    def for_each_day(self, amounts: np.ndarray) -> np.ndarray:
        """Values in the order of `limits`, with the arms' repeated for every day."""
        return np.append(amounts[0], np.tile(amounts[1:], len(self.dates)))

    def columns(self, day: int) -> slice:
        """A day's attempts among all of the schedule's."""
        return slice(sum(self.attempts[:day]), sum(self.attempts[: day + 1]))

    def scaled(self, share: float) -> Self:
        """With this share of the budget and of the lines."""
        lines = self.lines.copy()
        lines[np.isfinite(lines)] = np.floor(share * lines[np.isfinite(lines)] + 1e-9)
        budget = self.budget if np.isinf(self.budget) else share * self.budget
        return self.limited(budget, lines)

    def limited(self, budget: float, lines: Float[np.ndarray, " arms"]) -> Self:
        """With other limits. A slot that has no lines is closed."""
        return replace(self, budget=budget, lines=lines, is_open=self.is_open & (lines > 0))

    def clock_order(self, arms: Int[np.ndarray, "plans calls"]) -> Int[np.ndarray, "plans calls"]:
        """The order in which one day's calls are dialled. An arm of -1, for no call, is last."""
        ranks = np.lexsort((self.closes, self.opens)).argsort()
        return np.append(ranks, len(ranks))[arms].argsort(axis=1, kind="stable")

    def windows(self, arms: Int[np.ndarray, "plans calls"]) -> tuple[np.ndarray, np.ndarray]:
        """The earliest and the latest minute of one day's calls, which are in clock order.

        They fit if no earliest is after its latest. Any one blend of the two then keeps the gaps.
        """
        gaps = self.least_gap * np.arange(arms.shape[1])
        opens, closes = np.append(self.opens, 0)[arms], np.append(self.closes, 99 * DAY)[arms]
        earliest = np.maximum.accumulate(opens - gaps, axis=1) + gaps
        return earliest, np.minimum.accumulate((closes - gaps)[:, ::-1], axis=1)[:, ::-1] + gaps

    def times(
        self, arms: Int[np.ndarray, "users attempts"], rng: np.random.Generator
    ) -> Int[np.ndarray, "users attempts"]:
        """Minutes of the day. Users are spread over each slot, so that the lines are too."""
        minutes = np.empty(arms.shape, np.int16)
        for day in range(len(self.dates)):
            own = arms[:, self.columns(day)]
            earliest, latest = self.windows(own)
            blend = earliest + rng.random((len(arms), 1)) * (latest - earliest)
            minutes[:, self.columns(day)] = np.where(own >= 0, blend.round(), 0)
        return minutes

    def require_a_call_each(
        self, users: pd.Index, arms: pd.Index, allowed: Bool[np.ndarray, "users arms"]
    ) -> None:
        """Raise InputError, saying what would do, unless everyone can be called once."""
        if self.budget < len(users) - 1e-6:
            raise InputError(
                f"budget cannot be met: everyone gets at least one call, so {len(users):,} users "
                f"need a budget of {len(users):,} or more, not {self.budget:,.10g}"
            )
        days = self.is_open.sum(axis=0)
        allowed = allowed & (days > 0)
        if len(stranded := users[~allowed.any(axis=1)]):
            others = f" (and {len(stranded) - 1:,} more)" if len(stranded) > 1 else ""
            raise InputError(
                f"user {stranded[:1].tolist()[0]!r}{others} has no slot on the days from "
                f"{self.dates[0]} to {self.dates[-1]}. Allow another slot, give lines to one, or "
                "make the schedule longer"
            )
        places = np.minimum(np.minimum(self.lines, len(users)) * days, len(users)).astype(np.int64)
        if self.has_lines and (found := shortfall(allowed, places)) is not None:
            short, needed = found[0] & (days > 0), found[1]
            slots, room = int(days[short].sum()), int(places[short].sum())
            raise InputError(
                f"lines cannot be met: {needed:,} users can only take "
                f"{', '.join(map(repr, arms[short].tolist()))}, where the schedule's days have "
                f"room for {room:,} calls. Each user gets at least one, so give those slots "
                f"{-(-needed // slots):,} lines or more, or add days"
            )


def _zone(name: str | None) -> ZoneInfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (KeyError, TypeError, ValueError, OSError):
        raise InputError(f"unknown timezone {name!r}; use a name such as Asia/Kolkata") from None


def _earliest(
    start: Date, newest_call: np.datetime64 | None, zone: ZoneInfo | None
) -> np.datetime64:
    """The first minute in which a call may be planned, by the local clock."""
    _as_date("start", start)
    moment = pd.Timestamp(start)
    if not _FIRST_YEAR <= moment.year <= _LAST_YEAR:
        raise InputError(
            f"start must be in the years {_FIRST_YEAR} to {_LAST_YEAR}, not on {moment.date()}"
        )
    moment = moment.tz_convert(zone) if zone and moment.tz else moment
    earliest = np.datetime64(moment.tz_localize(None), "m")
    if newest_call is None:
        return earliest
    if moment.date() < (day := newest_call.astype("datetime64[D]").item()):
        raise InputError(
            f"start is {moment.date()}, but there are calls as late as {day}, and none can be "
            "planned in the past. Give a later start"
        )
    return max(earliest, newest_call + (newest_call > np.datetime64(day)))  # midnight: no clock


def _lie_ahead(
    dates: np.ndarray,
    opens: np.ndarray,
    closes: np.ndarray,
    earliest: np.datetime64,
    zone: ZoneInfo | None,
) -> Bool[np.ndarray, "days arms"]:
    """Whether each slot is still to begin, and has no minute that the clocks skip."""
    minutes = dates[:, None] + np.arange(DAY).astype("timedelta64[m]")
    is_lost = minutes < earliest
    if zone:
        times = pd.DatetimeIndex(minutes.ravel())
        local = times.tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent="NaT")
        is_lost |= local.isna().reshape(minutes.shape)
    lost_before = np.pad(is_lost.cumsum(axis=1), ((0, 0), (1, 0)))
    return lost_before[:, closes + 1] == lost_before[:, opens]


def _checked_schedule(schedule: Sequence[int]) -> list[int]:
    if isinstance(schedule, str) or not isinstance(schedule, Iterable):
        raise InputError(
            f"schedule must list each day's attempts, as (3, 2, 2, 2) does, not {schedule!r}"
        )
    attempts = list(schedule)
    for count in attempts:
        require_whole("each day of the schedule", count, 0, MAX_ATTEMPTS)
    if not 1 <= sum(attempts) <= MAX_ATTEMPTS or len(attempts) > _MOST_DAYS:
        raise InputError(
            f"schedule must have 1 to {MAX_ATTEMPTS} attempts in at most {_MOST_DAYS} days, but "
            f"has {sum(attempts)} in {len(attempts)}"
        )
    return [int(count) for count in attempts]


def _line_limits(lines: int | Mapping[Id, int] | None, arms: pd.Index) -> np.ndarray:
    limits = np.full(len(arms), np.inf)
    if isinstance(lines, Mapping | pd.Series):
        columns = positions(arms, as_distinct_ids(list(lines.keys()), "arm"), "arm")
        for position, (arm, limit) in zip(columns, lines.items(), strict=True):
            require_whole(f"the lines of arm {arm!r}", limit, 0)
            limits[position] = limit
    elif lines is not None:
        require_whole("lines", lines, 1)
        limits[:] = lines
    return limits


def _slot_clocks(
    arms: pd.Index, retired: np.ndarray, slot_times: Mapping[Id, str]
) -> tuple[np.ndarray, np.ndarray, Bool[np.ndarray, "7 arms"]]:
    """Each slot's first and last minute, and on which days of the week it is."""
    if not isinstance(slot_times, Mapping):
        raise InputError(f"slot_times must map arms to times, and not be {slot_times!r}")
    positions(arms, as_distinct_ids(list(slot_times), "arm"), "arm")
    opens, closes = np.zeros((2, len(arms)), np.int64)
    on_weekday = np.zeros((7, len(arms)), bool)
    for position in np.flatnonzero(~retired):
        arm = arms.tolist()[position]
        found = _SLOT.fullmatch(str(slot_times.get(arm, arm)).strip())
        if found:
            first = 60 * int(found[2]) + int(found[3])
            last = 60 * int(found[4]) + int(found[5]) - 1 if found[4] else first
        if not found or not first <= last < DAY:
            raise InputError(
                f"a calendar needs to know the times of arm {arm!r}. Give them in the form "
                f'slot_times={{{arm!r}: "08:00-10:00"}} (--slot-time {arm}=08:00-10:00), '
                "within one day"
            )
        opens[position], closes[position] = first, last
        on_weekday[:, position] = days_of(found[1]) if found[1] else True
    return opens, closes, on_weekday


def _weekdays_named(names: Iterable[str]) -> Bool[np.ndarray, "7"]:
    is_named = np.zeros(7, bool)
    for name in _listed(names):
        word = str(name).strip().lower()
        matches = np.array([len(word) >= 3 and day.startswith(word) for day in DAY_NAMES])
        if not matches.any():
            raise InputError(f"a rest day must be a day of the week, such as 'Sun', not {name!r}")
        is_named |= matches
    return is_named


def _listed(values: Iterable[Date] | Date) -> list[Date]:
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def _as_date(name: str, value: Date) -> np.datetime64:
    try:
        day = datetime.date.fromisoformat(value.strip()) if isinstance(value, str) else value
        if isinstance(day, datetime.date | np.datetime64) and not pd.isna(day):
            return np.datetime64(pd.Timestamp(day).date(), "D")
    except ValueError:
        pass
    raise InputError(f"{name} must be a date, written as in 2026-03-02, not {value!r}")
