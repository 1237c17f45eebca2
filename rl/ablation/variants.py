"""From a base, named changes and a grid to the diagram of each variant."""

import dataclasses
import inspect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

from optics import Diagram, Part, Schedule
from optics.part import join, rebuild, replace, walk
from systems.arguments import keywords, whole
from systems.loading import from_own_code

BASE = "base"

MOST_VARIANTS = 1000

Recipe = Diagram | Callable[..., Diagram]
"""A diagram, or a function from keyword settings to one."""


def numbers(diagram: Part) -> list[tuple[str, str]]:
    """The path of the part and the name of the field, for each number or switch that a part is made with."""
    found = [
        (path, field.name)
        for path, part in walk(diagram)
        for field in dataclasses.fields(part)
        if isinstance(getattr(part, field.name), Real | Schedule) and field.name in _arguments(part)
    ]
    return list(dict.fromkeys(found))


def _arguments(part: Part) -> list[str]:
    """The arguments of the part's constructor, if it keeps them all and so can be made again."""
    names = list(inspect.signature(type(part).__init__).parameters)[1:]
    return names if set(names) <= {field.name for field in dataclasses.fields(part)} else []


def _find(diagram: Diagram, name: str, settings: Iterable[str]) -> tuple[str, str]:
    known = numbers(diagram)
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


def _like(old: Any, new: Any, name: str) -> Any:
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
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in changes.items():
        if isinstance(value, Part | type):
            diagram = diagram.swap(**{name: changes[name]})
    for name, value in changes.items():
        if not isinstance(value, Part):
            path, field = _find(diagram, name, settings)
            if field in fields[path]:
                raise ValueError(f"{path}.{field} is set twice")
            fields[path][field] = value

    def visit(part: Part, scope: str) -> Part:
        path = join(scope, part.name)
        part, arguments = rebuild(part, lambda child: visit(child, path)), _arguments(part)
        new = {f: _like(getattr(part, f), x, f) for f, x in fields[path].items() if part.name and f in arguments}
        if not new:
            return part
        return replace(type(part)(**{name: getattr(part, name) for name in arguments} | new), label=part.label)

    return visit(diagram, "") if fields else diagram  # type: ignore[return-value]


def build(recipe: Recipe, changes: Mapping[str, Any]) -> Diagram:
    """A function is given the changes that it has keywords for. The others are made to its diagram."""
    if isinstance(recipe, Diagram):
        return changed(recipe, changes)
    if not callable(recipe) or isinstance(recipe, Part):
        raise TypeError(f"expected a diagram or a function that makes one, found {recipe!r}")
    own = keywords(recipe)
    settings = {name: value for name, value in changes.items() if name in own and not isinstance(value, Part)}
    diagram = recipe(**settings)
    if not isinstance(diagram, Diagram):
        raise TypeError(f"expected a function that makes a diagram, but it made {diagram!r}")
    return changed(diagram, {name: value for name, value in changes.items() if name not in settings}, own)


@contextmanager
def blaming(variant: str) -> Iterator[None]:
    """Adds the variant's name to a refusal."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if from_own_code(error):
            error.add_note(f"It arose in the variant {variant!r}.")
            raise
        named = (ValueError if isinstance(error, ValueError) else TypeError)(f"in the variant {variant!r}: {error}")
        for note in getattr(error, "__notes__", ()):
            named.add_note(note)
        raise named from error


def _named(given: Any, argument: str, expected: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict from names to {expected}, found {given!r}")
    for name in given:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"each name in {argument} must be one line of text, found {name!r}")
    return given


def _axis(name: str, values: Any) -> list[tuple[str, Any]]:
    """Each value of one axis of the grid, with its label."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"grid[{name!r}] must be a list of values, found {values!r}")
    listed = [x.item() if getattr(x, "shape", None) == () else x for x in itertools.islice(values, MOST_VARIANTS + 1)]
    labels = [f"{name}={_label(value)}" for value in listed]
    if not listed or len(set(labels)) < len(labels):
        raise ValueError(f"grid[{name!r}] must have values that differ, found [{', '.join(map(_label, listed))}]")
    return list(zip(labels, listed, strict=True))


def _label(value: Any) -> str:
    if isinstance(value, Part | Schedule):
        held = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return f"{type(value).__name__}({', '.join(_label(x) for x in held if isinstance(x, Real))})"
    return f"{value:.7g}" if isinstance(value, float) else " ".join(str(value).split())


def expand(base: Recipe, variants: Any, grid: Any) -> dict[str, Diagram]:
    """The base, and then the base and each variant at every point of the grid.

    >>> import rl, systems
    >>> list(expand(rl.q_learning(systems.make("CliffWalking-v1")), {"zero": {"choice": rl.Zero()}}, {"epsilon": [1]}))
    ['base', 'epsilon=1', 'zero, epsilon=1']
    """
    variants = _named({} if variants is None else variants, "variants", "changes or diagrams")
    grid = _named({} if grid is None else grid, "grid", "values")
    axes = [_axis(name, values) for name, values in grid.items()]
    count = math.prod(map(len, axes)) * (len(variants) + 1)
    if count > MOST_VARIANTS:
        raise ValueError(f"variants and grid must give at most {MOST_VARIANTS:,} variants, found {count:,} or more")
    diagrams, lacking = {BASE: build(base, {})}, defaultdict(list)
    for name, variant in [("", {}), *variants.items()]:
        recipe, changes = (base, variant) if isinstance(variant, Mapping) else (variant, {})
        with blaming(name or BASE):
            if both := [key for key in _named(changes, "a variant", "parts or numbers") if key in grid]:
                raise ValueError(f"{both[0]!r} is also set by the grid")
            own = dict(zip(grid, axes, strict=True))
            for key in grid:
                if error := _lack(recipe, changes, key, own[key][0][1]):
                    lacking[key].append(error)
                    del own[key]
        for point in itertools.product(*own.values()) if name or own else ():
            label = ", ".join(filter(None, [name, *(label for label, _ in point)]))
            if label in diagrams:
                raise ValueError(f"two variants are named {label!r}; the unchanged diagram is {BASE!r}")
            with blaming(label):
                diagrams[label] = build(recipe, {**changes, **{k: x for k, (_, x) in zip(own, point, strict=True)}})
    for errors in lacking.values():
        if len(errors) > len(variants):
            raise ValueError(f"in the grid: {errors[-1]}")
    return diagrams


def _lack(recipe: Recipe, changes: Mapping[str, Any], key: str, value: Any) -> Exception | None:
    """The refusal, if the variant has no number of this name. Any other is left for when the variant is built."""
    try:
        build(recipe, {**changes, key: value})
    except (ValueError, TypeError) as error:
        return error if str(error).startswith(f"no number is named {key!r}") else None
    return None
