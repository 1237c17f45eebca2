"""Gymnasium's spaces as ours: each value becomes one index where that is possible, and otherwise one vector."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import numpy as np
from gymnasium import spaces as gym
from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike

from optics.wires import PyTree
from systems.spaces import Continuous, Digit, Discrete

MOST_OBSERVATIONS = 2 * 10**7
"""A finite space with more values than this, made of several numbers, is coded as a vector."""

MOST_ACTIONS = 10**4
"""The same for actions."""

LONGEST_VECTOR = 10**6

REMEMBERED = 10**5
"""How many values have their indices at hand."""

MASK = "action_mask"

Place = tuple[int | str, ...]

C = TypeVar("C", int, np.ndarray)


class Leaf:
    """A space that holds no others, and where it lies within the whole."""

    def __init__(self, space: Any, path: Place) -> None:
        self.space, self.path, self.size = space, path, math.prod(space.shape)
        self.categorical = isinstance(space, gym.Discrete | gym.MultiDiscrete)
        self.whole = space.dtype.kind != "f"
        if self.size > LONGEST_VECTOR:
            raise ValueError(f"a space may have {LONGEST_VECTOR:,} numbers, found the shape {space.shape}")
        if self.categorical:
            low, high = space.start, space.start - 1 + (space.n if isinstance(space, gym.Discrete) else space.nvec)
        else:
            low, high = (space.low, space.high) if isinstance(space, gym.Box) else (0, 1)
        self.low, self.high = (np.broadcast_to(x, space.shape).ravel().astype(float) for x in (low, high))

    def numbers(self, value: PyTree) -> np.ndarray:
        for key in self.path:
            value = value[key]
        numbers = np.asarray(value).ravel()
        if len(numbers) != self.size or numbers.dtype.kind not in "biuf":
            raise ValueError(f"{value!r} is not in the space {self.space}")
        return numbers

    def value(self, numbers: np.ndarray | list[int]) -> np.ndarray | int:
        if isinstance(self.space, gym.Discrete):
            return int(numbers[0])
        return np.array(numbers, self.space.dtype).reshape(self.space.shape)


def _leaves(space: gym.Space, path: Place = ()) -> Iterator[Leaf]:
    if isinstance(space, gym.Tuple | gym.Dict):
        for key, inner in enumerate(space) if isinstance(space, gym.Tuple) else space.items():
            if (*path, key) != (MASK,):
                yield from _leaves(inner, (*path, key))
    elif isinstance(space, gym.Discrete | gym.MultiDiscrete | gym.MultiBinary | gym.Box):
        yield Leaf(space, path)
    else:
        raise TypeError(
            f"a space must be Discrete, MultiDiscrete, MultiBinary, Box, Tuple or Dict, found {space}; "
            "wrap the environment so that it has one of those"
        )


class Coding(ABC, Generic[C]):
    """The map between the values of a Gymnasium space and those of `space`, which are each a `C`."""

    space: Discrete | Continuous
    first = 0
    """Where a value is one integer, the least."""

    def __init__(self, original: gym.Space, leaves: list[Leaf]) -> None:
        self.original, self.leaves = original, leaves

    @abstractmethod
    def encode(self, value: PyTree) -> C: ...

    @abstractmethod
    def decode(self, code: C) -> PyTree: ...

    def encode_all(self, batch: PyTree) -> np.ndarray:
        """Many values, with the batch axis first in each array of the tuple or dictionary."""
        return np.array([self.encode(value) for value in iterate(batch_space(self.original, 1), batch)])

    def _assembled(self, space: gym.Space, values: Iterator[np.ndarray | int]) -> PyTree:
        if isinstance(space, gym.Tuple):
            return tuple(self._assembled(inner, values) for inner in space)
        if isinstance(space, gym.Dict):
            return {key: self._assembled(inner, values) for key, inner in space.items() if key != MASK}
        return next(values)


class Index(Coding[int]):
    """The value's numbers, each counted from its least, are the digits of the index, as in `np.ravel_multi_index`."""

    def __init__(self, original: gym.Space, leaves: list[Leaf]) -> None:
        super().__init__(original, leaves)
        ranges = [(leaf, low, high) for leaf in leaves for low, high in zip(leaf.low, leaf.high, strict=True)]
        digits = tuple(Digit(int(high - low) + 1, not leaf.categorical) for leaf, low, high in ranges)
        self._ranges = [range(int(low), int(high) + 1) for _, low, high in ranges]
        self.first = self._ranges[0].start if len(self._ranges) == 1 else 0
        self._known: dict[object, int] = {}
        self._plain = isinstance(original, gym.Discrete)
        self.space = Discrete(math.prod(digit.size for digit in digits), digits=() if self._plain else digits)

    def encode(self, value: PyTree) -> int:
        try:
            return self._known[value]
        except KeyError:
            if len(self._known) >= REMEMBERED:
                self._known.clear()
            return self._known.setdefault(value, self._index(value))
        except TypeError:
            return self._index(value)

    def _index(self, value: PyTree) -> int:
        index = 0
        numbers = [number for leaf in self.leaves for number in leaf.numbers(value).tolist()]
        for number, allowed in zip(numbers, self._ranges, strict=True):
            if number % 1 or not allowed.start <= number < allowed.stop:
                raise ValueError(f"{value!r} is not in the space {self.original}")
            index = index * len(allowed) + int(number) - allowed.start
        return index

    def decode(self, code: int) -> PyTree:
        if self._plain:
            return self._ranges[0][code]
        numbers = []
        for allowed in self._ranges[::-1]:
            code, digit = divmod(code, len(allowed))
            numbers.append(allowed[digit])
        values = (leaf.value([numbers.pop() for _ in range(leaf.size)]) for leaf in self.leaves)
        return self._assembled(self.original, values)

    def flags(self, mask: ArrayLike) -> np.ndarray:
        """A flag for each index, from just that or from flags for each digit in turn."""
        sizes = [len(allowed) for allowed in self._ranges]
        given = (np.hstack(mask) if isinstance(mask, tuple) else np.asarray(mask).ravel()) != 0
        if len(given) == sum(sizes) and len(sizes) > 1:
            flags = np.ones(1, bool)
            for part in np.split(given, np.cumsum(sizes)[:-1]):
                flags = np.outer(flags, part).ravel()
            return flags
        if len(given) != self.space.size:
            raise ValueError(f"an action mask must have a flag for each of {self.space.size} actions, found {mask!r}")
        return given


class Vector(Coding[np.ndarray]):
    """The value's numbers in a row, with each category one-hot. Decoding gives the nearest value in the space."""

    def __init__(self, original: gym.Space, leaves: list[Leaf], bounded: bool) -> None:
        super().__init__(original, leaves)
        widths = [int((x.high - x.low + 1).sum()) if x.categorical else x.size for x in leaves]
        if sum(widths) > LONGEST_VECTOR:
            raise ValueError(f"{original} would be a vector of {sum(widths):,} numbers; the most is {LONGEST_VECTOR:,}")
        self._slices = [slice(end - width, end) for end, width in zip(np.cumsum(widths), widths, strict=True)]
        low, high = np.zeros(sum(widths)), np.ones(sum(widths))
        for leaf, place in zip(leaves, self._slices, strict=True):
            if not leaf.categorical:
                low[place], high[place] = leaf.low, leaf.high
        # Environments write "no bound" as the largest number that their type holds.
        low, high = np.where(low < -1e18, -np.inf, low), np.where(high > 1e18, np.inf, high)
        self.space = Continuous(len(low), *((tuple(low.tolist()), tuple(high.tolist())) if bounded else ()))

    def encode(self, value: PyTree) -> np.ndarray:
        if isinstance(self.original, gym.Box):
            return self.leaves[0].numbers(value).astype(float)
        vector = np.zeros(self.space.size)
        for leaf, place in zip(self.leaves, self._slices, strict=True):
            numbers = leaf.numbers(value)
            if not leaf.categorical:
                vector[place] = numbers
            elif ((numbers < leaf.low) | (numbers > leaf.high) | (numbers % 1 != 0)).any():
                raise ValueError(f"{value!r} is not in the space {self.original}")
            else:
                vector[place][(np.cumsum(leaf.high - leaf.low + 1) - 1 - leaf.high + numbers).astype(int)] = 1
        return vector

    def decode(self, code: np.ndarray) -> PyTree:
        def nearest(leaf: Leaf, numbers: np.ndarray) -> np.ndarray | int:
            if leaf.categorical:
                groups = np.split(numbers, np.cumsum(leaf.high - leaf.low + 1).astype(int)[:-1])
                return leaf.value(leaf.low + [group.argmax() for group in groups])
            return leaf.value(np.minimum(np.maximum(numbers.round() if leaf.whole else numbers, leaf.low), leaf.high))

        if isinstance(self.original, gym.Box):
            return nearest(self.leaves[0], code)
        return self._assembled(self.original, map(nearest, self.leaves, (code[place] for place in self._slices)))


def coding(space: gym.Space, most: int = MOST_OBSERVATIONS, bounded: bool = False) -> Coding:
    """The coding of a space of observations. An entry "action_mask" of a `Dict` is left out.

    >>> cards = coding(gym.Tuple([gym.Discrete(3, start=-1), gym.Discrete(2)]))
    >>> cards.space.size, cards.encode((1, 0)), cards.decode(4)
    (6, 4, (1, 0))
    """
    leaves = list(_leaves(space))
    if not leaves:
        raise ValueError(f"a space must hold at least one number, found {space}")
    values = sum(np.log(leaf.high - leaf.low + 1).sum() if leaf.whole else math.inf for leaf in leaves)
    return Index(space, leaves) if values <= math.log(most + 0.5) else Vector(space, leaves, bounded)


def action_coding(space: gym.Space) -> Coding:
    """The coding of a space of actions, which keeps its bounds."""
    return coding(space, MOST_OBSERVATIONS if isinstance(space, gym.Discrete) else MOST_ACTIONS, bounded=True)
