"""The top of the weekly report, for a manager: how last week went, alerts, and what to do next."""

from bayes_collab.reports.page import Headline
from bayes_collab.workflow.review import Review, review
from bayes_collab.workflow.rounds import Round, Task

_OVER_BUDGET, _AS_WRITTEN = 1.05, 0.9  # shares beyond which a manager should hear of it
_BELOW_FORECAST = 0.02


def first_screen(
    task: Task, round_: Round, last: Review | None
) -> tuple[list[Headline], list[str], list[str]]:
    """The figures, the alerts and the actions."""
    alerts, actions, verdict = [], [], task.state.policy.verdict
    first_day = last and task.state.programme.rounds[last.round - 1].get("start")
    for outage in task.state.history.outages:  # a rerun finds none that is new
        is_recent = outage in task.observed.outages or (first_day and outage.days[-1] >= first_day)
        if is_recent and not outage.is_dismissed:
            alerts.append(f"There was {outage}.")
            actions = ["Ask the network or the dialler's vendor about the outage."]
    if last and last.budget and last.dialled > _OVER_BUDGET * last.budget:
        alerts.append(f"Calls were {last.dialled / last.budget - 1:.0%} over the budget.")
        actions.append("Dial through the due command, which makes the budget a hard limit.")
    if last and last.as_written < _AS_WRITTEN:
        alerts.append(f"Only {last.as_written:.0%} of the calls due were dialled as planned.")
        actions.append("Check that the dialler follows the plan, and that the export is whole.")
    low = last and last.forecast and last.forecast["delivered"]["low"]
    if last and low and last.delivered < low - _BELOW_FORECAST:
        alerts.append("Fewer people were reached than the forecast allowed for.")
    if verdict is not None and not verdict.passed:
        alerts.append("The model failed its convergence check.")
        actions.append(
            "Ask the analyst to mend the fit. The details say whether to dial this plan."
        )
    else:
        actions.insert(0, _dial(round_))
    if task.dead_numbers:
        actions.append(f"Visit the {task.dead_numbers:,} dead number(s) on the at-risk list.")
    return _figures(task, last) if last else [], alerts, actions


def _dial(round_: Round) -> str:
    record = round_.record
    when = f" from {record['start']}" if record.get("start") else ""
    if "forecast" not in record:
        return f"Dial the new plan{when}."
    share, calls = record["forecast"]["delivered"]["mean"], record["totals"]["calls"]["mean"]
    return f"Dial the new plan{when}. It should reach about {share:.0%}, on {calls:,.0f} calls."


def _figures(task: Task, last: Review) -> list[Headline]:
    who = "people outside the control group" if last.has_control else "people"
    verb = "reached" if last.goal == "pickup" else "engaged"
    reached = Headline(f"{last.delivered:.0%}", f"of {last.people:,} {who} were {verb}", [])
    budget = f"Budget: {last.budget:,.0f}" if last.budget else "There was no budget"
    calls = Headline(f"{last.dialled:,}", "calls were made", [budget])
    if last.forecast:
        reached.against.append(f"Forecast: {last.forecast['delivered']['mean']:.0%}")
    if before := review(task.state, last.round - 1):
        reached.against.append(f"Week before: {before.delivered:.0%}")
        calls.against.append(f"Week before: {before.dialled:,}")
    return [reached, calls]
