"""Computing a small array once."""

import jax
import jax.numpy as jnp
from jax import Array


def settled(array: Array) -> Array:
    """The same array, as one that XLA keeps in memory.

    XLA copies cheap arithmetic into each of its uses, which can multiply the code of a loop's body, and so the
    time to compile and to run it. It does not copy a quotient. The divisor is hidden from it, and is
    found to be 1 only when machine code is made.
    """
    return array / jax.lax.optimization_barrier(jnp.ones_like(array))
