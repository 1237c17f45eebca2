"""The command line. JAX is imported only by the commands that need it."""

import io
import re
import sys

import typer

from rl.cli.ablate import ablate
from rl.cli.browse import demo, draw, list_
from rl.cli.control import design, identify
from rl.cli.run import run
from rl.cli.solve import solve
from systems.loading import from_own_code

app = typer.Typer(
    help="Reinforcement learning in which the string diagram is the program.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in run, solve, design, identify, ablate, draw, list_, demo:
    app.command(command.__name__.rstrip("_"))(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        sys.exit(app(arguments or sys.argv[1:] or ["--help"], prog_name="optics-rl", standalone_mode=False) or 0)
    except (ValueError, TypeError, OSError, ModuleNotFoundError, typer.TyperException) as error:
        if from_own_code(error):
            raise
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        if message.startswith("No such option") or re.search(
            r"\b(encoding|columns|decimal|exact_names|terminal)=", message
        ):
            message += " (a setting is given as --set NAME=VALUE)"
        print(f"optics-rl: {' '.join(message.split())}", file=sys.stderr)
        sys.exit(2)
