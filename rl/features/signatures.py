"""The signature of a piecewise linear path."""

import jax
import jax.numpy as jnp
from jax import Array

FEW = 32
"""Up to this many segments, something may be kept for each."""

LANES = 16
"""A product with a matrix runs wholly on a CPU's vector units if its length is a multiple of this."""


def outer(left: Array, right: Array) -> Array:
    """left ⊗ right"""
    return left.reshape(left.shape + (1,) * right.ndim) * right


def prepend(move: Array, levels: list[Array]) -> list[Array]:
    """exp(move) ⊗ S, which by Chen's identity is the signature with a segment put in front.

    `levels` are those of S from the first on, each with an axis for each letter.
    """
    return [level + _gained(move, levels[:below]) for below, level in enumerate(levels)]


def _gained(move: Array, lower: list[Array]) -> Array:
    """What the level above `lower` gains."""
    return outer(move, _after_first_letter(move, lower)) if lower else move


def _after_first_letter(move: Array, lower: list[Array]) -> Array:
    """By Horner's rule."""
    rest = move * (1 / (len(lower) + 1)) + lower[0]
    for done, level in enumerate(lower[1:]):
        rest = outer(move * (1 / (len(lower) - done)), rest) + level
    return rest


def levels(path: Array, depth: int, firsts: int | None = None) -> list[Array]:
    """Levels 1 to `depth` of the signature, or their words that start with one of the first `firsts` letters.

    They are built from the last segment back to the first. The top level is most of the work, and no other
    needs it. For a short path it is summed afterwards, as a vector times a matrix for each first letter.
    """
    moves, letters = path[1:] - path[:-1], path.shape[1]
    afterwards = depth > 1 and 0 < len(moves) <= FEW

    def earlier(later: list[Array], move: Array) -> tuple[list[Array], Array]:
        return prepend(move, later), _after_first_letter(move, later) if afterwards else move[:0]

    if afterwards and depth == 2:
        found, rests = [path[-1] - path[0]], _after_first_letter(moves, [path[-1] - path[1:]])
    else:
        empty = [jnp.zeros((letters,) * level, path.dtype) for level in range(1, depth + 1 - afterwards)]
        found, rests = jax.lax.scan(earlier, empty, moves, reverse=True)
    found = [level[:firsts] for level in found]
    if not afterwards:
        return found
    width = letters ** (depth - 1)
    rests = jnp.pad(rests.reshape(len(moves), width), [(0, 0), (0, -width % LANES)])
    top = [jnp.dot(first, rests, precision="highest")[:width] for first in moves.T[:firsts]]
    return [*found, jnp.concatenate(top).reshape(-1, *(letters,) * (depth - 1))]
