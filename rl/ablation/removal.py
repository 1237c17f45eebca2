"""The variants that each leave out one part. They follow from the wires, so a user's own parts have them too."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

from optics import Box, Diagram, Part, Schedule, identity
from optics.context import Filled
from optics.diagram import Group
from optics.part import children, inside, join, rebuild, walk
from rl.ablation.changes import arguments, remade
from rl.running.chunks import check
from rl.running.setup import Setup


@dataclass(frozen=True)
class Without:
    """Takes the part at `path` out of a diagram, or only one `idea` of it."""

    path: str
    idea: str = ""

    def __call__(self, diagram: Diagram) -> Diagram:
        found = []

        def visit(part: Part, scope: str) -> Part:
            if _path(part, scope) == self.path and (left := dict(_simpler(part)).get(self.idea)) is not None:
                found.append(part)
                return left
            return rebuild(part, lambda child: visit(child, inside(scope, part)))

        changed = rebuild(Group(diagram), lambda whole: visit(whole, "")).inner
        if not found:
            raise ValueError(f"this diagram has no {self.idea or 'part'} to leave out at {self.path!r}")
        return changed


def _path(part: Part, scope: str) -> str:
    name = part.comb.name if isinstance(part, Filled) else part.name
    return name and join(scope, name)


def _off(default: object, value: object) -> bool:
    """Whether a default is that of an option which is not in use: None, False, zero, or a count of one."""
    if default is None:
        return not isinstance(value, int)  # A count that is None is chosen by the part, and not off.
    return isinstance(default, Real) and (default == 0 or (type(default) is int and default == 1))


def _simpler(part: Part) -> Iterator[tuple[str, Part]]:
    """What is left without the part, under "", and without each of its ideas."""
    if isinstance(part, Diagram):
        held = [part.inner] if isinstance(part, Filled) else children(part) if isinstance(part, Box) else []
        alike = [x for x in held if isinstance(x, Diagram) and (x.dom, x.cod) == (part.dom, part.cod)]
        if len(alike) == 1:
            yield "", alike[0]
        elif part.dom and part.dom == part.cod and any(isinstance(x, Box) for _, x in walk(part)):
            yield "", identity(part.dom).named(part.name or "wires")
    for idea, plain in getattr(part, "simpler", {}).items():
        yield idea, plain.named(part.name)
    for field in dataclasses.fields(part):
        value = getattr(part, field.name)
        used = isinstance(value, Schedule) or (isinstance(value, Real) and value != field.default)
        if used and _off(field.default, value) and field.name in arguments(part):
            with suppress(TypeError, ValueError):
                yield field.name, remade(part, {field.name: field.default})


def _removals(part: Part, scope: str) -> Iterator[Without]:
    if path := _path(part, scope):
        yield from (Without(path, idea) for idea, _ in _simpler(part))
    for child in children(part):
        yield from _removals(child, inside(scope, part))


def without_each(diagram: Diagram) -> dict[str, Without]:
    """The variants for `ablate` that each leave out one removable part. Each is a function of a diagram.

    >>> import rl, systems
    >>> diagram = rl.q_learning(systems.make("CliffWalking-v1"), step_size=0.1).insert(model=rl.Replay(1000, 8))
    >>> without_each(diagram)
    {'without replay': Without(path='replay', idea='')}

    A part gives way to plain wires if it gives the wires that it takes, and to what it holds if that has its own
    wires. An option that is off by default is turned off. A part may also offer `simpler`, a dict from the name of an
    idea to the part without it. Whatever leaves a diagram that does not fit together is not removable.
    """
    if not isinstance(diagram, Diagram):
        raise TypeError(f"without_each takes a diagram, such as rl.dqn(system), found {diagram!r}")
    check(Setup(diagram))
    found = []
    for removal in dict.fromkeys(_removals(diagram, "")):
        with suppress(TypeError, ValueError):
            check(Setup(removal(diagram)))
            found.append(removal)
    words = {x: x.idea or x.path.rpartition("/")[2] for x in found}
    counts = Counter(words.values())
    return {
        f"without {word if counts[word] == 1 else '.'.join(filter(None, [x.path, x.idea]))}": x
        for x, word in words.items()
    }
