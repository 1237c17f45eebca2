"""What the commands share: their arguments, and turning those into an algorithm and a system."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import systems

if TYPE_CHECKING:
    from optics import Diagram
    from rl.running.watching import Log

Algorithm = Annotated[
    str, typer.Argument(metavar="ALGORITHM", help="A name from `optics-rl list`, or FILE.py:NAME for your own.")
]
System = Annotated[
    str,
    typer.Argument(metavar="SYSTEM", help="A name from `optics-rl list`, a Gymnasium id, a data file or FILE.py:NAME."),
]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting of the algorithm or the system.")
]
Steps = Annotated[int | None, typer.Option(help="Environment steps, or sweeps, for each seed.")]
Episodes = Annotated[int | None, typer.Option(help="Episodes for each seed.")]
Record = Annotated[
    list[str] | None,
    typer.Option("--record", metavar="WIRE", help="A wire to record, such as `error`, `loss` or `kl`."),
]
EvaluateEvery = Annotated[int | None, typer.Option(metavar="STEPS", help="Evaluate at this interval on the way.")]
Tensorboard = Annotated[Path | None, typer.Option(metavar="DIR", help="Write TensorBoard's files here.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@contextmanager
def tensorboard_log(folder: Path | None) -> Iterator[Log | None]:
    """The log that writes TensorBoard's files to a folder, or None for none."""
    from optics.extras import require

    if folder is None:
        yield None
        return
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--tensorboard must be a folder, but {str(folder)!r} is a file")
    with require("tensorboardX", "tensorboard").SummaryWriter(str(folder.resolve()), flush_secs=5) as writer:

        def log(step: int, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield log


def check_picture(path: Path | None) -> None:
    """Before the work, so that none of it is lost."""
    if path is not None and (path.suffix.lower() not in (".png", ".svg", ".pdf") or not path.parent.is_dir()):
        raise ValueError(f"--plot must be a .png, .svg or .pdf file in a folder that exists, found {str(path)!r}")


def own_settings(function: Callable[..., object]) -> list[str]:
    """The keywords of a function whose first argument is a system."""
    from systems.arguments import keywords

    return [name for name in keywords(function)[1:] if name != "progress"]


def literal(text: str) -> object:
    """A Python literal, `true` or `false`, a `LinearSchedule(start, end, steps)`, or else the text itself."""
    if schedule := re.fullmatch(r"(?:optics\.)?LinearSchedule(\(.*\))", text):
        from optics import LinearSchedule

        numbers = literal(schedule[1].replace("steps=", ""))
        if not isinstance(numbers, tuple) or len(numbers) != 3:
            raise ValueError(f"a schedule is LinearSchedule(START,END,STEPS), found {text!r}")
        return LinearSchedule(*numbers)
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def configure(system: str, function: Callable[..., object], settings: list[str] | None) -> tuple[Any, dict[str, Any]]:
    """The system made with its share of the settings, and the share that is left for `function`."""
    own, others = own_settings(function), systems.settings(system)
    given = {}
    for setting in settings or []:
        name, equals, text = setting.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, found {setting!r}")
        if name not in own + others:
            raise ValueError(f"there is no setting {name!r}; the settings are: {', '.join(own + others)}")
        given[name] = literal(text.strip())
    problem = systems.make(system, **{name: value for name, value in given.items() if name not in own})
    return problem, {name: value for name, value in given.items() if name in own}


def build(algorithm: str, system: str, settings: list[str] | None) -> tuple[systems.System, Diagram]:
    """The system, and the algorithm's diagram on it."""
    from optics import Diagram
    from rl.algorithms import catalogue

    function = catalogue.algorithm(algorithm)
    problem, options = configure(system, function, settings)
    diagram = function(problem, **options)
    if not isinstance(diagram, Diagram):
        raise TypeError(f"{algorithm} must return a diagram, found {diagram!r}")
    return problem, diagram
