"""Checks on the numbers and arrays that systems and parts are made from."""

import inspect
from collections.abc import Callable

import numpy as np

SUM_TOLERANCE = 1e-5
"""How far probabilities may be from summing to 1, as single precision leaves them."""


def reals(
    value: object, argument: str, shape: str, *dimensions: int, empty: bool = False, inf: bool = False
) -> np.ndarray:
    """A copy of `value` as floats, with one of these numbers of axes. `shape` says so in words.

    It has at least one unless `empty` is allowed, and they are finite unless `inf` is.
    """
    try:
        array = np.array(value, float)
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must be {shape}, found {value!r}") from None
    if array.ndim not in dimensions or not (array.size or empty):
        raise ValueError(f"{argument} must be {shape}, found the shape {array.shape}")
    if (wrong := np.isnan(array) if inf else ~np.isfinite(array)).any():
        raise ValueError(f"{argument} must be {shape if inf else 'finite'}, found {array[wrong][0]}")
    return array


def vector(value: object, argument: str, size: int | None = None, inf: bool = False) -> np.ndarray:
    """A list of numbers, perhaps of a given `size`. One number stands for them all."""
    shape = f"a number or a list of {size or 'them'}"
    array = reals(value, argument, shape, 0, 1, empty=True, inf=inf)
    if array.ndim and size not in (None, len(array)):
        raise ValueError(f"{argument} must be {shape}, found the shape {array.shape}")
    return array if array.ndim else np.full(size or 1, array)


def real(value: object, argument: str) -> float:
    return float(reals(value, argument, "a number", 0))


def duration(value: object, argument: str) -> float:
    (number,) = vector(value, argument, 1)
    if number <= 0:
        raise ValueError(f"{argument} must be positive, found {value}")
    return float(number)


def deviation(value: object, argument: str) -> float:
    """A standard deviation."""
    number = real(value, argument)
    if number < 0:
        raise ValueError(f"{argument} must not be negative, found {value}")
    return number


def cost_matrix(value: object, argument: str, size: int, definite: bool) -> np.ndarray:
    """The symmetric matrix of a quadratic cost. Whether it is definite does not depend on the units."""
    matrix = reals(value, argument, "a number, a diagonal or a matrix", 0, 1, 2)
    if matrix.ndim < 2:
        matrix = np.diag(vector(value, argument, size))
    if matrix.shape != (size, size):
        raise ValueError(f"{argument} must be a matrix shaped {(size, size)}, found {matrix.tolist()}")
    matrix = (matrix + matrix.T) / 2
    unit = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
    if np.linalg.eigvalsh(matrix / np.outer(unit, unit)).min() < (1e-12 if definite else -1e-12):
        raise ValueError(f"{argument} must be positive {'' if definite else 'semi-'}definite, found {value}")
    return matrix


def distributions(array: np.ndarray, argument: str) -> np.ndarray:
    """A matrix with a row of probabilities for each state, scaled so that each sums to exactly 1."""
    wrong = (array < 0).any(1) | (abs(array.sum(1) - 1) > SUM_TOLERANCE)
    if wrong.any():
        state = int(wrong.argmax())
        raise ValueError(f"{argument} must have probabilities that sum to 1, found {array[state]} for state {state}")
    return array / array.sum(1, keepdims=True)


def indices(array: np.ndarray, argument: str, size: int) -> np.ndarray:
    """A vector with an index below `size` for each state."""
    wrong = (array < 0) | (array >= size) | (array % 1 != 0)
    if wrong.any():
        state = int(wrong.argmax())
        raise ValueError(
            f"{argument} must have integers from 0 to {size - 1}, found {array[state]:g} for state {state}"
        )
    return array.astype(np.int32)


def keywords(function: Callable[..., object], required: bool = False) -> list[str]:
    """The names of a function's parameters, or of those that have no default."""
    parameters = [p for p in inspect.signature(function).parameters.values() if not required or p.default is p.empty]
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
