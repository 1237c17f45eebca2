"""CSV in which a user's text stays text."""

import csv
import io
import math
import re
from collections.abc import Iterable
from typing import Any

FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)\s*[-=+@＝＋－＠]")
"""Text that a spreadsheet would evaluate. A negative number is not."""


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" * bool(FORMULA.match(value)) + value
    return "" if isinstance(value, float) and math.isnan(value) else value


def comma_separated(rows: Iterable[Iterable[Any]]) -> bytes:
    """An apostrophe goes before text that looks like a formula, and NaN is left empty."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    text = buffer.getvalue()
    # Excel reads UTF-8 only behind a byte-order mark.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")
