"""Rows of many lengths laid end to end, where row i is at `offsets[i]:offsets[i + 1]`."""

import numpy as np
from numpy.typing import DTypeLike

ALIGNMENT = 64
"""JAX shares the memory of an array that starts at a multiple of this many bytes, and copies any other."""

BLOCK = 2**16
"""About how many entries are worked on at a time, where the whole would need a temporary as large as itself."""


def aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that a CPU device can use without a copy."""
    length = size * np.dtype(dtype).itemsize
    space = np.zeros(length + ALIGNMENT, np.uint8)
    return space[-space.ctypes.data % ALIGNMENT :][:length].view(dtype)


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def rows_of(offsets: np.ndarray) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def grouped(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray | slice]:
    """The offsets of `size` rows, and the index that puts entries from those `rows` in order."""
    order = rows.argsort(kind="stable") if (rows[1:] < rows[:-1]).any() else slice(None)
    return offsets_of(np.bincount(rows, minlength=size)), order


def sums(entries: np.ndarray, offsets: np.ndarray, dtype: DTypeLike = float) -> np.ndarray:
    """The sum of each row.

    >>> sums(np.array([1, 2, 4]), np.array([0, 0, 2, 3, 3])).tolist()
    [0.0, 3.0, 4.0, 0.0]
    """
    filled = offsets[1:] > offsets[:-1]
    if filled.all():
        return np.add.reduceat(entries, offsets[:-1], dtype=dtype)
    found = np.zeros(len(filled), dtype)
    found[filled] = np.add.reduceat(entries, offsets[:-1][filled], dtype=dtype)
    return found


def divided(entries: np.ndarray, offsets: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Each row over its own divisor."""
    result, lengths = aligned(len(entries), float), np.diff(offsets)
    step = max(1, BLOCK * len(lengths) // len(entries))
    for first in range(0, len(lengths), step):
        rows = slice(first, min(first + step, len(lengths)))
        place = slice(offsets[rows.start], offsets[rows.stop])
        np.divide(entries[place], np.repeat(divisors[rows], lengths[rows]), out=result[place])
    return result


def alternating(trues: np.ndarray, falses: np.ndarray) -> np.ndarray:
    """For each row, so many flags that are true, and then so many that are false."""
    return np.repeat(np.tile([True, False], len(trues)), np.column_stack([trues, falses]).ravel())


def padded(arrays: list[np.ndarray], lengths: np.ndarray, width: int) -> list[np.ndarray]:
    """The rows of each array as a matrix, with zeros after the short ones. If there are none, it is a view.

    >>> padded([np.array([1, 2, 4])], np.array([1, 0, 2]), 2)[0].tolist()
    [[1, 0], [0, 0], [2, 4]]
    """
    if len(arrays[0]) == len(lengths) * width:
        return [entries.reshape(-1, width) for entries in arrays]
    used, matrices = alternating(lengths, width - lengths), []
    for entries in arrays:
        matrices.append(aligned(len(used), entries.dtype))
        matrices[-1][used] = entries
    return [matrix.reshape(-1, width) for matrix in matrices]
