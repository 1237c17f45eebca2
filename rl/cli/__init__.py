"""The command line, with a file for each command. JAX is imported only by the commands that need it."""

import sys

import typer

from rl.cli.browse import demo, list_
from rl.cli.run import run
from rl.cli.solve import solve

app = typer.Typer(
    help="Reinforcement learning in which the string diagram is the program.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in run, solve, list_, demo:
    app.command(command.__name__.rstrip("_"))(command)


def main(arguments: list[str] | None = None) -> None:
    try:
        sys.exit(app(arguments or sys.argv[1:] or ["--help"], prog_name="optics-rl", standalone_mode=False) or 0)
    except (ValueError, TypeError, OSError, ModuleNotFoundError, typer.TyperException) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        print(f"optics-rl: {' '.join(message.split())}", file=sys.stderr)
        sys.exit(2)
