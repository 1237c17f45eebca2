"""Array access for tight loops.

NumPy-style indexing in JAX wraps negative indices and writes through a scatter, which keeps a
loop out of a single kernel. These take indices that are known to be in range.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

T = TypeVar("T")

SHORT = 16
"""Axes up to this length are unrolled, so that a reduction fuses with what feeds it."""

UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def read(array: Array | np.ndarray, index: ArrayLike) -> Array:
    """`array[index]`, for an index that is in range and not negative.

    >>> int(read(jnp.array([4, 5, 6]), 1))
    5
    """
    return jax.lax.dynamic_index_in_dim(array, index, 0, keepdims=False, allow_negative_indices=False)


def write(array: Array | np.ndarray, index: ArrayLike, value: ArrayLike) -> Array:
    """`array.at[index].set(value)`, for an index that is in range and not negative.

    >>> write(jnp.array([4, 5, 6]), 1, 0).tolist()
    [4, 0, 6]
    """
    return jax.lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)


def in_place(written: T) -> T:
    """The same arrays. JAX 0.12 would repeat a small write within each later read, and so copy them at every step."""
    return jax.lax.optimization_barrier(written)


def take(array: ArrayLike, indices: ArrayLike | tuple[ArrayLike | slice, ...]) -> Array:
    """`array[indices]`"""
    return jnp.asarray(array).at[indices].get(**UNCHECKED)


def columns(array: Array) -> list[Array]:
    """The slices along the last axis."""
    return [jax.lax.index_in_dim(array, i, -1, keepdims=False) for i in range(array.shape[-1])]


@functools.partial(jax.jit, static_argnums=(0, 1), inline=True)
def _reduce(pairwise: Callable[..., Array], whole: Callable[..., Array], array: Array) -> Array:
    return functools.reduce(pairwise, columns(array)) if array.shape[-1] <= SHORT else whole(array, axis=-1)


def largest(array: Array) -> Array:
    """The maximum along the last axis."""
    return _reduce(jax.lax.max, jnp.max, array)


def total(array: Array) -> Array:
    """The sum along the last axis."""
    return _reduce(jax.lax.add, jnp.sum, array)
