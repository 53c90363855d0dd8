"""The entry point. Commands import the library inside their bodies, so `--help` is quick."""

from importlib import import_module

import click

from bayes_collab.errors import ConvergenceError, InputError, is_out_of_memory

BAD_INPUT = 2
GATE_FAILED = 3

# Each is a module of this package that defines a click command of the same name.
COMMANDS = (
    "plan", "due", "what-if", "state", "impact", "explain", "at-risk", "demo",
    "report", "elicit", "compare", "simulate", "evaluate",
)  # fmt: skip


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = cmd_name.replace("-", "_")
        return getattr(import_module(f"bayes_collab.cli.{name}"), name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except Exception as error:
            message, outcome = str(error), getattr(error, "outcome", None)
            if is_out_of_memory(error):
                message = "this machine ran out of memory. Free some, or use a larger machine"
                outcome = outcome or "Nothing was changed"
            elif not isinstance(error, InputError | OSError | ConvergenceError):
                raise
            click.echo(f"Error: {message}{f'. {outcome}' if outcome else ''}", err=True)
            ctx.exit(GATE_FAILED if isinstance(error, ConvergenceError) else BAD_INPUT)


@click.group(cls=Commands)
@click.version_option(package_name="bayes-collab")
def main() -> None:
    """Learn which slot suits each person from few calls, and plan the next ones."""
