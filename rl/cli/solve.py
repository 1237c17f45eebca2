"""`optics-rl solve`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import rl
import systems
from rl.cli.options import Json, Settings, System, configure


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
    """Solve a finite MDP or a delay system exactly.

    It gives the optimal values and policy of the one, and the optimal cost of the other.
    """
    from rl.reporting import solutions

    if out is not None:
        _check_out(out, Path(system))
    problem, options = configure(system, rl.solve, settings)
    options |= {name: value for name, value in (("discount", discount), ("tol", tol)) if value is not None}
    if isinstance(problem, systems.DelaySystem):
        if out is not None:
            raise ValueError("--out is for a finite MDP; --json has a delay system's optimal states and actions")
        if options:
            raise ValueError(f"a delay system is solved over its horizon, and takes no {' or '.join(options)}")
        summary, table = solutions.of_plant(system, problem)
    else:
        solution = rl.solve(problem, **options)
        if out is not None:
            solution.to_csv(out)
        summary, table = solutions.of_mdp(system, problem, solution)
    print(json.dumps(summary) if as_json else table)


def _check_out(out: Path, source: Path) -> None:
    """Before the work. The only file that may be replaced is an earlier solution."""
    from rl.solving.solution import check_replaceable

    if out.suffix.lower() != ".csv" or not out.parent.is_dir():
        raise ValueError(f"--out must be a .csv file in a folder that exists, found {str(out)!r}")
    if out.exists() and source.exists() and out.samefile(source):
        raise ValueError(f"--out must not be the input, found {str(out)!r}")
    check_replaceable(out)
