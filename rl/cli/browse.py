"""`optics-rl list` and `optics-rl demo`"""

from pathlib import Path
from typing import Annotated

import typer

import systems
from rl.cli.options import check_picture, console, own_settings


def list_() -> None:
    """Show the algorithms and the systems, with their settings."""
    from rich.table import Table

    from rl.algorithms import catalogue

    algorithms, known = Table("algorithm", "what it does", "settings"), Table("system", "what it is")
    for name in catalogue.NAMES:
        build = catalogue.algorithm(name)
        algorithms.add_row(name, (build.__doc__ or "").splitlines()[0], ", ".join(own_settings(build)))
    for name, description in systems.names().items():
        known.add_row(name, description)
    console().print(algorithms, known)


def demo(plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("demo.png")) -> None:
    """Run the tabular algorithms on CliffWalking, and the signature learners on the reactor."""
    from rl.reporting.demo import demo

    check_picture(plot)
    demo(plot)
