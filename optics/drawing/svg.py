"""Blocks as SVG. It has no ids and no style sheet, and brings its own paper, so it looks the same on any page."""

import math
from collections.abc import Sequence
from html import escape

from optics.drawing.marks import Block, Mark, Point
from optics.wording import printable

CELL = 7.3, 15.0
"""The pixels of one cell. A monospaced letter is 0.6 of the font's size wide."""
FONT = "ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono',monospace"
MARGIN = 3, 1
PAPER, INK, CHANGE = "#fcfcfa", "#1f2933", "#c2185b"
COLOURS = {"forward": "#1f5fae", "backward": "#b4500a", "memory": "#7d6008", "kind": "#5b3fa8", "setting": "#52606d"}
OUTLINES = {
    "box": ("#ffffff", "#3e4c59"),
    "memory": ("#fff6d9", "#9a7a16"),
    "holder": ("#edf2fb", "#6b86b3"),
    "context": ("#e6f4ea", "#4f9468"),
    "comb": ("#e6f4ea", "#4f9468"),
    "group": ("none", "#8693a1"),
    "batch": ("none", "#52606d"),
}
DASHES = {"group": ' stroke-dasharray="2 3"', "batch": ' stroke-dasharray="7 4"'}
FACES = {"name": ' font-weight="bold"', "caption": ' font-weight="bold"', "wire": ' font-style="italic"'}


def paint(sheets: Sequence[Block], description: str) -> str:
    """The sheets side by side."""
    elements: list[str] = []
    x = MARGIN[0]
    for sheet in sheets:
        marks = sheet.moved(x, MARGIN[1]).marks
        outlines = [mark for mark in marks if mark.shape == "outline"]
        elements += map(_outline, sorted(outlines, key=lambda mark: min(mark.points)))  # The outer ones first.
        for shape, element in ("line", _line), ("arrow", _arrow), ("text", _text):
            elements += [element(mark) for mark in marks if mark.shape == shape]
        x += sheet.size(0) + 2 * MARGIN[0]
    width = math.ceil((x - MARGIN[0]) * CELL[0])
    height = math.ceil((max(sheet.size(1) for sheet in sheets) + 2 * MARGIN[1]) * CELL[1])
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
            f' role="img" aria-label="{escape(printable(description))}" font-family="{FONT}" font-size="12"'
            ' text-anchor="middle" direction="ltr" stroke-linecap="round" style="max-width:100%;height:auto">',
            f'<rect width="{width}" height="{height}" rx="10" fill="{PAPER}"/>',
            *elements,
            "</svg>",
        ]
    )


def _pixels(point: Point) -> complex:
    return complex((point[0] + 0.5) * CELL[0], (point[1] + 0.5) * CELL[1])


def _at(point: complex) -> str:
    return f"{point.real:.1f} {point.imag:.1f}"


def _corners(points: Sequence[Point], radius: float) -> str:
    """The path round each point but the first and the last."""
    path, pixels = "", [_pixels(point) for point in points]
    for before, corner, after in zip(pixels, pixels[1:], pixels[2:], strict=False):
        if corner not in (before, after):
            size = min(radius, abs(before - corner) / 2, abs(after - corner) / 2)
            start, end = (corner + size * (to - corner) / abs(to - corner) for to in (before, after))
            path += f"L{_at(start)}Q{_at(corner)} {_at(end)}"
    return path


def _outline(mark: Mark) -> str:
    fill, stroke = OUTLINES[mark.role]
    path = _corners([mark.points[-1], *mark.points, mark.points[0]], 10 if mark.role == "comb" else 6)
    stroke, width = (CHANGE, 2.5) if mark.changed else (stroke, 1.2)
    return f'<path d="M{path[1:]}Z" fill="{fill}" stroke="{stroke}" stroke-width="{width}"{DASHES.get(mark.role, "")}/>'


def _line(mark: Mark) -> str:
    path = f"M{_at(_pixels(mark.points[0]))}{_corners(mark.points, 9)}L{_at(_pixels(mark.points[-1]))}"
    return f'<path d="{path}" fill="none" stroke="{COLOURS[mark.role]}" stroke-width="1.5"/>'


def _arrow(mark: Mark) -> str:
    at, ahead = map(_pixels, mark.points)
    corners = (at + offset * (ahead - at) / abs(ahead - at) for offset in (5, -4 + 4j, -2, -4 - 4j))
    return f'<path d="M{"L".join(map(_at, corners))}Z" fill="{COLOURS[mark.role]}"/>'


def _text(mark: Mark) -> str:
    at = sum(map(_pixels, mark.points)) / 2
    colour = CHANGE if mark.changed else COLOURS.get(mark.role, INK)
    face = FACES["name"] if mark.changed else FACES.get(mark.role, "")
    return f'<text x="{at.real:.1f}" y="{at.imag + 4:.1f}" fill="{colour}"{face}>{escape(mark.text)}</text>'
