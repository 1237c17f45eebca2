"""Batches of experience: their sizes, their types and their axes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Copies, Diagram, Unroll
from optics.context import Filled
from optics.counts import whole
from optics.xla.indexing import take
from rl.parts.experience import Transition
from systems.data.playback import Logged
from systems.spaces import Continuous, Discrete


class Census(NamedTuple):
    """A whole dataset, which is the same at every step. Each transition has a weight, and their mean is 1."""

    transitions: Transition
    weights: Any


def rollout(interaction: Diagram, steps: int, environments: int, timed: bool = True) -> Diagram:
    """`steps` steps of each of `environments` copies. If `timed`, time is the first axis even of a single step.

    Copies of a dataset would all play the same rows, so a dataset takes as many steps in a row instead.
    """
    steps, environments = whole(steps, "rollout_steps"), whole(environments, "environments")
    if isinstance(interaction, Filled) and isinstance(interaction.comb, Logged):
        return Unroll(interaction, steps * environments)
    copies = Copies(interaction, environments) if environments > 1 else interaction
    return Unroll(copies, steps) if timed or steps > 1 else copies


def blank(space: Any) -> Array:
    """A value of the type that a space holds."""
    if not isinstance(space, Discrete | Continuous):
        raise TypeError(f"expected a Discrete or a Continuous space, found {space}")
    return jnp.zeros_like(space.element)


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


def rows_of(batch: Any, rows: Array) -> Any:
    """Some rows of each leaf."""
    return jax.tree.map(lambda x: take(x, rows), batch)
