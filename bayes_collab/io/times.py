"""From a column of times to the local clock, asking wherever a guess could be wrong.

Python reads each of the patterns that `clocks` leaves once, and SQL joins what it says to the
rows. In SQL, times are microseconds since 1970.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser

from bayes_collab.data.days import first_far_day, last_sound_day, named, today
from bayes_collab.errors import notify
from bayes_collab.io.clocks import DAY, HOUR, SECOND
from bayes_collab.io.date_order import Earlier, order_of
from bayes_collab.io.options import DATE_ORDERS, ReadOptions, option
from bayes_collab.io.row_checks import RowChecks

OUTSIDE_DATES = "outside the dates asked for"

_MORNING, _AFTERNOON = r"a\.? ?m\.?|上午|午前|오전|(?-i:SA)", r"p\.? ?m\.?|下午|午後|오후|(?-i:CH)"
_HALF = rf"(?:(?P<am>{_MORNING})|(?P<pm>{_AFTERNOON}))"
_PATTERN = re.compile(
    r"(?i)(?P<date>.*?)[\s,]*(?:(?:(?<=\d)T|\bat )?@\s*"
    r"(?P<zone>(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?|[a-z]{1,5}|[a-z]+/[a-z_/]+)??"
    r"(?:(?<=\d)\s*(?:\([\w ]+\)|UTC))?(?:\s*\((?P<named>[\w/]+)\))?"
    r"(?:\s+(?P<late_date>\d{4}|\d+[-/.]\d+[-/.]\d+))?)?"
)
_NUMERIC_DATE = re.compile(r"(\d+)[-/.年] ?(\d\d?)[-/.月] ?(\d+)[.日]?|(\d{4})(\d\d)(\d\d)")
_WEEKDAY = re.compile(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_UNSURE = 10**9  # stands for the day of a date whose order is unknown
_UTC_NAMES = {"Z", "UTC", "GMT", "UT", "ETC/UTC"}


class _Written(NamedTuple):
    """What a pattern says. `days` has the midnight that each order of its numbers gives."""

    days: dict[str, int]
    half: int | None = None  # 0 before noon, and 1 after
    zone: str = ""


def read_times(
    rows: RowChecks, options: ReadOptions, earlier: Earlier
) -> tuple[dict[str, str], str | None]:
    """Check each row's time. Give SQL for a table of calls' time columns, and the dates' order."""
    header_zone, derives_slots = rows.layout.zone_of_header(), not rows.has("arm")
    asks_zone = header_zone == "ask"
    if not _is_zone(header_zone):  # a header may say "local" or give the format instead
        asks_zone |= derives_slots and not re.search(r"(?i)^$|local|iso|yy|hh|\d", header_zone)
        header_zone = ""
    patterns = rows.cells.values["time"].to_pylist()
    written = [_read_pattern(pattern, header_zone, options) for pattern in patterns]
    order = options.date_order or order_of((w.days for w in written if w), earlier)
    is_disputed, order = order == "disputed", order if order in DATE_ORDERS else None
    zones = {w.zone for w in written if w}
    # Beside +01:00, +00:00 is a winter clock such as London's, and not UTC.
    has_summer = HOUR in map(_offset, zones)
    by_name = sorted(zone for zone in zones if zone and _offset(zone) is None)

    def column(meaning: Callable[[_Written], object], kind: pa.DataType) -> pa.Array:
        return pa.array([w and meaning(w) for w in written], kind)

    rows.look_up(
        "time_code",
        day=column(lambda w: day_under(w.days, order), pa.int64()),
        first_day=column(lambda w: next(iter(w.days.values()), None), pa.int64()),
        has_order=column(lambda w: bool(w.days) and "" not in w.days, pa.bool_()),
        has_clock=pa.array(["@" in pattern for pattern in patterns], pa.bool_()),
        half=column(lambda w: w.half, pa.int8()),
        written_offset=column(lambda w: _offset(w.zone), pa.int64()),
        is_winter=column(lambda w: has_summer and w.zone.upper() not in _UTC_NAMES, pa.bool_()),
        zone_number=column(
            lambda w: by_name.index(w.zone) if w.zone in by_name else None, pa.int16()
        ),
    )
    rows.define(
        is_readable="has_order IS NOT NULL AND (micros IS NOT NULL OR NOT has_clock)",
        clock=f"""CASE WHEN half = 1 AND micros < {12 * HOUR} THEN micros + {12 * HOUR}
            WHEN half = 0 AND micros // {HOUR} = 12 THEN micros - {12 * HOUR}
            WHEN is_readable THEN micros END""",
        stamp="if(is_readable, coalesce(day, first_day) + coalesce(clock, 0), NULL)",
        is_unsure="is_readable AND has_order AND day IS NULL",
    )
    days = [day for w in written if w for day in w.days.values() if day]
    _localise(rows, options, by_name, days)

    needs_date = options.filters_dates or options.slots.split_weekend
    if order is not None:
        reason = f"{option('date_order')} says" if options.date_order else "others are"
        fix = f"Correct it, give the right {option('date_order')}"
        rows.refuse("is_unsure", "time", f"is not a {DATE_ORDERS[order]} date, as {reason}", fix)
    if asks_zone and options.file_timezone is None:
        rows.ask(
            "clock IS NOT NULL AND file_offset IS NULL",
            "time",
            "names no zone, and in this layout it may be in UTC or by a local clock. "
            f"Say which with {option('file_timezone')}, such as UTC or Asia/Kolkata",
        )
    in_utc = "file_offset = 0 AND NOT is_winter" if options.timezone is None else "false"
    has_bounds = options.since is not None or options.until is not None
    if derives_slots or has_bounds:
        what = "slots" if derives_slots else "the dates asked for"
        question = f"is in UTC, but {what} go by the local clock. Give {option('timezone')}"
        rows.ask(f"{in_utc} AND clock IS NOT NULL", "time", f"{question}, such as Asia/Kolkata")
    elif options.timezone is None and any(_offset(zone) == 0 for zone in zones):
        rows.summary.warn(f"times are in UTC; {option('timezone')} makes them local")
    question = f"could have its numbers in more than one order. Give {option('date_order')}"
    rows.ask(
        f"is_unsure AND {needs_date or is_disputed}", "time", f"{question}: dmy, mdy or year-first"
    )
    if derives_slots or needs_date:
        rows.refuse("time_code IS NULL", "time", "is empty")
        rows.refuse(
            f"(clock IS NULL AND {derives_slots}) OR (stamp IS NULL AND {needs_date})",
            "time",
            f"is not a {'date and time' if derives_slots else 'date'}",
            f"Correct it, name another column with {option('time')}",
        )
    if has_bounds:
        start, end = (int(edge.astype(np.int64)) for edge in options.window)
        rows.leave_out(f"local < {start} OR local >= {end}", OUTSIDE_DATES)
    return {
        "time": "make_timestamp(if(is_unsure, NULL, local))",
        "unsure_time": "make_timestamp(if(is_unsure, local, NULL))",
        "second_of_day": f"(clock + shift + {400 * 365 * DAY}) % {DAY} // {SECOND}",
        "has_seconds": "has_seconds",
        "utc_offset": f"(file_offset + shift) // {SECOND}",
    }, order


def tally_dates(rows: RowChecks, options: ReadOptions, earlier: Earlier) -> None:
    """Tally the rows, refuse dates that are far out, and name those that are doubtful."""
    day = f"if(is_unsure, {_UNSURE}, local // {DAY})"
    tallied = dict(rows.tally(day))
    if count := tallied.pop(_UNSURE, 0):
        rows.summary.warn(
            f"{count:,} date(s) could have the day or the month first, so those calls have no "
            f"date until {option('date_order')} says which. Slots do not depend on it"
        )
    if count := tallied.get(None, 0):
        rows.summary.warn(f"{count:,} call(s) have no readable date, and are left without one")
    if not (found := {day: count for day, count in tallied.items() if day is not None}):
        return
    refused = []
    far = first_far_day(zip(found, found, strict=True), earlier.last_day)
    if far and options.until is None and not earlier.accepts_future:
        refused.append((far, max(found)))
        fix = f"Correct it, say which dates are meant with {option('until')}"
        rows.refuse(
            f"{day} BETWEEN {far} AND {max(found)}",
            "time",
            "is far from today, over a year in the future",
            fix,
        )
        found = {day: count for day, count in found.items() if day < far} or found
    days, counts = np.array(sorted(found.items())).T
    runs = np.split(np.arange(len(days)), np.flatnonzero(np.diff(days) > 180) + 1)
    main = max(runs, key=lambda run: counts[run].sum())
    for run in runs:
        gap = max(days[run[0]] - days[main[-1]], days[main[0]] - days[run[-1]])
        share = counts[run].sum() / counts[main].sum()
        bound = "until" if run[0] > main[0] else "since"
        is_far = gap > 0 and (share < 0.01 or (gap > 5 * 365 and share < 1))
        if is_far and getattr(options, bound) is None:
            rows.refuse(
                f"{day} BETWEEN {days[run[0]]} AND {days[run[-1]]}",
                "time",
                "is far from the file's other dates",
                f"Correct it, say which dates are meant with {option(bound)}",
            )
            refused.append((days[run[0]], days[run[-1]]))
    if refused:
        rows.tally()
    kept = {day: n for day, n in found.items() if not any(a <= day <= b for a, b in refused)}
    if strays := _strays(kept):
        query = f"SELECT min(row) FROM {rows.checked} WHERE fault IS NULL AND {day} = {strays[0]}"
        notify(
            f"{rows.place(rows.db.execute(query).fetchall()[0][0])}: "
            f"{sum(map(kept.__getitem__, strays)):,} call(s) are dated "
            f"{', '.join(map(named, strays[:5]))}{', ...' * (len(strays) > 5)}, apart from the "
            "rest, which may be a slip. They count, but do not move the latest day"
        )


def _strays(calls_by_day: dict[int, int]) -> list[int]:
    """Late rows are usual in an export, so an early date must stand further off than a late one."""
    last = last_sound_day(calls_by_day) or 0
    first = -(last_sound_day({-day: n for day, n in calls_by_day.items()}, pause=20) or 0)
    return sorted(day for day in calls_by_day if not first <= day <= last)


def _localise(rows: RowChecks, options: ReadOptions, zones: list[str], days: list[int]) -> None:
    """Define `file_offset` from UTC, the `shift` to the people's clock, and the `local` time."""
    span = [0, 0]
    if zones or options.timezone is not None:
        query = f"SELECT min(micros), max(micros) FROM {rows.cells.name} WHERE micros > {DAY}"
        known = [*days, *filter(None, rows.db.execute(query).fetchall()[0])] or [0]
        span = np.clip([min(known), max(known)], 0, 130 * 365 * DAY).tolist()
    if span == [0, 0]:  # a clock with no date is taken to be today's
        span = [today() * DAY] * 2
    moment = f"coalesce(stamp, {span[1]} // {DAY} * {DAY} + clock)"
    by_name = "".join(
        f"WHEN zone_number = {number} THEN {_offset_sql(zone, moment, span, of_clock=True)} "
        for number, zone in enumerate(zones)
    )
    rows.define(file_offset=f"CASE {by_name} WHEN clock IS NOT NULL THEN written_offset END")
    shift = "0"
    if options.timezone is not None:
        home = _offset_sql(options.timezone, f"{moment} - file_offset", span, of_clock=False)
        is_local = "clock IS NULL OR file_offset IS NULL"
        if options.timezone in zones:
            is_local += f" OR zone_number = {zones.index(options.timezone)}"
        shift = f"if({is_local}, 0, {home} - file_offset)"
    rows.define(shift=shift, local="stamp + shift")


def _offset_sql(zone: str, moment: str, span: list[int], *, of_clock: bool) -> str:
    """A zone's offset at a moment within `span`, given in UTC or else `of_clock` in that zone."""
    grid = np.arange(span[0] // DAY * DAY - 2 * DAY, span[1] + 3 * DAY, HOUR // 4)
    clocks = pd.DatetimeIndex(grid.astype("datetime64[us]"), tz="UTC").tz_convert(ZoneInfo(zone))
    offsets = clocks.tz_localize(None).to_numpy().view(np.int64) - grid
    cases = "".join(
        f"WHEN {moment} < {grid[at + 1] + of_clock * offsets[at]} THEN {offsets[at]} "
        for at in np.flatnonzero(np.diff(offsets))
    )
    return f"(CASE {cases}ELSE {offsets[-1]} END)" if cases else f"({offsets[-1]})::BIGINT"


def _read_pattern(pattern: str, header_zone: str, options: ReadOptions) -> _Written | None:
    """None unless every word of it is understood."""
    half = re.search(rf"(?i)@\s*{_HALF}(?![a-z])", pattern) or re.search(
        rf"(?i){_HALF}\s*@", pattern
    )
    parts = len(pattern) < 100 and _PATTERN.fullmatch(
        pattern.replace(half[0], " @") if half else pattern
    )
    if not parts:
        return None
    days = days_written(f"{parts['date']} {parts['late_date'] or ''}".strip())
    zone = parts["zone"] or parts["named"] or header_zone
    if days is None or (zone and not _is_zone(zone)):
        return None
    if zone and _offset(zone) is None and zone not in _zone_names():
        # Abbreviations such as IST mean different things, so trust only those of a given zone.
        given = [name for name in (options.file_timezone, options.timezone) if name]
        zone = next((name for name in given if zone.upper() in _abbreviations(name)), "")
        if given and not zone:
            return None
    elif not zone and "@" in pattern:
        zone = options.file_timezone or ""
    return _Written(days, half and int(bool(half["pm"])), zone)


def _offset(zone: str) -> int | None:
    if match := re.fullmatch(r"(?i)(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?", zone):
        return int(f"{match[1]}1") * (int(match[2]) * 60 + int(match[3] or 0)) * 60 * SECOND
    return 0 if zone.upper() in _UTC_NAMES else None


def _is_zone(word: str) -> bool:
    if not word or _offset(word) is not None:
        return bool(word)
    return word in _zone_names() or any(word.upper() in _abbreviations(z) for z in _zone_names())


@cache
def _zone_names() -> frozenset[str]:
    return frozenset(name for name in available_timezones() if "/" in name)


@cache
def _abbreviations(zone: str) -> set[str | None]:
    return {datetime(2025, month, 1, tzinfo=ZoneInfo(zone)).tzname() for month in (1, 7)}


def days_written(text: str) -> dict[str, int] | None:
    """The day under each order that gives one, or under "" if order plays no part.

    It is empty for a part of a date, such as a weekday, and None for what is no date at all.
    """
    readings: dict[str, tuple[int, int, int]] = {}
    if re.fullmatch(r"[3-7]\d{4}", text):  # a spreadsheet's count of days
        return {"": (int(text) - 25_569) * DAY}
    if match := _NUMERIC_DATE.fullmatch(_WEEKDAY.sub("", text)):
        digits = [part for part in match.groups() if part]
        first, middle, last = map(int, digits)
        year = last + 2000 * (len(digits[2]) == 2)
        readings = {"dmy": (year, middle, first), "mdy": (year, first, middle)}
        if len(digits[0]) == 4:
            readings = {"": (first, middle, last)}
        elif len(digits[0]) == 2 == len(digits[2]):
            readings["year-first"] = (2000 + first, middle, last)
    elif re.search("[A-Za-z]{3}", text):
        try:  # two defaults expose a part that the text leaves out
            one, other = (
                parser.parse(text, default=default, ignoretz=True)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
            )
        except (ValueError, OverflowError):
            return None
        if one != other:
            return {}
        readings = {"": (one.year, one.month, one.day)}
    elif re.fullmatch(r"(\d\d?[-/.]\d\d?)?", text):
        return {}
    days = {}
    for order, reading in readings.items():
        with suppress(ValueError, OverflowError):
            if 1900 <= reading[0] < 2200:
                days[order] = (date(*reading) - date(1970, 1, 1)).days * DAY
    return days or None


def day_under(days: dict[str, int], order: str | None) -> int | None:
    if order is not None or "" in days:
        return days.get("", days.get(order or ""))
    return days["dmy"] if len(days) > 1 and len(set(days.values())) == 1 else None
