"""What to draw: a fold from a diagram to nodes joined by named, typed wires.

A braid is no node: the same wires simply come out in another order.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

import equinox as eqx
import jax

from optics.batching import Batch, Stride
from optics.context import Comb, Filled, Nested
from optics.diagram import Box, Diagram, Group, Parallel, Permutation, Sequential
from optics.drawing.labels import Occurrence, Types, is_number, wire_types
from optics.interpreter.fold import share
from optics.iteration import Stateful
from optics.para import Bypass, Para
from optics.part import Part, children, join
from optics.sources import Schedule
from optics.wires import Wires

UNNAMED = "x"
MOST_SETTINGS = 4


@dataclass(eq=False)
class Wire:
    name: str
    types: dict[str, str] = field(default_factory=dict)
    """By lane, "forward" or "backward", where it is known."""
    parameter: bool = False
    """Whether it should enter from above."""
    changed: bool = False


@dataclass
class Setting:
    value: object
    shown: bool
    changed: bool = False


@dataclass(eq=False)
class Node:
    shape: Literal["box", "wires", "sequence", "parallel", "group", "batch", "comb"]
    inputs: list[Wire]
    outputs: list[Wire]
    inner: list[Node] = field(default_factory=list)
    """The factors of a composite. For a comb: the side before, the hole, and the side after."""
    held: list[Node] = field(default_factory=list)
    """The diagrams that a box or a comb runs itself."""
    key: Occurrence = ("", 0)
    name: str = ""
    kind: str = ""
    settings: dict[str, Setting] = field(default_factory=dict)
    memory: bool = False
    context: bool = False
    """Whether it is a comb, or stands for one."""
    residuals: int = 0
    tower: int = 0
    """How many factors of a sequence only make the parameters of the rest."""
    bypass: list[Wire] | None = None
    """The wires that go past a reparametrisation, and past the tower that it makes."""
    changed: bool = False

    def walk(self) -> Iterator[Node]:
        waiting = [self]
        while waiting:
            yield (node := waiting.pop())
            waiting += (node.held + node.inner)[::-1]


class Hole(Box):
    """What a comb is drawn around when it is drawn alone."""

    dom: Wires = eqx.field(static=True, default=())
    cod: Wires = eqx.field(static=True, default=())


def scene(part: Part) -> Node:
    """The nodes of a diagram, a `Para` or a comb."""
    if isinstance(part, Diagram | Para):
        return _Fold(wire_types(part.optic if isinstance(part, Para) else part)).whole(part, "")
    if not isinstance(part, Comb) or not _two_sided(part):
        return _Fold({}).whole(part, "")
    before, after, residuals = part.sides()
    dom, cod = before.cod[: len(before.cod) - residuals], after.dom[: len(after.dom) - residuals]
    return _Fold({}).whole(part(Hole(dom, cod)), "")


def _two_sided(comb: Comb) -> bool:
    """Whether it makes its diagram from `sides`, and not in some way of its own."""
    return type(comb).around is Comb.around


def _fields(part: Part) -> Iterator[tuple[dataclasses.Field[object], object, list[Part]]]:
    """Each field that is not wiring, with its value and the parts in it."""
    for declared in dataclasses.fields(part):
        if declared.name not in ("label", "dom", "cod"):
            value = getattr(part, declared.name)
            leaves = jax.tree.leaves(value, is_leaf=lambda x: isinstance(x, Part))
            yield declared, value, [leaf for leaf in leaves if isinstance(leaf, Part)]


def _settings(part: Part) -> dict[str, Setting]:
    """The fields that hold no part. The first few numbers are shown, but for a switch or a zero left as it was."""
    settings, room = {}, MOST_SETTINGS
    for declared, value, parts in _fields(part):
        if not parts:
            idle = isinstance(value, int | float) and value == declared.default and (value is True or not value)
            number = is_number(value) or (isinstance(value, Schedule) and not isinstance(value, Stride))
            shown = number and not idle and room > 0 and not declared.name.startswith("_")
            settings[declared.name], room = Setting(value, shown), room - shown
    return settings


def _from_above(wires: Sequence[Wire], leaving: Sequence[Wire]) -> None:
    for wire in set(wires) - set(leaving):
        wire.parameter = True


def _has_comb(node: Node) -> bool:
    """A comb lies only on its side, so it is never part of a tower."""
    return node.shape == "comb" or any(map(_has_comb, node.inner))


def _reparametrised(nodes: list[Node]) -> list[Node]:
    """The factors of a sequence, with each reparametrisation made a tower over those that it supplies."""
    later: list[Node] = []
    for node in reversed(nodes):
        if node.shape == "parallel" and node.bypass is not None and not _has_comb(node):
            made = set(node.outputs) - set(node.bypass)
            count = next((i for i, last in enumerate(reversed(later), 1) if made.isdisjoint(last.outputs)), 0)
            if made and count:
                inner = [node, *(later.pop() for _ in range(count))]
                node = Node("sequence", node.inputs, inner[-1].outputs, inner, tower=1, bypass=node.bypass)
        later.append(node)
    return later[::-1]


def _within(part: Part) -> set[int]:
    return {id(part)}.union(*map(_within, [] if isinstance(part, Box) else children(part)))


class _Fold:
    def __init__(self, types: dict[Occurrence, Types]) -> None:
        self.types = types
        self.earlier: Counter[str] = Counter()
        self.shown: set[int] = set()
        """Parts that a comb and its sides share. They are drawn once, and not again wherever they are held."""

    def whole(self, part: Part, scope: str) -> Node:
        """A diagram with wires of its own, in the order in which it takes and gives them."""
        if not isinstance(part, Diagram | Para):
            path = join(scope, part.name)
            return self.describe(Node("box", [], [], context=isinstance(part, Comb)), part, path, f"{path}/")
        diagram, ports = (part.optic, part.ports) if isinstance(part, Para) else (part, 0)
        inputs = [Wire(name) for name in diagram.dom]
        node = self.visit(diagram, scope, inputs)
        _from_above(inputs[:ports], node.outputs)
        return node

    def visit(self, diagram: Diagram, scope: str, inputs: list[Wire]) -> Node:
        path = join(scope, diagram.name)
        match diagram:
            case Sequential():
                return self.sequence(diagram.factors, path, inputs)
            case Parallel():
                shares = share(inputs, [len(factor.dom) for factor in diagram.factors])
                nodes = [self.visit(f, path, wires) for f, wires in zip(diagram.factors, shares, strict=True)]
                outputs = [wire for node in nodes for wire in node.outputs]
                if all(node.shape == "wires" for node in nodes):
                    return Node("wires", inputs, outputs)
                bypass = shares[-1] if isinstance(diagram.factors[-1], Bypass) else None
                return Node("parallel", inputs, outputs, nodes, bypass=bypass)
            case Permutation():
                return Node("wires", inputs, [inputs[i] for i in diagram.order])
            case Group():
                inner = self.visit(diagram.inner, path, inputs)
                return Node("group", inputs, inner.outputs, [inner], key=self.key(f"{path}/"), name=diagram.name)
            case Batch():
                inner, kind = self.visit(diagram.inner, path, inputs), type(diagram).__name__
                key, settings = self.key(f"{path}/{kind}/"), _settings(diagram)
                return Node("batch", inputs, [], [inner], key=key, name=diagram.name or kind, settings=settings)
            case Filled():
                return self.filled(diagram, path, inputs)
            case Box():
                return self.box(diagram, path, inputs)
        raise TypeError(f"expected a diagram, found {type(diagram).__name__}")

    def key(self, path: str) -> Occurrence:
        self.earlier[path] += 1
        return path, self.earlier[path] - 1

    def sequence(self, factors: Sequence[Diagram], scope: str, inputs: list[Wire]) -> Node:
        nodes, outputs = [], inputs
        for factor in factors:
            node = self.visit(factor, scope, outputs)
            outputs = node.outputs
            if node.shape != "wires":
                nodes.append(node)
        nodes = _reparametrised(nodes)
        result = Node("sequence" if nodes else "wires", inputs, outputs, nodes)
        for count, node in enumerate(nodes):
            if count and node.inputs and all(wire.parameter for wire in node.inputs):
                if set(node.inputs).isdisjoint(outputs):
                    result.tower = count
                    _from_above(inputs, outputs)
                break
            if _has_comb(node):
                break
        return result

    def box(self, box: Box, path: str, inputs: list[Wire]) -> Node:
        node = Node("box", inputs, [Wire(name) for name in box.cod], memory=isinstance(box, Stateful))
        self.describe(node, box, path, path)
        for wire, name in zip(inputs, box.dom, strict=False):
            wire.name = name if wire.name == UNNAMED else wire.name
        for lane, types in self.types.get(node.key, {}).items():
            for wire, found in zip(inputs + node.outputs, types, strict=False):
                wire.types.setdefault(lane, found)
        return node

    def filled(self, filled: Filled, scope: str, inputs: list[Wire]) -> Node:
        comb = filled.comb
        path = join(scope, comb.name)
        if isinstance(comb, Nested) and not comb.name:
            return self.visit(comb.outer(comb.inner(filled.inner)), scope, inputs)
        if not isinstance(comb, Comb) or not _two_sided(comb):
            node = self.visit(filled.expand(), scope, inputs)
            if isinstance(comb, Comb) and not node.outputs:
                _from_above(inputs, [])
                for inside in node.walk():
                    inside.context |= inside.key[0].rstrip("/") == path and not inside.memory
            return node
        first, last, residuals = comb.sides()
        ports = len(inputs) - len(first.dom)
        with self.showing(comb):
            before = self.visit(first, path, inputs[ports:])
        given = len(before.outputs) - residuals
        hole = self.visit(filled.inner, scope, inputs[:ports] + before.outputs[:given])
        with self.showing(comb):
            after = self.visit(last, path, hole.outputs + before.outputs[given:])
        _from_above(inputs[:ports], after.outputs)
        node = Node("comb", inputs, after.outputs, [before, hole, after], context=True, residuals=residuals)
        with self.showing(first, last):
            return self.describe(node, comb, path, f"{path}/")

    @contextmanager
    def showing(self, *parts: Part) -> Iterator[None]:
        earlier = self.shown
        self.shown = earlier.union(*map(_within, parts))
        yield
        self.shown = earlier

    def describe(self, node: Node, part: Part, path: str, key: str) -> Node:
        """Fill in the name, the settings and the parts that it holds."""
        node.key, node.kind = self.key(key), type(part).__name__
        node.name, node.settings = part.name or node.kind.lower(), _settings(part)
        for declared, _, parts in _fields(part):
            for held in parts:
                if id(held) not in self.shown:
                    inner = self.whole(held, path if part.scopes else path.rpartition("/")[0])
                    if inner.shape not in ("box", "group"):
                        inner = Node("group", inner.inputs, inner.outputs, [inner], name=declared.name)
                    node.held.append(inner)
        return node
