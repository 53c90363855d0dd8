"""`bayes-collab state`: what a state holds."""

from pathlib import Path

import click

from bayes_collab.cli.options import Keywords, state_option
from bayes_collab.cli.unattended import Result, unattended
from bayes_collab.errors import InputError
from bayes_collab.reports.terminal import printable


@click.command()
@state_option(required=True)
@click.option("--drop", metavar="EXPORT", help="Take this export back out: its name or number.")
@click.option("--dismiss-outage", "outage", type=int, help="Count this outage's calls after all.")
@unattended
def state(folder: Path, drop: str | None, outage: int | None) -> Result:
    """List the exports, dates, calls, outages and settings that a state holds.

    \b
    bayes-collab state --state state --drop week7.csv
    """
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow.contents import contents, dismiss_outage, drop_export

    if drop is not None and outage is not None:
        raise InputError("give --drop or --dismiss-outage, not both")
    if drop is None:
        facts = contents(read_state(folder) if outage is None else dismiss_outage(folder, outage))
        return Result(_as_text(facts), facts)
    held, dropped = drop_export(folder, drop)
    facts = contents(held) | {"dropped": dropped.source.name}
    done = f"Dropped {dropped.source.name}. Run `plan` to plan without it."
    return Result(f"{done}\n\n{_as_text(facts)}", facts)


def _as_text(facts: Keywords) -> str:
    import pandas as pd

    dates = f", dated {facts['first']} to {facts['last']}" if facts["first"] else ""
    lines = [
        f"{facts['calls']:,} calls to {facts['users']:,} users count, and {facts['answered']:,} "
        f"were answered. It holds {len(facts['exports']):,} export(s){dates}.",
        f"Calls held only as undated counts: {facts['undated_balance']:,}.",
        f"Ids and numbers on the do-not-call list: {facts['do_not_call']:,}.",
        f"Plans kept: {facts['plans']:,}.",
    ]
    if facts["exports"]:
        lines += ["", pd.DataFrame(facts["exports"]).fillna("-").to_string(index=False)]
    if facts["outages"]:
        outages = pd.DataFrame(facts["outages"]).fillna({"group": "everyone"})
        outages = outages.map(lambda cell: printable(_plain(cell)) or "all")
        lines += ["", "Outages, whose calls do not count:", outages.to_string(index=False)]
    named = {name: facts[name] for name in ("policy", "arms", "retired_arms", "reading")}
    settings = (named | facts["settings"]).items()
    return "\n".join([*lines, "", *(f"{k}: {_plain(v)}" for k, v in settings if v not in ([], {}))])


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={inner}" for name, inner in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
