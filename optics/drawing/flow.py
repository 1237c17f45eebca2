"""Joining blocks along a direction: the two lanes of each wire, their labels, and their way round each other."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from optics.drawing.labels import NOTHING
from optics.drawing.marks import Block, Mark, Point, label
from optics.drawing.scene import Wire
from optics.wording import printable

Ports = dict[Wire, Point]
Elastic = Callable[[Ports, Ports], Block]
"""A block that stretches to meet the wires before it and after it."""


class Lane(NamedTuple):
    role: str
    source: Point
    start: int
    end: int
    wire: Wire


def _labels(wire: Wire) -> tuple[list[tuple[str, str]], str]:
    """The lines of text beside the forward lane, and the one beside the backward lane."""
    forward, backward = (printable(wire.types.get(lane, "")) for lane in ("forward", "backward"))
    lines = [("wire", "*" * wire.changed + printable(wire.name)), ("forward", forward)]
    return [line for line in lines if line[1]], "" if backward == NOTHING else backward


class Flow:
    """Rightward, with the forward lane above the backward one, or downward with it on the left.

    u runs along the flow, and v across it. A wire's place is that of its forward lane.
    """

    def __init__(self, down: bool, labelled: set[Wire]) -> None:
        self.down, self.labelled = down, labelled
        self.u, self.v = (1, 0) if down else (0, 1)
        self.du, self.dv = (1, 2) if down else (2, 1)  # A cell is about twice as high as it is wide.

    def point(self, u: float, v: float) -> Point:
        return (v, u) if self.down else (u, v)

    def lanes(self, wire: Wire) -> list[tuple[str, int]]:
        """A lane that carries nothing back is the unit, which is not drawn."""
        return [("forward", 0), ("backward", self.dv)][: 1 if wire.types.get("backward") == NOTHING else 2]

    def reach(self, wire: Wire) -> tuple[int, int]:
        """How far its lanes and labels extend to either side."""
        lines, back = _labels(wire)
        last = self.lanes(wire)[-1][1]
        if not self.down:
            return len(lines), last + bool(back)
        return 1 + max((cell_len(text) for _, text in lines), default=0), last + bool(back) + cell_len(back)

    def places(self, wires: Sequence[Wire], neighbour: Ports) -> list[int]:
        """Places from 0 with room for the labels: those of the neighbour, if they will do."""
        gaps = [self.reach(a)[1] + 1 + self.dv + self.reach(b)[0] for a, b in itertools.pairwise(wires)]
        if all(wire in neighbour for wire in wires):
            theirs = [neighbour[b][self.v] - neighbour[a][self.v] for a, b in itertools.pairwise(wires)]
            gaps = theirs if all(given >= needed for given, needed in zip(theirs, gaps, strict=True)) else gaps
        return list(itertools.accumulate(gaps, initial=0))[: len(wires)]

    def span(self, places: Sequence[int]) -> int:
        return places[-1] + self.dv + 1 if places else 0

    def ports(self, block: Block, wires: Sequence[Wire], places: Iterable[int], u: int) -> Ports:
        """Ports on one side of a block, which grows to leave room for their labels."""
        ports = {wire: self.point(u, v) for wire, v in zip(wires, places, strict=True)}
        for wire, at in ports.items():
            before, after = self.reach(wire)
            block.cover(self.point(u, at[self.v] - before), self.point(u, at[self.v] + after))
        return ports

    def bare(self, wires: Sequence[Wire]) -> Elastic:
        """Wires that only pass through."""

        def block(before: Ports, after: Ports) -> Block:
            result = Block()
            result.ins = result.outs = self.ports(result, wires, self.places(wires, before or after), 0)
            return result

        return block

    def stack(self, blocks: Iterable[Block]) -> Block:
        """Side by side. A block with wires from above stands clear of those that lie over it."""
        result, blocks = Block(), [block for block in blocks if block]
        length = max((block.size(self.u) for block in blocks), default=0)
        stepped = any(block.tops for block in blocks)
        for block in blocks:
            u = 0 if stepped else (length - block.size(self.u)) // 2
            if block.tops and result:
                u = result.high[self.u] + 2
            placed = block.at(*self.point(u, result.high[self.v] + 1 + self.dv if result else 0))
            result.absorb(placed)
            result.ins.update(placed.ins)
            result.outs.update(placed.outs)
        return result

    def chain(self, links: Sequence[Block | Elastic]) -> Block:
        """One after another."""
        result = Block()
        for link, following in itertools.zip_longest(links, links[1:]):
            if not isinstance(link, Block):
                link = link(result.outs, following.ins if isinstance(following, Block) else {})
            if not result:
                result = link
            elif link:
                self.join(result, link)
        return result

    def in_order(self, block: Block, inputs: Sequence[Wire], outputs: Sequence[Wire]) -> Block:
        """The block with its ports in these orders, so that any crossing lies within it."""

        def end(ports: Ports, wires: Sequence[Wire]) -> list[Elastic]:
            wanted = [wire for wire in wires if wire in ports]
            return [] if wanted == sorted(ports, key=lambda wire: ports[wire][self.v]) else [self.bare(wanted)]

        return self.chain([*end(block.ins, inputs), block, *end(block.outs, outputs)])

    def join(self, first: Block, second: Block, straight: Sequence[Wire] = ()) -> Block:
        """Extend `first` with `second`, and give the latter as placed. Most wires run straight, or those given."""
        lanes = [
            Lane(role, at, at[self.v] + offset, second.ins[wire][self.v] + offset, wire)
            for wire, at in first.outs.items()
            for role, offset in self.lanes(wire)
        ]
        shift, turning = self._shift(first, second, lanes, straight)
        u = self._label(first)
        ends = [lane.end for lane in sorted(lanes, key=lambda lane: lane.start)]
        parallel = ends == sorted(ends)
        # Where no lanes cross, those that turn one way cannot meet those that turn the other.
        ways = itertools.groupby(turning, key=lambda lane: parallel and lane.end + shift < lane.start)
        turns = {lane: u + self.du * count for _, way in ways for count, lane in enumerate(way)}
        u = max(turns.values(), default=u - self.du) + self.du
        second = second.moved(*self.point(u - second.low[self.u], shift))
        for lane in lanes:
            end = lane.end + shift
            corners = [(turns[lane], lane.start), (turns[lane], end)] if lane in turns else []
            path = [(lane.source[self.u], lane.start), *corners, (second.ins[lane.wire][self.u], end)]
            first.add(Mark("line", lane.role, tuple(self.point(*at) for at in path)))
        first.absorb(second).outs = second.outs
        return second

    def _shift(
        self, first: Block, second: Block, lanes: list[Lane], straight: Sequence[Wire]
    ) -> tuple[int, list[Lane]]:
        """How far across to move `second` so that no lane runs along another, and the order in which lanes turn.

        Of the lanes that turn the same way, the one in front turns first. Two then cross only if they change places.
        """
        level = (first.low[self.v] + first.high[self.v] - second.low[self.v] - second.high[self.v]) // 2
        votes = Counter(lane.start - lane.end for lane in lanes if lane.wire in straight or not straight)
        liked = sorted(votes, key=lambda shift: (-votes[shift], abs(shift - level)))
        if self.down and len(votes) > 1:  # A tower that cannot stand straight stands in the middle.
            liked = [shift for shift in liked if abs(shift - level) <= 2 * self.dv]
        for shift in itertools.chain(liked, itertools.count(level)):
            turning = sorted((lane for lane in lanes if lane.end + shift < lane.start), key=lambda lane: lane.start)
            turning += sorted((lane for lane in lanes if lane.end + shift > lane.start), key=lambda lane: -lane.start)
            taken = {lane.start for lane in lanes}
            for lane in turning:
                taken.remove(lane.start)
                if lane.end + shift in taken:
                    break
            else:
                return shift, turning
        raise AssertionError("far enough across, every place is free")

    def _label(self, block: Block) -> int:
        """Label the wires that leave a block, each only once, and give the first free u beyond them."""
        start = block.high[self.u] + 1
        fresh = {wire: _labels(wire) for wire in block.outs if wire not in self.labelled}
        self.labelled.update(fresh)
        if not fresh:
            return start + self.du - 1
        start -= block.size(self.u) == 1  # Loose ends need no room of their own.
        texts = [text for lines, back in fresh.values() for text in (back, *(text for _, text in lines))]
        length = 3 if self.down else max(3, *map(cell_len, texts)) + 2
        middle = start + (length - 1) / 2
        for wire, (lines, back) in fresh.items():
            v = block.outs[wire][self.v]
            for row, (role, text) in enumerate(lines):
                marked = wire.changed and role == "wire"
                if self.down:
                    block.add(label(role, text, v - 2, middle + row - (len(lines) - 1) / 2, 1, marked))
                else:
                    block.add(label(role, text, middle, v - len(lines) + row, 0.5, marked))
            if back:
                block.add(label("backward", back, *((v + 4, middle, 0) if self.down else (middle, v + 2, 0.5))))
            for (role, offset), heading in zip(self.lanes(wire), (1, -1), strict=False):
                u = start + length // 2
                block.add(Mark("arrow", role, (self.point(u, v + offset), self.point(u + heading, v + offset))))
        return start + length
