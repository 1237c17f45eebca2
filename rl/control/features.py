"""Features of a window of history: its signature, and the baselines to compare it with.

Each is a lens from a window to a vector that starts with the constant 1. Its backward pass is the
derivative by the window's endpoint x(t), which the value-gradient policy needs.
"""

import functools
import itertools
import math
import operator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import signax
from jax import Array

from optics import Box

MOST_FEATURES = 5000
"""A least-squares step takes time as the cube of this, and memory as its square."""


class Shape(NamedTuple):
    """The dimensions of a window."""

    channels: int
    knots: int
    delays: int


class Window(NamedTuple):
    """The recent observations, in natural units and from the set point.

    `knots` is shaped (knots, channels), oldest first, at `times` from 0 to 1, of which one step
    is `tick`. `delayed` is the observation at each of the plant's delays.
    """

    knots: Array
    times: np.ndarray
    tick: float
    delayed: Array

    @property
    def shape(self) -> Shape:
        return Shape(self.knots.shape[1], len(self.knots), len(self.delayed))


class Features(Box):
    role = "features"
    dom, cod = ("window",), ("features",)

    def degrees(self, shape: Shape) -> np.ndarray:
        """Each feature's degree as a polynomial in the observations."""
        raise NotImplementedError

    def __call__(self, window: Window) -> Array:
        raise NotImplementedError

    def tangent(self, shape: Shape, features: Array, move: Array) -> Array:
        """How the features change when the endpoint moves. It is linear in both arguments."""
        raise NotImplementedError

    def forward(self, window: Window) -> tuple[tuple[Shape, Array], Array]:
        features = self(window)
        return (window.shape, features), features

    def backward(self, residual: tuple[Shape, Array], slope: Array) -> Array:
        shape, features = residual
        along = functools.partial(self.tangent, shape, features)
        return jax.linear_transpose(along, jnp.zeros(shape.channels))(slope)[0]


def _refuse_beyond_limit(what: str, size: int, counts: list[int]) -> None:
    """`counts[k]` is the number of features at depth or degree k + 1, up to the one asked for."""
    if counts[-1] > MOST_FEATURES:
        fitting = sum(count <= MOST_FEATURES for count in counts)
        raise ValueError(
            f"{size} channels at {what} {len(counts)} give {counts[-1]:,} features, and the limit is "
            f"{MOST_FEATURES:,}" + (f"; {what} {fitting} fits" if fitting else "")
        )


def _order(name: str) -> "functools.partial[int]":
    return functools.partial(_checked_order, name)


def _checked_order(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 1 <= value <= 64:
        raise ValueError(f"{name} must be an integer from 1 to 64, found {value!r}")
    return operator.index(value)


def signature(path: Array, depth: int) -> Array:
    """The signature of the piecewise linear path through these points, without its leading 1.

    >>> signature(jnp.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]), depth=2).tolist()
    [1.0, 1.0, 0.5, 1.0, 0.0, 0.5]
    """
    path = jnp.asarray(path, float)
    if path.ndim != 2 or not path.size:
        raise ValueError(f"path must be shaped (points, channels), found {path.shape}")
    _refuse_beyond_limit("depth", path.shape[1], word_counts(path.shape[1], _checked_order("depth", depth)))
    path = jnp.vstack([path, path]) if len(path) == 1 else path
    return jnp.concatenate([level.ravel() for level in signax.signature(path, depth, flatten=False)])


def word_counts(letters: int, depth: int) -> list[int]:
    return list(itertools.accumulate(letters**level for level in range(1, depth + 1)))


class Signature(Features):
    """The window's signature, to `depth`, with time as one more channel and with a base point.

    A signature is blind to translation, so the path starts at the set point and jumps to the
    window's first knot. Moving the endpoint by dx appends a segment of no duration, which
    changes the signature S by S ⊗ dx.
    """

    depth: int = eqx.field(static=True, converter=_order("depth"))
    time: bool = eqx.field(static=True, default=True)
    base_point: bool = eqx.field(static=True, default=True)

    def letters(self, shape: Shape) -> int:
        return shape.channels + (self.time and shape.knots > 1)

    def degrees(self, shape: Shape) -> np.ndarray:
        letters = self.letters(shape)
        _refuse_beyond_limit("depth", letters, word_counts(letters, self.depth))
        levels, spatial = [np.zeros(1, int)], np.arange(letters) < shape.channels
        for _ in range(self.depth):
            levels.append(np.add.outer(levels[-1], spatial).ravel())
        return np.concatenate(levels)

    def path(self, window: Window) -> Array:
        """The window's own points, without the base point."""
        timed = self.time and len(window.knots) > 1
        return jnp.column_stack([window.knots, window.times]) if timed else window.knots

    def __call__(self, window: Window) -> Array:
        path = self.path(window)
        return jnp.append(1.0, signature(jnp.pad(path, [(int(self.base_point), 0), (0, 0)]), self.depth))

    def tangent(self, shape: Shape, features: Array, move: Array) -> Array:
        letters = self.letters(shape)
        shorter, move = features[: (len(features) - 1) // letters], jnp.pad(move, (0, letters - shape.channels))
        return jnp.pad((shorter[:, None] * move).ravel(), (1, 0))


class Monomials(Features):
    """All the products, up to `degree`, of some samples from the window, of which x(t) is the first."""

    degree: int = eqx.field(static=True, default=2, converter=_order("degree"))

    def samples(self, window: Window) -> Array:
        raise NotImplementedError

    def count(self, shape: Shape) -> int:
        """How many samples there are."""
        raise NotImplementedError

    def _terms(self, shape: Shape) -> list[tuple[int, ...]]:
        size = self.count(shape) * shape.channels
        _refuse_beyond_limit("degree", size, [math.comb(size + k, k) - 1 for k in range(1, self.degree + 1)])
        return [
            term for k in range(self.degree + 1) for term in itertools.combinations_with_replacement(range(size), k)
        ]

    def degrees(self, shape: Shape) -> np.ndarray:
        return np.array([len(term) for term in self._terms(shape)])

    def __call__(self, window: Window) -> Array:
        terms = self._terms(window.shape)
        factors = jnp.append(1.0, self.samples(window).ravel())
        places = np.array([(-1,) * (self.degree - len(term)) + term for term in terms]) + 1
        return functools.reduce(operator.mul, [factors[column] for column in places.T])

    def tangent(self, shape: Shape, features: Array, move: Array) -> Array:
        terms = self._terms(shape)
        place = {term: i for i, term in enumerate(terms)}

        def derivative(channel: int) -> Array:
            lower = [place[t[: t.index(channel)] + t[t.index(channel) + 1 :]] if channel in t else 0 for t in terms]
            return np.array([term.count(channel) for term in terms], float) * features[np.array(lower)]

        return functools.reduce(operator.add, [derivative(i) * move[i] for i in range(shape.channels)])


class Current(Monomials):
    """The baseline x(t), which knows nothing of the past."""

    def samples(self, window: Window) -> Array:
        return window.knots[-1:]

    def count(self, shape: Shape) -> int:
        return 1


class CurrentAndDelayed(Monomials):
    """The baseline (x(t), x(t − τ)), for each of the plant's delays."""

    def samples(self, window: Window) -> Array:
        return jnp.vstack([window.knots[-1:], window.delayed])

    def count(self, shape: Shape) -> int:
        return 1 + shape.delays


class RawWindow(Monomials):
    """Every knot of the window."""

    def samples(self, window: Window) -> Array:
        return window.knots[::-1]

    def count(self, shape: Shape) -> int:
        return shape.knots
