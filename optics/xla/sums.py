"""Sums that compile to few kernels."""

import jax
import jax.numpy as jnp
from jax import Array

from optics.xla import indexing


@jax.custom_jvp
def total(array: Array) -> Array:
    """Along the last axis, for use under a gradient. That of an unrolled sum would take a kernel for each term."""
    return indexing.total(array)


@total.defjvp
def _derivative(arrays: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    return total(*arrays), changes[0].sum(-1)


def mean_and_variance(batch: Array, weights: Array) -> tuple[Array, Array]:
    """Along the first axis. As one product they are one kernel, where each sum would be several.

    Measured from the first sample, no digits cancel, and a constant has a variance of exactly zero.
    """
    offsets = (batch - batch[0]).reshape(len(batch), -1)
    powers = jnp.concatenate([offsets, offsets**2], 1)
    sums = jnp.matmul(weights, powers, precision="highest")
    first, second = sums.reshape(2, *batch.shape[1:]) / jnp.maximum(weights.sum(), 1e-30)
    return batch[0] + first, jnp.maximum(second - first**2, 0)


def compensated(total: Array, excess: Array, term: Array) -> tuple[Array, Array]:
    """total + term, and what rounding has added to it so far (Kahan, 1965). Terms too small to move it still add up."""
    later = total + (term - excess)
    return later, (later - total) - (term - excess)
