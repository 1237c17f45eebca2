"""The command line. JAX is imported only by the commands that need it."""

import ast
import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import rl
import systems

app = typer.Typer(
    help="Reinforcement learning in which the string diagram is the program.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

System = Annotated[str, typer.Argument(metavar="SYSTEM", help="A name from `optics-rl list`.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting of the algorithm or the system.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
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
    _check_picture(plot)
    problem, options = _configure(system, build, settings)
    trained = rl.train(build(problem, **options), steps, episodes, seeds)
    result = Result(f"{algorithm} on {system}", problem, rl.evaluate(trained))
    if as_json:
        print(json.dumps({"algorithm": algorithm, "system": system} | result.as_json()))
    else:
        _console().print(result.table())
    if plot:
        rl.plot({algorithm: result.evaluation, **result.yardsticks} if result.is_cost else {algorithm: trained}, plot)


@app.command()
def solve(
    system: System,
    discount: Annotated[float | None, typer.Option(help="From 0 to 1.  [default: 0.99]")] = None,
    tol: Annotated[float | None, typer.Option(help="The largest error in any value.  [default: 1e-6]")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Find the optimal values and policy of a finite MDP, or the optimal cost of a delay system."""
    from rl.reporting import solutions

    problem, options = _configure(system, rl.solve, settings)
    options |= {name: value for name, value in (("discount", discount), ("tol", tol)) if value is not None}
    summary, table = solutions.report(system, problem, **options)
    if as_json:
        print(json.dumps(summary))
    else:
        _console().print(table)


@app.command("list")
def list_() -> None:
    """Show the algorithms and the systems, with their settings."""
    from rich.table import Table

    from rl.algorithms import catalogue

    algorithms, known = Table("algorithm", "what it does", "settings"), Table("system", "what it is")
    for name in catalogue.NAMES:
        build = catalogue.algorithm(name)
        algorithms.add_row(name, (build.__doc__ or "").splitlines()[0], ", ".join(_keywords(build)))
    for name, description in systems.names().items():
        known.add_row(name, description)
    _console().print(algorithms, known)


@app.command()
def demo(plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("demo.png")) -> None:
    """Run the tabular algorithms on CliffWalking, and the signature learners on the reactor."""
    from rl.reporting.demo import demo

    _check_picture(plot)
    demo(plot)


def _console() -> Any:
    from rich.console import Console

    return Console(markup=False)


def _check_picture(path: Path | None) -> None:
    """Before the work, so that none of it is lost."""
    if path is not None and (path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir()):
        raise ValueError(f"--plot must be a .png, .svg or .pdf file in a folder that exists, found {str(path)!r}")


def _keywords(function: Callable[..., Any]) -> list[str]:
    return [name for name in list(inspect.signature(function).parameters)[1:] if name != "progress"]


def _value(text: str) -> Any:
    """A Python literal, `true` or `false`, or else the text itself."""
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _configure(system: str, function: Callable[..., Any], settings: list[str] | None) -> tuple[Any, dict[str, Any]]:
    """The system made with its share of the settings, and the share that is left for `function`."""
    own, others = _keywords(function), systems.settings(system)
    given = {}
    for setting in settings or []:
        name, equals, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, found {setting!r}")
        if name not in own + others:
            raise ValueError(f"there is no setting {name!r}; the settings are: {', '.join(own + others)}")
        given[name] = _value(text.strip())
    problem = systems.make(system, **{name: value for name, value in given.items() if name not in own})
    return problem, {name: value for name, value in given.items() if name in own}


def main(arguments: list[str] | None = None) -> None:
    try:
        sys.exit(app(arguments or sys.argv[1:] or ["--help"], prog_name="optics-rl", standalone_mode=False) or 0)
    except (ValueError, TypeError, OSError, typer.TyperException) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else str(error)
        print(f"optics-rl: {' '.join(message.split())}", file=sys.stderr)
        sys.exit(2)
