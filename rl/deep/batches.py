"""Batches of experience: their sizes, their types and their axes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from optics import Copies, Diagram, Unroll
from optics.context import Filled
from rl.parts.experience import Transition
from systems import arguments
from systems.playback import Logged
from systems.spaces import Continuous, Discrete


def whole(name: str, least: int = 1, most: int = 2**31 - 1) -> Callable[[Any], int]:
    """A check on a count, as a converter for a field."""
    return lambda value: arguments.whole(value, name, least, most)


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A check that also lets None through."""
    return lambda value: None if value is None else check(value)


def rollout(interaction: Diagram, steps: int, environments: int) -> Diagram:
    """`steps` steps of each of `environments` copies. Experience comes back with time as its first axis.

    Copies of a dataset would all play the same rows, so a dataset takes as many steps in a row instead.
    """
    steps, environments = whole("rollout_steps")(steps), whole("environments")(environments)
    if isinstance(interaction, Filled) and isinstance(interaction.comb, Logged):
        return Unroll(interaction, steps * environments)
    return Unroll(Copies(interaction, environments) if environments > 1 else interaction, steps)


def blank(space: Any) -> Array:
    """A value of the type that a space holds."""
    if isinstance(space, Discrete):
        return jnp.int32(0)
    if isinstance(space, Continuous):
        return jnp.zeros(space.size)
    raise TypeError(f"expected a Discrete or a Continuous space, found {space}")


def with_axes(experience: Transition, *shape: int) -> Transition:
    """One transition, or a batch with any axes, with those axes reshaped."""
    axes = jnp.ndim(experience.feedback.reward)
    return jax.tree.map(lambda x: jnp.reshape(x, shape + jnp.shape(x)[axes:]), experience)


def flattened(experience: Transition) -> Transition:
    """One transition, or a batch with any axes, as a batch with one axis."""
    return with_axes(experience, jnp.size(experience.feedback.reward))
