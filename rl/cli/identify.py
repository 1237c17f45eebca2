"""`optics-rl identify`"""

import json
from pathlib import Path
from typing import Annotated

import typer

import systems
from rl.cli.options import Json, Settings

OPENING = '''\
"""The plant that `optics-rl identify` fitted. It takes any setting of `systems.from_transfer`."""

from functools import partial

import systems

plant = partial(
    systems.from_transfer,
'''


def identify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A logged test, as CSV or a workbook.")],
    time: Annotated[str, typer.Option(metavar="COLUMN", help="A heading, or a number from 0.")],
    inputs: Annotated[list[str], typer.Option("--input", metavar="COLUMN", help="Once for each input.")],
    outputs: Annotated[list[str], typer.Option("--output", metavar="COLUMN", help="Once for each output.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write fit.txt, fit.png and plant.py here.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Fit lags with dead times to a logged test."""
    reading = dict(setting.partition("=")[::2] for setting in settings or [])
    if unknown := reading.keys() - {"decimal", "encoding", "sheet"}:
        raise ValueError(f"there is no setting {unknown.pop()!r}; the settings are: decimal, encoding, sheet")
    if (
        out is not None
        and (out / "plant.py").exists()
        and not (out / "plant.py").read_text("utf-8").startswith(OPENING)
    ):
        raise ValueError(f"{out / 'plant.py'} was not written by this command, so choose another --out")
    (clock,), moved, seen = ([int(x) if x.isdecimal() else x for x in names] for names in ([time], inputs, outputs))
    fit = systems.identify(file, time=clock, inputs=moved, outputs=seen, **reading)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
        defaults = "".join(f"    {name}={value!r},\n" for name, value in fit.settings.items())
        (out / "plant.py").write_text(f"{OPENING}{defaults})\n", "utf-8")
        (out / "fit.txt").write_text(f"{fit}\n", "utf-8")
        fit.plot(out / "fit.png")
    if as_json:
        ends = {
            name: [[[x if x < 1e308 else None for x in pair] for pair in row] for row in found.tolist()]
            for name, found in fit.intervals._asdict().items()
        }
        print(json.dumps(fit.settings | {"intervals": ends, "errors": fit.errors.tolist(), "unsettled": fit.unsettled}))
    else:
        print(fit)
