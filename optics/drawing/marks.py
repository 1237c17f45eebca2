"""Marks on a grid of character cells, with x to the right and y down."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rich.cells import cell_len

from optics.drawing.scene import Wire

Point = tuple[Any, Any]
"""A cell. Only text may lie between two cells, to be centred."""


class Mark(NamedTuple):
    """A closed outline, a line, an arrowhead at one point facing the next, or text from its first cell to its last."""

    shape: Literal["outline", "line", "arrow", "text"]
    role: str
    points: tuple[Point, ...]
    text: str = ""
    changed: bool = False


def label(role: str, text: str, x: float, y: float, align: float = 0.5, changed: bool = False) -> Mark:
    """Text that starts at x if `align` is 0, and ends there if it is 1."""
    span = max(cell_len(text) - 1, 0)
    return Mark("text", role, ((x - align * span, y), (x + (1 - align) * span, y)), text, changed)


def rectangle(role: str, left: int, top: int, right: int, bottom: int, changed: bool = False) -> Mark:
    return Mark("outline", role, ((left, top), (right, top), (right, bottom), (left, bottom)), changed=changed)


@dataclass
class Block:
    """Marks, the rectangle that they keep for themselves, and where wires join them.

    The way is clear from each of `ins` and `outs` straight out of the rectangle along the flow, and
    from each of `tops` straight up.
    """

    marks: list[Mark] = field(default_factory=list)
    low: Point = (math.inf, math.inf)
    high: Point = (-math.inf, -math.inf)
    ins: dict[Wire, Point] = field(default_factory=dict)
    outs: dict[Wire, Point] = field(default_factory=dict)
    tops: dict[Wire, Point] = field(default_factory=dict)

    def size(self, axis: int) -> int:
        return self.high[axis] - self.low[axis] + 1 if self else 0

    def __bool__(self) -> bool:
        return self.low[0] <= self.high[0]

    def cover(self, *points: Point) -> Block:
        for x, y in points:
            self.low = min(self.low[0], math.floor(x)), min(self.low[1], math.floor(y))
            self.high = max(self.high[0], math.ceil(x)), max(self.high[1], math.ceil(y))
        return self

    def pad(self, x: int, y: int) -> Block:
        return self.cover((self.low[0] - x, self.low[1] - y), (self.high[0] + x, self.high[1] + y)) if self else self

    def add(self, *marks: Mark) -> Block:
        for mark in marks:
            self.marks.append(mark)
            self.cover(*mark.points[: 1 if mark.shape == "arrow" else None])
        return self

    def absorb(self, other: Block) -> Block:
        """Take in the marks and the tops of another block, where it lies."""
        self.marks += other.marks
        self.tops.update(other.tops)
        return self.cover(other.low, other.high) if other else self

    def moved(self, dx: int, dy: int) -> Block:
        def move(point: Point) -> Point:
            return point[0] + dx, point[1] + dy

        marks = [mark._replace(points=tuple(map(move, mark.points))) for mark in self.marks]
        ports = ({wire: move(at) for wire, at in side.items()} for side in (self.ins, self.outs, self.tops))
        return Block(marks, move(self.low), move(self.high), *ports)

    def at(self, x: int, y: int) -> Block:
        """With its top left corner there."""
        return self.moved(x - self.low[0], y - self.low[1]) if self else self
