"""Actions that are not always available. The mask travels with the observation."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.wires import PyTree
from optics.xla.indexing import read

UNAVAILABLE = -1e30
"""The value of an action that cannot be taken. It is finite so that it never makes a NaN."""


class Masked(NamedTuple):
    """An observation where the action space is `masked`, with a flag for each action.

    >>> Masked(observation=3, available=jnp.array([True, False])).available.tolist()
    [True, False]
    """

    observation: PyTree
    available: Array | np.ndarray


Observation = Array | tuple[Array, ...] | Masked
"""What a simulator shows: an index, a vector or several, perhaps with a mask."""


def bare(observation: PyTree) -> PyTree:
    """An observation without its mask, if it has one."""
    return observation.observation if isinstance(observation, Masked) else observation


def beneath(function: Callable[[PyTree], PyTree], observation: PyTree) -> PyTree:
    """`function` of an observation, which keeps its mask."""
    if isinstance(observation, Masked):
        return Masked(function(observation.observation), observation.available)
    return function(observation)


def restricted(values: Array, observation: PyTree, otherwise: float = UNAVAILABLE) -> Array:
    """A number for each action, with `otherwise` for those that the observation rules out.

    A state's one value stays as it is.
    """
    if isinstance(observation, Masked) and jnp.shape(values)[-1:] not in ((), (1,)):
        return jnp.where(observation.available, values, otherwise)
    return values


def offered(available: Array | np.ndarray | None, observation: PyTree) -> PyTree:
    """The observation with its mask, from flags shaped (S, A) or (A,), or as it is if they are None."""
    if available is None:
        return observation
    return Masked(observation, read(available, observation) if available.ndim == 2 else available)
