"""`optics-rl run`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import rl
from rl.cli.options import (
    Json,
    Settings,
    System,
    check_picture,
    configure,
    console,
)


def run(
    algorithm: Annotated[str, typer.Argument(metavar="ALGORITHM", help="A name from `optics-rl list`.")],
    system: System,
    seeds: Annotated[int, typer.Option(help="How many seeds, from 0.")] = 1,
    steps: Annotated[int | None, typer.Option(help="Environment steps, or sweeps, for each seed.")] = None,
    episodes: Annotated[int | None, typer.Option(help="Episodes for each seed.")] = None,
    settings: Settings = None,
    plot: Annotated[Path | None, typer.Option(help="Save a plot, as .png, .svg or .pdf.")] = None,
    as_json: Json = False,
) -> None:
    """Train an algorithm on a system, and evaluate its final policy."""
    from rl.algorithms import catalogue
    from rl.reporting.results import Result

    build = catalogue.algorithm(algorithm)
    check_picture(plot)
    problem, options = configure(system, build, settings)
    trained = rl.train(build(problem, **options), steps, episodes, seeds)
    result = Result(f"{algorithm} on {system}", problem, rl.evaluate(trained))
    if as_json:
        print(json.dumps({"algorithm": algorithm, "system": system} | result.as_json()))
    else:
        console().print(result.table())
    if plot:
        rl.plot({algorithm: result.evaluation, **result.yardsticks} if result.is_cost else {algorithm: trained}, plot)
