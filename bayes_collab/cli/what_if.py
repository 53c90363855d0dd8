"""`bayes-collab what-if`: what a budget buys."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayes_collab.cli.main import GATE_FAILED
from bayes_collab.cli.options import FILE, split, state_option
from bayes_collab.cli.outputs import PLOT_SUFFIXES, require_output, write_plot
from bayes_collab.cli.unattended import Result, unattended
from bayes_collab.errors import InputError, require_number

if TYPE_CHECKING:
    from bayes_collab.workflow.what_if import Outcome

_MOST_BUDGETS = 50
_COLUMNS = {
    "delivered": ("messages delivered", ",.0f"),
    "calls": ("calls", ",.0f"),
    "hardest_fifth": ("of the hardest fifth", ".0%"),
}


@click.command("what-if")
@state_option(required=True)
@click.option("--budget", metavar="CALLS,...", help="The budgets to compare, such as 1500,2000.")
@click.option("--deliver", type=float, metavar="SHARE", help="Find the budget that delivers this.")
@click.option("--plot", type=FILE, help="Also draw them, as PNG, SVG or PDF.")
@unattended
def what_if(folder: Path, budget: str | None, deliver: float | None, plot: Path | None) -> Result:
    """Forecast the latest plan's week on other budgets. The state does not change.

    \b
    bayes-collab what-if --state state --budget 1500,2000,2500 --deliver 0.75
    """
    require_output(plot, PLOT_SUFFIXES, [])
    asked = _budgets(budget) if budget else []
    if deliver is not None:
        require_number("--deliver, a share,", deliver, 0, 1)
    elif not asked:
        raise InputError("give --budget, --deliver or both")

    from bayes_collab.cli.fit_options import use_compilation_cache
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow.what_if import Budgets

    use_compilation_cache()
    budgets = Budgets(read_state(folder), folder)
    outcomes, needed, lines = [budgets.at(each) for each in asked], None, []
    if deliver is not None:
        needed = budgets.needed_for(deliver)
        outcomes = sorted([*outcomes, needed or budgets.at(float("inf"))], key=lambda x: x.budget)
        most = outcomes[-1].forecast.loc["delivered", "mean"] / budgets.people
        lines.append(
            f"Delivering {deliver:.0%} needs a budget of {needed.budget:,.0f} calls."
            if needed
            else f"No budget delivers {deliver:.0%}. With this schedule and these limits, "
            f"the most is {most:.0%}."
        )
    if plot:
        from bayes_collab.reports.budget_plot import plot_budgets

        write_plot(plot_budgets([each.forecast for each in outcomes], budgets.people), plot)
        lines.append(f"Wrote {plot}.")
    is_sure = any(each.forecast["low"].notna().all() for each in outcomes)
    basis = "with 90% intervals" if is_sure else "with no checked model of retries behind it"
    text = [f"A week's forecast for {budgets.people:,} people, {basis}:", _table(outcomes), *lines]
    data = {
        "people": budgets.people,
        "budgets": [{"budget": x.budget, **x.forecast.to_dict("index")} for x in outcomes],
        "needed": needed and needed.budget,
        "gate_passed": budgets.passed,
        "plot": plot,
    }
    return Result("\n\n".join(text), data, status=GATE_FAILED * (budgets.passed is False))


def _budgets(text: str) -> list[float]:
    parts = split([text])
    if len(parts) > _MOST_BUDGETS or not all(re.fullmatch(r"[1-9]\d*(\.\d*)?", x) for x in parts):
        raise InputError(
            f"--budget takes up to {_MOST_BUDGETS} numbers of calls with no separators inside "
            f"them, such as 1500,2000, not {text!r}"
        )
    return sorted(set(map(float, parts)))


def _table(outcomes: list["Outcome"]) -> str:
    import pandas as pd

    rows = []
    for budget, forecast in outcomes:
        rows.append(row := {"budget": f"{budget:,.0f}".replace("inf", "none")})
        for name, (title, form) in _COLUMNS.items():
            mean, low, high = forecast.loc[name]
            interval = "" if pd.isna(low) else f" ({low:{form}} to {high:{form}})"
            row[title] = f"{mean:{form}}{interval}"
    return pd.DataFrame(rows).to_string(index=False)
