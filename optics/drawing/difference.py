"""Marking where two scenes differ. Nodes are paired by their paths, as `swap` finds them."""

from collections import defaultdict
from functools import partial
from types import FunctionType
from typing import Any

import equinox as eqx
import jax
import numpy as np

from optics.drawing.scene import Node, Wire

CLOSURES = 3
"""How deep to look into functions that hold functions, which may hold themselves."""


def compare(first: Node, second: Node) -> None:
    """Mark, in both, the parts that are new or of another kind, and the settings and wires that differ."""
    for own, other in (first, second), (second, first):
        twins = {node.key: node for node in other.walk() if node.key[0]}
        for node in own.walk():
            twin = twins.get(node.key) if node.key[0] else node
            if twin is None or (twin.shape, twin.kind) != (node.shape, node.kind):
                node.changed = True
            for name, setting in node.settings.items():
                if twin is not None and twin is not node and name in twin.settings:
                    setting.changed = not _same(setting.value, twin.settings[name].value)
        joins = set(_joins(other).values())
        for wire, ends in _joins(own).items():
            wire.changed = ends not in joins


def differs(node: Node) -> bool:
    """Whether anything in a node is marked, other than the wires around it."""
    around = {*node.inputs, *node.outputs}
    return any(
        inside.changed
        or any(setting.changed for setting in inside.settings.values())
        or any(wire.changed for wire in inside.outputs if wire not in around)
        for inside in node.walk()
    )


def _joins(root: Node) -> dict[Wire, frozenset[Any]]:
    """The two ends of each wire that is drawn."""
    ends: dict[Wire, set[Any]] = defaultdict(set)
    chips = {held for node in root.walk() for held in node.held if held.shape == "box"}
    boxes = [(node.key, node) for node in root.walk() if node.shape == "box" and node not in chips]
    for key, node in [(None, root), *boxes]:
        for side, wires in enumerate((node.inputs, node.outputs)):
            for place, wire in enumerate(wires):
                ends[wire].add((key, side, place))
    return {wire: frozenset(found) for wire, found in ends.items()}


def _same(first: Any, second: Any, closures: int = CLOSURES) -> bool:
    (leaves, structure), (others, other_structure) = jax.tree.flatten(first), jax.tree.flatten(second)
    return structure == other_structure and all(map(partial(_same_leaf, closures), leaves, others))


def _same_leaf(closures: int, first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, FunctionType) and isinstance(second, FunctionType):
        same_code = first.__code__ == second.__code__
        return same_code and (not closures or _same(_captured(first), _captured(second), closures - 1))
    if isinstance(first, partial) and isinstance(second, partial):
        return _same(*((f.func, f.args, f.keywords) for f in (first, second)), closures=closures)
    if eqx.is_array(first) or eqx.is_array(second):
        return np.shape(first) == np.shape(second) and bool(np.all((first == second) | (first != first)))
    return (first == second) is True


def _captured(function: FunctionType) -> Any:
    return function.__defaults__, [cell.cell_contents for cell in function.__closure__ or ()]
