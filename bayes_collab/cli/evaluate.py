"""`bayes-collab evaluate`: what a policy would have gained on the analyst's own log."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayes_collab.cli.fit_options import fit_options
from bayes_collab.cli.log_options import log_options
from bayes_collab.cli.options import FILE, Keywords, state_option
from bayes_collab.cli.outputs import TABLE_SUFFIXES, require_output
from bayes_collab.cli.policy_options import factories
from bayes_collab.cli.unattended import Result, shows_bars, unattended
from bayes_collab.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_LEARNT_FROM = {"log": "all earlier calls", "own": "the earlier calls that it would have made"}


@click.command(context_settings={"show_default": True})
@click.argument("logs", nargs=-1, metavar="[LOG]...")
@state_option(help="Use this state's calls instead, with the propensities that `due` handed over.")
@click.option(
    "--policy",
    "-p",
    "policies",
    multiple=True,
    default=("thompson",),
    metavar="NAME[:OPTION=VALUE,...]",
    help="Any policy of `simulate`. Repeat to compare.",
)
@click.option("--refits", default=12, help="The most plans that a policy makes along the log.")
@click.option(
    "--learn-from",
    type=click.Choice(["auto", "log", "own"]),
    default="auto",
    help="All earlier calls, or the policy's own. auto is own if every slot was always tried.",
)
@click.option("--level", default=0.95, help="The intervals' coverage.")
@click.option("--seed", default=0)
@click.option("--out", type=FILE, help="Write the estimates, as CSV or Parquet.")
@unattended
@partial(fit_options, without=("goal", "seed"))
@log_options
def evaluate(
    logs: tuple[str, ...],
    folder: Path | None,
    policies: tuple[str, ...],
    out: Path | None,
    fitting: Keywords,
    reading: Keywords,
    **options: Any,
) -> Result:
    """Estimate what a policy would have gained on your own log.

    Replay needs slots that were chosen at random, or every slot of every day. The IPS,
    self-normalised and doubly robust estimates need the plans' propensity column in the log.
    Where the log cannot answer, no estimate is given: use a control group (plan --control).
    --model and the sampling options apply to the policy thompson.
    """
    require_output(out, TABLE_SUFFIXES, logs)
    if bool(logs) == bool(folder) or (folder and reading):
        raise InputError("give either call logs, with any options for reading them, or --state")

    from bayes_collab import evaluation
    from bayes_collab.io.plan_file import write_plan

    chosen = factories(policies, fitting)
    log, read = _calls(logs, reading, folder)
    result = evaluation.evaluate(log, chosen, progress=shows_bars(), **options)
    if out:
        write_plan(result.table, out)
    text = (
        f"{read}\n\n"
        f"Each policy made {result.plans} plans, learning from {_LEARNT_FROM[result.learn_from]}.\n"
        f"{_table(result.table, options['level'])}"
    )
    data = {"plans": result.plans, "learn_from": result.learn_from, "estimates": result.table}
    return Result(text, data)


def _calls(
    logs: tuple[str, ...], reading: Keywords, folder: Path | None
) -> tuple["pd.DataFrame", str]:
    from bayes_collab.io.reader import read_log
    from bayes_collab.storage.state import read_state
    from bayes_collab.workflow.handed import with_propensities

    if folder is None:
        return (log := read_log(logs, **reading)), log.attrs["summary"]
    history, _, programme = read_state(folder)
    return (log := with_propensities(history, programme)), f"{folder} holds {len(log):,} calls."


def _table(table: "pd.DataFrame", level: float) -> str:
    def column(template: str) -> list[str]:
        texts = [template.format_map(row) for row in table.to_dict("records")]
        return ["cannot answer" if "nan" in text else text for text in texts]

    columns = {
        "logged": column("{logged:.1%}"),
        f"answered ({100 * level:g}% interval)": column("{rate:.1%} ({low:.1%} to {high:.1%})"),
        "gain": column("{gain:+.1%} ({gain_low:+.1%} to {gain_high:+.1%})"),
        "effective calls": column("{effective_calls:,.0f}"),
    }
    shown = table[["policy", "method"]].assign(**columns)
    return shown.rename(columns={"gain": "gain, in points"}).to_string(index=False)
