"""The week's figures in words, which the summary and the report share, and the report itself."""

from pathlib import Path

import pandas as pd

from bayes_collab.errors import InputError, notify
from bayes_collab.evaluation.pilots.design import CONTROL
from bayes_collab.evaluation.pilots.small_groups import reach_by
from bayes_collab.planning.gain import Gain
from bayes_collab.storage.folder import Record
from bayes_collab.workflow import outcomes
from bayes_collab.workflow.job import Job
from bayes_collab.workflow.review import Review
from bayes_collab.workflow.rounds import Round, Task

_REACH_WEEKS = 4
_SUCCESS = {"pickup": "got their message", "engagement": "engaged"}


def review_in_words(review: Review | None) -> list[str]:
    if review is None:
        return []
    happened = f"{review.delivered:.1%} of {review.people:,} people {_SUCCESS[review.goal]}"
    calls = f"It took {review.calls:.2f} calls a person"
    if review.forecast:
        delivered, dialled = review.forecast["delivered"], review.forecast["calls"]
        happened += f", against a forecast of {_figure(delivered, '.1%')}"
        calls += f", against {dialled['mean']:.2f}"
    others = f", and {review.unplanned:,} other call(s) were made" if review.unplanned else ""
    who = ", outside the control group" if review.has_control else ""
    return [
        f"Last week{who}: {happened}. {calls}." if review.people else "",
        f"{review.as_written:.1%} of the calls due were dialled as the plan had them{others}.",
    ]


def forecast_in_words(record: Record) -> list[str]:
    if "totals" not in record:
        return []
    delivered, calls = (_figure(record["totals"][name], ",.0f") for name in ("delivered", "calls"))
    what = "messages delivered" if record["goal"] == "pickup" else "people engaged"
    both, basis = " for both groups" if record["pilot"] else "", record.get("basis")
    ending = f"It has no interval, because {basis}" if basis else "The intervals are 90%"
    lines = [f"Forecast{both}: {delivered} {what}, on {calls} calls. {ending}."]
    if "gain" in record:
        lines.append(Gain(**record["gain"]).in_words(record["goal"], bool(record["pilot"])))
    return lines


def _figure(found: Record, form: str) -> str:
    if found["low"] is None:
        return f"about {found['mean']:{form}}"
    return f"{found['mean']:{form}} ({found['low']:{form}} to {found['high']:{form}})"


def try_report(job: Job, task: Task, round_: Round, last: Review | None) -> str | None:
    """Why a report that was asked for is missing. The plan is safe by now, whatever goes wrong."""
    try:
        if job.report:
            _write_report(job.report, task, round_, last)
    except Exception as error:
        why = str(error) or type(error).__name__
        notify(f"the plan was written, but no report: {why}")
        return why
    return None


def _write_report(path: Path, task: Task, round_: Round, last: Review | None) -> None:
    from bayes_collab.reports.page import WeeklyFigures, write_report
    from bayes_collab.workflow.first_screen import first_screen

    (history, policy, _), plan, record = task.state, round_.plan.rows, round_.record
    if policy.posterior is None:
        raise InputError("there was nobody to plan for")
    plan = plan[plan["group"] != CONTROL] if "group" in plan else plan
    plan = plan.assign(user=history.known_as(pd.Index(plan["user"])))
    gain = Gain(**record["gain"]) if "gain" in record else None
    words = review_in_words(last), forecast_in_words(record)
    week = WeeklyFigures(
        *first_screen(task, round_, last), *words, gain, bool(task.pilot), _reach(task)
    )
    write_report(policy.posterior, path, plan=plan, history=policy.verdicts[:-1], week=week)


def _reach(task: Task) -> dict[str, pd.DataFrame]:
    if not len(task.columns.columns):
        return {}
    panel = outcomes.weekly_panel(task.state.history, task.state.programme.rounds, _REACH_WEEKS)
    tables = {str(name): reach_by(column, panel) for name, column in task.columns.items()}
    return {name: table for name, table in tables.items() if len(table) > 1}
