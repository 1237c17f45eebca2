"""Features of a window of history: its signature, and the baselines to compare it with.

Each is a lens from a window to a vector that starts with the constant 1. Its backward pass is the
derivative by the window's endpoint x(t), which the value-gradient policy needs.
"""

import functools
import itertools
import math
import operator
from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics import Box, numbers
from optics.counts import whole
from optics.xla.indexing import SHORT, total
from rl.features.signatures import levels

MOST_FEATURES = 5000
"""A least-squares step takes time as the cube of this, and memory as its square."""

HIGHEST = 64
"""Of a depth or a degree."""


class Shape(NamedTuple):
    """The dimensions of a window."""

    channels: int
    knots: int
    delays: int


class HistoryWindow(NamedTuple):
    """The recent observations, in natural units and from the set point.

    `knots` is shaped (knots, channels), oldest first, at `times` from 0 to 1, of which one step
    is `tick`. `delayed` is the observation at each of the plant's delays.
    """

    knots: Array
    times: np.ndarray
    tick: float
    delayed: Array

    @staticmethod
    def of(points: ArrayLike) -> "HistoryWindow":
        """With a knot at each step, and one delay that is as long as the window."""
        knots = np.array(points, float)
        return HistoryWindow(
            jnp.array(knots), np.linspace(0, 1, len(knots)), 1 / (len(knots) - 1), jnp.array(knots[:1])
        )

    @property
    def shape(self) -> Shape:
        return Shape(self.knots.shape[1], len(self.knots), len(self.delayed))


class Features(Box):
    """A lens from a window of history to a vector. Subclass it for features of your own.

    >>> class Rise(Features):
    ...     def degrees(self, shape):
    ...         return np.array([0] + [1] * shape.channels)
    ...     def __call__(self, window):
    ...         return jnp.append(1, window.knots[-1] - window.knots[0])
    >>> Rise().get(HistoryWindow.of([[1.0], [3.0]])).tolist()
    [1.0, 2.0]
    """

    role = "features"
    dom, cod = ("window",), ("features",)

    @abstractmethod
    def degrees(self, shape: Shape) -> np.ndarray:
        """Each feature's degree as a polynomial in the observations."""

    @abstractmethod
    def __call__(self, window: HistoryWindow) -> Array:
        """The features, of which the first is 1."""

    def differentiate(self, shape: Shape, weights: Array) -> Array:
        """The derivative of weights · features by the endpoint, which is again weights on the features.

        Weights shaped (..., k), on the first k features, give (channels, ..., j), on the first j.
        """
        raise TypeError(f"{type(self).__name__} gives no derivative by x(t), which value_gradient needs; use ctac")

    def forward(self, window: HistoryWindow) -> tuple[tuple[Shape, Array], Array]:
        features = self(window)
        return (window.shape, features), features

    def backward(self, residual: tuple[Shape, Array], slope: Array) -> Array:
        shape, features = residual
        return dot(self.differentiate(shape, slope), features)


def dot(weights: Array, features: Array) -> Array:
    """weights · features along the last axis, over as many features as there are weights."""
    features = features[: weights.shape[-1]]
    if len(features) <= SHORT:
        return total(weights * features) if len(features) else jnp.zeros(weights.shape[:-1])
    return jnp.dot(weights, features, precision="highest")


def _refuse_beyond_limit(what: str, size: int, counts: list[int]) -> None:
    """`counts[k]` is the number of features at depth or degree k + 1, up to the one asked for."""
    if counts[-1] > MOST_FEATURES:
        fitting = sum(count <= MOST_FEATURES for count in counts)
        raise ValueError(
            f"{size} channels at {what} {len(counts)} give {counts[-1]:,} features, and the limit is "
            f"{MOST_FEATURES:,}" + (f"; {what} {fitting} fits" if fitting else "")
        )


def _duration(value: float) -> float:
    return float(numbers.positive("duration")(value))


def signature(path: Array, depth: int) -> Array:
    """The signature of the piecewise linear path through these points, without its leading 1.

    >>> signature(jnp.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0]]), depth=2).tolist()
    [1.0, 1.0, 0.5, 1.0, 0.0, 0.5]
    """
    path = jnp.asarray(path, float)
    if path.ndim != 2 or not path.size:
        raise ValueError(f"path must be shaped (points, channels), found {path.shape}")
    letters, depth = path.shape[1], whole(depth, "depth", most=HIGHEST)
    _refuse_beyond_limit("depth", letters, word_counts(letters, letters, depth))
    return jnp.concatenate([level.ravel() for level in levels(path, depth)])


def word_counts(firsts: int, letters: int, depth: int) -> list[int]:
    """How many words there are up to each depth, if `firsts` of the letters may start one."""
    return list(itertools.accumulate(firsts * letters**level for level in range(depth)))


class Signature(Features):
    """The window's signature, to `depth`, with time as one more channel and with a base point.

    A signature is blind to translation, so the path starts at the set point and jumps to the
    window's first knot. Moving the endpoint by dx appends a segment of no duration, which
    changes the signature S by S ⊗ dx.

    Time runs from 0 to `duration` in every window. A longer one gives more weight to the path's fine detail.
    Words that start with time are left out, since shuffling with time makes them linear combinations of the rest.

    >>> Signature(2).get(HistoryWindow.of([[1.0], [3.0]])).tolist()  # 1, x, x² / 2 and ∫ x dt
    [1.0, 3.0, 4.5, 2.0]
    """

    depth: int = eqx.field(static=True, converter=numbers.count("depth", most=HIGHEST))
    time: bool = eqx.field(static=True, default=True)
    base_point: bool = eqx.field(static=True, default=True)
    duration: float = eqx.field(static=True, default=1.0, converter=_duration)

    def letters(self, shape: Shape) -> int:
        return shape.channels + (self.time and shape.knots > 1)

    def degrees(self, shape: Shape) -> np.ndarray:
        letters = self.letters(shape)
        _refuse_beyond_limit("depth", letters, word_counts(shape.channels, letters, self.depth))
        words = [np.zeros(1, int), np.ones(shape.channels, int)]
        for _ in range(self.depth - 1):
            words.append(np.add.outer(words[-1], np.arange(letters) < shape.channels).ravel())
        return np.concatenate(words)

    def path(self, window: HistoryWindow) -> Array:
        """The window's own points, without the base point."""
        timed = self.time and len(window.knots) > 1
        return jnp.column_stack([window.knots, self.duration * window.times]) if timed else window.knots

    def __call__(self, window: HistoryWindow) -> Array:
        path = jnp.pad(self.path(window), [(int(self.base_point), 0), (0, 0)])
        words = levels(path, self.depth, window.shape.channels)
        return jnp.concatenate([jnp.ones(1), *(level.ravel() for level in words)])

    def differentiate(self, shape: Shape, weights: Array) -> Array:
        letters, (*axes, count) = self.letters(shape), weights.shape
        if count == 1:
            return jnp.zeros((shape.channels, *axes, 0))
        _, single, longer = jnp.split(weights, [1, 1 + shape.channels], -1)
        longer = longer.reshape(*axes, longer.shape[-1] // letters, letters)[..., : shape.channels]
        return jnp.moveaxis(jnp.concatenate([single[..., None, :], longer], -2), -1, 0)


class Monomials(Features):
    """All the products, up to `degree`, of some samples from the window, of which x(t) is the first."""

    degree: int = eqx.field(static=True, default=2, converter=numbers.count("degree", most=HIGHEST))

    @abstractmethod
    def samples(self, window: HistoryWindow) -> Array:
        """In any shape."""

    @abstractmethod
    def size(self, shape: Shape) -> int:
        """How many numbers those are."""

    def _terms(self, shape: Shape) -> list[tuple[int, ...]]:
        size = self.size(shape)
        _refuse_beyond_limit("degree", size, [math.comb(size + k, k) - 1 for k in range(1, self.degree + 1)])
        return [
            term for k in range(self.degree + 1) for term in itertools.combinations_with_replacement(range(size), k)
        ]

    def degrees(self, shape: Shape) -> np.ndarray:
        return np.array([len(term) for term in self._terms(shape)])

    def __call__(self, window: HistoryWindow) -> Array:
        terms = self._terms(window.shape)
        factors = jnp.append(1.0, self.samples(window).ravel())
        if self.degree == 1:
            return factors
        places = np.array([(-1,) * (self.degree - len(term)) + term for term in terms]) + 1
        return functools.reduce(operator.mul, [factors[column] for column in places.T])

    def differentiate(self, shape: Shape, weights: Array) -> Array:
        return self.by_samples(shape, weights, shape.channels)

    def by_samples(self, shape: Shape, weights: Array, first: int) -> Array:
        """As `differentiate`, by each of the `first` numbers among the samples."""
        terms = self._terms(shape)[: weights.shape[-1]]
        place = {term: i for i, term in enumerate(terms)}
        lower = [term for term in terms if len(term) < len(terms[-1])]
        raised = np.array([[place[tuple(sorted((*term, i)))] for term in lower] for i in range(first)], int)
        powers = np.array([[term.count(i) + 1 for term in lower] for i in range(first)], float)
        return jnp.moveaxis(powers * weights[..., raised], -2, 0)


class Current(Monomials):
    """Polynomials of `degree` in x(t), which know nothing of the past.

    >>> Current().get(HistoryWindow.of([[2.0], [3.0]])).tolist()
    [1.0, 3.0, 9.0]
    """

    def samples(self, window: HistoryWindow) -> Array:
        return window.knots[-1:]

    def size(self, shape: Shape) -> int:
        return shape.channels


class CurrentAndDelayed(Monomials):
    """Polynomials of `degree` in x(t) and in x at each of the plant's delays.

    >>> CurrentAndDelayed().get(HistoryWindow.of([[2.0], [3.0]])).tolist()
    [1.0, 3.0, 2.0, 9.0, 6.0, 4.0]
    """

    def samples(self, window: HistoryWindow) -> Array:
        return jnp.vstack([window.knots[-1:], window.delayed])

    def size(self, shape: Shape) -> int:
        return (1 + shape.delays) * shape.channels


class RawWindow(Monomials):
    """Polynomials of `degree` in all the samples of the window.

    >>> RawWindow(1).get(HistoryWindow.of([[2.0], [3.0]])).tolist()
    [1.0, 3.0, 2.0]
    """

    def samples(self, window: HistoryWindow) -> Array:
        return window.knots[::-1]

    def size(self, shape: Shape) -> int:
        return shape.knots * shape.channels


class Slopes(Features):
    """x(t), and the slope between each two samples over half of the window's length.

    They span what `RawWindow(1)` does, and give more weight to the fine detail that shows a hidden state.

    >>> Slopes().get(HistoryWindow.of([[2.0], [3.0]])).tolist()
    [1.0, 3.0, 0.5]
    """

    def degrees(self, shape: Shape) -> np.ndarray:
        return np.append(0, np.ones(shape.knots * shape.channels, int))

    def __call__(self, window: HistoryWindow) -> Array:
        slopes = jnp.diff(window.knots, axis=0) * (0.5 / np.diff(window.times)[:, None])
        return jnp.concatenate([jnp.ones(1), window.knots[-1], slopes.ravel()])
