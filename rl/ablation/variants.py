"""From a base, named changes and a grid to the diagram of each variant."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax

from optics import Diagram, Part, Schedule
from optics.interpreter.fingerprint import fingerprint
from optics.wires import PyTree
from rl.ablation.changes import changed
from rl.ablation.removal import Without
from systems.arguments import keywords
from systems.catalogue import make
from systems.data.playback import Covered
from systems.environment import Simulator
from systems.loading import from_own_code

BASE = "base"

MOST_VARIANTS = 1000

Recipe = Diagram | Callable[..., Diagram]
"""A diagram, or a function from keyword settings to one."""

Changes = Mapping[str, object]
Variants = Mapping[str, Changes | Recipe]
Grid = Mapping[str, Iterable[object]]
T = TypeVar("T")


class Cell(NamedTuple):
    """Where a run of a study lies: its variant, and the labels of its point in the grid."""

    variant: str
    point: tuple[str, ...] = ()
    removal: Without | None = None


class Expansion(NamedTuple):
    diagrams: dict[str, Diagram]
    cells: dict[str, Cell]


def build(recipe: Recipe, changes: Changes) -> Diagram:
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
def blaming(name: str, kind: str = "variant") -> Iterator[None]:
    """Adds the name of a variant or a system to a refusal."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if from_own_code(error):
            error.add_note(f"It arose in the {kind} {name!r}.")
            raise
        blamed = (ValueError if isinstance(error, ValueError) else TypeError)(f"in the {kind} {name!r}: {error}")
        for note in getattr(error, "__notes__", ()):
            blamed.add_note(note)
        raise blamed from error


def named(given: Mapping[str, T] | None, argument: str, expected: str) -> Mapping[str, T]:
    """A dict whose keys can head a row of a table. None stands for an empty one."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{argument} must be a dict from names to {expected}, found {given!r}")
    for name in given or {}:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise ValueError(f"each name in {argument} must be one line of text, found {name!r}")
    return given or {}


def _axis(name: str, values: Iterable[PyTree]) -> list[tuple[str, object]]:
    """Each value of one axis of the grid, with its label."""
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise TypeError(f"grid[{name!r}] must be a list of values, found {values!r}")
    listed = [x.item() if eqx.is_array(x) and not x.ndim else x for x in itertools.islice(values, MOST_VARIANTS + 1)]
    labels = [f"{name}={_label(value)}" for value in listed]
    if not listed or len(set(labels)) < len(labels):
        raise ValueError(f"grid[{name!r}] must have values that differ, found [{', '.join(map(_label, listed))}]")
    return list(zip(labels, listed, strict=True))


def _label(value: object) -> str:
    if isinstance(value, Part | Schedule):
        held = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return f"{type(value).__name__}({', '.join(_label(x) for x in held if isinstance(x, Real))})"
    return f"{value:.7g}" if isinstance(value, float) else " ".join(str(value).split())


def expand(base: Recipe, variants: Variants | None, grid: Grid | None) -> Expansion:
    """The base, and then the base and each variant at every point of the grid.

    >>> import rl, systems
    >>> base = rl.q_learning(systems.make("CliffWalking-v1"))
    >>> list(expand(base, {"zero": {"choice": rl.Zero()}}, {"epsilon": [1]}).diagrams)
    ['base', 'epsilon=1', 'zero, epsilon=1']
    """
    variants = named(variants, "variants", "changes or diagrams")
    grid = named(grid, "grid", "values")
    axes = [_axis(name, values) for name, values in grid.items()]
    count = math.prod(map(len, axes)) * (len(variants) + 1)
    if count > MOST_VARIANTS:
        raise ValueError(f"variants and grid must give at most {MOST_VARIANTS:,} variants, found {count:,} or more")
    diagrams, cells, lacking = {BASE: build(base, {})}, {BASE: Cell(BASE)}, defaultdict(list)
    for name, variant in [("", {}), *variants.items()]:
        removal, variant = (variant, {}) if isinstance(variant, Without) else (None, variant)
        recipe, changes = (base, variant) if isinstance(variant, Mapping) else (variant, {})
        with blaming(name or BASE):
            if both := [key for key in named(changes, "a variant", "parts or numbers") if key in grid]:
                raise ValueError(f"{both[0]!r} is also set by the grid")
            own = dict(zip(grid, axes, strict=True))
            for key in grid:
                if error := _lack(recipe, changes, key, own[key][0][1]):
                    lacking[key].append(error)
                    del own[key]
        for point in itertools.product(*own.values()) if name or own else ():
            label = ", ".join(filter(None, [name, *(label for label, _ in point)]))
            if label in diagrams or name == BASE:
                raise ValueError(
                    f"two variants are named {name if name == BASE else label!r}; the unchanged diagram is {BASE!r}"
                )
            with blaming(label):
                made = build(recipe, {**changes, **{k: x for k, (_, x) in zip(own, point, strict=True)}})
                diagrams[label] = removal(made) if removal else made
            cells[label] = Cell(name or BASE, tuple(words for words, _ in point), removal)
    for errors in lacking.values():
        if len(errors) > len(variants):
            raise ValueError(f"in the grid: {errors[-1]}")
    return Expansion(diagrams, cells)


def expand_on(
    systems: Iterable[object], algorithm: Recipe, variants: Variants | None, grid: Grid | None
) -> dict[str, Expansion]:
    """The same variants on each system, by its label."""
    if isinstance(systems, str) or not isinstance(systems, Iterable):
        raise TypeError(f"systems must be a list or a dict of systems, found {systems!r}")
    listed = list(systems)
    labels = [x if isinstance(x, str) else f"{type(x).__name__} {i}" for i, x in enumerate(listed, 1)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"systems must differ, found {labels}")
    if not listed:
        raise ValueError("systems must hold at least one system")

    def on(system: object, name: str, variant: T) -> T | Recipe:
        if isinstance(variant, Diagram):
            raise TypeError(f"{name!r} is a diagram, on one system; with systems=, give an algorithm such as rl.dqn")
        return partial(variant, system) if callable(variant) and not isinstance(variant, Without | Part) else variant

    variants, found = named(variants, "variants", "changes or algorithms"), {}
    grid = {name: [x for _, x in _axis(name, values)] for name, values in named(grid, "grid", "values").items()}
    labelled = systems if isinstance(systems, Mapping) else dict(zip(labels, listed, strict=True))
    for label, given in named(labelled, "systems", "systems").items():
        system = make(given) if isinstance(given, str) else given
        with blaming(label, "system"):
            found[label] = expand(on(system, BASE, algorithm), {k: on(system, k, x) for k, x in variants.items()}, grid)
        if odd := found[label].cells.keys() ^ next(iter(found.values())).cells.keys():
            raise ValueError(f"the grid must fit every system alike, but only some have {min(odd)!r}")
    return found


def firsts_on_system(simulators: Mapping[str, Simulator]) -> dict[str, str]:
    """For each variant, the first that is evaluated on the same system. Only from that has it a difference."""
    firsts: dict[object, str] = {}
    found = {}
    for name, simulator in simulators.items():
        leaves, structure = jax.tree.flatten(simulator)
        # Most variants hold the very same arrays, which are then hashed once.
        if (held := (structure, *map(id, leaves))) not in firsts:
            system = simulator.nominal()
            described = fingerprint(system.inner if isinstance(system, Covered) else system)
            firsts[held] = firsts.setdefault(frozenset(described.items()), name)
        found[name] = firsts[held]
    return found


def _lack(recipe: Recipe, changes: Changes, key: str, value: object) -> Exception | None:
    """The refusal, if the variant has no number of this name. Any other is left for when the variant is built."""
    try:
        build(recipe, {**changes, key: value})
    except (ValueError, TypeError) as error:
        return error if str(error).startswith(f"no number is named {key!r}") else None
    return None
