"""Work on the few places where a flag is set, in a time that depends on how many they are."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from optics.xla.indexing import read, write
from optics.xla.kernel import one_kernel

MULTIPLE = 8
"""The length of a block is a multiple of this."""


class Listing(NamedTuple):
    """Places in `blocks` of one length, of which the first few are `used`. Place 0 fills the last of those.

    >>> listing = Listing.of(jnp.array([False, True, False, True]), 2)
    >>> listing.fold(lambda places, total: total + places.sum(), 0).item()
    4
    """

    blocks: Array
    used: Array

    @classmethod
    def of(cls, flags: Array, blocks: int) -> Self:
        def note(place: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            count, places = carry
            return count + read(flags, place), write(places, count, place * read(flags, place))

        length = MULTIPLE * (len(flags) // (MULTIPLE * blocks) + 1)
        loop = partial(jax.lax.fori_loop, jnp.int32(0), jnp.int32(len(flags)))
        count, places = one_kernel(loop, note, (jnp.int32(0), jnp.zeros(blocks * length, jnp.int32)))
        return cls(places.reshape(blocks, length), jax.lax.div(count + length - 1, jnp.int32(length)))

    def fold(self, step: Callable[[Array, Array], Array], start: Array) -> Array:
        """`step(places, result)` for each block that is used."""
        return jax.lax.fori_loop(0, self.used, lambda number, result: step(read(self.blocks, number), result), start)
