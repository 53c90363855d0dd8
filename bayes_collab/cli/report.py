"""`bayes-collab report`: fit the logs, and write the diagnostic report."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bayes_collab.cli.fit_options import fit_keywords, fit_options, model_files
from bayes_collab.cli.log_options import log_options
from bayes_collab.cli.main import GATE_FAILED
from bayes_collab.cli.options import FILE, Keywords
from bayes_collab.cli.outputs import PAGE_SUFFIXES, require_output
from bayes_collab.cli.unattended import Result, shows_bars, unattended

if TYPE_CHECKING:
    import pandas as pd

    from bayes_collab.data.counts import Counts
    from bayes_collab.inference.posterior.queries import Posterior


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--out", default="report.html", show_default=True, type=FILE, help="The HTML file to write."
)
@click.option("--show-ids", is_flag=True, help="Add a table of the first users, by id.")
@partial(fit_options, without=("on_fail",))
@log_options
@unattended
def report(
    logs: tuple[str, ...], out: Path, show_ids: bool, fitting: Keywords, reading: Keywords
) -> Result:
    """Fit call logs, and write a report that says whether to trust the fit.

    Exits with 3 if the convergence gate failed. The report is still written, and says why.
    """
    require_output(out, PAGE_SUFFIXES, [*logs, *model_files(fitting)])

    from bayes_collab.io.reader import read_for_fitting
    from bayes_collab.reports.page import write_report

    keywords = fit_keywords(fitting)
    log, summary = read_for_fitting(logs, keywords["model"].reads_order, **reading)
    posterior = fit_for_diagnosis(log, keywords)
    check = write_report(posterior, out, show_ids=show_ids, reading=summary)
    passed, checked = posterior.verdict.passed, [] if check is None else [check.in_words()]
    lines = [f"{summary}\n\n{posterior.verdict!r}", *checked, f"Wrote {out}."]
    data = {
        "gate_passed": passed,
        "checks_passed": None if check is None else check.passed,
        "reasons": [*posterior.verdict.reasons, *([] if check is None else check.reasons)],
        "report": out,
    }
    return Result("\n".join(lines), data, status=0 if passed else GATE_FAILED)


def fit_for_diagnosis(log: "pd.DataFrame | Counts", keywords: Keywords) -> "Posterior":
    """A failed gate only warns here, as the command is for finding out why."""

    from bayes_collab.inference.fitting import fit

    gate = replace(keywords["gate"], on_fail="warn")
    return fit(log, **keywords | {"gate": gate}, progress=shows_bars())
