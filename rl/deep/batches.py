"""Batches of experience: their sizes, their types and their axes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Copies, Diagram, Unroll
from optics.context import Filled
from rl.parts.experience import Transition
from systems import arguments
from systems.playback import Logged
from systems.spaces import Continuous, Discrete


class Census(NamedTuple):
    """A whole dataset, which is the same at every step. Each transition has a weight, and their mean is 1."""

    transitions: Transition
    weights: Any


def whole(name: str, least: int = 1, most: int = 2**31 - 1) -> Callable[[Any], int]:
    """A check on a count, as a converter for a field."""
    return lambda value: arguments.whole(value, name, least, most)


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A check that also lets None through."""
    return lambda value: None if value is None else check(value)


def rollout(interaction: Diagram, steps: int, environments: int, timed: bool = True) -> Diagram:
    """`steps` steps of each of `environments` copies. If `timed`, time is the first axis even of a single step.

    Copies of a dataset would all play the same rows, so a dataset takes as many steps in a row instead.
    """
    steps, environments = whole("rollout_steps")(steps), whole("environments")(environments)
    if isinstance(interaction, Filled) and isinstance(interaction.comb, Logged):
        return Unroll(interaction, steps * environments)
    copies = Copies(interaction, environments) if environments > 1 else interaction
    return Unroll(copies, steps) if timed or steps > 1 else copies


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


def weighted(experience: Transition | Census) -> tuple[Transition, Any]:
    """Any experience as a batch with one axis, and its weights."""
    return experience if isinstance(experience, Census) else (flattened(experience), 1.0)


def take(batch: Any, rows: Array) -> Any:
    """Some rows of each leaf. They are known to be in range."""
    return jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False), batch)
