"""Finding the days, slots and groups whose calls went unanswered through no choice of people's.

This has to come before a fit, which would learn an outage. So a call's chance comes from a small
model of its own: a table by the person's record and their run of misses, times factors for the
slot, the group and the weekday. A CUSUM then finds the stretch of slots that is likeliest to have
had a tenth of its expected answers, against four fifths of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_collab.data.arrays import values
from bayes_collab.data.days import named
from bayes_collab.data.ordered import DAY, is_answer
from bayes_collab.history import standing
from bayes_collab.history.call_history import CallHistory
from bayes_collab.history.view import Outage

_DAYS = 42  # looked at, ending with the newest call's
_OUT, _UP = 0.1, 0.8  # of the expected answers
_FALSE_ALERTS = 0.002  # the CUSUM's bound on their chance in one search
_SLIGHT = 3.0  # evidence, as a log likelihood ratio
_MOST_OUTAGES, _MOST_LEVELS = 32, 2000
_RUNS, _RECORDS = np.array([1, 2, 3, 5, 9, 17]), np.array([0.1, 0.2, 0.35, 0.5, 0.7])
_BLOCK = 2**16  # users

Table = Float[np.ndarray, "levels days arms"]


class _Calls(NamedTuple):
    user: Int[np.ndarray, " calls"]
    cell: Int[np.ndarray, " calls"]  # days x arms, with each day's arms in clock order
    stratum: Int[np.ndarray, " calls"]
    answered: Bool[np.ndarray, " calls"]


@dataclass(frozen=True, eq=False)
class _Stretch:
    evidence: float  # the log likelihood ratio
    column: str | None
    level: object
    members: Bool[np.ndarray, " users"]
    cells: Bool[np.ndarray, "days arms"]  # those of the stretch in which the group was called
    whole_days: bool

    @classmethod
    def likeliest(cls, calls: _Calls, column: pd.Series, shape: tuple[int, int]) -> Self:
        """Among the groups of one column, which has a value for each user."""
        labels = column.value_counts().index[:_MOST_LEVELS]
        level = labels.get_indexer(column) + 1  # 0 for a gap, or a rare level
        expected, answers = _tables(calls, level, (len(labels) + 1, *shape))
        evidence = evidence_of_outage(answers, expected)
        evidence[0] = 0
        places = np.arange(evidence[0].size).reshape(shape)
        best = 0.0, 0, places.ravel()[:0]
        for series in (places.ravel(), *places.T):  # all the slots in turn, or one on each day
            totals = np.pad(evidence.reshape(len(evidence), -1)[:, series], ((0, 0), (1, 0)))
            totals = totals.cumsum(axis=1)
            rises = totals - np.minimum.accumulate(totals, axis=1)
            group, stop = np.unravel_index(rises.argmax(), rises.shape)
            if rises[group, stop] > best[0]:
                best = rises[group, stop], int(group), series[totals[group, :stop].argmin() : stop]
        is_called, is_by_slot = expected[best[1]] > 0, (np.diff(best[2]) > 1).any()
        cells = np.isin(places, best[2]) & is_called
        for end, inner in ((0, 1), (-1, -2)):  # a stretch also takes in chance misses beside it
            days = np.flatnonzero(cells.any(axis=1))
            if len(days) > 1 and evidence[best[1], days[end]] @ cells[days[end]] < _SLIGHT:
                is_whole = (cells == is_called)[days[end]].all()
                cells[days[end]] &= abs(days[end] - days[inner]) == 1 and (is_whole or is_by_slot)
        whole_days = bool((cells == is_called)[cells.any(axis=1)].all())
        name, label = column.name, labels[best[1] - 1] if best[1] else None
        rest = level == best[1], cells, whole_days
        return cls(best[0], None if name is None else str(name), label, *rest)


def evidence_of_outage(answers: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """As a log likelihood ratio, for Poisson counts."""
    return answers * np.log(_OUT / _UP) + expected * (_UP - _OUT)


def new_outages(history: CallHistory, groups: pd.DataFrame) -> Iterator[Outage]:
    """Among the calls that count. `groups` has a row for each of the history's users."""
    if (last := history.last_day) is None or not len(history.counts.users):
        return
    first, arms = last - _DAYS + 1, history.counts.arms
    calls, places = _recent_calls(history, first)
    columns = [pd.Series(0, groups.index), *(column for _, column in groups.items())]
    levels = sum(min(column.nunique(), _MOST_LEVELS) for column in columns)
    needed = np.log(2 * levels * max(1, len(pd.unique(calls.cell))) / _FALSE_ALERTS)
    for _ in range(_MOST_OUTAGES):
        stretches = (_Stretch.likeliest(calls, x, (_DAYS, len(arms))) for x in columns)
        if (found := max(stretches, key=lambda each: each.evidence)).evidence < needed:
            return
        is_out = found.members[calls.user] & found.cells.ravel()[calls.cell]
        days, cells = np.flatnonzero(found.cells.any(axis=1)), found.cells[:, places]
        rest = _Calls._make(field[~is_out] for field in calls)
        rates, is_own = _rates(rest), found.members[rest.user]
        factor = (rest.answered[is_own].sum() + 1) / (rates[rest.stratum[is_own]].sum() + 1)
        outage = Outage(
            days=[named(first + day) for day in days.tolist()],
            slots=[] if found.whole_days else [str(arm) for arm in arms[cells.any(axis=0)]],
            group=found.column and _group(found.column, found.level),
            answered=int(calls.answered[is_out].sum()),
            expected=round(float(factor * rates[calls.stratum[is_out]].sum())),
            calls=_call_numbers(history, found.members, cells, first),
        )
        # Calls that someone has said should count are not asked about again.
        if not any(np.isin(outage.calls, x.calls).mean() > 0.5 for x in history.outages):
            yield outage
        calls = rest


def with_late_calls(outage: Outage, history: CallHistory, groups: pd.DataFrame) -> Outage:
    """With the calls of its slots and group that came in later exports, or itself if none did."""
    view, days = replace(history.view, outages=()), np.array(outage.days, "M8[D]").astype(int)
    spans = ((each, each.contents.span()) for each in filter(view.reaches, history.segments))
    near = [each for each, span in spans if span and span[0] <= days[-1] and span[1] >= days[0]]
    is_open = not outage.is_dismissed and days[-1] > (history.last_day or 0) - _DAYS
    if not (is_open and any(each.source.first_call > outage.calls[0] for each in near)):
        return outage
    parts = []
    for batch in standing.batches(near, view, ["user", "reward"]):
        batch = batch.filter(np.isin(view.days(batch)[0], days))
        cell = view.days(batch)[0].astype(int) * len(view.arms) + values(batch["position"])
        parts.append([cell, *(values(batch[name]) for name in ("call", "user", "reward"))])
    cell, call, user, reward = map(np.concatenate, zip(*parts, strict=True))
    is_known, members = np.isin(call, outage.calls), np.full(len(groups), outage.group is None)
    members[user[is_known]] = True  # which is all that tells, if `groups` lacks its column
    for name, column in groups.items():
        levels = column.value_counts().index[:_MOST_LEVELS]
        members |= column.isin([x for x in levels if _group(name, x) == outage.group]).to_numpy()
    is_late = members[user] & np.isin(cell, cell[is_known])
    is_late &= ~np.isin(call, np.concatenate([each.calls for each in history.outages]))
    if not is_late.any():
        return outage
    return replace(
        outage,
        answered=outage.answered + int(reward[is_late].sum()),
        expected=round(outage.expected * (1 + float(is_late.sum()) / len(outage.calls))),
        calls=np.union1d(outage.calls, call[is_late]),
    )


def _group(column: object, level: object) -> str:
    return f"{column} {level:g}" if isinstance(level, float) else f"{column} {level}"


def _recent_calls(history: CallHistory, first: int) -> tuple[_Calls, Int[np.ndarray, " arms"]]:
    """With each arm's place in the day."""
    ordered, arms, parts = history.ordered(), len(history.counts.arms), []
    sample = ordered.take(np.arange(0, len(ordered.sizes), len(ordered.sizes) // _BLOCK + 1))
    clocks = np.bincount(sample.arm, sample.minute.clip(0) % DAY, arms)
    places = (clocks / np.bincount(sample.arm, minlength=arms).clip(1)).argsort().argsort()
    for start in range(0, len(ordered.sizes), _BLOCK):
        own = ordered.take(np.arange(start, min(start + _BLOCK, len(ordered.starts) - 1)), 64)
        answered, position, opening = (
            is_answer(own.outcome),
            np.arange(len(own)),
            own.starts[own.rows],
        )
        day, answers = own.minute // DAY - first, answered.cumsum() - answered
        record = (answers - answers[opening] + 0.4) / (position - opening + 1)
        run = position - np.maximum.accumulate(position * (own.is_first | np.roll(answered, 1)))
        stratum = np.digitize(run, _RUNS) * (len(_RECORDS) + 1) + np.digitize(record, _RECORDS)
        is_recent = (own.minute > 0) & (day >= 0) & (day < _DAYS)
        fields = start + own.rows, day * arms + places[own.arm], stratum, answered
        parts.append([x[is_recent].astype(kind) for x, kind in zip(fields, "iib?", strict=True)])
    return _Calls._make(map(np.concatenate, zip(*parts, strict=True))), places


def _rates(calls: _Calls) -> Float[np.ndarray, " strata"]:
    """None is below what a longer run and a worse record surely have.

    In a first week, a run's length all but tells the day, and an outage would explain itself away.
    """
    shape = len(_RUNS) + 1, len(_RECORDS) + 1
    answers, total = (
        np.bincount(calls.stratum, weights, np.prod(shape)).reshape(shape)
        for weights in (calls.answered, None)
    )
    least = (answers - 2 * np.sqrt(answers)) / (total + 1)
    least = np.maximum.accumulate(np.maximum.accumulate(least, axis=1)[::-1])[::-1]
    return np.maximum((answers + 0.1) / (total + 1), least).ravel()


def _tables(calls: _Calls, level: np.ndarray, shape: tuple[int, int, int]) -> tuple[Table, Table]:
    """The answers expected, and those given."""
    rates = _rates(calls)
    cell = level[calls.user] * (shape[1] * shape[2]) + calls.cell
    expected, answers = (
        np.bincount(cell, weights, np.prod(shape)).astype(float).reshape(shape)
        for weights in (rates[calls.stratum], calls.answered)
    )

    def factor(given: np.ndarray, due: np.ndarray) -> np.ndarray:
        """Where nobody has ever answered, it is the fault that is being looked for."""
        return np.where(given > 0, given / due.clip(1e-9), 1)

    for axes in ((0, 1), (1, 2), (1,)):  # slots, groups, and then a group's own best slots
        given, due = (x.sum(axis=axes, keepdims=True) for x in (answers, expected))
        expected *= factor(given, due) if axes == (1, 2) else (given + 1) / (due + 1)
    for weekday in range(7):
        own = slice(None), slice(weekday, None, 7)
        if np.count_nonzero(expected[own].sum(axis=(0, 2))) >= 3:
            expected[own] *= factor(answers[own].sum(), expected[own].sum())
    return expected, answers


def _call_numbers(
    history: CallHistory, members: np.ndarray, cells: np.ndarray, first: int
) -> Int[np.ndarray, " calls"]:
    days, numbers = first + np.flatnonzero(cells.any(axis=1)), []
    segments = [x for x in history.segments if (x.contents.span() or (0, 0))[1] >= days[0]]
    for batch in standing.batches(segments, history.view, ["user"]):
        day = np.nan_to_num(history.view.days(batch)[0] - first, nan=-1).astype(int)
        is_out = (day >= 0) & (day < _DAYS) & members[values(batch["user"])]
        is_out &= cells[day.clip(0, _DAYS - 1), values(batch["position"])]
        numbers.append(values(batch["call"])[is_out])
    return np.sort(np.concatenate(numbers))
