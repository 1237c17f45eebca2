"""`optics-rl design` and `optics-rl identify`"""

import json
from pathlib import Path
from traceback import walk_tb
from typing import Annotated

import typer

import rl
import systems
from rl.cli.options import Json, Settings, System, configure

OPENING = '''\
"""The plant that `optics-rl identify` fitted. It takes any setting of `systems.from_transfer`."""

from functools import partial

import systems

plant = partial(
    systems.from_transfer,
'''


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
    print(json.dumps({"system": system} | found.verdict.as_json()) if as_json else found.verdict)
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


def identify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A logged test, as CSV or a workbook.")],
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="A heading, or a number from 0.")] = None,
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="COLUMN", help="One for each input.")] = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--output", metavar="COLUMN", help="One for each output.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write fit.txt, fit.png and plant.py here.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Fit lags with dead times to a logged test."""
    from rl.reporting.tables import plain

    reading = dict(setting.partition("=")[::2] for setting in settings or [])
    if unknown := reading.keys() - {"decimal", "encoding", "sheet"}:
        raise ValueError(f"there is no setting {unknown.pop()!r}; the settings are: decimal, encoding, sheet")
    if out and (code := out / "plant.py").exists() and not code.read_text("utf-8").startswith(OPENING):
        raise ValueError(f"{code} was not written by this command, so choose another --out")
    # A column that is not given is asked for by its option's name, so that the refusal lists the file's headings.
    given = {"--time": time and [time], "--input": inputs, "--output": outputs}
    (clock,), moved, seen = ([int(x) if x.isdecimal() else x for x in names or [flag]] for flag, names in given.items())
    try:
        fit = systems.identify(file, time=clock, inputs=moved, outputs=seen, **reading)
    except ValueError as error:
        missing = " and ".join(flag for flag, names in given.items() if not names)
        raise ValueError(f"give {missing}; {str(error).rpartition('; ')[2]}" if missing else str(error)) from None
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        defaults = "".join(f"    {name}={value!r},\n" for name, value in fit.settings.items())
        code.write_text(f"{OPENING}{defaults})\n", "utf-8")
        (out / "fit.txt").write_text(f"{fit}\n", "utf-8")
        fit.plot(out / "fit.png")
    figures = {"intervals": fit.intervals, "errors": fit.errors, "unsettled": fit.unsettled}
    print(json.dumps(fit.settings | plain(figures)) if as_json else fit)
