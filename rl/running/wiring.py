"""The numbers that cross a diagram's wires: finding them by name, and overhearing them inside a box.

A box runs the diagrams that it holds by itself, so no memory can sit on their wires. While such a
box is traced, the boxes in it are overheard instead.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Comb, Diagram, Part, Stateful
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import resolve
from optics.overhearing import Listener, Pass, overheard
from optics.part import children, inside, join, rewrite
from rl.running.diagnostics import DIAGNOSTICS

LARGEST = 1e30
"""A number beyond this counts as not finite, so that no sum of readings overflows."""


class Site(NamedTuple):
    """One array on one wire of a box. `holder` is the outermost box that holds that box, if any."""

    holder: str
    box: str
    is_input: bool
    position: int
    wire: str
    back: bool
    field: str

    @property
    def name(self) -> str:
        return ".".join(filter(None, [self.box, "in" * self.is_input, self.wire, "back" * self.back, self.field]))


class Means(NamedTuple):
    """Means over an array's entries: of x and of |x| with 0 where x is not finite, and of whether it is."""

    total: Array
    size: Array
    finite: Array


Ear = Callable[[Site, Any], None]
_EAR: ContextVar[Ear | None] = ContextVar("ear", default=None)


def arrays(value: Any) -> dict[str, Any]:
    """The real arrays in what a wire carries, by their paths within it."""
    found = {}
    for path, leaf in jax.tree.leaves_with_path(value, is_leaf=lambda x: isinstance(x, Part)):
        real = eqx.is_array(leaf) and leaf.size and any(jnp.issubdtype(leaf.dtype, kind) for kind in _REAL)
        if real or isinstance(leaf, float):
            found[jax.tree_util.keystr(path, simple=True, separator=".")] = leaf
    return found


_REAL = jnp.floating, jnp.integer, jnp.bool


def reading(array: Any) -> Means:
    numbers = jax.lax.stop_gradient(jnp.asarray(array, float))
    finite = jnp.abs(numbers) <= LARGEST
    shares = jnp.where(finite, numbers, 0) / numbers.size
    return Means(shares.sum(), jnp.abs(shares).sum(), finite.mean(dtype=float))


@jax.custom_batching.custom_vmap
def pooled(tree: Any) -> Any:
    """Scalars, averaged over any `vmap` that they are inside. They can then be used outside it."""
    return tree


@pooled.def_vmap
def _pool(_size: int, _mapped: Any, tree: Any) -> Any:
    return pooled(jax.tree.map(jnp.mean, tree)), jax.tree.map(lambda _: False, tree)


@contextmanager
def listening(ear: Ear) -> Iterator[None]:
    token = _EAR.set(ear)
    try:
        yield
    finally:
        _EAR.reset(token)


def _tell(box: Box, back: bool, run: Pass) -> None:
    ear = _EAR.get()
    for is_input, names, values in zip((True, False), (box.dom, box.cod), run(), strict=True):
        for index, value in enumerate(values if ear else ()):
            wire = names[index] + (str(index) if names.count(names[index]) > 1 else "")
            for field, array in arrays(value).items():
                ear(Site("", box.name, is_input, index, wire, back, field), array)  # type: ignore[misc]


def audible(diagram: Diagram, wanted: Callable[[str], bool], listener: Listener = _tell) -> Diagram:
    """A resolved diagram whose `wanted` boxes report to the ear."""
    return rewrite(diagram, lambda x: overheard(x, listener) if isinstance(x, Box) and wanted(x.name) else x)


class _Survey:
    """The ear that notes every site of one step, and which of them carry the very same arrays."""

    def __init__(self) -> None:
        self.running: list[tuple[str, Any]] = []
        self.heard: dict[Site, list[Any]] = defaultdict(list)
        self.trapped: set[Site] = set()

    def __call__(self, site: Site, array: Any) -> None:
        if len(self.running) > 1:
            holder, level = self.running[0]
            site = site._replace(holder=holder)
            if self.running[-1][1] is not level:
                self.trapped.add(site)
        self.heard[site].append(array)


def _level() -> Any:
    """The program being traced. A loop or a branch is one of its own, and no reading can leave it."""
    return pooled(jnp.zeros(()))._trace


def _surveyed(box: Box, back: bool, run: Pass) -> None:
    survey: Any = _EAR.get()
    survey.running.append((box.name, _level()))
    _tell(box, back, run)
    survey.running.pop()


def _survey(diagram: Diagram, places: frozenset[tuple[str, str]]) -> dict[tuple[int, Site], None]:
    """Each site, with a number that sites share if they carry the same arrays. Only the keys come out of `jit`."""
    survey, snapshot = _Survey(), init(diagram, 0)
    with listening(survey):
        heard = audible(diagram, lambda _: True, _surveyed)
        fold.step(heard, snapshot)
    numbers: dict[tuple[int, ...], int] = {}
    return {
        (numbers.setdefault(tuple(dict.fromkeys(map(id, values))), len(numbers)), site): None
        for site, values in survey.heard.items()
        if (site.holder, site.box) in places and site not in survey.trapped
    }


def _places(part: Part, scope: str = "", holder: Box | None = None, held_by: str = "") -> Iterator[tuple[str, str]]:
    """(holder, box) wherever a probe can go: not in a comb's own sides, nor in a box with memory."""
    path = join(scope, part.name)
    if isinstance(part, Box):
        yield held_by, path
        holder, held_by = holder or part, held_by or path
    if not isinstance(part, Comb) and not isinstance(holder, Stateful):
        for child in children(part):
            yield from _places(child, inside(scope, part), holder, held_by)


def _words(name: str) -> list[str]:
    return re.split("[./]", name)


class Wiring:
    """The sites of a closed diagram that can be recorded. Two boxes with one path have none."""

    def __init__(self, diagram: Diagram) -> None:
        self.order = [box for holder, box in _places(diagram) if not holder]
        places = frozenset(place for place, count in Counter(_places(diagram)).items() if count == 1)
        self.numbers = {site: number for number, site in Compiled(resolve(diagram)).call(_survey, places=places)}

    def _matches(self, name: str) -> list[Site]:
        """One site for each different array that `name` can mean."""
        *firsts, last = _words(name)
        found = []
        for site in self.numbers:
            if site.name == name:
                return [site]
            *words, ending = _words(site.name)
            remaining = iter(words)
            if ending == last and all(word in remaining for word in firsts):
                found.append(site)
        ranks = {site: (bool(site.holder), bool(site.field)) for site in found}
        best = [site for site in found if ranks[site] == min(ranks.values())]
        outputs = {site.box for site in best if not site.is_input}
        best = [site for site in best if not (site.is_input and site.box in outputs)]
        return list({self.numbers[site]: site for site in sorted(best, key=lambda x: not x.is_input)}.values())

    def _diagnostic(self, name: str) -> Site | None:
        """The output of the update for a loss, and the last before the agent for the policy's measures."""
        owner, _, word = name.rpartition(".")
        if word not in DIAGNOSTICS:
            return None
        sites = [x for x in self.numbers if x.back and not x.holder and x.field == DIAGNOSTICS[word].sign]
        takers, givers = ({x.box for x in sites if x.is_input == side} for side in (True, False))
        outputs = sorted((x for x in sites if not x.is_input), key=lambda x: self.order.index(x.box))
        if owner:
            found = [x for x in outputs if f"/{x.box}".endswith(f"/{owner}")]
        elif word.endswith("loss"):
            found = [x for x in outputs if x.box not in takers]
        else:
            found = outputs[-1:] if len(takers - givers) == 1 else outputs
        if len(found) > 1:
            raise ValueError(f"{name!r} could be any of: {', '.join(f'{x.box}.{word}' for x in found)}")
        return found[0]._replace(field=word) if found else None

    def find(self, name: str) -> Site:
        matches = self._matches(name)
        if not matches and (site := self._diagnostic(name)):
            return site
        if not matches:
            known = ", ".join(self.names())
            more = f"a learner also has {', '.join(DIAGNOSTICS)}"
            raise ValueError(f"no wire is named {name!r}; those that can be recorded are: {known}; {more}")
        if len(matches) > 1:
            names = sorted(self._shortest(self.numbers[site]) for site in matches)
            raise ValueError(f"the wire {name!r} could be any of: {', '.join(names)}")
        return matches[0]

    def _short(self, site: Site) -> str:
        box, last = _words(site.box)[-1], _words(site.name)[-1]
        tail = ".".join(filter(None, [site.wire, "back" * site.back, site.field]))
        named = site.field and last.isidentifier() or not (site.field or site.back)
        for name in [last, f"{box}.{last}"] * bool(named) + [f"{box}.{tail}"]:
            if [self.numbers[match] for match in self._matches(name)] == [self.numbers[site]]:
                return name
        return site.name

    def _shortest(self, number: int) -> str:
        return min((self._short(site) for site in self.numbers if self.numbers[site] == number), key=len)

    def names(self) -> list[str]:
        """A short name for each different array."""
        return sorted(map(self._shortest, set(self.numbers.values())), key=lambda name: (name.count("."), name))
