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


def mean_and_variance(batch: Array) -> tuple[Array, Array]:
    """Along the first axis. As one product they are one kernel, where each sum would be several.

    Measured from the first sample, no digits cancel, and a constant has a variance of exactly zero.
    """
    offsets = (batch - batch[0]).reshape(len(batch), -1)
    powers = jnp.concatenate([offsets, offsets**2], 1)
    sums = jnp.matmul(jnp.ones(len(batch)), powers, precision="highest")
    first, second = sums.reshape(2, *batch.shape[1:]) / len(batch)
    return batch[0] + first, jnp.maximum(second - first**2, 0)
