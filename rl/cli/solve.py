"""`optics-rl solve`"""

import json
from typing import Annotated

import typer

import rl
from rl.cli.options import (
    Json,
    Settings,
    System,
    configure,
    console,
)


def solve(
    system: System,
    discount: Annotated[float | None, typer.Option(help="From 0 to 1.  [default: 0.99]")] = None,
    tol: Annotated[float | None, typer.Option(help="The largest error in any value.  [default: 1e-6]")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Find the optimal values and policy of a finite MDP, or the optimal cost of a delay system."""
    from rl.reporting import solutions

    problem, options = configure(system, rl.solve, settings)
    options |= {name: value for name, value in (("discount", discount), ("tol", tol)) if value is not None}
    summary, table = solutions.report(system, problem, **options)
    if as_json:
        print(json.dumps(summary))
    else:
        console().print(table)
