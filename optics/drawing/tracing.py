"""The types on the wires, from one step of the interpreter that is traced and never compiled or run."""

import re
from collections import Counter, defaultdict
from typing import Any

import equinox as eqx

from optics.diagram import Box, Diagram
from optics.drawing.words import short_type
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.overhearing import Pass, overheard
from optics.part import Part, rebuild

Occurrence = tuple[str, int]
"""A path, and how many boxes of that path come earlier."""


class Tap:
    """The types that one box first met: on its inputs and outputs, and coming back along each."""

    def __init__(self) -> None:
        self.types: dict[tuple[str, str], list[str]] = {}

    def __call__(self, box: Box, back: bool, run: Pass) -> None:
        for side, values in zip(("dom", "cod"), run(), strict=True):
            if values:
                self.types.setdefault(("backward" if back else "forward", side), list(map(short_type, values)))


def taps(diagram: Diagram) -> dict[Occurrence, Tap]:
    """A tap for each box, or none at all if the diagram is open or would not run."""
    found: dict[Occurrence, Tap] = defaultdict(Tap)
    earlier: Counter[str] = Counter()

    def tap(part: Part) -> Any:
        if not isinstance(part, Box):
            return rebuild(part, tap)
        own = found[part.name, earlier[part.name]]
        earlier[part.name] += 1
        return overheard(rebuild(part, tap), own)

    def one_step(tapped: Diagram) -> None:
        snapshot = init(tapped, 0)
        fold.step(tapped, snapshot)

    if diagram.dom or diagram.cod:
        return {}
    try:
        eqx.filter_eval_shape(one_step, tap(resolve(diagram)))
    except Exception:  # A picture is most wanted when the diagram is wrong. `optics.compile` says how.
        return {}
    # What a comb holds is drawn on the comb, and is run by the sides that hold the comb in turn.
    shared = {(re.sub(r"([^/]+)/[^/]+/\1/", r"\1/", path), n): own for (path, n), own in found.items() if own.types}
    return shared | found
