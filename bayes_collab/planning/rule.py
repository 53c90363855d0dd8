"""The simple rule that fills a calendar from any policy's scores.

Every day gets one attempt before any gets a second. Each takes the slot that the policy scores
best among those that the day has not used yet. Under a budget, everyone's last attempts are cut
alike. Retries are never taken to be independent: the chance that one is dialled comes from how
often that attempt was reached in the log's recent weeks, and is 1 if the log has no dates.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from bayes_collab.data.ordered import DAY, WEEK, OrderedCalls, is_answer
from bayes_collab.planning.calendar import MAX_ATTEMPTS, Calendar
from bayes_collab.planning.capacity import assign
from bayes_collab.planning.draft import Draft
from bayes_collab.planning.room import Room
from bayes_collab.planning.scores import Scorer, each_block, played, slices

_WEEKS, _SAMPLED_USERS = 4, 20_000
_FEWEST_CALLS = 20  # at an attempt, for its rate to be used
_FIRST_CALL_DELAY = 2.0  # what a day's delay costs a first call, where its slot counts up to 1


def pickup_by_attempt(
    ordered: OrderedCalls, last_day: int | None, calendar: Calendar
) -> Float[np.ndarray, " attempts"]:
    """The share of a week's first, second, ... attempts that were answered. NaN if too few.

    Calls dated after the history's `last_day` are strays, and do not say which weeks are recent.
    """
    users = len(ordered.starts) - 1
    table = ordered.table(np.arange(0, users, max(1, users // _SAMPLED_USERS)))
    week, answered = (table.minute - calendar.midnights[0]) // WEEK, is_answer(table.outcome)
    attempt = np.zeros(week.shape, int)
    for call in range(1, week.shape[1]):
        goes_on = (week[:, call] == week[:, call - 1]) & ~answered[:, call - 1]
        attempt[:, call] = goes_on * (attempt[:, call - 1] + 1)
    kept = table.present
    if last_day is not None:
        kept &= table.minute < (last_day + 1) * DAY
    kept &= week > week[kept].max(initial=-(10**6)) - _WEEKS
    calls, answers = (
        np.bincount(attempt[rows], minlength=MAX_ATTEMPTS)[:MAX_ATTEMPTS]
        for rows in (kept, kept & answered)
    )
    return np.where(calls >= _FEWEST_CALLS, answers / np.maximum(calls, 1), np.nan)


def dialled_after(pickup: Float[np.ndarray, " attempts"]) -> np.ndarray:
    """The chance that a call is dialled if 0, 1, ... are planned before it."""
    return np.append(1, np.cumprod(1 - np.nan_to_num(pickup)))


def fill_by_rule(
    draft: Draft,
    room: Room,
    scorer: Scorer,
    pickup: Float[np.ndarray, " attempts"],
    rng: np.random.Generator,
    bar: tqdm,
) -> None:
    """`pickup` is from `pickup_by_attempt`."""
    calendar = draft.calendar
    rule = _Rule(draft, room, scorer, dialled_after(pickup), rng)
    rule.place_first_calls()
    for column in calendar.filling_order:
        rule.place(column)
        bar.update(len(room.allowed) / sum(calendar.attempts))
    for day in range(len(calendar.dates)):
        order = calendar.clock_order(draft.arm[:, calendar.columns(day)])
        for field in (draft.arm, draft.expected, draft.propensity):
            own = field[:, calendar.columns(day)]
            own[:] = np.take_along_axis(own, order, axis=1)
    draft.minute[:] = calendar.times(draft.arm, rng)
    seen = pickup.astype(np.float32)[(draft.arm >= 0).cumsum(axis=1, dtype=np.int8) - 1]
    np.copyto(draft.expected, seen, where=~np.isnan(seen))


class _Rule:
    def __init__(
        self,
        draft: Draft,
        room: Room,
        scorer: Scorer,
        dialled: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._draft, self._allowed, self._scorer, self._rng = draft, room.allowed, scorer, rng
        self._calendar, self._dialled, self._room = draft.calendar, dialled, room
        self._failed = np.zeros(room.allowed.shape, np.int8)

    def place_first_calls(self) -> None:
        """One call each, on the first day that has a slot and a line for it."""
        calendar, (users, arms) = self._calendar, self._allowed.shape
        is_open = self._allowed[:, None] & calendar.is_open & (self._room.most > 0)[..., None]
        day = is_open.any(axis=2).argmax(axis=1)
        arm, expected, propensity = self._drawn(np.arange(users), is_open[np.arange(users), day])
        limits = np.tile(np.minimum(calendar.lines, users), len(calendar.dates)).astype(np.int64)
        if (np.bincount(day * arms + arm, minlength=len(limits)) > limits).any():
            delays = _FIRST_CALL_DELAY * np.arange(len(calendar.dates), dtype=np.float32)[:, None]
            scores = (np.arange(arms) == arm[:, None])[:, None] - delays
            scores = np.where(is_open, scores, np.float32(-np.inf)).reshape(users, -1)
            day, arm = np.divmod(assign(scores, limits, self._rng), arms)
            propensity[:] = np.nan  # it now depends on everyone else's draw
        columns = np.searchsorted(calendar.attempt_days, day)
        self._write(np.arange(users), columns, arm, expected, propensity)

    def place(self, column: int) -> None:
        """Give this attempt of the schedule to as many users as the limits have room for."""
        calendar, draft = self._calendar, self._draft
        day = calendar.attempt_days[column]
        today = draft.arm[:, calendar.columns(day)]
        has_room = ((today >= 0).sum(axis=1) < self._room.most[:, day]) & ~self._room.is_dead
        rows = self._rng.permutation(np.flatnonzero((draft.arm[:, column] < 0) & has_room))
        planned = self._failed.sum(axis=1)
        room = calendar.budget - np.append(0, self._dialled.cumsum())[planned].sum()
        rows = rows[self._dialled[planned[rows]].cumsum() <= room + 1e-9]
        # A day's calls are put in clock order later, so any of them may be its first.
        chance = self._dialled[(draft.arm[:, : calendar.columns(day).start] >= 0).sum(axis=1)]
        is_open = calendar.is_open[day].copy()
        while len(rows):
            options = self._options(rows, today, is_open)
            rows, options = rows[options.any(axis=1)], options[options.any(axis=1)]
            arm, expected, propensity = self._drawn(rows, options)
            fits = np.ones(len(rows), bool)
            for slot in np.flatnonzero(is_open & np.isfinite(calendar.lines)):
                placed = chance[np.nonzero(today == slot)[0]]
                chances = np.append(placed, chance[rows[arm == slot]])
                spread = calendar.margin * np.sqrt((chances * (1 - chances)).cumsum())
                needs = np.minimum(chances.cumsum() + spread, 1 + np.arange(len(chances)))
                fits[arm == slot] = needs[len(placed) :] <= calendar.lines[slot] + 1e-9
            # Those after the first who does not fit are drawn again, without that slot.
            count = int(np.append(~fits, True).argmax())
            self._write(rows[:count], column, arm[:count], expected[:count], propensity[:count])
            is_open[arm[count : count + 1]] = False
            rows = rows[count:]

    def _options(self, rows: np.ndarray, today: np.ndarray, is_open: np.ndarray) -> np.ndarray:
        """Rows x arms: the slots that keep the least gap, and of those the unused ones if any."""
        pattern = np.zeros(len(rows), np.int64)
        for calls in today[rows].T:
            pattern = pd.factorize(pattern * (len(is_open) + 1) + calls)[0]
        patterns = np.empty((pattern.max() + 1, today.shape[1]), today.dtype)
        patterns[pattern] = today[rows]
        fits = np.zeros((len(patterns), len(is_open)), bool)
        for arm in np.flatnonzero(is_open):
            calls = np.column_stack([patterns, np.full(len(patterns), arm)])
            calls = np.take_along_axis(calls, self._calendar.clock_order(calls), axis=1)
            fits[:, arm] = np.less_equal(*self._calendar.windows(calls)).all(axis=1)
        options = self._allowed[rows] & fits[pattern]
        if self._scorer.repeats:
            return options
        unused = options & (patterns[..., None] != np.arange(len(is_open))).all(axis=1)[pattern]
        return np.where(unused.any(axis=1, keepdims=True), unused, options)

    def _drawn(self, rows: np.ndarray, options: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each of these users, an arm, the policy's estimate there and its propensity."""
        users = len(self._allowed)
        is_asked, allowed = np.zeros(users, bool), np.ones(self._allowed.shape, bool)
        is_asked[rows], allowed[rows] = True, options
        arm, (expected, propensity) = np.zeros(users, int), np.zeros((2, users))

        def draw(block: slice, rng: np.random.Generator) -> None:
            scores = self._scorer.score(block, self._failed[block].copy(), rng)
            arm[block], expected[block], propensity[block] = played(scores, allowed[block], rng)

        blocks = [block for block in slices(users, self._scorer.block) if is_asked[block].any()]
        each_block(draw, blocks, self._rng)
        return arm[rows], expected[rows], propensity[rows]

    def _write(self, rows: np.ndarray, columns: np.ndarray | int, *values: np.ndarray) -> None:
        draft, cells = self._draft, (rows, columns)
        draft.arm[cells], draft.expected[cells], draft.propensity[cells] = values
        self._failed[rows, values[0]] += 1
