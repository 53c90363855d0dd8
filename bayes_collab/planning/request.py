"""What a plan must respect: its users and attempts, their allowed arms, and its limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from bayes_collab.data.ids import Id, as_distinct_ids, located, positions
from bayes_collab.data.strangers import notify_of_strangers
from bayes_collab.errors import InputError, require_whole
from bayes_collab.history import CallHistory
from bayes_collab.history.dead_numbers import is_dead
from bayes_collab.history.users import find
from bayes_collab.planning.calendar import MAX_ATTEMPTS, Calendar, CalendarOptions
from bayes_collab.planning.capacity import require_feasible
from bayes_collab.planning.room import Room
from bayes_collab.planning.rule import pickup_by_attempt


class RequestOptions(CalendarOptions, total=False):
    attempts: int
    allowed: pd.DataFrame | None
    capacity: Mapping[Id, int] | None


@dataclass(frozen=True)
class Request:
    """A validated call of `choose`."""

    users: pd.Index
    arms: pd.Index
    attempts: int
    allowed: np.ndarray | None = None  # users x arms; None allows everything
    limits: np.ndarray | None = None  # per arm; None when no limit can bind
    contexts: np.ndarray | None = None  # users x features
    spellings: pd.Index | None = None  # the ids as asked, where `users` has the history's spelling
    calendar: Calendar | None = None
    # In the history's recent weeks, for a calendar. NaN where it is not known.
    pickup_by_attempt: np.ndarray = field(default_factory=lambda: np.full(MAX_ATTEMPTS, np.nan))
    is_dead: np.ndarray | None = None  # for each user, if any number is
    is_enrolled: np.ndarray | None = None  # users x the calendar's days; None if all are on all

    @classmethod
    def of(
        cls,
        users: pd.Index,
        arms: pd.Index,
        retired: np.ndarray,
        attempts: int,
        allowed: pd.DataFrame | None,
        capacity: Mapping[Id, int] | None,
        newest_call: np.datetime64 | None = None,
        **options: Unpack[CalendarOptions],
    ) -> "Request":
        """Raises InputError if no plan can meet the request."""
        require_whole("attempts", attempts, 1, MAX_ATTEMPTS)
        given = _calendar_options(attempts, capacity is not None, options)
        calendar = Calendar.of(arms, retired, newest_call, **given) if given else None
        if allowed is None and capacity is None and calendar is None and not retired.any():
            return cls(users, arms, attempts)
        mask = np.broadcast_to(~retired, (len(users), len(arms)))
        if allowed is not None:
            mask = mask & _allowed_mask(allowed, users, arms)
            _require_an_arm_each(mask, users)
        if calendar is not None:
            calendar.require_a_call_each(users, arms, mask)
            return cls(users, arms, sum(calendar.attempts), mask, calendar=calendar)
        if capacity is None:
            return cls(users, arms, attempts, mask)
        limits = _arm_limits(capacity, len(users), arms)
        require_feasible(mask, limits, arms)
        mask = mask & (limits > 0)
        return cls(users, arms, attempts, mask, limits if (mask.sum(0) > limits).any() else None)

    @property
    def asked(self) -> pd.Index:
        """The users as the plan spells them."""
        return self.users if self.spellings is None else self.spellings

    @property
    def room(self) -> Room:
        """On the calendar."""
        assert self.calendar is not None and self.allowed is not None
        most, users = np.array(self.calendar.attempts, np.int8), len(self.users)
        days = np.ones((users, 1), bool) if self.is_enrolled is None else self.is_enrolled
        dead = np.zeros(users, bool) if self.is_dead is None else self.is_dead
        return Room(self.allowed, most * days, dead)

    def part(self, chosen: np.ndarray) -> "Request":
        """For the users where `chosen` is true, with their share of the budget and of each limit.

        Shares of a limit are rounded down. Raises InputError if no plan can meet them.
        """
        users, share = self.users[chosen], chosen.sum() / max(1, len(chosen))
        names = ("allowed", "contexts", "spellings", "is_dead", "is_enrolled")
        rows = {name: getattr(self, name) for name in names}
        own = {name: values[chosen] for name, values in rows.items() if values is not None}
        part = replace(self, users=users, **own)
        if self.limits is not None:
            limits = np.floor(share * self.limits + 1e-9).astype(np.int64)
            require_feasible(own["allowed"], limits, self.arms)
            return replace(part, limits=limits, allowed=own["allowed"] & (limits > 0))
        if self.calendar is not None:
            calendar = self.calendar.scaled(share)
            calendar.require_a_call_each(users, self.arms, own["allowed"])
            return replace(part, calendar=calendar)
        return part

    def limited(self, budget: float, lines: np.ndarray | None = None) -> "Request":
        """With other limits on its calendar. Raises InputError if no plan can meet them."""
        assert self.calendar is not None and self.allowed is not None
        calendar = self.calendar.limited(budget, self.calendar.lines if lines is None else lines)
        calendar.require_a_call_each(self.users, self.arms, self.allowed)
        return replace(self, calendar=calendar)

    def allowed_in(self, rows: slice) -> np.ndarray | None:
        return None if self.allowed is None else self.allowed[rows]


def request_after(
    history: CallHistory,
    users: pd.Index,
    retired: np.ndarray,
    contexts: np.ndarray | None,
    *,
    attempts: int = 1,
    allowed: pd.DataFrame | None = None,
    capacity: Mapping[Id, int] | None = None,
    **calendar: Unpack[CalendarOptions],
) -> Request:
    """For calls that follow this history, to those of these distinct users who may be called."""
    if (is_barred := history.is_barred(users)).any():
        users, contexts = users[~is_barred], None if contexts is None else contexts[~is_barred]
    known, arms = history.known_once_each(users), history.counts.arms
    if isinstance(allowed, pd.DataFrame):
        listed = history.known_once_each(as_distinct_ids(allowed.index, "user"), " in allowed")
        allowed = allowed.set_axis(listed)
        notify_of_unknown(history, "allowed", listed[located(known, listed) < 0])
    newest = None if calendar.get("start") is None else history.newest_call()
    request = Request.of(known, arms, retired, attempts, allowed, capacity, newest, **calendar)
    if request.calendar is not None:
        pickup = pickup_by_attempt(history.ordered(), history.last_day, request.calendar)
        request = replace(request, pickup_by_attempt=pickup)
    if request.attempts > 1 and (dead := is_dead(history, known)).any():
        request = replace(request, is_dead=dead)
    return replace(request, contexts=contexts, spellings=users)


def notify_of_unknown(history: CallHistory, source: str, unplanned: pd.Index) -> None:
    """Of rows of allowed slots for people outside the plan, who have no history either."""
    ids = unplanned[find(unplanned, history.counts.users, history.rules) < 0]
    consequence = "If one is mistyped, that person may be called in any slot"
    notify_of_strangers(source, ids[~history.is_barred(ids)], consequence)


def _calendar_options(
    attempts: int, has_capacity: bool, options: CalendarOptions
) -> dict[str, Any]:
    for name in set(options) - set(CalendarOptions.__annotations__):
        raise TypeError(f"choose() got an unexpected keyword argument {name!r}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if not given.keys() - {"timezone"}:
        return {}
    if "start" not in given:
        raise InputError(f"{next(iter(given))} needs start, the date of the plan's first day")
    if has_capacity:
        raise InputError("capacity does not apply to a calendar: limit its calls with lines")
    if "schedule" in given and attempts != 1:
        raise InputError("give attempts or schedule, not both: a schedule sets the attempts")
    given.setdefault("schedule", (1,) * attempts)
    return given


def _allowed_mask(allowed: pd.DataFrame, users: pd.Index, arms: pd.Index) -> np.ndarray:
    """Users x arms. Only a False in the frame forbids: a user or arm that it lacks is allowed."""
    if not isinstance(allowed, pd.DataFrame):
        kind = type(allowed).__name__
        raise InputError(f"allowed must be a boolean users x arms DataFrame, not a {kind}")
    columns = positions(arms, as_distinct_ids(allowed.columns, "arm"), "arm")
    listed = as_distinct_ids(allowed.index, "user")
    rows = listed.get_indexer(users)
    _refuse_lookalikes(users[rows < 0], listed)
    table = np.ones((len(listed) + 1, len(arms)), bool)  # the last row serves unlisted users
    for position, (arm, flags) in zip(columns, allowed.items(), strict=True):
        if flags.dtype != bool and len(bad := flags[~flags.isin([False, True])]):
            raise InputError(
                f"allowed must hold True or False, but has {bad.tolist()[0]!r} "
                f"for user {bad.index.tolist()[0]!r} and arm {arm!r}"
            )
        table[:-1, position] = flags.to_numpy(dtype=bool)
    return table[rows]


def _arm_limits(capacity: Mapping[Id, int], users: int, arms: pd.Index) -> np.ndarray:
    """The most users per arm. An arm that `capacity` lacks takes them all."""
    if not isinstance(capacity, Mapping | pd.Series):
        kind = type(capacity).__name__
        raise InputError(f"capacity must map arms to numbers of users, and not be a {kind}")
    limits = np.full(len(arms), users, np.int64)
    columns = positions(arms, as_distinct_ids(list(capacity.keys()), "arm"), "arm")
    for position, (arm, limit) in zip(columns, capacity.items(), strict=True):
        require_whole(f"the capacity of arm {arm!r}", limit, 0)
        limits[position] = min(limit, users)
    return limits


def _require_an_arm_each(allowed: np.ndarray, users: pd.Index) -> None:
    if len(stranded := users[~allowed.any(axis=1)]):
        others = f" (and {len(stranded) - 1:,} more)" if len(stranded) > 1 else ""
        raise InputError(
            f"user {stranded[:1].tolist()[0]!r}{others} has no arm to take: "
            "every one is disallowed or retired"
        )


def _refuse_lookalikes(unlisted: pd.Index, listed: pd.Index) -> None:
    """A row for 7 where the user is "7" would otherwise be ignored, and its limits with it."""
    if len(unlisted) and unlisted.inferred_type != listed.inferred_type:
        twins = unlisted[unlisted.astype(str).isin(listed.astype(str))]
        if len(twins):
            raise InputError(
                f"allowed lists user {twins[:1].tolist()[0]!r} under another type: "
                "give ids as strings in both places, or as integers in both"
            )
