"""Experience: what an agent reports of its steps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics.batching import Axes
from optics.wires import PyTree
from optics.xla.indexing import read, write
from systems.environment import Feedback


class Recent(NamedTuple):
    """The latest `length` steps of an episode, in a ring whose newest entry is at `head`."""

    observations: PyTree
    actions: Array
    rewards: Array
    head: Array
    length: Array

    @staticmethod
    def empty(like: Transition, capacity: int) -> Recent:
        step = like.observation, like.action, like.feedback.reward
        rings = jax.tree.map(lambda x: jnp.zeros((capacity, *jnp.shape(x)), jnp.result_type(x)), step)
        return Recent(rings[0], rings[1], rings[2], jnp.int32(0), jnp.int32(0))

    def add(self, step: Transition) -> Recent:
        capacity, new = len(self.rewards), (step.observation, step.action, step.feedback.reward)
        head = jnp.where(self.head + 1 < capacity, self.head + 1, 0)
        rings = jax.tree.map(lambda ring, x: write(ring, head, x), self[:3], new)
        return Recent(rings[0], rings[1], rings[2], head, jnp.minimum(self.length + 1, capacity))

    def slot(self, age: Array | int) -> Array:
        return jnp.where(age > self.head, self.head + len(self.rewards), self.head) - age

    def at(self, age: Array | int) -> Transition:
        """The step `age` before the newest, as one in the middle of an episode. Where it led is left out."""
        observation, action, reward = jax.tree.map(lambda ring: read(ring, self.slot(age)), self[:3])
        return Transition(observation, action, Feedback(reward, None, jnp.bool(False), jnp.bool(False)))


class Earlier(NamedTuple):
    """The steps that led to a transition, with that one as the newest.

    The oldest `due` of them, or without a count just the oldest, are to move toward their returns. With a
    `decay` λ, the step k before the newest instead gets (γλ)ᵏ of that one's error.
    """

    recent: Recent
    due: Array | None = None
    decay: Any = None


class Transition(NamedTuple):
    """Experience: one step as the agent reports it, or many along the leading `axes`.

    >>> feedback = Feedback(jnp.ones((3, 2)), jnp.zeros((3, 2)), *jnp.zeros((2, 3, 2), bool), jnp.ones((3, 2), bool))
    >>> steps = Transition(jnp.zeros((3, 2)), jnp.zeros((3, 2)), feedback, axes=Axes(("copies", "time")))
    >>> steps.flattened().action.shape, steps.trajectories().action.shape
    ((6,), (2, 3))

    Attributes:
        next_action: set by an agent that commits to it.
        exploration: set by an agent that adds noise to the policy's action.
        weight: how much the step counts, if not 1. One whose feedback is not `valid` never counts.
        log_probability: of the action under the policy that took it, set by an agent that reports it.
        earlier: set by a window or by traces.
        axes: the name of each leading axis: "time", "copies", "replay", "dataset" or "batch".
    """

    observation: PyTree
    action: PyTree
    feedback: Feedback
    next_action: PyTree = None
    exploration: PyTree = None
    weight: Array | None = None
    earlier: Earlier | None = None
    axes: Axes = Axes()
    log_probability: Array | None = None

    def batch_axes(self) -> tuple[str, ...]:
        """`axes`, unless a box has changed the shapes and not the names."""
        count = jnp.ndim(self.feedback.reward)
        return self.axes if len(self.axes) == count else ("batch",) * count

    def reshaped(self, *shape: int) -> Transition:
        """With other leading axes, which have no names."""
        count = jnp.ndim(self.feedback.reward)
        return jax.tree.map(lambda x: jnp.reshape(x, shape + jnp.shape(x)[count:]), self._replace(axes=Axes()))

    def flattened(self) -> Transition:
        """With one leading axis."""
        return self.reshaped(jnp.size(self.feedback.reward))

    def trajectories(self) -> Transition:
        """With the axes (time, copies), however the batches were nested."""
        axes, shape = self.batch_axes(), jnp.shape(self.feedback.reward)
        times = [place for place, name in enumerate(axes) if name == "time"]
        steps = math.prod(shape[place] for place in times)
        moved = jax.tree.map(lambda x: jnp.moveaxis(x, times, list(range(len(times)))), self)
        return moved.reshaped(steps, jnp.size(self.feedback.reward) // steps)

    def weights(self) -> Array | None:
        """The weight, which is 0 where a step is not valid; or None if every step is known to count once."""
        if self.feedback.valid is True:
            return self.weight
        return jnp.where(self.feedback.valid, 1.0 if self.weight is None else self.weight, 0.0)

    def mapped(self, observed: Callable[[PyTree], PyTree], earned: Callable[[Array], Array]) -> Transition:
        """With these functions applied to all of its observations and rewards, which may have leading axes."""
        earlier, (reward, following, *_) = self.earlier, self.feedback
        if earlier is not None:
            recent = earlier.recent
            recent = recent._replace(observations=observed(recent.observations), rewards=earned(recent.rewards))
            earlier = earlier._replace(recent=recent)
        feedback = self.feedback._replace(reward=earned(reward), observation=observed(following))
        return self._replace(observation=observed(self.observation), feedback=feedback, earlier=earlier)
