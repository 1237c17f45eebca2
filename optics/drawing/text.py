"""A block as lines for a terminal."""

import itertools
import math
from collections import defaultdict

from rich.cells import cell_len

from optics.drawing.marks import Block, Point

LEFT, RIGHT, UP, DOWN = 1, 2, 4, 8
"""The arms of a cell, whose sum is its place in each alphabet."""
ROUND, SQUARE, DOTTED, DOUBLE = " ───│╯╰┴│╮╭┬│┤├┼", " ───│┘└┴│┐┌┬│┤├┼", " ┄┄┄┆┘└┴┆┐┌┬┆┤├┼", " ═══║╝╚╧║╗╔╤║╢╟╬"
ARROWS = {(1, 0): "▶", (-1, 0): "◀", (0, 1): "▼", (0, -1): "▲"}


def _arms(path: tuple[Point, ...], cells: dict[Point, int]) -> dict[Point, int]:
    for start, end in itertools.pairwise(path):
        (x, y), (last_x, last_y) = sorted((start, end))
        for step in range(x, last_x):
            cells[step, y] |= RIGHT
            cells[step + 1, y] |= LEFT
        for step in range(y, last_y):
            cells[x, step] |= DOWN
            cells[x, step + 1] |= UP
    return cells


def paint(block: Block) -> str:
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    wires: dict[Point, int] = defaultdict(int)
    for mark in block.marks:
        if mark.shape == "line":
            _arms(mark.points, wires)
    for (x, y), arms in wires.items():
        rows[y][x] = ROUND[arms]
    for mark in block.marks:
        if mark.shape == "outline":
            alphabet = DOUBLE if mark.changed else DOTTED if mark.role in ("group", "batch") else SQUARE
            for (x, y), arms in _arms(mark.points + mark.points[:1], defaultdict(int)).items():
                if (wire := wires.get((x, y), 0)).bit_count() < 2:  # A wire that goes on lies over the border.
                    rows[y][x] = alphabet[arms | wire]
    for mark in block.marks:
        x, y = map(math.floor, mark.points[0])
        if mark.shape == "arrow":
            rows[y][x] = ARROWS[mark.points[1][0] - x, mark.points[1][1] - y]
        elif mark.shape == "text" and (width := cell_len(mark.text)):
            rows[y].update(dict.fromkeys(range(x, x + width), ""))
            rows[y][x] = mark.text
    lines = ("".join(rows[y].get(x, " ") for x in range(max(rows[y], default=-1) + 1)) for y in range(block.size(1)))
    return "\n".join(lines).strip("\n")
