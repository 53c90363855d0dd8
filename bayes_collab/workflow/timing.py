"""When a plan starts. Days and times are the programme's, and not this machine's."""

from datetime import date, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from bayes_collab.data.slots import DAY_NAMES
from bayes_collab.history import CallHistory
from bayes_collab.storage.folder import Record
from bayes_collab.workflow.importing import Imported
from bayes_collab.workflow.job import Job

_WEEK = timedelta(7)


class Timing(NamedTuple):
    now: datetime  # by the local clock
    start: date | None = None  # None for a plan that is not on the calendar
    is_by_weekday: bool = False
    is_running: bool = False  # the latest plan has begun, and this run is only to amend it

    @property
    def is_in_week(self) -> bool:
        """Whether today is in the plan's week. An older start is taken for a rehearsal."""
        return self.start is not None and self.start <= self.now.date() < self.start + _WEEK


def timing_for(job: Job, latest: Record, imported: Imported) -> Timing:
    """`latest` is the record of the latest round, if there is one."""
    now = local_now(zone_of(imported.options.timezone, imported.history))
    today, given = now.date(), job.calendar.get("start")
    weekday = DAY_NAMES.index(given) if given in DAY_NAMES else None
    kept = None if job.no_limits else latest.get("start") and date.fromisoformat(latest["start"])
    is_by_weekday = weekday is not None if given else bool(kept and latest.get("is_by_weekday"))

    if kept and not imported.has_new_calls and job.is_amendment:
        # An export that is given again after the plan's last day stands for one that is late.
        is_same_day = weekday == kept.weekday() and (not job.logs or str(today) <= latest["end"])
        if is_same_day or given in (None, str(kept)):
            is_running = kept <= today and (is_same_day or today < kept + _WEEK)
            return Timing(now, kept, is_by_weekday, is_running)
    if weekday is not None:
        return Timing(now, today + timedelta((weekday - today.weekday()) % 7), True)
    if given or not kept:
        return Timing(now, date.fromisoformat(given) if given else None)
    if imported.has_new_calls:  # the start moves on by whole weeks, once calls have reached it
        newest = imported.history.newest_call()
        first = today if newest is None else newest.astype(datetime).date() + timedelta(1)
        if is_by_weekday and (first > kept or today >= kept + _WEEK):
            first = max(first, today)
        kept = max(kept, first + timedelta((kept - first).days % 7))
    return Timing(now, kept, is_by_weekday)


def local_now(zone: tzinfo | None) -> datetime:
    return datetime.now(zone).replace(tzinfo=None, second=0, microsecond=0)


def zone_of(name: str | None, history: CallHistory) -> tzinfo | None:
    """That of `--timezone`, or else the offset that the latest export's times state."""
    if name:
        return ZoneInfo(name)
    for segment in history.segments[-1:]:
        for batch in segment.batches(["utc_offset"]):
            if len(offsets := batch["utc_offset"].drop_null()):
                return timezone(timedelta(seconds=offsets[-1].as_py()))
            break
    return None
