"""What every command shares so that it can run with nobody watching: --json, --quiet, --config."""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, NamedTuple

import click

from bayes_collab.cli.config_file import use_config
from bayes_collab.cli.options import FILE
from bayes_collab.errors import InputError, Notice
from bayes_collab.progress import shown

_QUIET, _INNER = "bayes_collab.quiet", "bayes_collab.inner"


class Result(NamedTuple):
    """What a command found, as `text` for people and as `data` for programs."""

    text: str
    data: Mapping[str, object]  # may hold paths, dates, NumPy values and frames without an index
    status: int = 0
    error: str = ""  # why the command stopped, if it has results to show all the same


def unattended(command: Callable[..., Result]) -> Callable[..., Result]:
    """Add the shared options to a command that returns a `Result`, and print that for it."""

    @click.option(
        "--config",
        type=FILE,
        callback=use_config,
        is_eager=True,
        expose_value=False,
        help="A TOML file of these options. Those on the command line win.",
    )
    @click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
    @click.option("--quiet", is_flag=True, help="Print only warnings, errors and any --json.")
    @wraps(command)
    def printing(*args: object, as_json: bool, quiet: bool, **options: object) -> Result:
        context = click.get_current_context()
        if context.meta.pop(_INNER, False):
            return command(*args, **options)
        context.meta[_QUIET] = quiet
        with _noticing() as notices:
            with nullcontext() if quiet else shown(as_bars=shows_bars()):
                result = command(*args, **options)
            if as_json:
                head = {"command": context.command.name, "status": result.status}
                whole = {**head, **result.data, "warnings": notices}
                click.echo(json.dumps(_plain(whole), allow_nan=False))
            elif not quiet:
                click.echo(result.text)
        if result.error:
            click.echo(f"Error: {result.error}", err=True)
        if result.status:
            context.exit(result.status)
        return result

    return printing


@contextmanager
def _noticing() -> Iterator[list[str]]:
    """Gather each `Notice` once, and print them last. Other warnings show as they would have."""
    notices: list[str] = []
    show_other = warnings.showwarning

    def show(message: Warning | str, *rest: Any, **named: Any) -> None:
        if not isinstance(message, Notice):
            show_other(message, *rest, **named)
        elif str(message) not in notices:
            notices.append(str(message))

    try:
        with warnings.catch_warnings(action="always", category=Notice):
            warnings.showwarning = show
            yield notices
    except InputError:
        notices.clear()  # they tell of work that came to nothing
        raise
    finally:
        for notice in notices:
            click.echo(f"Warning: {notice.removesuffix('.')}.", err=True)


def unprinted(context: click.Context) -> Result:
    """Run this context's command as a part of the current one, which prints for both."""
    context.meta[_INNER] = True
    return context.command.invoke(context)


def shows_bars() -> bool:
    """Whether progress bars are wanted: only on a terminal, and never under --quiet."""
    return sys.stderr.isatty() and not click.get_current_context().meta.get(_QUIET)


def tell(progress: str) -> None:
    """Say on stderr what the command is doing, unless it is to be quiet."""
    if not click.get_current_context().meta.get(_QUIET):
        click.echo(progress, err=True)


def _plain(value: object) -> object:
    """JSON's own types, with null for a number that is missing or infinite."""
    import numpy as np
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    elif isinstance(value, np.generic | np.ndarray | pd.Index):
        value = value.tolist()
    if isinstance(value, Mapping | pd.Series):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if pd.isna(value) or (isinstance(value, float) and math.isinf(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value)
