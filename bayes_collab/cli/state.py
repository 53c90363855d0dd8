"""`bayes-collab state`: what a state holds."""

from pathlib import Path

import click

from bayes_collab.cli.options import Keywords, state_option
from bayes_collab.cli.unattended import Result, unattended


@click.command()
@state_option(required=True)
@click.option("--drop", metavar="EXPORT", help="Take this export back out: its name or number.")
@unattended
def state(folder: Path, drop: str | None) -> Result:
    """List the exports, dates, calls and settings that a state holds.

    \b
    bayes-collab state --state state --drop week7.csv
    """
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow.contents import contents, drop_export

    if drop is None:
        facts = contents(read_state(folder))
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
    named = {name: facts[name] for name in ("policy", "arms", "retired_arms", "reading")}
    settings = (named | facts["settings"]).items()
    return "\n".join([*lines, "", *(f"{k}: {_plain(v)}" for k, v in settings if v not in ([], {}))])


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}={inner}" for name, inner in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
