"""`bayes-collab explain`: one person's calls, rates and plan."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayes_collab.cli.options import FILE, state_option
from bayes_collab.cli.outputs import PLOT_SUFFIXES, require_output, write_plot
from bayes_collab.cli.unattended import Result, unattended
from bayes_collab.reports.terminal import printable

if TYPE_CHECKING:
    import pandas as pd

    from bayes_collab.workflow.explaining import Explanation

_SHOWN_CALLS = 15
_SHARES = ("rate", "low", "high", "best", "expected")


@click.command()
@click.argument("user", metavar="ID")
@state_option(required=True)
@click.option("--plot", type=FILE, help="Also draw their rates, as PNG, SVG or PDF.")
@unattended
def explain(user: str, folder: Path, plot: Path | None) -> Result:
    """Show one person's calls, their rates by slot, and why their plan is as it is.

    It reads the posterior that the state keeps, and fits nothing.

    \b
    bayes-collab explain 9876543210 --state state
    """
    require_output(plot, PLOT_SUFFIXES, [])

    from bayes_collab.cli.fit_options import use_compilation_cache
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow import explaining

    state = read_state(folder)
    if state.policy.verdict is not None:
        use_compilation_cache()
    found = explaining.explain(state, user)
    if plot:
        from bayes_collab.reports.person_plot import plot_person

        figure = plot_person(found.rates, found.plan["arm"], found.phone_off)
        write_plot(figure, plot, private=True)
    text = _as_text(found, explaining.LEVEL) + (f"\n\nWrote {plot}." if plot else "")
    return Result(
        text, vars(found) | {"rates": found.rates.reset_index(), "level": explaining.LEVEL}
    )


def _as_text(found: "Explanation", level: float) -> str:
    calls, answered = found.rates[["calls", "answered"]].sum()
    parts = [f"{printable(found.user)} has answered {answered:,} of {calls:,} call(s)."]
    if len(found.calls):
        latest = found.calls.sort_values("time") if "time" in found.calls else found.calls
        latest = latest.tail(_SHOWN_CALLS).rename(columns={"reward": "answered"})
        shown = latest.filter(["time", "arm", "answered", "unreachable", "engaged"])
        parts.append(f"The latest calls\n{_table(shown)}")
    source = "by the model" if found.is_modelled else "from their own calls alone"
    best = ", and the chance that each slot is their best" * found.is_modelled
    parts.append(
        f"Rates {source}, with {level:.0%} intervals{best}\n{_table(found.rates.reset_index())}"
    )
    if found.phone_off is not None:
        parts.append(
            f"As the plan starts, the chance that the phone is off is {found.phone_off:.0%}."
        )
    if len(found.plan):
        shown = found.plan.filter(["attempt", "date", "time", "arm", "expected"])
        parts.append(f"The latest plan\n{_table(shown)}")
    return "\n\n".join([*parts, "\n".join(map(printable, found.reasons))])


def _table(table: "pd.DataFrame") -> str:
    formats = dict.fromkeys(_SHARES, "{:.0%}".format) | {"arm": printable}
    return table.to_string(index=False, formatters=formats, na_rep="-")
