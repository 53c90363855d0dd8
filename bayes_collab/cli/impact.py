"""`bayes-collab impact`: what a pilot has shown or, before one, how large it must be."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayes_collab.cli.log_options import log_options
from bayes_collab.cli.options import FILE, Keywords, column_names, dropout_options, state_option
from bayes_collab.cli.outputs import PAGE_SUFFIXES, require_output
from bayes_collab.cli.unattended import Result, unattended
from bayes_collab.errors import InputError, notify
from bayes_collab.reports.terminal import printable

if TYPE_CHECKING:
    from bayes_collab.evaluation.pilots.dropout import DropOutRule
    from bayes_collab.evaluation.pilots.estimate import GainEstimate
    from bayes_collab.evaluation.pilots.impact import Impact
    from bayes_collab.evaluation.pilots.power import Power

_USUAL_GAIN, _USUAL_CONTROL = 0.02, 0.5
_NO_PILOT = "The state has had no control group, so there is no impact to measure yet."
_SHOWN_WEEKS = [1, 2, 4, 8, 12, 16, 26]


@click.command(context_settings={"show_default": True})
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@state_option()
@click.option("--report", "--out", type=FILE, help="Also write a page for a funder, as HTML.")
@click.option("--roster", type=FILE, help="The people, with the columns of --by.")
@click.option("--by", multiple=True, metavar="COLUMN", help="Break down by a roster's column.")
@click.option("--level", default=0.95, help="The intervals' coverage, over all weekly looks.")
@click.option(
    "--surprising-gain",
    default=0.03,
    help="Sets the prior: a gain that you gave one chance in 20 of being passed.",
)
@click.option(
    "--gain-that-matters", default=0.01, help="Give the chance that the gain passes this."
)
@click.option("--gain", type=float, help="Size a pilot for this gain, such as 0.02 for two points.")
@click.option(
    "--control", type=float, help="The control group's share to size for. By default 0.5."
)
@click.option("--power", default=0.8, help="The chance with which the pilot is to show the gain.")
@dropout_options
@unattended
@log_options
def impact(
    logs: tuple[str, ...],
    folder: Path | None,
    report: Path | None,
    roster: Path | None,
    by: tuple[str, ...],
    level: float,
    surprising_gain: float,
    gain_that_matters: float,
    gain: float | None,
    control: float | None,
    power: float,
    rule: "DropOutRule",
    reading: Keywords,
) -> Result:
    """Compare a pilot's groups or, before a pilot, say how many people and weeks it needs.

    With a state in which `plan --control` has run, this gives the difference that planning made.
    Its intervals stay valid if you look every week. With call logs, or a state that has had no
    control group, it sizes a pilot instead.

    \b
    bayes-collab impact calls.csv --gain 0.02
    bayes-collab impact --state state --roster people.csv --by district --report impact.html
    """
    require_output(report, PAGE_SUFFIXES, [*logs, *filter(None, [roster])])
    if not logs and not folder:
        raise InputError("give a --state or, to size a pilot, call logs")

    from bayes_collab.evaluation.pilots.power import pilot_size
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow import outcomes, questions

    state = None if logs or not folder else read_state(folder)
    rounds = state.programme.rounds if state else []
    pilots, results = [each["pilot"] for each in rounds if each.get("pilot")], []
    if state and pilots:
        columns = questions.breakdown_columns(state, roster, column_names(by))
        found = questions.impact(state, by=columns, rule=rule, level=level)
        estimate = found.estimate(surprising=surprising_gain, matters=gain_that_matters)
        results.append(_found(found, estimate, report))
    if gain is not None or not pilots:
        history = state.history if state else questions.history_of(logs, reading)
        share = control or (pilots[-1]["share"] if pilots else _USUAL_CONTROL)
        options = {"gain": _USUAL_GAIN if gain is None else gain, "power": power, "level": level}
        panel = outcomes.weekly_panel(history, rounds)
        results.append(_size(pilot_size(panel, control=share, **options)))
    texts = [_NO_PILOT] * bool(state and not pilots) + [result.text for result in results]
    data = {key: value for result in results for key, value in result.data.items()}
    if report and not pilots:
        notify(f"{report} was not written, as there is no pilot")
    return Result("\n\n".join(texts), {"pilot": bool(pilots)} | data)


def _found(found: "Impact", estimate: "GainEstimate | None", report: Path | None) -> Result:
    from bayes_collab.reports import impact_words as words

    parts = [f"{words.headline(found)}.\n{words.finding(found)}"]
    if estimate:
        parts.append(words.size(estimate))
    if found.withheld:
        parts.append(
            f"People with fewer or more calls than were planned\n{words.returns(found).to_string()}"
        )
    elif words.verdict(found) != "too early":
        tables = {"Everyone": words.measures(found), "By week": words.deliveries(found.by_week)}
        for title, table in (tables | words.breakdowns(found)).items():
            what = "" if title == "Everyone" else ": messages delivered"
            parts.append(f"{printable(title)}{what}\n{table.rename(printable).to_string()}")
        parts.append("\n".join(words.notes(found)))
    if report:
        from bayes_collab.reports.impact_page import write_impact_page

        write_impact_page(found, report, estimate=estimate)
        parts.append(f"Wrote {report}.")
    data = {"verdict": words.verdict(found), "weeks": found.weeks, "level": found.level}
    data |= {"moved": found.moved, "delivered": dict.fromkeys(found.overall.columns)}
    data["estimate"] = estimate and vars(estimate)
    data |= found.overall.to_dict("index")
    for name in ("looks", "by_week", "hardest", "by_column", "returned"):
        data[name] = getattr(found, name).reset_index()
    return Result("\n\n".join(parts), data)


def _size(size: "Power") -> Result:
    if size.weeks:
        enough = f"are enough if it runs for {size.weeks} week(s)"
    else:
        enough = f"are too few, even over {len(size.table)} weeks"
    shown = size.table.loc[_SHOWN_WEEKS].reset_index()
    shown.columns = ["weeks", "people needed", f"smallest gain for {size.people:,} people"]
    formats = [str, "{:,}".format, lambda gain: f"{100 * gain:.1f} points"]
    table = shown.to_string(index=False, formatters=formats)
    text = (
        f"To show a gain of {100 * size.gain:g} points in messages delivered, with a chance of "
        f"{size.power:.0%} and {size.control:.0%} of people in the control group, the programme's "
        f"{size.people:,} people {enough}.\n\n{table}\n\n"
        f"This rests on {size.log_weeks} week(s) of calls. A short log errs towards more people."
    )
    return Result(text, {"size": vars(size) | {"table": size.table.reset_index()}})
