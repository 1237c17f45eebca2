"""Many small arrays held as one.

XLA compiles and launches a kernel for each operation on each array. For a small network, that costs
far more than the arithmetic.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from optics.wires import PyTree


class Packed(eqx.Module):
    """A pytree as one array for each of its types. PyTree axes before the last are in front of every leaf.

    >>> packed = Packed.of({"a": jnp.ones((2, 3)), "b": jnp.zeros(4)})
    >>> packed.arrays["float32"].shape, packed.tree["a"].shape
    ((10,), (2, 3))
    """

    arrays: dict[str, Array]
    layout: tuple[tuple[str, int, tuple[int, ...]], ...] = eqx.field(static=True)
    structure: PyTreeDef = eqx.field(static=True)

    @staticmethod
    def of(tree: PyTree, axes: int = 0) -> "Packed":
        """The first `axes` axes, which all leaves share, stay as they are."""
        leaves, structure = jax.tree.flatten(tree)
        pieces: dict[str, list[Array]] = {}
        layout = []
        for leaf in map(jnp.asarray, leaves):
            earlier = pieces.setdefault(leaf.dtype.name, [])
            layout.append((leaf.dtype.name, sum(piece.shape[-1] for piece in earlier), leaf.shape[axes:]))
            earlier.append(leaf.reshape(*leaf.shape[:axes], math.prod(leaf.shape[axes:])))
        return Packed({kind: jnp.concatenate(alike, -1) for kind, alike in pieces.items()}, tuple(layout), structure)

    @property
    def tree(self) -> PyTree:
        def leaf(array: Array, start: int, shape: tuple[int, ...]) -> Array:
            return array[..., start : start + math.prod(shape)].reshape(array.shape[:-1] + shape)

        return self.structure.unflatten([leaf(self.arrays[kind], start, shape) for kind, start, shape in self.layout])


def unpacked(tree: PyTree) -> PyTree:
    return tree.tree if isinstance(tree, Packed) else tree


def copied(tree: PyTree) -> PyTree:
    """The same arrays in buffers of their own, which a compiled function may use up."""
    own = jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else np.array(leaf), tree)
    return jax.block_until_ready(jax.device_put(own, may_alias=False))
