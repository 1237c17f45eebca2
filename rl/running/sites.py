"""The arrays that cross a diagram's wires, and their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Comb, Diagram, Part, Stateful
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import resolve
from optics.part import children, inside, join
from optics.wires import PyTree
from rl.running.diagnostics import DIAGNOSTICS

REAL = jnp.floating, jnp.integer, jnp.bool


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


def arrays(value: PyTree) -> dict[str, Array]:
    """The real arrays in what a wire carries, by their paths within it."""
    found = {}
    for path, leaf in jax.tree.leaves_with_path(value, is_leaf=lambda x: isinstance(x, Part)):
        real = eqx.is_array(leaf) and leaf.size and any(jnp.issubdtype(leaf.dtype, kind) for kind in REAL)
        if real or isinstance(leaf, float):
            found[jax.tree_util.keystr(path, simple=True, separator=".")] = leaf
    return found


def tapped(tap: fold.Tap) -> Iterator[tuple[Site, Array]]:
    """Each array of one pass, with its site."""
    values = iter(tap.values)
    for is_input, wires in (True, tap.box.dom), (False, tap.box.cod):
        for position, name in enumerate(wires):
            wire = f"{name}{position}" if wires.count(name) > 1 else name
            for field, array in arrays(next(values)).items():
                yield Site(tap.holder, tap.box.name, is_input, position, wire, tap.back, field), array


def _survey(diagram: Diagram, places: frozenset[tuple[str, str]]) -> dict[tuple[int, Site], None]:
    """Each site, with a number that sites share if they carry the same arrays. Only the keys come out of `jit`."""
    seen, programs, snapshot = defaultdict(list), defaultdict(set), init(diagram, 0)

    def note(tap: fold.Tap) -> None:
        if (tap.holder, tap.box.label) in places:
            # A loop or a branch is traced as a program of its own, and no reading can leave it.
            program = jax.lax.iota(jnp.int32, 1)._trace  # type: ignore[attr-defined]
            if not tap.holder:
                programs[tap.box.name].add(program)
            for site, array in tapped(tap):
                seen[site].append((array, program))

    with fold.listening([note]):
        fold.step(diagram, snapshot)
    numbers: dict[tuple[int, ...], int] = {}
    return {
        (numbers.setdefault(tuple(dict.fromkeys(id(array) for array, _ in passes)), len(numbers)), site): None
        for site, passes in seen.items()
        if all(program in programs[site.holder or site.box] for _, program in passes)
    }


def _places(part: Part, scope: str = "", holder: str = "") -> Iterator[tuple[str, str]]:
    """(holder, box) wherever a probe can go: not in a comb's own sides, nor in a box with memory."""
    if isinstance(part, Box):
        yield holder, join(scope, part.name)
        holder = holder or join(scope, part.name)
    if not isinstance(part, Comb | Stateful):
        for child in children(part):
            yield from _places(child, inside(scope, part), holder)


def _words(name: str) -> list[str]:
    return re.split("[./]", name)


class Sites:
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
