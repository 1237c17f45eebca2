"""String diagrams as pictures.

`scene` says what to draw, `layout` places it on a grid of character cells, and `svg` and `text` paint that grid.
"""

from optics.drawing.picture import Drawing, draw, inline

__all__ = ["Drawing", "draw", "inline"]
