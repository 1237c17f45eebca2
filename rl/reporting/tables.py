"""Tables, for a terminal and for a page, and the numbers in them."""

import math
from collections.abc import Collection, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
from rich.cells import cell_len

from optics.wording import printable

MOST_ROWS = 64
"""A table of seeds or of states lists this many."""


class Table(NamedTuple):
    """A row may stop short, and an empty one is a rule. The columns numbered in `words` are aligned left.

    >>> print(Table("Returns", ["seed", "return"], [["0", "-13"], [], ["mean", "-13"]]))
    Returns
    seed   return
    ─────────────
    0         -13
    ─────────────
    mean      -13
    """

    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    words: Collection[int] = (0,)

    def __str__(self) -> str:
        rows = [[printable(text) for text in row] for row in (self.headings, [], *self.rows)]
        widths = [max(cell_len(row[i]) for row in rows if i < len(row)) for i in range(len(self.headings))]

        def padded(column: int, text: str) -> str:
            room = " " * (widths[column] - cell_len(text))
            return text + room if column in self.words else room + text

        rule = "───".join("─" * width for width in widths if width)
        lines = ["   ".join(padded(*cell) for cell in enumerate(row)).rstrip() if row else rule for row in rows]
        return "\n".join([printable(self.caption), *lines, printable(self.note)]).strip("\n")

    def html(self) -> str:
        """The first cell of each row heads it. An interval is set small, and a failure in red."""

        def cell(text: str) -> str:
            value, bracket, interval = escape(text).partition(" [")
            if text == "failed":
                return f'<td class="failed">{value}</td>'
            return f"<td>{value} <small>[{interval}</small></td>" if bracket else f"<td>{value}</td>"

        head = "".join(f'<th scope="col">{escape(heading)}</th>' for heading in self.headings)
        whole = ([*row, *[""] * (len(self.headings) - len(row))] for row in self.rows if row)
        rows = (f'<tr><th scope="row">{escape(name)}</th>{"".join(map(cell, cells))}</tr>' for name, *cells in whole)
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
        return f'<h3>{escape(self.caption)}</h3><div class="scroll">{table}</div>'


def number(value: float, failed: bool = True) -> str:
    """NaN stands for a failure, or if none `failed`, for no score."""
    if math.isnan(value):
        return "failed" if failed else "–"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:,.5g}"


def plain(value: object) -> Any:
    """Nested results as JSON holds them, with None for NaN."""
    if hasattr(value, "_asdict") or isinstance(value, dict):
        return {key: plain(x) for key, x in (value if isinstance(value, dict) else value._asdict()).items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(x) for x in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
