"""Initial weights from an integer hash. Each call of JAX's own generator takes a dozen kernels to compile."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Uniform


def _scrambled(x: Array) -> Array:
    """The finaliser of MurmurHash3, a bijection of 32-bit words in which each bit affects every other."""
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def another(key: Array) -> Array:
    """A second key, whose draws are unrelated to those of the first."""
    return jax.random.wrap_key_data(~jax.random.key_data(key), impl=jax.random.key_impl(key))


def evenly(key: Array, size: int) -> Array:
    """Uniform numbers with mean 0 and variance 1."""
    first, *_, last = jax.random.key_data(key)
    bits = _scrambled(_scrambled(jnp.arange(size, dtype=jnp.uint32) ^ last) + _scrambled(first + _scrambled(last)))
    return math.sqrt(12) * (Uniform((size,)).sample(bits) - 0.5)
