"""`bayes-collab due`: who to call now."""

import math
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from bayes_collab.cli.log_options import result_options
from bayes_collab.cli.options import SectionedCommand, state_option
from bayes_collab.cli.outputs import require_output
from bayes_collab.cli.unattended import Result, unattended
from bayes_collab.errors import InputError

_SECTIONS = {
    "The calls": "folder format out at list_id as_planned",
    "Reading results, where they differ from what the state remembers": "reading_*",
    "Running unattended": "*",
}


@click.command(cls=SectionedCommand, sections=_SECTIONS)
@click.argument("results", nargs=-1, metavar="[RESULTS]...")
@state_option(required=True)
@click.option(
    "--format",
    type=click.Choice(["csv", "exotel", "vicidial", "rapidpro", "asterisk"]),
    default="csv",
    help="The dialler's layout. By default csv, which has the plan's columns.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    required=True,
    help="The list to write. For asterisk, the folder of call files.",
)
@click.option("--at", metavar="TIME", help='Such as "2026-03-02 10:00". By default, now.')
@click.option(
    "--list-id", type=click.IntRange(min=100), default=999, help="Vicidial's list. By default 999."
)
@click.option("--as-planned", is_flag=True, help="Do not choose retries again.")
@result_options
@unattended
def due(folder: Path, at: str | None, **options: Any) -> Result:
    """Take the results so far, and write the calls to make in this slot.

    It lists nobody who was reached this week, has opted out, or still awaits a result. The
    plan's budget and lines are hard limits. Running it again for the same time is safe.

    \b
    bayes-collab due results.csv --state state --format exotel --out now.csv
    """
    from bayes_collab.io.diallers import FORMATS
    from bayes_collab.workflow.due import Order, hand_over

    out, suffixes = options["out"], FORMATS[options["format"]].suffixes
    if suffixes:
        require_output(out, suffixes, options["results"])
    elif not out.is_dir():
        out.mkdir(0o700)
    done = hand_over(Order(state=folder, at=_time(at) if at else None, **options))
    budget = f" of a budget of {done['budget']:,.0f}" if math.isfinite(done["budget"]) else ""
    where = f"in {', '.join(done['slots'])}" if done["slots"] else "and no slot of the plan is open"
    lines = [
        f"It is {done['at']}, {where}. Read {done['new_results']:,} new result(s).",
        f"{done['reached']:,} of {done['people']:,} people have been reached, and "
        f"{done['awaiting_results']:,} await a result.",
        f"Wrote {done['calls']:,} call(s){' again' * done['is_repeat']} to "
        f"{', '.join(map(str, done['files']))}. That makes {done['week_calls']:,}{budget}.",
    ]
    return Result("\n".join(lines), done)


def _time(text: str) -> datetime:
    try:
        if ":" in text:
            return datetime.fromisoformat(text.strip())
    except ValueError:
        pass
    raise InputError(f'--at must be a date and a time, such as "2026-03-02 10:00", not {text!r}')
