"""`optics-rl solve`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import rl
from rl.cli.options import Json, Settings, System, configure, console


def solve(
    system: System,
    discount: Annotated[float | None, typer.Option(help="From 0 to 1.  [default: 0.99]")] = None,
    tol: Annotated[
        float | None, typer.Option(help="The largest error in any value.  [default: 1e-6, or less for small rewards]")
    ] = None,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="Write the values and policy to a .csv file.")] = None,
    as_json: Json = False,
) -> None:
    """Find the optimal values and policy of a finite MDP, or the optimal cost of a delay system."""
    from rl.reporting import solutions

    if out is not None:
        _check_out(out, Path(system))
    problem, options = configure(system, rl.solve, settings)
    options |= {name: value for name, value in (("discount", discount), ("tol", tol)) if value is not None}
    summary, table = solutions.report(system, problem, out, **options)
    if as_json:
        print(json.dumps(summary))
    else:
        console().print(table)


def _check_out(out: Path, source: Path) -> None:
    """Before the work. The only file that may be replaced is an earlier solution."""
    from rl.solving.solution import check_replaceable

    if out.suffix.lower() != ".csv" or not out.parent.is_dir():
        raise ValueError(f"--out must be a .csv file in a folder that exists, found {str(out)!r}")
    if out.exists() and source.exists() and out.samefile(source):
        raise ValueError(f"--out must not be the input, found {str(out)!r}")
    check_replaceable(out)
