"""From a diagram to its drawing."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from optics.counts import whole
from optics.drawing import svg, text
from optics.drawing.difference import compare
from optics.drawing.layout import Layout
from optics.drawing.marks import Block
from optics.drawing.scene import Setting, scene
from optics.files import atomically
from optics.part import Part, children

MOST_INLINE = 1000
"""A notebook shows a diagram with more nodes than this as its formula, until it is asked to `draw`."""


class Drawing:
    """One diagram, or two with their difference marked. It shows itself in a notebook and in a terminal."""

    def __init__(self, sheets: Sequence[Block], description: str) -> None:
        self.sheets, self.description = sheets, description

    @cached_property
    def svg(self) -> str:
        """A whole SVG document, which can also stand inside an HTML page any number of times."""
        return svg.paint(self.sheets, self.description)

    @cached_property
    def text(self) -> str:
        return "\n\n".join(map(text.paint, self.sheets))

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return self.text


def draw(
    part: Part,
    path: str | os.PathLike[str] | None = None,
    *,
    depth: int | None = None,
    against: Part | None = None,
    captions: Sequence[str] = (),
    notes: Mapping[str, Mapping[str, str]] | None = None,
) -> Drawing:
    """See `Part.draw`. `notes` are marked lines, each a name and a text, for the parts at these paths."""
    suffix = None if path is None else Path(path).suffix.lower()
    if suffix not in (None, ".svg", ".txt"):
        raise ValueError(f"path must end in .svg or .txt, found {str(path)!r}")
    depth = None if depth is None else whole(depth, "depth", least=0)
    if against is not None and not isinstance(against, Part):
        raise TypeError(f"against must be a diagram, found {type(against).__name__}")
    parts = [part] if against is None else [part, against]
    if isinstance(captions, str) or len(captions) not in (0, len(parts)):
        raise ValueError(f"captions must be a list with a string for each diagram, found {captions!r}")

    scenes = [scene(each) for each in parts]
    if against is not None:
        compare(*scenes)
    for node in scenes[0].walk():
        if noted := (notes or {}).get(node.key[0].rstrip("/")):
            node.settings |= {name: Setting(words, True, True) for name, words in noted.items()}
    sheets = [Layout(depth).sheet(each, name) for each, name in zip(scenes, captions or ["", ""], strict=False)]
    drawing = Drawing(sheets, " against ".join(map(str, captions or parts)))
    if path is not None:
        with atomically(path) as file:
            file.write(f"{drawing.svg if suffix == '.svg' else drawing.text}\n".encode())
    return drawing


def inline(part: Part) -> str | None:
    """The SVG that a notebook shows unasked, or None for a diagram that is too large."""
    waiting = [part]
    for _ in range(MOST_INLINE):
        waiting += children(waiting.pop())
        if not waiting:
            try:
                return draw(part).svg
            except RecursionError:
                break
    return None
