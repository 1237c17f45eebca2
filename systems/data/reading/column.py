"""A column of a table as its distinct texts, so that whatever is made of a text is made once."""

from functools import cached_property

import numpy as np
import pandas as pd

SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)
"""An odd factor, which keeps words distinct, and spreads those of text over a hash table."""

BLOCK = 2**17
"""So many words, and what is computed from them, stay in a fast cache."""


class Column:
    """Cells that are Python strings, or else UTF-8 in whole words of 8 bytes, which never become objects one by one.

    `counts` has them as numbers, if they are bytes that spell 0, 1, 2 and so on in the one usual way.

    >>> column = Column(np.array([b"12", b"7", b"12"], "S8"))
    >>> column.texts, column.codes.tolist(), column.counts.tolist()
    (['12', '7'], [0, 1, 0], [12, 7, 12])
    """

    def __init__(self, cells: np.ndarray) -> None:
        self._cells = np.ascontiguousarray(cells)
        self.counts = _counts(self._cells.view("<u8")) if cells.dtype == "S8" else None
        if self.counts is None:
            self._factors = _factors(self._cells)  # A file in another encoding is refused now.

    @cached_property
    def _factors(self) -> tuple[np.ndarray, list[str]]:
        return _factors(self._cells)

    @property
    def codes(self) -> np.ndarray:
        """The position of each cell among the `texts`."""
        return self._factors[0]

    @property
    def texts(self) -> list[str]:
        """In order of appearance."""
        return self._factors[1]

    def first(self, code: int) -> int:
        """The first cell with that text."""
        return int((self.codes == code).argmax())


def _factors(cells: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if cells.dtype == object:
        codes, texts = pd.factorize(cells)
        return codes, texts.tolist()
    first, *others = cells[:, None].view(np.uint64).T
    codes, _ = pd.factorize(first * SCRAMBLE, size_hint=1024)
    for words in others:
        more, distinct = pd.factorize(words * SCRAMBLE, size_hint=1024)
        codes, _ = pd.factorize(codes * len(distinct) + more, size_hint=1024)
    places = np.zeros(codes.max() + 1, int)
    places[codes] = np.arange(len(codes))
    return codes, list(map(bytes.decode, cells[places].tolist()))


def _counts(cells: np.ndarray) -> np.ndarray | None:
    """A word has its first digit in its lowest byte. Of digits and the zeros after them, only digits have bit 4 set."""
    counts = np.empty(len(cells), np.int32)
    for first in range(0, len(cells), BLOCK):
        words = cells[first : first + BLOCK]
        letters, leading_zero = words.view(np.uint8), words & 0x10FF == 0x1030
        if letters.max() > ord("9") or (letters - 1).min() < ord("0") - 1 or leading_zero.any() or not words.all():
            return None
        number = words << (64 - 8 * np.bitwise_count(words & 0x1010101010101010)) & 0x0F0F0F0F0F0F0F0F
        for digits, mask in (1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF):
            number = number * (10**digits * 256**digits + 1) >> 8 * digits & mask  # Each group joins the next.
        counts[first : first + BLOCK] = number
    return counts
