"""Overhearing a box wherever it is run.

The interpreter's taps stop at a batch and at a box that runs a diagram of its own, and boxes of one
name share theirs. An overheard box carries its listener with it instead.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import equinox as eqx

from optics.diagram import Box
from optics.iteration import Stateful
from optics.wires import unpack

Pass = Callable[[], tuple[list[Any], list[Any]]]
"""Runs one pass, and gives what it put or found on the input wires and on the output wires."""

Listener = Callable[[Box, bool, Pass], None]
"""Gets the box, whether it is going backward, and the pass, which it must run once."""


def _heard(box: Any, function: Callable[..., Any], back: bool, given: tuple[Any, ...]) -> Any:
    remembers, results = isinstance(box, Stateful), []

    def run() -> tuple[list[Any], list[Any]]:
        results.append(result := function(*given))
        if back:
            return unpack(result[1] if remembers else result, box.dom, box.name), list(given[1:])
        return list(given[remembers:]), unpack(result[1], box.cod, box.name)

    box.overheard_by(box, back, run)
    return results[0]


@cache
def _overheard(kind: Any) -> Any:
    class Overheard(kind):
        overheard_by: Listener = eqx.field(static=True, kw_only=True, default=None)

        def forward(self, *given: Any) -> Any:
            return _heard(self, partial(kind.forward, self), False, given)

        def backward(self, *given: Any) -> Any:
            return _heard(self, partial(kind.backward, self), True, given)

    Overheard.__name__ = kind.__name__
    return Overheard


def overheard(box: Box, listener: Listener) -> Box:
    """The same box, as an instance of a subclass whose passes go through the listener."""
    changed = object.__new__(_overheard(type(box)))
    vars(changed).update(vars(box), overheard_by=listener)
    return changed
