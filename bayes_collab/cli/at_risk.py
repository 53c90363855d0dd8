"""`bayes-collab at-risk`: who is likely to drop out, for health workers to follow up."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayes_collab.cli.options import FILE, dropout_options, state_option
from bayes_collab.cli.outputs import TABLE_SUFFIXES, require_output
from bayes_collab.cli.unattended import Result, unattended
from bayes_collab.errors import require_number
from bayes_collab.reports.terminal import printable

if TYPE_CHECKING:
    from bayes_collab.evaluation.pilots.dropout import DropOutRule

_SHOWN = 20


@click.command("at-risk", context_settings={"show_default": True})
@state_option(required=True)
@click.option("--weeks", default=4, help="How far to look ahead, from 1 to 8.")
@click.option("--min-chance", default=0.1, help="List those whose chance is at least this.")
@click.option("--out", type=FILE, help="Write the whole list, as CSV or Parquet.")
@dropout_options
@unattended
def at_risk(
    folder: Path, weeks: int, min_chance: float, out: Path | None, rule: "DropOutRule"
) -> Result:
    """List who is likely to meet the drop-out rule in the coming weeks, with the chance.

    It covers the people in the latest plan. A week is missed if no call in it is answered. Dead
    numbers come first. The list has the roster's columns that `plan --carry` named.

    \b
    bayes-collab at-risk --state state --out follow-up.csv
    """
    require_number("--min-chance", min_chance, 0, 1)
    require_output(out, TABLE_SUFFIXES, [])

    from bayes_collab.io.plan_file import write_plan
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow.visits import visits

    risk = visits(read_state(folder), rule, weeks)
    listed = risk[(risk["chance"] >= min_chance) | risk["is_dead"]].reset_index()
    if out:
        write_plan(listed.round(4), out)
    already, expected = int(risk["already"].sum()), risk["chance"][~risk["already"]].sum()
    coming = listed[~listed["already"]]
    lines = [
        f"Dropping out means {rule}. Of {len(risk):,} people, {already:,} meet that now, and about "
        f"{expected:,.0f} more will within {weeks} week(s).",
        f"{len(coming):,} of the others have a chance of {min_chance:.0%} or more.",
    ]
    if dead := int(risk["is_dead"].sum()):
        lines.append(f"{dead:,} number(s) have long been dead, and need a visit.")
    if len(first := listed[listed["is_dead"] | ~listed["already"]].head(_SHOWN)):
        names = {
            "user": "user",
            "chance": "chance",
            "missed_in_a_row": "missed in a row",
            "missed": f"missed of {rule.out_of}",
            "last_reached": "last reached",
            "phone_state": "phone",
        }
        shown = first[list(names)].astype(object).fillna("-").rename(columns=names)
        formats = {"user": printable, "chance": "{:.0%}".format}
        lines += ["", shown.to_string(index=False, formatters=formats)]
    lines.append(f"\nWrote {out}." if out else "\nAdd --out FILE.csv for the whole list.")
    data = {"weeks": weeks, "rule": vars(rule), "people": len(risk), "already": already}
    return Result("\n".join(lines), data | {"expected": expected, "at_risk": listed})
