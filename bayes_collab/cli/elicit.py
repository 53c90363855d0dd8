"""`bayes-collab elicit`: a model file from statements, and from an earlier programme's log."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayes_collab.cli.fit_options import fit_keywords, fit_options, model_files
from bayes_collab.cli.log_options import log_options
from bayes_collab.cli.main import BAD_INPUT
from bayes_collab.cli.options import FILE, Keywords, split
from bayes_collab.cli.outputs import PLOT_SUFFIXES, require_output, write_plot
from bayes_collab.cli.unattended import Result, shows_bars, unattended

if TYPE_CHECKING:
    from bayes_collab.inference.posterior.queries import Posterior
    from bayes_collab.models.protocol import Model


_statement = partial(click.option, multiple=True)


@click.command()
@click.argument("file", required=False, type=FILE)
@click.option(
    "--arms", metavar="A,B,...", help="By default the log's, the model's or the day's slots."
)
@_statement(
    "--pickup", metavar="[ARMS=]LOW..HIGH", help="The population's rate, such as evening=30%..60%."
)
@_statement("--person", metavar="[ARMS=]LOW..HIGH", help="The rate of one person picked at random.")
@click.option("--sure", default="90%", show_default=True, help="The chance of those intervals.")
@_statement("--hard-to-reach", metavar="SHARE", help="The share who answer under 10% of calls.")
@_statement("--routine", metavar="ARMS=SHARE", help="The share who answer twice as often in ARMS.")
@_statement("--effect", metavar="TERM=LOW..HIGH", help="A formula's term's change in pick-up.")
@click.option("--past", multiple=True, metavar="LOG", help="An earlier programme's log.")
@click.option("--strength", type=float, metavar="PEOPLE", help="Its worth. By default 100 people.")
@click.option("--roster", type=FILE, help="Everyone, where a group has a prior of its own.")
@click.option("--closest", is_flag=True, help="Write the nearest prior if a statement is missed.")
@click.option("--out", type=FILE, help="The model file to write, such as model.toml.")
@click.option("--plot", type=FILE, help="Draw what the prior implies, as PNG, SVG or PDF.")
@partial(fit_options, without=("goal",))
@log_options
@unattended
def elicit(
    file: Path | None,
    arms: str | None,
    past: tuple[str, ...],
    strength: float | None,
    roster: Path | None,
    closest: bool,
    out: Path | None,
    plot: Path | None,
    fitting: Keywords,
    reading: Keywords,
    **flags: Any,
) -> Result:
    """Turn beliefs, or an earlier programme's log, into a prior, and show what it implies.

    Statements come from the flags, which may repeat, and from a TOML FILE. ARMS is one arm, or
    several with commas between. The prior starts from that of --model.

    \b
    bayes-collab elicit --arms morning,noon,evening --pickup evening=30%..60% \\
        --hard-to-reach 25% --out model.toml
    """
    inputs = [str(path) for path in (file, roster, *past, *model_files(fitting)) if path]
    require_output(out, (".toml",), inputs)
    require_output(plot, PLOT_SUFFIXES, inputs)

    from bayes_collab import elicitation
    from bayes_collab.cli.statement_input import from_file, from_flags
    from bayes_collab.io.roster import read_roster
    from bayes_collab.reports.prior_plots import plot_prior
    from bayes_collab.storage.model_file import save_model

    listed, statements = from_file(file) if file else (None, [])
    statements += from_flags(**flags)
    if arms is not None:
        listed = split([arms])
    users, keywords = read_roster(roster) if roster else None, fit_keywords(fitting)
    posterior, fitted = _fitted(past, strength, reading, keywords) if past else (None, "")
    if listed is None:
        listed = (
            posterior.fit.arms.tolist() if posterior else _usual_arms(keywords["model"], reading)
        )
    options = {"past": posterior, "strength": strength, "users": users, "seed": keywords["seed"]}
    prior = elicitation.elicit(listed, statements, model=keywords["model"], **options)
    data = {"statements": prior.table, "implied": prior.implied.reset_index(), "model": None}
    if prior.problems and not closest:
        error = "a statement is missed, so nothing was written. --closest overrides this"
        return Result(f"{fitted}{prior}", data, status=BAD_INPUT, error=error)
    if plot:
        write_plot(plot_prior(prior), plot)
    if out:
        sampler, gate = keywords["sampler"], keywords["gate"]
        save_model(out, prior.model, sampler=sampler, gate=gate, comment=str(prior))
    ending = f"Wrote {out}." if out else "Add --out model.toml to keep this prior."
    return Result(f"{fitted}{prior}\n\n{ending}", data | {"model": out})


def _usual_arms(model: "Model", reading: Keywords) -> list[str]:
    """The arms that the model names, or else the slots that a log's times would fall in."""
    from bayes_collab.data.slots import Slots

    tables = [x for name, x in model.settings().items() if isinstance(x, dict) and name != "priors"]
    named: list[str] = max((table.get("arms", []) for table in tables), key=len, default=[])
    weekend = reading.get("weekend")
    if named and not (reading.get("slot_edges") or reading.get("split_weekend") or weekend):
        return named
    return Slots.of(reading.get("slot_edges"), bool(reading.get("split_weekend")), weekend).labels


def _fitted(
    logs: tuple[str, ...], strength: float | None, reading: Keywords, keywords: Keywords
) -> tuple["Posterior", str]:
    """The earlier programme's fit, and what to print of it."""
    from bayes_collab.elicitation.learning import fit_earlier
    from bayes_collab.io.reader import read_for_fitting

    log, summary = read_for_fitting(logs, keywords["model"].reads_order, **reading)
    posterior = fit_earlier(log, strength, progress=shows_bars(), **keywords)
    return posterior, f"{summary}\n\n{posterior.verdict}\n\n"
