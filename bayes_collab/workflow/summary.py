"""What a run of the weekly job did, in a few lines that name no user."""

import numpy as np
import pandas as pd

from bayes_collab.data.ids import located
from bayes_collab.workflow.limits import flags_of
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
    read, counts = week.imported.summary, week.policy.counts
    return {
        "new_calls": read.counted if read else 0,
        "left_out": read.left_out if read else {},
        "calls": counts.trials.sum(),
        "users": len(counts.users),
        "forgotten": week.observed.forgotten,
        "planned_users": len(week.task.request.users),
        "absent": week.task.absent,
        "control_users": week.task.is_control.sum(),
        "borrowed": week.task.pooling.get("borrowed"),
        "last_week": week.review and week.review._asdict(),
        "forecast": week.round.record.get("totals"),
        "forecast_basis": week.round.record.get("basis"),
        "gain": week.round.record.get("gain"),
        "first_attempts": _first_attempts(week),
        "gate_passed": None if week.policy.verdict is None else week.passed,
        "plan": week.job.out,
        "report": None if week.report_error else week.job.report,
        "seconds": week.seconds,
    }


def _history(week: Week) -> list[str]:
    history, observed = week.policy.history, week.observed
    counts, lines = history.counts, [str(week.imported.summary or "")]
    if observed.forgotten:
        lines.append(f"Forgot the history of {observed.forgotten:,} user(s).")
    if observed.unknown:
        lines.append(
            f"No history was found for {observed.unknown:,} user(s) to forget. They are kept off "
            f"{'later plans' if week.job.state else 'this plan'} all the same."
        )
    calls = f"{counts.trials.sum(dtype=np.int64):,} calls to {len(counts.users):,} users"
    if history.last_days is not None:
        undated = history.balance.trials.sum() + sum(s.contents.undated for s in history.segments)
        lines.append(f"Only the last {history.last_days:,} day(s) count.")
        if undated:
            lines.append(f"That leaves out {undated:,} call(s) that are held without a date.")
    if week.job.state:
        lines.append(f"The {'new ' * week.is_first}state in {week.job.state} counts {calls}.")
    if week.imported.old_slots:
        lines.append(
            f"Retired {len(week.imported.old_slots)} old slot(s). They keep the calls whose times "
            "are not known, and every other call has moved to the new slots."
        )
    if week.round.is_kept:
        lines.append("No call is new and nothing else has changed, so the latest plan stands.")
    elif observed.is_same_round:
        lines.append("No call is new, so the latest round was planned again.")
    return lines


def _verdict(week: Week) -> list[str]:
    verdict, posterior = week.policy.verdict, week.policy.posterior
    if verdict is None or not len(week.round.plan):
        return []
    settings, lines = week.policy.settings(), [repr(verdict)]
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
    job, now = week.job, week.task.limits.names
    options = ("attempts", "roster", "allowed", "capacity", "carry", "user_header")
    given = flags_of([*(name for name in options if getattr(job, name)), *job.calendar])
    kept = [flag for flag in now if flag not in given]
    dropped = [flag for flag in week.task.earlier_limits.names if flag not in [*now, *given]]
    return [
        f"Kept this week's {', '.join(kept)}." if kept else "",
        f"The last plan had {', '.join(dropped)}, and this one has not." if dropped else "",
        _pool(week),
    ]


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
            f"{week.job.absent_weeks} week(s) or more. A --roster, or --absent-weeks 0, keeps them."
        )
    if task.pilot:
        shares, slots = task.pilot.design.shares, task.pilot.slots
        lines.append(
            f"Pilot: {task.is_control.sum():,} user(s) are in the control group, and get "
            f"{', '.join(slots) or 'random slots'}. `bayes-collab impact` compares the groups."
        )
        if len(shares) > 1 and shares[-1] != shares[-2]:
            lines.append(
                f"Its share went from {shares[-2]:g} to {shares[-1]:g}. Those whom that has moved "
                "are left out of the comparison from now on."
            )
    return lines


def _plan(week: Week) -> list[str]:
    request, plan, record = week.task.request, week.round.plan, week.round.record
    if not (users := len(request.users)):
        return ["There is nobody to plan for, so the plan is empty."]
    spread = _first_attempts(week).reindex(week.policy.arms, fill_value=0)
    shown = spread if len(spread) <= _MOST_SLOTS_SHOWN else spread.nlargest(_MOST_SLOTS_SHOWN)
    label, digits = shown.index.str.len().max(), len(f"{shown.max():,}")
    what = f"{request.attempts} attempt(s) for each of {users:,} users"
    if request.calendar:
        what = f"{len(plan):,} attempts for {users:,} users, {record['start']} to {record['end']}"
    lines = [f"Planned {what}. First attempts:"]
    for arm, count in shown.items():
        bar = "#" * round(_BAR_WIDTH * count / shown.max())
        lines.append(f"  {arm:<{label}}  {count:>{digits},}  {count / users:>4.0%}  {bar}".rstrip())
    if others := len(spread) - len(shown):
        lines.append(f"  and {users - shown.sum():,} in {others} other slots")
    return [*lines, _strangers(week), *forecast_in_words(record)]


def _first_attempts(week: Week) -> pd.Series:
    plan = week.round.plan
    return plan.loc[plan["attempt"] == 1, "arm"].value_counts()


def _strangers(week: Week) -> str:
    """A roster whose ids are written differently from the logs' would otherwise pass unnoticed."""
    new = int((located(week.policy.counts.users, week.task.request.users) < 0).sum())
    return f"{new:,} of them have no history." if new else ""


def _files(week: Week) -> list[str]:
    job = week.job
    written = [job.out, *([job.report] if job.report and not week.report_error else [])]
    seconds = (
        f"{step} {s:.2f}" for step, s in week.seconds.items() if step != "report" or job.report
    )
    return [f"Wrote {' and '.join(map(str, written))}.", f"Seconds: {', '.join(seconds)}."]
