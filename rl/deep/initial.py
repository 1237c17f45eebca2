"""Initial weights, from the interpreter's generator. Each call of JAX's own takes a dozen kernels to compile."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from optics import Uniform
from optics.interpreter.streams import threefry


def another(key: Array) -> Array:
    """A second key, whose draws are unrelated to those of the first."""
    return jax.random.wrap_key_data(~jax.random.key_data(key), impl=jax.random.key_impl(key))


def evenly(key: Array, size: int) -> Array:
    """Uniform numbers with mean 0 and variance 1."""
    bits, _ = threefry(jax.random.key_data(key), jnp.arange(size, dtype=jnp.uint32), jnp.uint32(0))
    return math.sqrt(12) * (Uniform((size,)).sample(bits) - 0.5)
