"""Changing a diagram by the names of its parts and of its numbers."""

import dataclasses
import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from optics import Diagram, Part, Schedule
from optics.counts import whole
from optics.part import replace, walk


def _numbers(diagram: Part) -> list[tuple[str, str]]:
    """The path of the part and the name of the field, for each number or switch that a part is made with."""
    found = [
        (path, field.name)
        for path, part in walk(diagram)
        for field in dataclasses.fields(part)
        if isinstance(getattr(part, field.name), Real | Schedule) and field.name in arguments(part)
    ]
    return list(dict.fromkeys(found))


def arguments(part: Part) -> list[str]:
    """The arguments of the part's constructor, if it keeps them all and so can be made again."""
    names = list(inspect.signature(type(part).__init__).parameters)[1:]
    return names if set(names) <= {field.name for field in dataclasses.fields(part)} else []


def remade(part: Part, new: Mapping[str, Any]) -> Part:
    """The part with other arguments, which go through its own checks."""
    return replace(type(part)(**{name: getattr(part, name) for name in arguments(part)} | dict(new)), label=part.label)


def _find(diagram: Diagram, name: str, settings: Iterable[str]) -> tuple[str, str]:
    known = _numbers(diagram)
    owner, _, field = name.rpartition(".")
    found = [(p, f) for p, f in known if f == field and (not owner or f"/{p}".endswith(f"/{owner}"))]
    if (owner, field) in found:
        return owner, field
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(f"{name!r} could be any of: {', '.join(map('.'.join, found))}")
    if name in diagram.parts:
        raise TypeError(f"{name!r} is a part, so it must be swapped for a part")
    counts = Counter(f for _, f in known)
    names = dict.fromkeys([*settings, *(f if counts[f] == 1 else f"{p}.{f}" for p, f in known)])
    raise ValueError(
        f"no number is named {name!r}; the numbers are: {', '.join(names)}; the parts are: {', '.join(diagram.parts)}"
    )


def _like(old: object, new: object, name: str) -> object:
    """`new` as the kind of number that `old` is, for parts that check nothing themselves."""
    if isinstance(old, bool):
        if not isinstance(new, bool):
            raise TypeError(f"{name} must be True or False, found {new!r}")
        return new
    if isinstance(old, int) and not isinstance(new, float | Schedule):
        return whole(new, name, -(2**63), 2**63)
    if isinstance(new, bool) or not isinstance(new, Real | Schedule | None):
        raise TypeError(f"{name} must be a number or a schedule, found {new!r}")
    return float(new) if isinstance(new, Real) else new


def changed(diagram: Diagram, changes: Mapping[str, Any], settings: Iterable[str] = ()) -> Diagram:
    """The diagram with these parts swapped, and then these numbers set through their parts' constructors.

    >>> import rl, systems
    >>> changed(rl.q_learning(systems.make("CliffWalking-v1")), {"epsilon": 1}).parts["policy"].epsilon
    1.0
    """
    fields: dict[str, dict[str, object]] = defaultdict(dict)
    for name, value in changes.items():
        if isinstance(value, Part | type):
            diagram = diagram.swap(**{name: changes[name]})
    for name, value in changes.items():
        if not isinstance(value, Part):
            path, field = _find(diagram, name, settings)
            if field in fields[path]:
                raise ValueError(f"{path}.{field} is set twice")
            fields[path][field] = value

    def setting(part: Part, given: Mapping[str, object]) -> Part:
        own = {field: _like(getattr(part, field), x, field) for field, x in given.items() if field in arguments(part)}
        return remade(part, own) if own else part

    for path in sorted(fields, reverse=True):  # A part before the one that holds it.
        diagram = diagram.edit({path: fields[path]}, setting)
    return diagram
