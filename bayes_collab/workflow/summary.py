"""What a run of the weekly job did, in a few lines that name no user, and its notices."""

from datetime import date

import numpy as np
import pandas as pd

from bayes_collab.data.ids import located
from bayes_collab.errors import notify
from bayes_collab.planning.calendar import Calendar
from bayes_collab.workflow.reporting import forecast_in_words, review_in_words
from bayes_collab.workflow.weekly import Week

_MOST_SLOTS_SHOWN = 24
_BAR_WIDTH = 30
_FAILED = {
    "fallback": "The plan comes from the shrunk Beta rule instead, and is safe to dial.",
    "warn": "The plan comes from the unconverged draws, as --on-fail warn asks.",
}


def summary(week: Week) -> str:
    plan = [*_limits(week), *_people(week), *_plan(week)]
    parts = (review_in_words(week.review), _history(week), _verdict(week), plan, _files(week))
    return "\n\n".join(text for lines in parts if (text := "\n".join(filter(None, lines))))


def facts(week: Week) -> dict[str, object]:
    """The summary's main figures, for programs."""
    imported, counts = week.task.observed.imported, week.policy.counts
    read = imported.summary
    return {
        "new_calls": read.counted if read else 0,
        "left_out": read.left_out if read else {},
        "calls": counts.trials.sum(),
        "users": len(counts.users),
        "forgotten": imported.departures.forgotten,
        "readmitted": imported.readmitted,
        "roster_age_days": _roster_age(week),
        "planned_users": len(week.task.request.users),
        "absent": week.task.absent,
        "not_enrolled": _not_enrolled(week),
        "dead_numbers": week.task.dead_numbers,
        "outages": list(map(str, week.task.observed.outages)),
        "control_users": week.task.is_control.sum(),
        "borrowed": week.task.pooling.get("borrowed"),
        "last_week": week.review and week.review._asdict(),
        "forecast": week.round.record.get("totals"),
        "forecast_basis": week.round.record.get("basis"),
        "gain": week.round.record.get("gain"),
        "first_attempts": _first_attempts(week),
        "gate_passed": None if week.policy.verdict is None else week.passed,
        "plan": None if week.job.dry_run else week.job.out,
        "report": None if week.report_error or week.job.dry_run else week.job.report,
        "seconds": week.seconds,
    }


def _history(week: Week) -> list[str]:
    observed = week.task.observed
    imported, history = observed.imported, observed.state.history
    counts, lines = history.counts, [str(imported.summary or "")]
    _, forgotten, uncalled = imported.departures
    if forgotten:
        lines.append(f"Forgot the history of {forgotten:,} user(s).")
    if uncalled:
        lines.append(
            f"No history was found for {uncalled:,} user(s) to forget. They are kept off "
            f"{'later plans' if week.job.state else 'this plan'} all the same."
        )
    if readmitted := imported.readmitted:
        lines.append(
            f"Readmitted {readmitted:,} user(s), as newcomers. Their rows in the roster "
            "and the allowed slots were erased, so give those files, or their calls, again."
        )
    calls = f"{counts.trials.sum(dtype=np.int64):,} calls to {len(counts.users):,} users"
    if history.last_days is not None:
        undated = history.balance.trials.sum() + sum(s.contents.undated for s in history.segments)
        lines.append(f"Only the last {history.last_days:,} day(s) count.")
        if undated:
            notify(f"--last-days leaves out {undated:,} call(s) that are held without a date")
    if week.job.state:
        lines.append(f"The {'new ' * observed.is_first}state in {week.job.state} counts {calls}.")
    if imported.old_slots:
        notify(
            f"retired {len(imported.old_slots)} old slot(s). They keep the calls whose times "
            "are not known, and every other call has moved to the new slots."
        )
    if week.task.is_kept:
        less = ", less those who were forgotten" * bool(forgotten or uncalled)
        lines.append(f"No call is new, and the latest plan stands{less}.")
    elif observed.is_same_round:
        lines.append("No call is new, so the latest round was planned again.")
    return lines


def _verdict(week: Week) -> list[str]:
    verdict, posterior = week.policy.verdict, week.policy.posterior
    if verdict is None or not len(week.round.plan.rows):
        return []
    settings, lines = week.policy.settings(), [repr(verdict)]
    if week.task.is_kept and not verdict.passed:  # a new fit warns by itself
        notify("the latest plan rests on a fit that failed the convergence gate")
    if posterior is not None:
        lines.insert(0, f"Fitted {posterior.fit.method}.{_covariates(week)}")
    return lines if verdict.passed else [*lines, _FAILED.get(settings["gate"].on_fail, "")]


def _covariates(week: Week) -> str:
    """So that a district coded 1, 2, 3 is not taken for a number unnoticed."""
    if (table := week.policy.covariates) is None:
        return ""
    kinds = (
        f"{name} ({'a number' if column.dtype == float else f'{column.nunique()} levels'})"
        for name, column in table.items()
    )
    return f" Covariates: {', '.join(kinds)}."


def _limits(week: Week) -> list[str]:
    limits, earlier = week.task.limits, week.task.earlier_limits
    kept, whose = limits.kept_flags(week.job), "this week's"
    if not week.task.observed.is_same_round:
        whose = "the last plan's"
    if dropped := [flag for flag in earlier.kept_flags(week.job) if flag not in limits.names]:
        notify(f"the last plan had {', '.join(dropped)}, and this one has not")
    lines = [f"Kept {whose} {', '.join(kept)}." if kept else "", _pool(week)]
    if "--roster" in kept:
        when = f"{_roster_age(week)} day(s) old: it was given on {limits.roster_date}"
        when = when if limits.roster_date else "of unknown age"
        lines.append(f"The roster is {when}. Nobody who joined since is planned for.")
    return lines


def _roster_age(week: Week) -> int | None:
    given = week.task.limits.roster_date
    return (
        (week.task.observed.timing.now.date() - date.fromisoformat(given)).days if given else None
    )


def _pool(week: Week) -> str:
    if not (pooling := week.task.pooling):
        return ""
    budget, *lines = pooling["borrowed"]
    changes = [f"the budget by {budget:+,.0f}"] * ("budget" in pooling["pool"])
    if "lines" in pooling["pool"]:
        changes.append(f"each slot's lines by {min(lines):+,.0f} to {max(lines):+,.0f}")
    return f"Pooling changed {', and '.join(changes)}."


def _people(week: Week) -> list[str]:
    task, lines = week.task, []
    if task.absent:
        lines.append(
            f"Left out {task.absent:,} user(s) who have been absent from the exports for "
            f"{task.limits.absent_weeks} week(s) or more. A --roster, or --absent-weeks 0, "
            "keeps them."
        )
    if outside := _not_enrolled(week):
        lines.append(f"Left out {outside:,} user(s) who have left, or are not yet enrolled.")
    if task.dead_numbers:
        lines.append(
            f"{task.dead_numbers:,} number(s) have long been dead, and get one call each. "
            "`bayes-collab at-risk` lists them for a visit."
        )
    if task.pilot:
        shares, slots = task.pilot.design.shares, task.pilot.slots
        lines.append(
            f"Pilot: {task.is_control.sum():,} user(s) are in the control group, and get "
            f"{', '.join(slots) or 'random slots'}. `bayes-collab impact` compares the groups."
        )
        if len(shares) > 1 and shares[-1] != shares[-2]:
            notify(
                f"the control group's share went from {shares[-2]:g} to {shares[-1]:g}. Those "
                "whom that has moved are left out of the comparison from now on."
            )
    return lines


def _not_enrolled(week: Week) -> int:
    limits = week.task.limits
    if limits.roster is None or limits.details is None:
        return 0
    return len(limits.roster) - len(week.task.request.users)


def _plan(week: Week) -> list[str]:
    request, plan, record = week.task.request, week.round.plan.rows, week.round.record
    for warning in week.round.plan.warnings:
        notify(warning)
    if not (users := len(request.users)):
        notify("there is nobody to plan for, so the plan is empty")
        return []
    spread = _first_attempts(week).reindex(week.policy.arms, fill_value=0)
    shown = spread if len(spread) <= _MOST_SLOTS_SHOWN else spread.nlargest(_MOST_SLOTS_SHOWN)
    label, digits = shown.index.str.len().max(), len(f"{shown.max():,}")
    what = f"{request.attempts} attempt(s) for each of {users:,} users"
    if request.calendar:
        days = f"{request.calendar.dates[0]} to {record['end']}"
        what = f"{len(plan):,} attempts for {users:,} users, {days}"
        _notify_of_past(week, request.calendar)
    lines = [f"Planned {what}. First attempts:"]
    for arm, count in shown.items():
        bar = "#" * round(_BAR_WIDTH * count / shown.max())
        lines.append(f"  {arm:<{label}}  {count:>{digits},}  {count / users:>4.0%}  {bar}".rstrip())
    if others := len(spread) - len(shown):
        lines.append(f"  and {users - shown.sum():,} in {others} other slots")
    return [*lines, _strangers(week), *forecast_in_words(record)]


def _notify_of_past(week: Week, calendar: Calendar) -> None:
    timing = week.task.observed.timing
    if week.task.is_kept or timing.start is None:
        return
    first_slot = calendar.opens[calendar.is_open.any(axis=0)].min()
    if np.datetime64(timing.now) <= np.datetime64(timing.start, "m") + first_slot:
        return
    if timing.is_in_week:
        notify(
            f"the plan was to start on {timing.start}, and it is now {timing.now:%Y-%m-%d %H:%M}, "
            "so only slots that are still to begin are used. If that is not the programme's time, "
            "give --timezone"
        )
    elif week.job.state:
        notify(f"the plan starts on {timing.start}, which is a week or more ago")


def _first_attempts(week: Week) -> pd.Series:
    plan = week.round.plan.rows
    return plan.loc[plan["attempt"] == 1, "arm"].value_counts()


def _strangers(week: Week) -> str:
    """A roster whose ids are written differently from the logs' would otherwise pass unnoticed."""
    new = int((located(week.policy.counts.users, week.task.request.users) < 0).sum())
    if len(week.policy.counts.users) and new == len(week.task.request.users):
        notify("nobody in the plan has a history. Does the roster use other ids than the exports?")
    return f"{new:,} of them have no history." if new else ""


def _files(week: Week) -> list[str]:
    job = week.job
    if job.dry_run:
        return ["This was a dry run. Nothing was written, and the state is as it was."]
    written = [job.out, *([job.report] if job.report and not week.report_error else [])]
    seconds = (
        f"{step} {s:.2f}" for step, s in week.seconds.items() if step != "report" or job.report
    )
    return [f"Wrote {' and '.join(map(str, written))}.", f"Seconds: {', '.join(seconds)}."]
