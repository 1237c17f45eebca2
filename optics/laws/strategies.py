"""Hypothesis strategies for what travels on a wire. They give short decimals, so a counterexample is easy to read."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy
from jax.typing import DTypeLike

from optics.wires import PyTree, is_key

REACH = 10
"""Without bounds, numbers are this far from zero at most."""

ONE_BY_ONE = 12
"""Up to this many entries are each drawn and shrunk. Of a larger array, a few are, and a seed gives the rest."""

GRIDS = ((1, 10), (2, 10), (3, 1000), (4, 100))
"""Each is (d, n): up to n steps either way, of the range over 10**d. They are coarse, small, fine and tiny."""


def arrays(
    shape: int | tuple[int, ...] = (), dtype: DTypeLike = float, low: float | None = None, high: float | None = None
) -> SearchStrategy[np.ndarray]:
    """Arrays of one shape and dtype, with entries from `low` to `high`, by default from −10 to 10.

    They shrink toward round numbers near zero. With one bound, the other is at least 10 away.

    >>> from hypothesis import find
    >>> find(arrays(2, low=3), lambda x: True).tolist()
    [3.0, 3.0]
    """
    shape, dtype = np.broadcast_shapes(shape), jax.dtypes.canonicalize_dtype(dtype)
    if jnp.issubdtype(dtype, jnp.complexfloating):
        part = arrays(shape, jnp.finfo(dtype).dtype, low, high)
        return st.builds(lambda real, imaginary: np.asarray(real + 1j * imaginary, dtype), part, part)
    least = low if low is not None else -REACH if high is None else min(-REACH, high - REACH)
    most = high if high is not None else max(REACH, least + REACH)
    if not -math.inf < least <= most < math.inf:
        raise ValueError(f"low and high must be finite and in order, found {low} and {high}")
    if jnp.issubdtype(dtype, jnp.floating):
        origin = min(max(0, least), most)
        top = math.ceil(math.log10(max(most - origin, origin - least) or 1))

        def on_grid(digits: int, steps: int) -> SearchStrategy[np.ndarray]:
            step = 10.0 ** (top - digits)
            down, up = (min(steps, math.ceil(room / step)) for room in (origin - least, most - origin))
            return _integers(shape, -down, up).map(
                lambda k: np.asarray(np.clip(origin + k * step, least, most)).astype(dtype)
            )

        return st.one_of([on_grid(*grid) for grid in GRIDS])
    smallest, largest = (0, 1) if dtype.kind == "b" else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    first, last = max(math.ceil(least), smallest), min(math.floor(most), largest)
    if first > last:
        raise ValueError(f"low and high must have a value of {dtype} between them, found {low} and {high}")
    return _integers(shape, first, last).map(lambda k: k.astype(dtype))


def _integers(shape: tuple[int, ...], low: int, high: int) -> SearchStrategy[np.ndarray]:
    size, entry = math.prod(shape), st.integers(low, high)
    if size <= ONE_BY_ONE:
        return st.tuples(*[entry] * size).map(lambda entries: np.array(entries, int).reshape(shape))

    def filled(seed: int, placed: list[tuple[int, int]]) -> np.ndarray:
        plain = np.full(size, min(max(0, low), high))
        entries = np.random.default_rng(seed).integers(low, high, size, endpoint=True) if seed else plain
        for place, value in placed:
            entries[place] = value
        return entries.reshape(shape)

    return st.builds(filled, st.integers(0, 255), st.lists(st.tuples(st.integers(0, size - 1), entry), max_size=3))


def like(example: PyTree, low: float | None = None, high: float | None = None) -> SearchStrategy[PyTree]:
    """Pytrees with the structure, shapes and dtypes of `example`, whose leaves may be `jax.ShapeDtypeStruct`s.

    Unless `low` or `high` says otherwise, floats reach 10 or twice the example, whichever is more.
    Integers lie between 0 and the example, so that an index stays in range; if that is 0, from −10 to 10.
    A leaf that is a strategy is drawn from, and one that is no number, key or string stays as it is.

    >>> from hypothesis import find
    >>> find(like({"w": np.ones((2, 3))}), lambda x: True)["w"].shape
    (2, 3)
    """
    leaves, structure = jax.tree.flatten(example)
    return st.tuples(*(_like_leaf(leaf, low, high) for leaf in leaves)).map(
        lambda drawn: jax.tree.unflatten(structure, drawn)
    )


def _like_leaf(leaf: PyTree, low: float | None, high: float | None) -> SearchStrategy[PyTree]:
    if isinstance(leaf, SearchStrategy):
        return leaf
    if isinstance(leaf, str):
        return st.lists(st.sampled_from("abAB "), max_size=4).map("".join)
    if isinstance(leaf, int | float | complex):
        leaf = np.asarray(leaf)
    if not isinstance(leaf, np.ndarray | np.generic | jax.Array | jax.ShapeDtypeStruct):
        return st.just(leaf)
    if is_key(leaf):
        return arrays((*leaf.shape, 2), np.uint32).map(lambda words: jax.random.wrap_key_data(jnp.asarray(words)))
    if leaf.dtype == bool:
        return arrays(leaf.shape, bool)
    seen = np.zeros(()) if isinstance(leaf, jax.ShapeDtypeStruct) else np.asarray(leaf)
    if low is None and high is None and seen.any():
        if jnp.issubdtype(leaf.dtype, jnp.integer):
            low, high = int(seen.min(initial=0)), int(seen.max(initial=0))
        else:
            reach = max(REACH, 2 * float(np.abs(seen[np.isfinite(seen)]).max(initial=0)))
            low, high = -reach, reach
    return arrays(leaf.shape, leaf.dtype, low, high)
