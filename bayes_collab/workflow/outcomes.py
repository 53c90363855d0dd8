"""Which plan each call followed, and each person's calls week by week.

Everything here makes one pass over the history, a batch at a time. Calls count whatever their slot,
and whatever window the model is fitted on.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bayes_collab.data.arrays import values
from bayes_collab.data.ordered import DAY
from bayes_collab.evaluation.pilots.panel import Panel
from bayes_collab.history import CallHistory
from bayes_collab.history.segments import export_numbers
from bayes_collab.history.view import PLACING
from bayes_collab.storage.folder import Record

Integers = NDArray[np.integer]

_DATES = ["time", "unsure_time"]
_FIRST_MONDAY = 4  # in days since 1970
_USUAL_LATER_SHARE = 0.05  # a week is not over if the last had more of its calls later on


class Calls(NamedTuple):
    """Entries of the history. A correction is two: the old call with weight -1, and the new."""

    user: Integers  # a row of `history.counts`
    arm: Integers  # -1 outside every slot
    day: NDArray[np.floating]  # since 1970, or NaN
    export: Integers  # the number of the export that first held the call
    reward: Integers
    engaged: NDArray[np.floating]  # NaN if the export did not say
    weight: Integers
    in_outage: NDArray[np.bool_]

    def where(self, kept: NDArray[np.bool_]) -> "Calls":
        return self if kept.all() else Calls._make(field[kept] for field in self)


class Totals(NamedTuple):
    """Periods x the history's users."""

    calls: Integers
    answers: Integers
    engaged: Integers
    not_engaged: Integers  # answered, and known not to be engaged
    has_engagement: NDArray[np.bool_]  # for each period


def entries(history: CallHistory, after_export: int) -> Iterator[Calls]:
    """The calls and corrections that came with later exports than this one."""
    view, columns = history.view, [*PLACING, "user", "call", "reward", "engaged", "weight"]
    for segment in history.segments:
        for batch in segment.batches(columns) if segment.source.number > after_export else ():
            reward, engaged, weight = (values(batch[name]) for name in columns[-3:])
            export = export_numbers(history.segments, values(batch["call"]))
            placed = values(batch["user"]), view.arm_positions(batch), _sure_days(history, batch)
            calls = Calls(*placed, export, reward, engaged, weight, view.in_outage(batch))
            yield calls.where(weight != 0)


def totals(
    history: CallHistory, periods: int, period_of: Callable[[Calls], Integers], after_export: int
) -> Totals:
    """Sum the calls by period and user. Those that `period_of` puts below 0 are left out."""
    users = len(history.counts.users)
    tables, has_engagement = np.zeros((4, periods * users), np.int16), np.zeros(periods, bool)
    for calls in entries(history, after_export):
        period = period_of(calls)
        cells, kept = period.astype(np.int64) * users + calls.user, period >= 0
        is_answered = calls.reward == 1
        kinds = (True, is_answered, calls.engaged == 1, is_answered & (calls.engaged == 0))
        for table, counts in zip(tables, kinds, strict=True):
            np.add.at(table, cells[kept & counts], calls.weight[kept & counts].astype(np.int16))
        has_engagement[period[kept & ~np.isnan(calls.engaged)]] = True
    calls_made, answers, engaged, not_engaged = tables.reshape(4, periods, users)
    return Totals(calls_made, answers, engaged, not_engaged, has_engagement)


def is_absent(history: CallHistory, rounds: Sequence[Record], weeks: int) -> NDArray[np.bool_]:
    """Whether each user has had no call, answered or not, in the last `weeks` of the exports.

    Calls without dates are as old as the plans made since they came, and each plan is a week.
    """
    first_day = (history.last_day or 0) - 7 * weeks + 1
    exports = sorted({0, history.exports_added, *(each["exports"] for each in rounds)})
    too_old = exports[-weeks - 1] if len(exports) > weeks + 1 else -1
    is_seen = np.zeros(len(history.counts.users), bool)
    starts = [span[0] for each in history.segments if (span := each.contents.span())]
    if not weeks or (too_old < 0 and min(starts, default=first_day) >= first_day):
        return np.zeros_like(is_seen)  # no call is that old yet
    if too_old < 0:
        is_seen |= history.counts.users.isin(history.balance.users)
    for segment in reversed(history.segments):
        if is_seen.all():
            break
        span, is_recent = segment.contents.span(), segment.source.number > too_old
        if is_recent or (span and span[1] >= first_day):
            for batch in segment.batches(["user", "weight", *_DATES]):
                day, is_new = _sure_days(history, batch), values(batch["weight"]) > 0
                counts = (day >= first_day) | (np.isnan(day) & is_new & is_recent)
                is_seen[values(batch["user"]).compress(counts)] = True
    return ~is_seen if is_seen.any() else is_seen


def _sure_days(history: CallHistory, batch: pa.Table) -> NDArray[np.floating]:
    day, other_reading = history.view.days(batch)
    return day if day is other_reading else np.where(day == other_reading, day, np.nan)


def day_number(date: str) -> int:
    return int(np.datetime64(date, "D").astype(int))


def round_followed(calls: Calls, rounds: Sequence[Record]) -> Integers:
    """The position of the plan that each call followed, or -1.

    That is the latest plan made before the call's export came, unless the call is dated before
    that plan could have begun. A plan on the calendar also ends, with its week.
    """
    made_before = np.searchsorted([each["exports"] for each in rounds], calls.export) - 1
    firsts, lasts = np.full(len(rounds), -np.inf), np.full(len(rounds) + 1, np.inf)
    for position, each in enumerate(rounds):
        if each.get("start"):
            firsts[position] = day_number(each["start"])
            lasts[position] = max(firsts[position] + 6, day_number(each["end"]))
        elif each.get("last_day") is not None:
            firsts[position] = each["last_day"]
    firsts = np.minimum.accumulate(firsts[::-1])[::-1]
    found = np.minimum(made_before, np.searchsorted(firsts, calls.day, side="right") - 1)
    return np.where(calls.day > lasts[found], -1, found)


def in_weeks(history: CallHistory, rounds: Sequence[Record]) -> list[list[int]]:
    """The rounds' positions, week by week.

    A plan on the calendar is part of the week before it if it starts within that week's seven days.
    So is any other plan, if the calls that have come since are all dated, and on no later day.
    """
    weeks: list[list[int]] = []
    undated = [each.source.number for each in history.segments if each.contents.undated]
    for position, each in enumerate(rounds):
        first = rounds[weeks[-1][0]] if weeks else {}
        if each.get("start") and first.get("start"):
            is_same = day_number(each["start"]) < day_number(first["start"]) + 7
        else:
            is_same = each.get("last_day") is not None and each["last_day"] == first.get("last_day")
            is_same = is_same and not any(first["exports"] < n <= each["exports"] for n in undated)
        if is_same:
            weeks[-1].append(position)
        else:
            weeks.append([position])
    return weeks


def is_finished(round_: Record, newest: int | None) -> bool:
    """Whether the `last_day` of the calls, or `due`, has reached the plan's, if it has one."""
    if not round_.get("end") or newest is None:
        return True
    runs = round_.get("due", {}).get("runs", [])  # a budget may be spent before the last day
    return max(newest, max(runs, default=0) // DAY) >= day_number(round_["end"])


def weekly_panel(
    history: CallHistory,
    rounds: Sequence[Record],
    weeks: int = 40,
    enrolled: NDArray[np.floating] | None = None,
) -> Panel:
    """The latest finished weeks. Without dates, each export is taken to be a week.

    Weeks begin on the weekday of the latest plan on the calendar, or else on Monday. A miss does
    not count in an outage, or outside a user's first and last day of being `enrolled`.
    """
    newest = history.last_day
    if (
        newest is None
        or history.segments[-1].contents.undated == history.segments[-1].contents.rows
    ):
        first = history.exports_added - weeks + 1
        found = totals(history, weeks, lambda calls: calls.export - first, first - 1)
        return _panel(history, found, np.ones(weeks, bool))
    starts = [day_number(each["start"]) for each in rounds if each.get("start")]
    weekday = (newest - [_FIRST_MONDAY, *starts][-1]) % 7
    first, by_weekday = newest - weekday - 7 * (weeks - 1), np.zeros(7)

    def week_of(calls: Calls) -> Integers:
        week, day = np.divmod(np.nan_to_num(calls.day - first, nan=-1).astype(int), 7)
        by_weekday[:] += np.bincount(day[week == weeks - 2], minlength=7)
        is_excused = calls.in_outage
        if enrolled is not None:
            is_excused = (
                is_excused
                | (calls.day < enrolled[calls.user, 0])
                | (calls.day > enrolled[calls.user, 1])
            )
        is_stray = ~(calls.day <= newest)
        return np.where(is_stray | (is_excused & (calls.reward == 0)), -1, week)

    spans = ((each.source.number, each.contents.span()) for each in history.segments)
    earliest = min(number for number, span in spans if span and span[1] >= first)
    found, is_whole = totals(history, weeks, week_of, earliest - 1), np.ones(weeks, bool)
    is_whole[-1] = by_weekday[weekday + 1 :].sum() <= _USUAL_LATER_SHARE * by_weekday.sum()
    return _panel(history, found, is_whole)


def _panel(history: CallHistory, found: Totals, is_whole: NDArray[np.bool_]) -> Panel:
    weeks = is_whole & found.calls.any(axis=1)
    return Panel(history.counts.users, found.calls[weeks], found.answers[weeks])
