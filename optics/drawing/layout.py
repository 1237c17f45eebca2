"""Where everything goes: a fold from a scene to one block of marks.

Diagrams flow to the right. What only makes parameters for a comb stands above it, and flows down.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len

from optics.drawing.difference import differs
from optics.drawing.flow import Elastic, Flow, Ports
from optics.drawing.labels import short_value
from optics.drawing.marks import Block, Mark, label, rectangle
from optics.drawing.scene import Hole, Node, Wire
from optics.wording import printable

SHELF = 72
"""A heading, or boxes that are held side by side, go on to a new row after this many cells."""


def _lines(node: Node) -> list[tuple[str, str, bool]]:
    """The name, the kind where it says more, and the settings: each with its role, and whether it changed."""
    telling = node.kind and (node.changed or node.kind.lower() != node.name.replace("-", "").lower())
    lines = [("name", node.name, node.changed and not telling)] + [("kind", node.kind, node.changed)] * bool(telling)
    for name, setting in node.settings.items():
        if setting.shown or setting.changed:
            value = short_value(setting.value, 7 if setting.changed else 4)
            lines.append(("setting", f"{name} = {value}", setting.changed))
    return [(role, "*" * changed + printable(text), changed) for role, text, changed in lines]


def _heading(node: Node) -> Block:
    """Its lines side by side."""
    return _wrapped([Block().add(label(role, text, 0, 0, 0, changed)) for role, text, changed in _lines(node)])


def _wrapped(blocks: Sequence[Block]) -> Block:
    rows: list[list[Block]] = [[]]
    for block in blocks:
        if sum(each.size(0) + 2 for each in [*rows[-1], block]) > SHELF:
            rows.append([])
        rows[-1].append(block)
    return _column([_row(row, gap=2) for row in rows])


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


def _top(tooth: Block) -> int:
    """The row just over its marks and its ports."""
    points = [*(at for mark in tooth.marks for at in mark.points), *tooth.ins.values(), *tooth.outs.values()]
    return min((math.floor(y) for _, y in points), default=tooth.low[1] + 1) - 1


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
    """`above` has the wires that do not come along the flow, and `depth` is the number of named levels to open."""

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
        """A row whose wires from above are fed by a tower. Seen from the tower, its tops and its ins trade places."""
        block = self.down.chain([*tower, replace(row, ins=row.tops, tops=row.ins)])
        return replace(block, ins=block.tops, tops=block.ins)

    def block(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Block:
        return flow.chain([self.link(node, flow, above, depth)])

    def link(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Block | Elastic:
        match node.shape:
            case "wires":
                return flow.bare([wire for wire in node.inputs if wire not in above])
            case "sequence":
                lateral = set(node.bypass or ()) - above
                count = node.tower if not flow.down and above.issuperset(set(node.inputs) - lateral) else 0
                above = set(node.inner[count].inputs) - lateral if count else above
                row = flow.chain([self.link(inner, flow, above, depth) for inner in node.inner[count:]])
                tower = [self.link(inner, self.down, lateral, depth) for inner in node.inner[:count]]
                return self.under(tower, row) if tower else row
            case "parallel":
                seen = [inner for inner in node.inner if inner.shape != "wires" or not above.issuperset(inner.inputs)]
                if len(seen) == 1:
                    return self.link(seen[0], flow, above, depth)
                blocks = [self.block(inner, flow, above, depth) for inner in seen]
                closed = not flow.down and not any(block.ins or block.outs for block in blocks)
                return _row(blocks, gap=3) if closed else flow.stack(blocks)
            case "comb":
                return self.comb(node, above, depth)
            case "batch":
                return self.frame(node, flow, self.block(node.inner[0], flow, above, depth))
            case "group" if depth > 0:
                return self.frame(node, flow, self.block(node.inner[0], flow, above, depth - 1))
        return self.box(node, flow, above, depth)

    def box(self, node: Node, flow: Flow, above: set[Wire], depth: float) -> Elastic:
        """A box, with what it holds if that is open. A folded group is one too."""
        folded = bool(node.inner or node.held) and depth <= 0
        changed = node.changed or (folded and differs(node))
        memory = node.memory or any(inside.memory for inner in node.inner for inside in inner.walk())
        role = "context" if node.context else "memory" if memory else "holder" if node.held or node.inner else "box"
        role = "group" if node.kind == Hole.__name__ else role
        lines, content = _lines(node) + [("setting", "…", False)] * folded, Block()
        middle = (max(cell_len(text) for _, text, _ in lines) - 1) / 2
        for row, (style, text, marked) in enumerate(lines):
            content.add(label(style, text, middle, row, changed=marked))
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
        for way, _, places in sides:
            size[way.v] = max(size[way.v], way.span(places) + 2 * way.dv)
        block = Block().cover((0, 0), (size[0] - 1, size[1] - 1))
        ports = []
        for (way, wires, places), u in zip(sides, (0, size[flow.u] - 1, 0), strict=True):
            margin = (size[way.v] - way.span(places)) // 2
            ports.append(way.ports(Block() if wires is tops else block, wires, [margin + v for v in places], u))
        block.ins, block.outs, block.tops = ports
        return block, (size[0] - 1, size[1] - 1)

    def shelves(self, node: Node, depth: float) -> Block:
        """What a node holds: single boxes side by side without their wires, and then the composites."""
        rows = [_wrapped([self.whole(held, depth) for held in node.held if held.shape == "box"])]
        for held in node.held:
            named = bool(held.key[0])
            if held.shape == "group" and (depth > 0 or not named):
                rows.append(self.frame(held, self.right, self.whole(held.inner[0], depth - named), margin=1))
            elif held.shape == "group":
                rows.append(self.whole(held, depth))
        return replace(_column(rows), tops={})

    def frame(self, node: Node, flow: Flow, block: Block, margin: int = 2) -> Block:
        """A border with a heading, which the wires from above pass on its right."""
        heading = _heading(node)
        block = block if block else block.cover((0, 0))
        falling = (block.ins if flow.down else block.tops).values()
        left = min([block.low[0] + 2 - margin, *(x - heading.size(0) - 1 for x, _ in falling)])
        block.absorb(heading.at(left, block.low[1] - 1)).pad(margin, 1)
        return block.add(rectangle(node.shape, *block.low, *block.high, node.changed))

    def comb(self, node: Node, above: set[Wire], depth: float) -> Block:
        """A U, with the hole between its teeth. Open, it shows the two sides and the residual wires between them."""
        flow, opened = self.right, depth > 0
        before, hole, after = node.inner
        given, taken = len(before.outputs) - node.residuals, len(after.inputs) - node.residuals
        residual = [wire for wire in before.outputs[given:] if wire not in above] if opened else []
        filling = flow.in_order(self.block(hole, flow, above, depth), hole.inputs, hole.outputs)
        filling.cover((filling.low[0], filling.high[1] + 1) if filling else (0, 0))
        middle = flow.stack([filling, flow.chain([flow.bare(residual)])])

        def tooth(side: Node, inputs: list[Wire], outputs: list[Wire], *neighbours: Ports) -> Block:
            if not opened:
                return self.plate(inputs, outputs, flow, above, (5, 3), *neighbours)[0].pad(0, 1)
            link = self.link(side, flow, above, depth - 1)
            block = flow.in_order(link if isinstance(link, Block) else link(*neighbours), side.inputs, side.outputs)
            return (block if block else block.cover((0, 0))).pad(2, 1)

        first = tooth(before, before.inputs, before.outputs[:given], {}, middle.ins)
        ports = [wire for wire in hole.inputs[: len(hole.inputs) - given] if wire not in above]
        block = flow.stack([flow.chain([flow.bare(ports)]), first])
        left_top, left_inner = block.high[1] - first.high[1] + _top(first), block.high[0]
        middle = flow.join(block, middle, residual[:1] or before.outputs[:given][-1:])
        last = tooth(after, after.inputs[:taken], after.outputs, middle.outs, {})
        last = flow.join(block, last, residual[:1])

        floor = middle.outs[residual[0]][1] - flow.reach(residual[0])[0] - 1 if residual else block.high[1] + opened
        base = _column([_heading(node), self.shelves(node, depth - 1) if opened else Block()])
        base = base.at((block.low[0] + block.high[0] - base.size(0)) // 2 + 1, max(block.high[1] + opened, floor + 1))
        left, right = min(block.low[0], base.low[0] - 2), max(block.high[0], base.high[0] + 2)
        right_top, bottom = _top(last), base.high[1] + 1
        if not ports:
            left_top = right_top = min(left_top, right_top)
        teeth = [(left, left_top), (left_inner, left_top), (left_inner, floor), (last.low[0], floor)]
        outline = (*teeth, (last.low[0], right_top), (right, right_top), (right, bottom), (left, bottom))
        hidden = not opened and any(map(differs, (before, after, *node.held)))
        block.absorb(base).add(Mark("outline", "comb", outline, changed=node.changed or hidden))
        if not opened and any(inside.memory for side in (before, after) for inside in side.walk()):
            _loop(block, left, left_top, right, bottom, "bottom" if block.ins else "left")
        return block
