"""A plan's limits: whom to plan for, how often, in which slots, and how many at once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_collab.data.ids import TEXT, Id, as_ids, located
from bayes_collab.data.people import IdRules, dial_form, match_people
from bayes_collab.errors import InputError, notify
from bayes_collab.history.users import find
from bayes_collab.io.roster import read_allowed, read_capacity, read_roster, read_roster_columns
from bayes_collab.io.roster_details import DATES, PHONE, read_details, sharers
from bayes_collab.io.small_table import role_columns
from bayes_collab.planning.calendar import Calendar
from bayes_collab.planning.request import Request, notify_of_unknown
from bayes_collab.policies.savable import SavablePolicy
from bayes_collab.storage.folder import Record
from bayes_collab.storage.programme import Programme
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.observing import Observed
from bayes_collab.workflow.rosters import is_same_table

_ABSENT_WEEKS = 8
_PLAIN = ("attempts", "capacity", "calendar", "user_header", "absent_weeks", "roster_date")
_ARM = "arm "  # before each arm's name in the kept table, so that none can be taken for `user`


@dataclass(frozen=True, eq=False)
class Limits:
    """`roster`, `allowed` and `carried` spell their users as their files did."""

    attempts: int = 1
    roster: pd.Index | None = None
    allowed: pd.DataFrame | None = None
    capacity: dict[Id, int] = field(default_factory=dict)
    calendar: Record = field(default_factory=dict)  # keywords of `choose`
    carried: pd.DataFrame | None = None  # the roster's columns that the plan's file repeats
    user_header: str = "user"
    absent_weeks: int = _ABSENT_WEEKS
    roster_date: str | None = None  # when it was last given
    details: pd.DataFrame | None = None  # of `read_details`, in the roster's rows

    @classmethod
    def kept_by(cls, programme: Programme) -> "Limits":
        """Those of the latest round."""
        if not programme.rounds:
            return cls()
        roster, allowed = programme.table("roster"), programme.table("allowed")
        if allowed is not None:
            allowed = allowed.set_index("user").rename(columns=lambda arm: arm.removeprefix(_ARM))
        users = None if roster is None else as_ids(roster["user"], "user")
        plain = {name: value for name, value in programme.latest.items() if name in _PLAIN}
        details = None if roster is None else _tidied(roster.drop(columns="user"))
        carried = programme.carried()
        return cls(roster=users, allowed=allowed, carried=carried, details=details, **plain)

    def keep_in(self, programme: Programme) -> Record:
        """Keep the tables, and return the rest for the round's record."""
        roster = None if self.roster is None else pd.DataFrame({"user": self.roster})
        if roster is not None and self.details is not None:
            roster = roster.join(self.details)
        allowed = self.allowed
        if allowed is not None:
            allowed = allowed.add_prefix(_ARM).rename_axis("user").reset_index()
        programme.set_table("roster", roster)
        programme.set_table("allowed", allowed)
        programme.set_table("carried", None if self.carried is None else self.carried.reset_index())
        carried = [] if self.carried is None else list(self.carried)
        return {name: getattr(self, name) for name in _PLAIN} | {"carried": carried}

    def details_of(self, users: pd.Index, rules: IdRules) -> pd.DataFrame:
        """With all three columns, and a row for each of these users."""
        found = pd.DataFrame(index=range(len(users)))
        if self.details is not None and self.roster is not None:
            found = self.details.reindex(find(users, self.roster, rules)).reset_index(drop=True)
        return found.reindex(columns=[*DATES, PHONE]).fillna({PHONE: -1}).astype({PHONE: int})

    @property
    def names(self) -> list[str]:
        """The flags of those that are set."""
        are_set = {
            "--attempts": self.attempts > 1,
            "--roster": self.roster is not None,
            "--allowed": self.allowed is not None,
            "--capacity": bool(self.capacity),
            "--carry": self.carried is not None,
            "--user-header": self.user_header != "user",
            "--absent-weeks": self.absent_weeks != _ABSENT_WEEKS,
        }
        return [flag for flag, is_set in are_set.items() if is_set] + _flags_of(self.calendar)

    def kept_flags(self, job: Job) -> list[str]:
        """The flags of those that are set, and that this job does not give."""
        options = ("attempts", "roster", "allowed", "capacity", "carry", "user_header")
        given = [*(name for name in options if getattr(job, name)), *job.calendar]
        given += ["absent_weeks"] * (job.absent_weeks is not None)
        return [flag for flag in self.names if flag not in _flags_of(given)]

    def equals(self, other: "Limits") -> bool:
        """Whether they ask for the same calls, however the file is to be laid out."""
        names = ("attempts", "capacity", "calendar")
        return (
            all(getattr(self, name) == getattr(other, name) for name in names)
            and is_same_table(self.roster, other.roster)
            and is_same_table(self.allowed, other.allowed)
            and is_same_table(self.details, other.details)
        )


def _tidied(details: pd.DataFrame) -> pd.DataFrame | None:
    """Equal for equal rosters, whoever else was once on them. None if it says nothing."""
    details = details.reset_index(drop=True)
    if PHONE in details:
        details[PHONE] = sharers(details[PHONE].to_numpy())
    details = details[[name for name, column in details.items() if (column >= 0).any()]]
    return details if len(details.columns) else None


def enrolled_on(details: pd.DataFrame, dates: np.ndarray) -> Bool[np.ndarray, "people days"]:
    """For rows of `details_of`. Both of a person's dates are days on which they may be called."""
    days, (first, last) = dates.astype(int), (details[[name]].to_numpy() for name in DATES)
    return ~((days < first) | (days > last))


def calendar_of(record: Record, arms: pd.Index) -> Calendar:
    """That of a round which was planned on one."""
    options = {"schedule": [1] * record["attempts"], **record["calendar"]}
    options["start"] = np.datetime64(record.get("earliest", record["start"]))
    return Calendar.of(arms, ~arms.isin(record["arms"]), timezone=record.get("timezone"), **options)


def borrowed_in(record: Record, arms: pd.Index) -> np.ndarray:
    """By a round under `--pool`: of the budget, and of each arm's lines. A later arm has 0."""
    return np.append(record["borrowed"], np.zeros(1 + len(arms)))[: 1 + len(arms)]


def _flags_of(keywords: Iterable[str]) -> list[str]:
    singular = {"rest_days": "rest_day", "holidays": "holiday", "slot_times": "slot_time"}
    return [f"--{singular.get(name, name).replace('_', '-')}" for name in keywords]


def limits_for(job: Job, observed: Observed, earlier: Limits) -> Limits:
    """This run's limits. Those that it leaves out stay as they were."""
    policy, programme = observed.state.policy, observed.state.programme
    history, kept = policy.history, Limits() if job.no_limits else earlier
    _require_known_limits(job, observed)
    roster, allowed, carried, details = kept.roster, kept.allowed, kept.carried, kept.details
    reading: Record = {"user": programme.reading.get("user"), "rules": history.rules}
    if job.roster:
        roster = read_roster(job.roster, **reading)
        table = read_details(job.roster, **reading, date_order=history.date_order)
        stays = ~history.is_barred(roster)
        roster, details = roster[stays], _tidied(table[stays]) if len(table) else None
        if names := job.carry or ([] if carried is None else list(carried)):
            carried = read_roster_columns(job.roster, names, **reading)
            carried = carried[~history.is_barred(carried.index)]
    elif job.carry and (carried is None or list(job.carry) != list(carried)):
        raise InputError("--carry needs --roster, whose columns it copies into the plan")
    if job.allowed:
        allowed = read_allowed(job.allowed, policy.counts.arms, policy.arms, history.rules)
        if not len(allowed):
            notify(f"{job.allowed} has no rows, so everyone may be called in any slot")
        allowed = allowed[~history.is_barred(allowed.index)]
    stale = {
        "--allowed": kept.allowed is not None and not job.allowed,
        "--capacity": bool(kept.capacity) and not job.capacity,
        "--lines": "lines" in kept.calendar and "lines" not in job.calendar,
    }
    for flag in (flag for flag, is_kept in stale.items() if is_kept):
        if not set(policy.arms) <= set(programme.latest["arms"]):
            raise InputError(
                f"the kept {flag} was given for other arms. Give it again, or give --no-limits"
            )
    arms, calendar = [str(arm) for arm in policy.arms], kept.calendar | dict(job.calendar)
    capacity = dict[Id, int](read_capacity(job.capacity, arms).items()) or kept.capacity
    if (timing := observed.timing).start:
        calendar["start"] = str(timing.start)
    if "lines" in job.calendar:
        calendar["lines"] = read_capacity(job.calendar["lines"], arms)
    if job.attempts and "schedule" not in job.calendar:
        calendar.pop("schedule", None)
    attempts = job.attempts or (1 if "schedule" in calendar else kept.attempts)
    header = job.user_header or kept.user_header
    weeks = kept.absent_weeks if job.absent_weeks is None else job.absent_weeks
    dated = str(timing.now.date()) if job.roster else kept.roster_date
    limits = Limits(
        attempts, roster, allowed, capacity, calendar, carried, header, weeks, dated, details
    )
    if timing.is_running and not limits.equals(earlier):
        notify(
            "the running plan keeps its roster and limits, though this run gave others. To plan "
            "again with them, give them without --forget or --readmit"
        )
        return earlier
    return limits


def _require_known_limits(job: Job, observed: Observed) -> None:
    """Format 1 kept no limits, and forgetting someone must not loosen this week's plan."""
    is_unrecorded = observed.is_same_round and not observed.state.programme.rounds
    given = (job.attempts, job.roster, job.allowed, job.capacity, job.no_limits)
    if is_unrecorded and (job.forget or job.forget_list) and job.out.exists() and not any(given):
        raise InputError(
            f"an earlier release saved this state, without the limits of {job.out}. This once, "
            "give its --attempts, --roster, --allowed and --capacity again, or give --no-limits"
        )


def request_for(
    job: Job,
    policy: SavablePolicy,
    limits: Limits,
    is_absent: np.ndarray,
    clock: Record,
    days: np.ndarray | None,
) -> Request:
    """For those on the roster or, without one, for the history's users who are not absent.

    `clock` has any further keywords for the calendar. People must be enrolled on one of its days,
    or on one of `days` if those are given.
    """
    known, rules = policy.counts.users, policy.history.rules
    users = asked = known[~is_absent] if is_absent.any() else known
    if limits.roster is not None:
        asked = limits.roster
        found = match_people(asked, known, rules, source=str(job.roster or "the kept roster"))
        users = asked.where(found < 0, known[found]) if len(known) else asked
    elif job.state is None and policy.history.last_days is not None:
        users = asked = known[policy.counts.trials.any(axis=1) & ~is_absent]
    allowed = None
    if limits.allowed is not None and len(limits.allowed):
        source = str(job.allowed or "the kept --allowed")
        found = match_people(limits.allowed.index, users, rules, source=source)
        if job.allowed and len(users) and (found < 0).all():
            first = limits.allowed.index[0]
            raise InputError(f"{source}: none of its users, such as {first!r}, is in the plan")
        if job.allowed:
            notify_of_unknown(policy.history, source, limits.allowed.index[found < 0])
        allowed = limits.allowed[found >= 0].set_axis(users[found[found >= 0]])
        # Rules that came later may have made two of its rows one person, whom both then bind.
        allowed = allowed if allowed.index.is_unique else allowed.groupby(level=0).all()
    if limits.roster is not None and not users.is_unique:
        is_first = ~users.duplicated()
        users, asked = users[is_first], asked[is_first]
    options = {"allowed": allowed, "capacity": limits.capacity or None, **limits.calendar}
    is_enrolled = None
    try:
        if limits.details is not None and not limits.details.columns.intersection(DATES).empty:
            details = limits.details_of(asked, rules)
            if days is None:
                is_enrolled = _callable_days(policy, limits, clock, details, allowed, users)
                is_enrolled = is_enrolled[stays := is_enrolled.any(axis=1)]
            else:
                stays = enrolled_on(details, days).any(axis=1)
            users, asked = users[stays], asked[stays]
            options["allowed"] = None if allowed is None else allowed[allowed.index.isin(users)]
        request = policy.request(users, attempts=limits.attempts, **options | clock)
    except InputError as error:
        if kept := ", ".join(limits.kept_flags(job)):
            raise InputError(
                f"{error}. The last plan's {kept} still hold, until given again or --no-limits"
            ) from None
        raise
    # The dialler gets each number as the roster gives it.
    return replace(request, spellings=asked, is_enrolled=is_enrolled)


def _callable_days(
    policy: SavablePolicy,
    limits: Limits,
    clock: Record,
    details: pd.DataFrame,
    allowed: pd.DataFrame | None,
    users: pd.Index,
) -> Bool[np.ndarray, "people days"]:
    """Someone whose slots all fall outside their dates waits for another week."""
    calendar = policy.request([], attempts=limits.attempts, **limits.calendar | clock).calendar
    assert calendar is not None
    is_enrolled, has_slot = enrolled_on(details, calendar.dates), calendar.is_open.any(axis=1)
    if allowed is not None:
        flags = allowed.reindex(index=users, columns=policy.counts.arms, fill_value=True)
        has_slot = flags.to_numpy(bool) @ calendar.is_open.T
    return is_enrolled & (has_slot | is_enrolled.all(axis=1, keepdims=True))


def for_dialler(plan: pd.DataFrame, limits: Limits) -> pd.DataFrame:
    """The plan as its file has it, with any columns carried from the roster."""
    if limits.carried is None:
        return plan
    rows = located(limits.carried.index, pd.Index(plan["user"]))
    columns = dict(limits.carried.items())
    for name in (name for name in columns if role_columns([name], "user")):  # numbers to dial
        columns[name] = dial_form(columns[name].fillna("")).to_pandas().astype(TEXT)
    return plan.assign(**{k: x.array.take(rows, allow_fill=True) for k, x in columns.items()})
