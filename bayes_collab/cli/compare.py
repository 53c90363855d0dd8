"""`bayes-collab compare`: which rank or model predicts the logs best."""

from functools import partial
from itertools import product
from pathlib import Path

import click

from bayes_collab.cli.fit_options import MODEL_NAMES, fit_keywords, fit_options, model_files
from bayes_collab.cli.log_options import log_options
from bayes_collab.cli.main import GATE_FAILED
from bayes_collab.cli.options import FILE, Keywords, split
from bayes_collab.cli.outputs import TABLE_SUFFIXES, require_output
from bayes_collab.cli.report import fit_for_diagnosis
from bayes_collab.cli.unattended import Result, tell, unattended
from bayes_collab.errors import InputError


@click.command()
@click.argument("logs", nargs=-1, required=True, metavar="LOG...")
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="FILE|NAME",
    help=f"A model file, or one of {', '.join(MODEL_NAMES)}. Repeat to compare.",
)
@click.option(
    "--rank",
    "ranks",
    multiple=True,
    metavar="N[,N...]",
    help="Ranks to compare, such as 2,4,8. Each model is fitted at each.",
)
@click.option(
    "--max-cells",
    type=click.IntRange(1),
    metavar="N",
    help="Score a sample of the users where users x arms is more than this.",
)
@click.option("--out", type=FILE, help="Write the table, as CSV or Parquet.")
@partial(fit_options, without=("model", "rank", "on_fail"))
@log_options
@unattended
def compare(
    logs: tuple[str, ...],
    models: tuple[str, ...],
    ranks: tuple[str, ...],
    max_cells: int | None,
    out: Path | None,
    fitting: Keywords,
    reading: Keywords,
) -> Result:
    """Fit several ranks or models, and rank them by how well they predict (PSIS-LOO).

    With neither --model nor --rank, the built-in models are compared. Exits with 3 if no fit passed
    the convergence gate.

    \b
    bayes-collab compare calls.csv --model cluster --rank 1,2,4
    """
    candidates = _candidates(models, ranks)
    files = [file for flags in candidates.values() for file in model_files(flags)]
    require_output(out, TABLE_SUFFIXES, [*logs, *files])

    from bayes_collab.data.counts import Counts
    from bayes_collab.inference.checks import comparison
    from bayes_collab.io.plan_file import write_plan
    from bayes_collab.io.reader import read_for_fitting

    settings = {name: fit_keywords(fitting | flags) for name, flags in candidates.items()}
    ordered = [name for name, keywords in settings.items() if keywords["model"].reads_order]
    log, summary = read_for_fitting(logs, bool(ordered), **reading)
    if isinstance(log, Counts) and not (models or ranks):
        settings = {name: keywords for name, keywords in settings.items() if name not in ordered}
    fits = {}
    for name, keywords in settings.items():
        tell(f"Fitting {name}")
        fits[name] = fit_for_diagnosis(log, keywords)
    limit = {} if max_cells is None else {"max_cells": max_cells}
    result = comparison.compare(fits, seed=fitting.get("seed", 0), **limit)
    verdicts = "\n".join(f"{name}: {fit.verdict.headline()}" for name, fit in fits.items())
    table = result.table.reset_index()
    if out:
        write_plan(table, out)
    text, data = f"{summary}\n\n{verdicts}\n\n{result!r}", {"best": result.best, "table": table}
    return Result(text, data, status=GATE_FAILED if result.best is None else 0)


def _candidates(models: tuple[str, ...], ranks: tuple[str, ...]) -> dict[str, Keywords]:
    """Each fit's own flags, by its name in the table."""
    texts = split(ranks)
    if not all(text.isdecimal() for text in texts):
        raise InputError(f"--rank takes whole numbers, such as 2,4,8, not {','.join(ranks)!r}")
    by_rank = {f"rank {int(text)}": {"rank": int(text)} for text in texts} or {"": {}}
    built_in = [name for name in MODEL_NAMES if name != "default" and not texts]
    by_model = {name: {"model": name} for name in models or built_in}
    pairs = product((by_model or {"": {}}).items(), by_rank.items())
    found = {f"{model} {rank}".strip(): one | other for (model, one), (rank, other) in pairs}
    if len(found) < 2:
        raise InputError("give two or more fits to compare, such as --rank 2,4 or a second --model")
    return found
