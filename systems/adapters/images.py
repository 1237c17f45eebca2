"""Whether a system's observations were images before they became vectors."""

import jax
import numpy as np

from systems.adapters.functional import Functional
from systems.environment import Simulator
from systems.spaces import Continuous

SMALLEST = 8
"""The least height and width of an image."""


def image_of(simulator: Simulator) -> jax.ShapeDtypeStruct | None:
    """The shape and dtype of an observation that is one array with three axes, or with two of whole numbers."""
    if not isinstance(simulator.spaces.observation, Continuous):
        return None
    seen = None
    if simulator.codings:
        leaves = simulator.codings[0].leaves
        seen = leaves[0].space if len(leaves) == 1 and not leaves[0].categorical else None
    elif isinstance(simulator, Functional):
        observe = simulator.functions.observe or (lambda state: state)
        arrays = jax.tree.leaves(jax.eval_shape(lambda: observe(simulator.blank().state)))
        seen = arrays[0] if len(arrays) == 1 else None
    elif (source := getattr(simulator, "source", None)) is not None:
        return image_of(source)
    if seen is None or len(seen.shape) not in ((3,) if np.dtype(seen.dtype).kind == "f" else (2, 3)):
        return None
    kind = jax.ShapeDtypeStruct(seen.shape, jax.dtypes.canonicalize_dtype(seen.dtype))
    sides = seen.shape[1:] if channels_first(seen.shape) else seen.shape[:2]
    return kind if min(sides) >= SMALLEST else None


def channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] < min(shape[1:]) and (shape[0] < SMALLEST or shape[1] == shape[2])
