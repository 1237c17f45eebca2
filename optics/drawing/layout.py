"""Where everything goes: a fold from a scene to one block of marks.

Diagrams flow to the right. What only makes parameters for a comb stands above it, and flows down.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from optics.drawing.difference import differs
from optics.drawing.flow import Elastic, Flow, Ports
from optics.drawing.marks import Block, Mark, label, rectangle
from optics.drawing.scene import Node, Wire
from optics.drawing.words import printable, short_value

SHELF = 72
"""Boxes that are held side by side go on to a new row after this many cells."""


def _lines(node: Node) -> list[tuple[str, str, bool]]:
    """The name, the kind where it says more, and the settings: each with its role, and whether it changed."""
    plain = node.kind.lower() in ("", node.name.replace("-", "").lower())
    lines = [("name", node.name, node.changed and plain)] + [("kind", node.kind, node.changed)] * (not plain)
    for name, setting in node.settings.items():
        if setting.shown or setting.changed:
            value = short_value(setting.value, 8 if setting.changed else 4)
            lines.append(("setting", f"{name} = {value}", setting.changed))
    return [(role, "*" * changed + printable(text), changed) for role, text, changed in lines]


def _heading(node: Node) -> Block:
    """Its lines in one row."""
    block = Block()
    for role, text, changed in _lines(node):
        block.add(label(role, text, block.high[0] + 3 if block else 0, 0, 0, changed))
    return block


def _column(blocks: Sequence[Block], gap: int = 0) -> Block:
    """One under another, centred."""
    result, width = Block(), max(block.size(0) for block in blocks)
    for block in filter(None, blocks):
        result.absorb(block.at((width - block.size(0)) // 2, result.high[1] + 1 + gap if result else 0))
    return result


def _row(blocks: Sequence[Block], gap: int) -> Block:
    result = Block()
    for block in blocks:
        result.absorb(block.at(result.high[0] + 1 + gap if result else 0, 0))
    return result


def _loop(block: Block, left: int, top: int, right: int, bottom: int, side: str) -> None:
    """Memory: a wire from one side of a rectangle back into it."""
    x, y = (left + right) // 2, (top + bottom) // 2
    if side in ("top", "bottom"):
        edge, far = (top, top - 1) if side == "top" else (bottom, bottom + 1)
        path, arrow = ((x + 4, edge), (x + 4, far), (x - 3, far), (x - 3, edge)), ((x, far), (x - 1, far))
    else:
        edge, far = (left, left - 3) if side == "left" else (right, right + 3)
        path, arrow = ((edge, y + 1), (far, y + 1), (far, y - 1), (edge, y - 1)), ((far, y), (far, y - 1))
    block.add(Mark("line", "memory", path), Mark("arrow", "memory", arrow))


class Layout:
    """`above` is the set of wires that come from above, and `depth` the number of named levels still to open."""

    def __init__(self, depth: int | None) -> None:
        self.depth = math.inf if depth is None else depth
        labelled: set[Wire] = set()
        self.right, self.down = Flow(False, labelled), Flow(True, labelled)

    def sheet(self, root: Node, caption: str) -> Block:
        block = self.whole(root, self.depth)
        if caption:
            block = _column([Block().add(label("caption", printable(caption), 0, 0, 0)), block], gap=1)
        return block.at(0, 0) if block else block.cover((0, 0))

    def whole(self, node: Node, depth: float) -> Block:
        """A diagram with its loose ends."""
        tops, lateral = ([wire for wire in node.inputs if wire.parameter == top] for top in (True, False))
        link = self.link(node, self.right, set(tops), depth)
        block = self.right.chain([self.right.bare(lateral), link, self.right.bare(node.outputs)])
        return self.under([self.down.bare(tops)], block) if tops else block

    def under(self, tower: list[Block | Elastic], row: Block) -> Block:
        """A row whose wires from above are fed by a tower."""
        block = self.down.chain([*tower, replace(row, ins=row.tops, tops={})])
        return replace(block, ins={}, tops=block.ins)

    def block(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Block:
        return flow.chain([self.link(node, flow, above, depth)])

    def link(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Block | Elastic:
        match node.shape:
            case "wires":
                return flow.bare([wire for wire in node.inputs if wire not in above])
            case "sequence":
                count = node.tower if not flow.down and above.issuperset(node.inputs) else 0
                above = set(node.inner[count].inputs) if count else above
                row = flow.chain([self.link(inner, flow, above, depth) for inner in node.inner[count:]])
                tower = [self.link(inner, self.down, set(), depth) for inner in node.inner[:count]]
                return self.under(tower, row) if tower else row
            case "parallel":
                blocks = [self.block(inner, flow, above, depth) for inner in node.inner]
                closed = not flow.down and not any(block.ins or block.outs for block in blocks)
                return _row(blocks, gap=3) if closed else flow.stack(blocks)
            case "comb":
                return self.comb(node, above, depth)
            case "batch":
                return self.frame(node, flow, above, depth)
            case "group" if depth > 0 or not node.key[0]:
                return self.frame(node, flow, above, depth - bool(node.key[0]))
        return self.box(node, flow, above, depth)

    def box(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Elastic:
        """A box, with what it holds if that is open. A folded group is one too."""
        folded = bool(node.inner or node.held) and depth <= 0
        changed = node.changed or (folded and differs(node))
        memory = node.memory or any(inside.memory for inner in node.inner for inside in inner.walk())
        role = "context" if node.context else "memory" if memory else "holder" if node.held or node.inner else "box"
        content = Block()
        for row, (style, text, marked) in enumerate(_lines(node) + [("setting", "…", False)] * folded):
            content.add(label(style, text, 0, row, changed=marked))
        content = content.cover((0, 0))
        if node.held and not folded:
            content = _column([_heading(node), self.shelves(node, depth - 1)])

        def block(before: Ports, after: Ports) -> Block:
            least = (max(content.size(0) + 4, 11 * memory), max(content.size(1) + 2, 5 * memory))
            result, (right, bottom) = self.plate(node.inputs, node.outputs, flow, above, least, before, after)
            result.add(rectangle(role, 0, 0, right, bottom, changed))
            x, y = (right - content.low[0] - content.high[0]) / 2, (bottom - content.low[1] - content.high[1]) / 2
            result.absorb(content.moved(*((int(x // 1), int(y // 1)) if node.held and not folded else (x, y))))
            if memory:
                sides = ("top", "right") if flow.down else ("left", "bottom")
                _loop(result, 0, 0, right, bottom, sides[bool(result.ins)])
            return result

        return block

    def plate(
        self,
        inputs: list[Wire],
        outputs: list[Wire],
        flow: Flow,
        above: set[Wire],
        least: tuple[int, int],
        before: Ports,
        after: Ports,
    ) -> tuple[Block, tuple[int, int]]:
        """Ports round a rectangle from the origin that is large enough for them, and its far corner."""
        tops = [wire for wire in inputs if wire in above and wire not in outputs]
        ins, outs = ([wire for wire in wires if wire not in above] for wires in (inputs, outputs))
        sides = [(flow, ins, flow.places(ins, before)), (flow, outs, flow.places(outs, after))]
        sides.append((self.down, tops, self.down.places(tops, {})))
        size = list(least)
        for way, wires, places in sides:
            size[way.v] = max(size[way.v], way.span(wires, places) + 2 * way.dv)
        block = Block().cover((0, 0), (size[0] - 1, size[1] - 1))
        ports = []
        for (way, wires, places), u in zip(sides, (0, size[flow.u] - 1, 0), strict=True):
            margin = (size[way.v] - way.span(wires, places)) // 2
            ports.append(way.ports(Block() if wires is tops else block, wires, [margin + v for v in places], u))
        block.ins, block.outs, block.tops = ports
        return block, (size[0] - 1, size[1] - 1)

    def shelves(self, node: Node, depth: float) -> Block:
        """What a node holds: single boxes side by side without their wires, and then the composites."""
        rows: list[list[Block]] = [[]]
        for held in node.held:
            if held.shape == "box":
                chip = self.block(replace(held, inputs=[], outputs=[]), self.right, set(), depth)
                if sum(block.size(0) + 2 for block in [*rows[-1], chip]) > SHELF:
                    rows.append([])
                rows[-1].append(chip)
        composites = [replace(self.whole(held, depth), tops={}) for held in node.held if held.shape != "box"]
        return _column([*(_row(row, gap=2) for row in rows), *composites])

    def frame(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Block:
        """A border with a heading, which the wires from above pass on its right."""
        heading, block = _heading(node), self.block(node.inner[0], flow, above, depth)
        block = block if block else block.cover((0, 0))
        falling = (block.ins if flow.down else block.tops).values()
        left = min([block.low[0], *(x - heading.size(0) - 1 for x, _ in falling)])
        block.absorb(heading.at(left, block.low[1] - 1)).pad(2, 1)
        return block.add(rectangle(node.shape, *block.low, *block.high, node.changed))

    def comb(self, node: Node, above: set[Wire], depth: float) -> Block:
        """A U, with the hole between its teeth. Open, it shows the two sides and the residual wires between them."""
        flow, opened = self.right, depth > 0
        before, hole, after = node.inner
        given, taken = len(before.outputs) - node.residuals, len(after.inputs) - node.residuals
        residual = [wire for wire in before.outputs[given:] if wire not in above] if opened else []
        filling = self.block(hole, flow, above, depth)
        filling.cover((filling.low[0], filling.high[1] + 1) if filling else (0, 0))
        middle = flow.stack([filling, flow.chain([flow.bare(residual)])])

        def tooth(side: Node, inputs: list[Wire], outputs: list[Wire], *neighbours: Ports) -> Block:
            if not opened:
                return self.plate(inputs, outputs, flow, above, (5, 3), *neighbours)[0].pad(0, 1)
            link = self.link(side, flow, above, depth - 1)
            block = link if isinstance(link, Block) else link(*neighbours)
            return (block if block else block.cover((0, 0))).pad(2, 1)

        first = tooth(before, before.inputs, before.outputs[:given], {}, middle.ins)
        ports = [wire for wire in hole.inputs[: len(hole.inputs) - given] if wire not in above]
        block = flow.stack([flow.chain([flow.bare(ports)]), first])
        left_top, left_inner = block.high[1] - first.size(1) + 1, block.high[0]
        middle = flow.join(block, middle, residual[:1] or before.outputs[:given][-1:])
        last = tooth(after, after.inputs[:taken], after.outputs, middle.outs, {})
        last = flow.join(block, last, residual[:1])

        floor = middle.outs[residual[0]][1] - flow.reach(residual[0])[0] - 1 if residual else block.high[1] + opened
        base = _column([_heading(node), self.shelves(node, depth - 1) if opened else Block()])
        base = base.at((block.low[0] + block.high[0] - base.size(0)) // 2 + 1, max(block.high[1], floor + 1))
        left, right = min(block.low[0], base.low[0] - 2), max(block.high[0], base.high[0] + 2)
        right_top, bottom = last.low[1], base.high[1] + 1
        if not ports:
            left_top = right_top = min(left_top, right_top)
        teeth = [(left, left_top), (left_inner, left_top), (left_inner, floor), (last.low[0], floor)]
        outline = (*teeth, (last.low[0], right_top), (right, right_top), (right, bottom), (left, bottom))
        hidden = not opened and any(map(differs, (before, after, *node.held)))
        block.absorb(base).add(Mark("outline", "comb", outline, changed=node.changed or hidden))
        if not opened and any(inside.memory for side in (before, after) for inside in side.walk()):
            _loop(block, left, left_top, right, bottom, "bottom" if block.ins else "left")
        return block
