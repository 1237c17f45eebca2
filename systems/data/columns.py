"""Checks on the columns of logged transitions."""

from __future__ import annotations

import math
from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from systems.environment import System, environment
from systems.finite.outcomes import MOST_PAIRS
from systems.naming import NAMES, positions
from systems.spaces import Continuous, Discrete, Spaces

MOST_NUMBERS = 3 * 10**8
"""In all the observations, actions and next observations together."""


def check_length(rows: int, width: int) -> None:
    if rows * width > MOST_NUMBERS:
        raise ValueError(f"{rows:,} transitions are too many; a dataset may hold {MOST_NUMBERS:,} numbers")


def endings(
    rows: int, terminated: ArrayLike | None = None, truncated: ArrayLike = False, done: ArrayLike = False
) -> tuple[np.ndarray, np.ndarray]:
    """Terminated and truncated. A row that is `done` terminates, unless the other flags say that time ran out."""
    cut, over = as_flags(truncated, "truncated", rows), as_flags(done, "done", rows)
    ended = over & ~cut if terminated is None else as_flags(terminated, "terminated", rows)
    return ended, cut | (over & ~ended)


def agreed(spaces: object, known: Spaces | None) -> Spaces:
    """Those of the system, if there is one, and without its masks."""
    if not isinstance(spaces, Spaces) or not all(isinstance(space, Discrete | Continuous) for space in spaces):
        raise TypeError(f"spaces must be Spaces(observation, action), each Discrete or Continuous, found {spaces!r}")
    for role, own, other in zip(("an observation", "an action"), spaces, known or spaces, strict=True):
        if (type(own), own.size) != (type(other), other.size):
            raise ValueError(f"spaces must be those of the system, where {role} is {other}, but here it is {own}")
    return (known or spaces).masking(False)


def numeric(given: ArrayLike, argument: str, rows: int | None = None) -> np.ndarray:
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise ValueError(f"{argument} must have rows of one length: {error}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must be numbers, found {array.dtype}")
    if rows is not None and (array.ndim not in (1, 2) or len(array) != rows or not array.size):
        raise ValueError(f"{argument} must be shaped ({rows},) or ({rows}, size) to match rewards, found {array.shape}")
    check_length(len(np.atleast_1d(array)), math.prod(array.shape[1:]))
    wrong = ~(np.abs(array.astype(float)) <= np.finfo(np.float32).max)
    if wrong.any():
        raise ValueError(
            f"{argument} must be finite, found {array[wrong][0]} in row {np.argwhere(np.atleast_1d(wrong))[0, 0]}"
        )
    return array


def are_indices(array: np.ndarray) -> bool:
    return bool(array.min() >= 0 and array.max() < MOST_PAIRS and not (array % 1).any())


def smallest_space(names: object, *arrays: np.ndarray) -> Discrete | Continuous:
    if isinstance(names, Sized):
        return Discrete(len(names))
    if all(array.ndim == 1 and (array.dtype.kind != "f" or are_indices(array)) for array in arrays):
        return Discrete(min(max(0, *(int(array.max()) for array in arrays)) + 1, MOST_PAIRS))
    return Continuous(arrays[0][0].size)


def within(array: np.ndarray, space: Discrete | Continuous, argument: str, first: int = 0) -> np.ndarray:
    if isinstance(space, Continuous):
        if array[0].size != space.size:
            raise ValueError(f"{argument} must be shaped {(len(array), space.size)}, found {array.shape}")
        return array.astype(float).reshape(-1, space.size)
    if array.ndim != 1:
        raise ValueError(f"{argument} must be shaped {(len(array),)}, as each is {space}, found {array.shape}")
    wrong = (array < first) | (array.astype(float) >= first + space.size) | (array != np.round(array))
    if wrong.any():
        row = int(wrong.argmax())
        last = first + space.size - 1
        raise ValueError(f"{argument} must be integers from {first} to {last}, found {array[row]} in row {row}")
    return array.astype(np.int32) - first


def as_flags(given: ArrayLike, argument: str, rows: int) -> np.ndarray:
    flags = numeric(given, argument)
    if flags.shape not in ((), (rows,)):
        raise ValueError(f"{argument} must be shaped ({rows},) to match rewards, found {flags.shape}")
    wrong = (flags != 0) & (flags != 1)
    if wrong.any():
        raise ValueError(f"{argument} must be true or false, found {flags[wrong][0]} in row {wrong.argmax()}")
    return np.broadcast_to(flags, rows).astype(bool)


def first_number(system: System, side: int) -> int:
    """The number that a Gymnasium environment has for its observation (side 0) or action (side 1) of index 0."""
    codings = environment(system).simulator.codings
    return 0 if codings is None else codings[side].first


def coded(given: ArrayLike, system: System, side: int, argument: str) -> ArrayLike:
    """Observations (side 0) or actions (side 1), from the system's own names or numbers."""
    given = positions(given, getattr(system, NAMES[side], None), argument)
    if not (first := first_number(system, side)):
        return given
    return within(numeric(given, argument).ravel(), environment(system).simulator.spaces[side], argument, first)
