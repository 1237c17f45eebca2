"""Standard units for observations and rewards, as a box with memory on the policy wire."""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Stateful
from rl.deep.batches import flattened, optional
from rl.parts.experience import Transition
from rl.parts.numbers import positive
from rl.parts.policies import Policy
from systems.spaces import Continuous, Spaces

FURTHEST = 10.0
"""Standardised observations are clipped to this many deviations."""


class Moments(NamedTuple):
    """The mean and variance of all the samples so far."""

    seen: Array
    mean: Array
    variance: Array

    @staticmethod
    def empty(*shape: int) -> Moments:
        return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape))

    def including(self, samples: Array) -> Moments:
        seen = self.seen + len(samples)
        share, shift = len(samples) / seen, samples.mean(0) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * samples.var(0)
        return Moments(seen, self.mean + share * shift, variance)

    def standardised(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) / _root(self.variance), -FURTHEST, FURTHEST)


def _root(square: Array) -> Array:
    return jnp.where(square > 0, jnp.sqrt(square), 1)


class Units(NamedTuple):
    observation: Moments | None
    reward: Moments

    def observed(self, observation: Any) -> Any:
        return observation if self.observation is None else self.observation.standardised(observation)


class StandardisedPolicy(Policy):
    policy: Policy
    units: Units

    def __call__(self, observation: Any) -> Any:
        return self.policy(self.units.observed(observation))

    def greedy(self) -> Policy:
        return StandardisedPolicy(self.policy.greedy(), self.units)


class Standardise(Stateful):
    """The model sees real observations with mean 0 and variance 1, whatever the system's units.

    Experience is reported in the units that the policy acted in. With `reward_size`, rewards are
    scaled to that root mean square. They are never shifted, which would change what ending an
    episode is worth.
    """

    reward_size: Any = eqx.field(default=None, converter=optional(positive("reward_size")))
    role = "units"
    dom, cod = ("policy",), ("policy",)
    accepts, accepts_back = (Policy,), (Transition,)

    def initial(self, key: Array, spaces: Spaces) -> Units:
        space = spaces.observation
        return Units(Moments.empty(space.size) if isinstance(space, Continuous) else None, Moments.empty())

    def forward(self, units: Units, policy: Policy) -> tuple[Units, Policy]:
        return units, StandardisedPolicy(policy, units)

    def backward(self, units: Units, experience: Transition) -> tuple[Units, Transition]:
        batch, feedback = flattened(experience), experience.feedback
        rewards = units.reward.including(batch.feedback.reward)
        observations = None if units.observation is None else units.observation.including(batch.observation)
        scale = 1 if self.reward_size is None else self.reward_size / _root(rewards.variance + rewards.mean**2)
        feedback = feedback._replace(reward=scale * feedback.reward, observation=units.observed(feedback.observation))
        experience = experience._replace(observation=units.observed(experience.observation), feedback=feedback)
        return Units(observations, rewards), experience
