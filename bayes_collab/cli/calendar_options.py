"""The options that put a plan on the calendar. The command gets `calendar`, for `choose`."""

from datetime import date

from bayes_collab.cli.options import Member, option_group, split

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _start(text: str) -> str:
    if (name := text.strip().lower()) in _DAYS:
        return name  # which day that is depends on the programme's zone
    try:
        return str(date.fromisoformat(name))
    except ValueError:
        raise ValueError(f"give a date such as 2026-03-02, or a weekday, not {text!r}") from None


def _schedule(text: str) -> list[int]:
    if not all(map(str.isdecimal, split([text]))):
        raise ValueError(f"give each day's attempts, such as 3,2,2,2, not {text!r}")
    return [int(part) for part in text.split(",")]


def _slot_times(given: tuple[str, ...]) -> dict[str, str]:
    return {arm.strip(): times for arm, _, times in (pair.rpartition("=") for pair in given)}


_OPTIONS = {
    "start": Member(
        "--start DATE|WEEKDAY", "The plan's first day. monday is today or the next.", _start
    ),
    "schedule": Member(
        "--schedule N,N,...", "The most attempts on each day, such as 3,2,2,2.", _schedule
    ),
    "budget": Member("--budget CALLS", "The most calls expected to be dialled in the plan.", float),
    "least_gap": Member("--least-gap MINUTES", "The least time between a person's calls.", int),
    "lean": Member(
        "--lean NUMBER", "How far to favour the hardest to reach. 0 is not at all.", float
    ),
    "overflow_risk": Member(
        "--overflow-risk CHANCE", "The chance that a slot exceeds its lines.", float
    ),
    "lines": Member(
        "--lines N|ARM=N|FILE", "The most calls dialled in a slot of a day.", list, multiple=True
    ),
    "rest_days": Member("--rest-day WEEKDAY", "A weekday with no calls.", split, multiple=True),
    "holidays": Member("--holiday DATE", "A date with no calls.", split, multiple=True),
    "slot_times": Member(
        "--slot-time ARM=08:00-10:00", "The times of a named slot.", _slot_times, multiple=True
    ),
}
calendar_options = option_group("calendar", _OPTIONS)
