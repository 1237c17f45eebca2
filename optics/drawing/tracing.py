"""The types on the wires, from one step of the interpreter that is traced and never compiled or run.

The interpreter's taps stop at a batch and at a box that runs a diagram of its own, and boxes of one
name share theirs. So here each box is given a tap that it carries with it, wherever it is run.
"""

from collections import Counter, defaultdict
from functools import cache
from typing import Any

import equinox as eqx

from optics import interpreter
from optics.diagram import Box, Diagram
from optics.drawing.words import short_type
from optics.initialisation import init
from optics.iteration import Stateful
from optics.part import Part, rebuild
from optics.resolution import resolve

Key = tuple[str, int]
"""A path, and how many boxes of that path come earlier."""


class Tap:
    """The types that one box first met: on its inputs and outputs, and coming back along each."""

    def __init__(self) -> None:
        self.types: dict[tuple[str, str], list[str]] = {}

    def note(self, lane: str, side: str, values: Any, count: int) -> None:
        if count and isinstance(values, tuple | list) and len(values) >= count:
            self.types.setdefault((lane, side), [short_type(value) for value in values[-count:]])


@cache
def _tapped(kind: Any) -> Any:
    """The subclass of a box's class that reports to a tap."""

    class Tapped(kind):
        drawing_tap: Tap = eqx.field(static=True, kw_only=True, default=None)

        def forward(self, *inputs: Any, **options: Any) -> Any:
            result = kind.forward(self, *inputs, **options)
            self.drawing_tap.note("forward", "dom", inputs, len(self.dom))
            self.drawing_tap.note("forward", "cod", [result[1]] if len(self.cod) == 1 else result[1], len(self.cod))
            return result

        def backward(self, *feedback: Any, **options: Any) -> Any:
            result = kind.backward(self, *feedback, **options)
            sent = result[1] if isinstance(self, Stateful) else result
            self.drawing_tap.note("backward", "cod", feedback, len(self.cod))
            self.drawing_tap.note("backward", "dom", [sent] if len(self.dom) == 1 else sent, len(self.dom))
            return result

    Tapped.__name__ = kind.__name__
    return Tapped


def taps(diagram: Diagram) -> dict[Key, Tap]:
    """A tap for each box, or none at all if the diagram is open or would not run."""
    found: dict[Key, Tap] = defaultdict(Tap)
    earlier: Counter[str] = Counter()

    def tap(part: Part) -> Any:
        if not isinstance(part, Box):
            return rebuild(part, tap)
        own = found[part.name, earlier[part.name]]
        earlier[part.name] += 1
        tapped = object.__new__(_tapped(type(part)))
        vars(tapped).update(vars(rebuild(part, tap)), drawing_tap=own)
        return tapped

    def one_step(tapped: Diagram) -> None:
        snapshot = init(tapped, 0)
        interpreter.step(tapped, snapshot, interpreter.samples_now(tapped, snapshot))

    if diagram.dom or diagram.cod:
        return {}
    try:
        eqx.filter_eval_shape(one_step, tap(resolve(diagram)))
    except Exception:  # A picture is most wanted when the diagram is wrong. `optics.compile` says how.
        return {}
    return dict(found)
