"""Marking where two scenes differ. Nodes are paired by their paths, as `swap` finds them."""

from collections import defaultdict

from optics.drawing.scene import Node, Wire
from optics.interpreter.fingerprint import fingerprint


def compare(first: Node, second: Node) -> None:
    """Mark, in both, the parts that are new or of another kind, and the settings and wires that differ."""
    for own, other in (first, second), (second, first):
        twins = {node.key: node for node in other.walk() if node.key[0]}
        for node in own.walk():
            if not node.key[0]:
                continue
            twin = twins.get(node.key)
            node.changed = twin is None or (twin.shape, twin.kind) != (node.shape, node.kind)
            for name, setting in node.settings.items():
                if twin and name in twin.settings and (setting.shown or not node.changed):
                    theirs = twin.settings[name].value
                    setting.changed = setting.value is not theirs and fingerprint(setting.value) != fingerprint(theirs)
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


def _joins(root: Node) -> dict[Wire, frozenset[object]]:
    """The two ends of each wire that is drawn."""
    ends: dict[Wire, set[object]] = defaultdict(set)
    chips = {held for node in root.walk() for held in node.held if held.shape == "box"}
    boxes = [(node.key, node) for node in root.walk() if node.shape == "box" and node not in chips]
    for key, node in [(None, root), *boxes]:
        for side, wires in enumerate((node.inputs, node.outputs)):
            for place, wire in enumerate(wires):
                ends[wire].add((key, side, place))
    return {wire: frozenset(found) for wire, found in ends.items()}
