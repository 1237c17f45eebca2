"""Batches of experience: their sizes, their types and their axes."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from optics import Copies, Diagram, Unroll
from rl.parts.experience import Transition
from systems.spaces import Continuous, Discrete


def whole(name: str, least: int = 1, most: int = 2**31 - 1) -> Callable[[Any], int]:
    """A check on a count. `1e5` is one."""

    def convert(value: Any) -> int:
        count = int(value) if isinstance(value, float) and value.is_integer() else value
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise TypeError(f"{name} must be a whole number, found {value!r}")
        if not least <= count <= most:
            raise ValueError(f"{name} must be from {least} to {most:,}, found {value}")
        return operator.index(count)

    return convert


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A check that also lets None through."""
    return lambda value: None if value is None else check(value)


def rollout(interaction: Diagram, steps: int, environments: int) -> Diagram:
    """`steps` steps of each of `environments` copies. Experience comes back with time as its first axis."""
    steps, environments = whole("rollout_steps")(steps), whole("environments")(environments)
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
