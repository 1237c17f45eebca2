"""The past of a delay equation, as one cubic in θ from 0 to 1 for each substep."""

import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.xla.indexing import largest

Theta = float | Array
"""A share of a substep. One that is known beforehand is a float."""

NODES = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
"""Chebyshev's, which lie inside a segment, so that a jump between two stays sharp."""


def snap(lag: float) -> float:
    """0.3 / 0.1 is a whole number, whatever floating point says."""
    return float(round(lag)) if abs(lag - round(lag)) < 1e-9 * max(1, lag) else float(lag)


def locate(lag: float, stage: float) -> tuple[int, float]:
    """How many segments back, and at which θ, lies the time `lag` before a stage.

    On a boundary, the first stage takes the limit from the right and the last from the left.
    """
    time = stage - lag
    index = min(math.ceil(time) - 1 if stage == 1 else math.floor(time), -1)
    return -index, time - index


def lagged(segments: Mapping[int, Array], lag: float, stage: Theta) -> Array:
    """The position `lag` substeps before a stage, from the segments by how far back they lie."""
    if isinstance(stage, float):
        back, theta = locate(lag, stage)
        return value(segments[back], theta) if theta else segments[back][0]
    early, late = locate(lag, 0.0)[0], locate(lag, 1.0)[0]
    first, second = (value(segments[back], stage + (back - lag)) for back in (early, late))
    return first if early == late else jnp.where(stage + (early - lag) < 1, first, second)


def value(cubic: Array, theta: Theta) -> Array:
    return sum(theta**k * cubic[k] for k in (1, 2, 3)) + cubic[0]


def hermite(position: Array, change: Array, first: Array, last: Array) -> Array:
    """The cubic with these slopes by θ at its ends."""
    return jnp.stack([position, first, 3 * change - (2 * first + last), first + last - 2 * change])


def fitted(path: Callable[[np.ndarray], np.ndarray], lag: float) -> np.ndarray:
    """The cubics of the last `lag` substeps of a path, which takes a vector of negative times in substeps."""
    count = max(1, math.ceil(lag))
    thetas = np.tile(NODES, (count, 1))
    thetas[0] = 1 - (1 - NODES) * (1 - (count - lag) % 1)
    values = path((np.arange(-count, 0)[:, None] + thetas).ravel())
    return np.linalg.solve(thetas[..., None] ** np.arange(4), values.reshape(count, 4, -1))


def resampled(cubics: np.ndarray, ratio: float, lag: float) -> np.ndarray:
    """The last `lag` substeps of the same path, with `ratio` substeps for each of the old ones."""

    def path(times: np.ndarray) -> np.ndarray:
        index = np.maximum(np.floor(times / ratio), -len(cubics)).astype(int)
        return np.einsum("tk,tkn->tn", (times / ratio - index)[:, None] ** np.arange(4), cubics[index])

    return fitted(path, lag)


def rounded_off(cubic: Array, position: Array) -> Array:
    """How far the last cubic led beyond the position, unless something other than rounding has moved that."""
    owed = jax.lax.stop_gradient(cubic[1] + cubic[2] + cubic[3] - (position - cubic[0]))
    return jnp.where(jnp.abs(owed) <= np.finfo(np.float32).eps * jnp.abs(position), owed, 0)


def in_pieces(
    piece: Callable[[Array, Array, Array], tuple[Array, ...]], position: Array, cuts: Array
) -> tuple[Array, ...]:
    """A substep cut at each θ of `cuts` that lies inside it. It gives what a `piece` does, and then their shares.

    Its slopes are those of the cubic with the same ends, mean and first moment as the pieces have together,
    so that a delay passes on the right integral of a path with corners.
    """

    def following(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, Array]]:
        begin, moved, mean, moment, worst = carry
        end = -largest(-jnp.where((cuts > begin) & (cuts < 1), cuts, 1))
        share, (change, first, last, stages, error) = end - begin, piece(begin, end, position + moved)
        area = share * (moved + change / 2 + (first - last) / 12)
        moment += area * (begin + end - 1) / 2 + share**2 * (change / 10 - (first + last) / 120)
        return (end, moved + change, mean + area, moment, jnp.maximum(worst, error)), (stages, share)

    start = jnp.zeros((), position.dtype), *[jnp.zeros_like(position)] * 4
    (_, change, mean, moment, error), (stages, shares) = jax.lax.scan(following, start, length=len(cuts) + 1)
    both, difference = 6 * change - 60 * moment, 6 * mean - 3 * change
    return change, both + difference, both - difference, stages, error, shares
