"""A round of the weekly job: what is asked of it, its plan, and the record that the state keeps."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayes_collab.evaluation.pilots.control import both_groups, control_plan, groups_of
from bayes_collab.io.roster_details import PHONE
from bayes_collab.models.prospects import LooksAhead
from bayes_collab.planning.gain import expected_gain
from bayes_collab.planning.plan import Plan
from bayes_collab.planning.request import Request
from bayes_collab.planning.scores import Scorer
from bayes_collab.planning.shared_phones import kept_apart
from bayes_collab.policies.savable import SavablePolicy
from bayes_collab.storage.folder import Record
from bayes_collab.storage.state import SavedState
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.limits import Limits, calendar_of, limits_for, request_for
from bayes_collab.workflow.observing import Observed
from bayes_collab.workflow.pilot import Pilot, control_share, pilot_for
from bayes_collab.workflow.rosters import named_columns

_CONTROL_STREAM = 0xC0118
_SIMPLE_RULE = "it comes from past rates by a simple rule, and not from a checked model"
_INDEPENDENT = "the model takes retries to be independent, which tends to promise too much"
_WITH_CONTROL = "the control group's part comes from past rates by a simple rule"


class Round(NamedTuple):
    plan: Plan
    record: Record


@dataclass(frozen=True, eq=False)
class Task:
    """Whom to plan for, and within what."""

    observed: Observed
    position: int  # of this round among the programme's, from 0
    limits: Limits
    earlier_limits: Limits
    request: Request  # for everyone
    treated: Request  # for those whom the policy plans
    control: Request | None
    is_control: NDArray[np.bool_]
    pilot: Pilot | None
    columns: pd.DataFrame  # of the roster, if the pilot or the report needs them
    absent: int  # how many were left out for that
    is_kept: bool  # the latest round is still the one asked for, less anyone who was forgotten
    # Under `--pool`: its names, and what was `borrowed` of the budget and of each arm's lines.
    pooling: Record = field(default_factory=dict)

    @property
    def state(self) -> SavedState:
        return self.observed.state

    @property
    def dead_numbers(self) -> int:
        return 0 if self.treated.is_dead is None else int(self.treated.is_dead.sum())


def task_for(job: Job, observed: Observed) -> Task:
    """Raises InputError if no plan can meet the limits, in either group."""
    history, policy, programme = state = observed.state
    rounds, latest, earlier = programme.rounds, programme.latest, Limits.kept_by(programme)
    position = max(0, len(rounds) - observed.is_same_round)
    limits, share = limits_for(job, observed, earlier), control_share(job, programme)
    weeks = limits.absent_weeks if limits.roster is None else 0
    is_absent = outcomes.is_absent(history, rounds, weeks)
    may_stand = (
        observed.is_unchanged
        and bool(rounds)
        and limits.equals(earlier)
        and share == (latest.get("pilot") or {}).get("share", 0)
    )
    asking = partial(request_for, job, policy, limits, is_absent, _clock(observed, may_stand))
    days = None if observed.timing.start else np.array([observed.timing.now], "datetime64[D]")
    is_begun = may_stand and days is None and limits.details is not None
    request = asking(calendar_of(latest, policy.counts.arms).dates if is_begun else days)
    may_stand = may_stand and programme.planned_users(len(rounds)).equals(request.asked)
    request = treated = asking(days) if is_begun and not may_stand else request
    columns = named_columns(job, state, request.users)
    is_control, pilot, control = np.zeros(len(request.users), bool), None, None
    if share:
        pilot = pilot_for(job, state, columns, position, limits)
        is_control = pilot.design.is_control(request.users)
        treated, control = groups_of(request, is_control, history)
    is_kept = (
        may_stand
        and latest.get("pilot") == (pilot and pilot.record)
        and (not job.pool or latest.get("pool") == sorted(set(job.pool)))
    )
    groups, absent = (treated, control, is_control, pilot), int(is_absent.sum())
    return Task(observed, position, limits, earlier, request, *groups, columns, absent, is_kept)


def _clock(observed: Observed, may_stand: bool) -> Record:
    """The keywords that keep a new plan out of the past. One that stands may have begun."""
    timing, state = observed.timing, observed.state
    if timing.start is None:
        return {}
    start = np.datetime64(timing.start, "m")
    newest = state.history.newest_call()
    last_day = start if newest is None else newest.astype("datetime64[D]")
    if may_stand:
        start = max(start, last_day)
    elif timing.is_in_week and last_day <= start:  # an earlier start is refused
        start = np.datetime64(timing.now)
    return {"start": start, "timezone": state.programme.reading.get("timezone")}


def round_for(task: Task, scorer: Scorer | None) -> Round:
    """The plan, with its record. Only a round that is kept goes without a scorer."""
    (history, policy, programme), calendar = task.state, task.request.calendar
    if task.is_kept or scorer is None:
        return Round(Plan(programme.plan(len(programme.rounds))), programme.latest)
    plan = treated = policy.plan(task.treated, scorer)
    if task.pilot and task.control:
        rng = np.random.default_rng([programme.seed or 0, task.position, _CONTROL_STREAM])
        control = control_plan(task.control, task.pilot.slots, history.counts, rng, task.request)
        plan = both_groups(treated, control, task.is_control)
    forecasts = _forecasts(policy, task.treated, treated, plan)
    if calendar and task.limits.details is not None and PHONE in task.limits.details:
        phones = task.limits.details_of(task.request.asked, history.rules)[PHONE].to_numpy()
        plan = kept_apart(plan, phones, calendar, task.request.arms)
    # On a calendar that follows dated calls, `expected` is of an answer, whatever the goal.
    forecasts_answers = np.isfinite(task.request.pickup_by_attempt).any()
    record = {
        "arms": policy.arms,
        "exports": history.exports_added,
        "last_day": history.last_day,
        "start": calendar and task.limits.calendar["start"],
        "end": calendar and str(plan.rows["date"].max() if len(plan.rows) else calendar.dates[-1]),
        "earliest": calendar and str(calendar.earliest),
        "timezone": programme.reading.get("timezone"),
        "pilot": task.pilot and task.pilot.record,
        "goal": "pickup" if forecasts_answers else policy.settings().get("goal", "pickup"),
    }
    return Round(plan, record | task.pooling | forecasts)


def keep_round(job: Job, task: Task, round_: Round) -> None:
    programme = task.state.programme
    record = round_.record | task.limits.keep_in(programme)
    if task.position < len(programme.rounds) and "due" in programme.latest:
        record |= {name: programme.latest[name] for name in ("due", "exports")}  # its calls stand
    record["is_by_weekday"] = task.observed.timing.is_by_weekday
    # From the state's folder, so that the two can be moved together.
    with suppress(ValueError):  # Windows has no way from one drive to another
        record["out"] = str(job.out.resolve())
        record["out"] = os.path.relpath(record["out"], Path(job.state or "").resolve())
    programme.rounds = [*programme.rounds[: task.position], record]
    if not task.is_kept:
        programme.set_table(f"plan-{task.position + 1}", round_.plan.rows)
    if task.pilot:
        task.pilot.keep_in(programme)


def _forecasts(policy: SavablePolicy, request: Request, treated: Plan, whole: Plan) -> Record:
    """`totals` is for the whole plan. `forecast`, per person, and `gain` are for the treated.

    A forecast that rests on less than a checked model has no interval, and `basis` says why.
    """
    if (
        not len(request.users)
        or not len(policy.counts.users)
        or whole.rows["expected"].isna().any()
    ):
        return {}
    own = treated.forecast()
    totals, each = own if whole is treated else whole.forecast(), own / len(request.users)
    found: Record = {"basis": _SIMPLE_RULE}
    if (posterior := policy.posterior) is not None and posterior.verdict.passed:
        fit = posterior.fit
        gain = expected_gain(fit.rates, fit.columns, fit.settings.goal, request, treated.rows)
        found["gain"] = gain.around(each.loc["delivered", "mean"])._asdict()
        if isinstance(fit.rates, LooksAhead):
            found["basis"] = None
        elif request.calendar is None:
            found["basis"] = _INDEPENDENT if request.attempts > 1 else None
    found["forecast"] = _plain(each, found["basis"])
    if whole is not treated:
        found["basis"] = found["basis"] or _WITH_CONTROL
    return found | {"totals": _plain(totals, found["basis"])}


def _plain(table: pd.DataFrame, basis: str | None) -> Record:
    return (table.assign(low=None, high=None) if basis else table).to_dict("index")
