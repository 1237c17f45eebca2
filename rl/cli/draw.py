"""`optics-rl draw`"""

from pathlib import Path
from typing import Annotated

import typer

from rl.cli.options import Algorithm, Settings, System, build, own_settings


def draw(
    algorithm: Algorithm,
    system: System,
    settings: Settings = None,
    depth: Annotated[int | None, typer.Option(min=0, help="Levels of named parts to open; by default, all.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="ALGORITHM", help="Draw this as well, and mark the differences.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a .svg or .txt file instead.")] = None,
) -> None:
    """Draw an algorithm on a system as a string diagram."""
    from rl.algorithms import catalogue

    if out is not None and (out.suffix.lower() not in (".svg", ".txt") or not out.parent.is_dir() or out.is_dir()):
        raise ValueError(f"--out must be a .svg or .txt file in a folder that exists, found {str(out)!r}")
    names = [algorithm] if against is None else [algorithm, against]
    taken = [set(own_settings(catalogue.algorithm(name))) for name in names]
    diagrams = []
    for name, own in zip(names, taken, strict=True):
        foreign = set.union(*taken) - own
        share = [text for text in settings or [] if text.partition("=")[0].strip().replace("-", "_") not in foreign]
        diagrams.append(build(name, system, share)[1])
    if against is None:
        drawing = diagrams[0].draw(out, depth=depth)
    else:
        drawing = diagrams[0].draw(out, depth=depth, against=diagrams[1], captions=names)
    if out is None:
        print(drawing)
