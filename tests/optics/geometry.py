"""What can be measured on a drawing's marks, with no knowledge of how they were laid out."""

import itertools
import math
from collections import Counter


def cells(points):
    """Every cell along a path of horizontal and vertical strokes, in order."""
    found = [points[0]]
    for (x, y), (to_x, to_y) in itertools.pairwise(points):
        assert x == to_x or y == to_y
        dx, dy = (to_x > x) - (to_x < x), (to_y > y) - (to_y < y)
        found += [(x + dx * i, y + dy * i) for i in range(1, abs(to_x - x) + abs(to_y - y) + 1)]
    return found


def marks(sheet, shape):
    return [mark for mark in sheet.marks if mark.shape == shape]


def _strokes(paths):
    return Counter(frozenset(pair) for path in paths for pair in itertools.pairwise(path))


def overlaps(sheet):
    """In words, each place where two marks touch that should not, or where one leaves the sheet."""
    lines = [cells(mark.points) for mark in marks(sheet, "line")]
    outlines = {mark: cells(mark.points + mark.points[:1]) for mark in marks(sheet, "outline")}
    wired, bordered = set(itertools.chain(*lines)), Counter(cell for path in outlines.values() for cell in path[1:])
    found = [f"borders meet at {cell}" for cell, count in bordered.items() if count > 1]
    found += [f"a double stroke at {set(at)}" for at, n in _strokes(lines + list(outlines.values())).items() if n > 1]
    found += [f"an arrow off its wire at {m.points[0]}" for m in marks(sheet, "arrow") if m.points[0] not in wired]
    for mark in outlines:
        if mark.role == "box":
            (left, top), _, (right, bottom), _ = mark.points
            inside = itertools.product(range(left + 1, right), range(top + 1, bottom))
            found += [f"a wire or a border inside a box at {at}" for at in inside if at in wired or at in bordered]
    written = set()
    for mark in marks(sheet, "text"):
        (left, y), (right, _) = mark.points
        span = {(x, math.floor(y)) for x in range(math.floor(left), math.floor(right) + 1)}
        loosely = set(itertools.product(range(math.floor(left), math.ceil(right) + 1), {math.floor(y), math.ceil(y)}))
        if span & written or any(at in wired or at in bordered for at in loosely):
            found.append(f"{mark.text!r} is written over something at {left, y}")
        written |= span
    width, height = sheet.size(0), sheet.size(1)
    return found + [
        f"{x, y} is off the sheet" for x, y in (*wired, *bordered, *written) if not (0 <= x < width and 0 <= y < height)
    ]


def _neighbours(sheet, roles):
    around = {}
    for stroke in _strokes(cells(mark.points) for mark in marks(sheet, "line") if mark.role in roles):
        for cell in stroke:
            around.setdefault(cell, set()).update(stroke - {cell})
    return around


def crossings(sheet):
    """How many times two wires cross, which their forward lanes do once each time."""
    every = _neighbours(sheet, ("forward", "backward", "memory")).values()
    assert all(len(around) != 3 for around in every), "a wire branches"
    count = sum(len(around) == 4 for around in _neighbours(sheet, ("forward",)).values())
    assert count <= sum(len(around) == 4 for around in every) <= 4 * count, "a backward lane crosses on its own"
    return count


def connections(sheet, role):
    """The pairs of names of the boxes at the two ends of each lane, with None for a loose end."""
    names = {}
    for outline in sorted(marks(sheet, "outline"), key=lambda mark: mark.points[0]):
        (left, top), (right, bottom) = min(outline.points), max(outline.points)
        inside = [m for m in marks(sheet, "text") if left < m.points[0][0] < right and top < m.points[0][1] < bottom]
        if outline.role not in ("group", "batch", "comb"):
            name = min((m for m in inside if m.role == "name"), key=lambda m: m.points[0][1]).text
            names.update(dict.fromkeys(cells(outline.points + outline.points[:1]), name))
    around, found = _neighbours(sheet, (role,)), Counter()
    for start in (cell for cell in around if len(around[cell]) == 1):
        last, (here,) = start, around[start]
        while len(around[here]) > 1:
            ahead = (2 * here[0] - last[0], 2 * here[1] - last[1])
            last, here = here, ahead if len(around[here]) == 4 else min(around[here] - {last})
        if start < here:
            found[frozenset((names.get(start), names.get(here)))] += 1
    return found
