"""`optics-rl list`, `optics-rl draw` and `optics-rl demo`"""

import shutil
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import systems
from rl.cli.options import Algorithm, Settings, System, build, check_picture, own_settings


def list_() -> None:
    """Show the algorithms and the systems, with their settings."""
    from rl.algorithms import catalogue
    from rl.reporting.tables import Table

    def table(headings: list[str], texts: dict[str, str]) -> Table:
        room, rows = max(40, shutil.get_terminal_size().columns - max(map(len, texts)) - 3), []
        for name, text in texts.items():
            lines = [line for paragraph in text.splitlines() for line in textwrap.wrap(paragraph, room)]
            rows += [["" if i else name, line] for i, line in enumerate(lines)]
        return Table("", headings, rows, words=(0, 1))

    functions = {name: catalogue.algorithm(name) for name in catalogue.NAMES}
    texts = {k: f"{(x.__doc__ or '').splitlines()[0]}\n[{', '.join(own_settings(x))}]" for k, x in functions.items()}
    print(table(["algorithm", "what it does [its settings]"], texts), end="\n\n")
    print(table(["system", "what it is"], systems.names()))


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
    other, captions = (None, []) if against is None else (diagrams[1], names)
    drawing = diagrams[0].draw(out, depth=depth, against=other, captions=captions)
    if out is None:
        print(drawing)


def demo(plot: Annotated[Path, typer.Option(help="Where to save the plot.")] = Path("demo.png")) -> None:
    """Take a short tour of the library.

    It mixes three algorithms, designs a controller and runs the signature learners, each beside its optimum.
    """
    from rl.reporting.demo import demo

    check_picture(plot)
    demo(plot)
