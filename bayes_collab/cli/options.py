"""What the commands' options are built from, and those that several commands share."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from bayes_collab.evaluation.pilots.dropout import DropOutRule

Keywords = dict[str, Any]  # as click parsed them, to be passed on with **
Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


class Member(NamedTuple):
    """An option of a group. `read` turns what was typed into its value, or raises ValueError."""

    usage: str  # such as "--since YYYY-MM-DD"
    help: str
    read: Callable[..., object] = lambda typed: typed
    multiple: bool = False


def option_group(
    name: str, members: dict[str, Member], build: Callable[[Keywords], object] = dict
) -> Callable[[Command], Command]:
    """Add options that reach the command as one argument, built from those that were given."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(*args: object, **options: object) -> object:
            given = {}
            for keyword, member in members.items():
                if (typed := options.pop(f"{name}_{keyword}")) not in (None, ()):
                    try:
                        given[keyword] = member.read(typed)
                    except (ValueError, click.BadParameter) as error:
                        flag = member.usage.split()[0]
                        raise click.BadParameter(str(error), param_hint=flag) from None
            return command(*args, **{name: build(given)}, **options)

        for keyword, (usage, text, _, multiple) in reversed(members.items()):
            flag, _, takes = usage.partition(" ")
            settings: Keywords = {"metavar": takes or None, "multiple": multiple, "default": None}
            click.option(flag, f"{name}_{keyword}", help=text, **settings)(gathering)
        return gathering

    return decorate


class SectionedCommand(click.Command):
    """Its help lists the options by task.

    Each section has patterns for the options' names. An option goes in the first that it matches.
    """

    def __init__(self, *args: Any, sections: dict[str, str], **options: Any) -> None:
        super().__init__(*args, **options)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        records = {str(each.name): each.get_help_record(ctx) for each in options}
        left = {name: record for name, record in records.items() if record}
        for title, patterns in self.sections.items():
            rows = []
            for pattern in patterns.split():
                rows += [left.pop(name) for name in list(left) if fnmatchcase(name, pattern)]
            with formatter.section(title):
                formatter.write_dl(rows)


def split(texts: Iterable[str]) -> list[str]:
    """The values of an option that may be repeated, or list several with commas."""
    return [part.strip() for text in texts for part in text.split(",")]


def column_names(given: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(split(given)))


def _dropout_rule(given: Keywords) -> "DropOutRule":
    from bayes_collab.evaluation.pilots.dropout import DropOutRule

    return DropOutRule(**given)


state_option = partial(
    click.option, "--state", "folder", type=FOLDER, help="The folder that `plan --state` keeps."
)
_DROPOUT = {
    "in_a_row": Member(
        "--in-a-row N", "Missing so many weeks running is dropping out. By default 6.", click.INT
    ),
    "missed": Member(
        "--missed N", "So is missing so many of the last --out-of weeks. By default 9.", click.INT
    ),
    "out_of": Member("--out-of N", "See --missed. By default 16.", click.INT),
}
dropout_options = option_group("rule", _DROPOUT, _dropout_rule)
