"""`optics-rl design`"""

import json
from pathlib import Path
from traceback import walk_tb
from typing import Annotated

import typer

import rl
import systems
from rl.cli.options import Json, Settings, System, configure


def design(
    system: System,
    seed: Annotated[int, typer.Option(help="Of the first weights and of the starts.")] = 0,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save the verdict, a plot, the run and its code here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find a controller for a delay system, and say how good it is. The exit status is 1 if none holds the plant."""
    from optics.files import atomically
    from rl.running.storage import check_vacant

    try:
        plant, _ = configure(system, lambda plant: None, settings)
    except ValueError as error:
        # A refused setting is no fault in the file that passes it on, so it gets one line.
        if any(frame.f_code is systems.from_transfer.__code__ for frame, _ in walk_tb(error.__traceback__)):
            raise ValueError(str(error)) from None
        raise
    if out is not None:
        check_vacant(out)
        out.mkdir(parents=True, exist_ok=True)
    found = rl.design(plant, seed)
    summary = json.dumps({"system": system} | found.verdict.as_json()) if as_json else None
    print(summary or found.verdict)
    if out is not None:
        if found.verdict.stable:
            found.run.save(out)
            found.export(out / "controller.c")
            found.export(out / "controller.py")
        found.plot(out / "design.png")
        with atomically(out / "verdict.txt") as file:
            file.write(f"{found.verdict}\n".encode())
    if not found.verdict.stable:
        raise typer.Exit(1)
