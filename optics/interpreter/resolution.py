"""Preparing a diagram to run: holes expanded, and every box and noise labelled with its path."""

from typing import cast

from optics.context import Filled
from optics.diagram import Box, Diagram
from optics.iteration import Stateful
from optics.part import Part, children, contents, inside, join, replace
from optics.sources import Noise


def resolve(diagram: Diagram) -> Diagram:
    """The same diagram, ready for the interpreter. Refuses two boxes that would share a path."""
    claimed: set[str] = set()

    def visit(part: Part, scope: str, holder: str) -> Part:
        if isinstance(part, Filled):
            return visit(part.expand(), scope, holder)
        path = join(scope, part.name)
        leaves, structure = contents(part, Noise)
        noises = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Noise)]
        if noises or isinstance(part, Stateful):
            if path in claimed:
                raise ValueError(
                    f"two boxes with noise or memory are both called {path!r}; "
                    "give each a name of its own with .named(...)"
                )
            claimed.add(path)
        if holder and isinstance(part, Stateful):
            raise TypeError(f"{path!r} has memory, so {holder!r} cannot hold it; put it on a wire instead")
        for number, i in enumerate(noises):
            leaves[i] = replace(leaves[i], label=f"{path}#{number}")
        holder, within = path if isinstance(part, Box) else holder, inside(scope, part)
        holder = "" if isinstance(part, Stateful) and part.delegates else holder
        resolved = structure.unflatten([visit(x, within, holder) if isinstance(x, Part) else x for x in leaves])
        return replace(resolved, label=path) if part.name else resolved

    return cast(Diagram, visit(diagram, "", ""))


def remembered(resolved: Part) -> list[str]:
    """The paths of the boxes with memory."""
    if isinstance(resolved, Stateful):
        return [resolved.name]
    return [path for child in children(resolved) for path in remembered(child)]
