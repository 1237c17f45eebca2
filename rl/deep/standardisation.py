"""Standard units for observations and rewards, as a box with memory on the policy wire."""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Stateful
from optics.numbers import optional, positive
from optics.xla.sums import mean_and_variance
from rl.deep.batches import flattened
from rl.parts.experience import Transition
from rl.parts.policies import Policy
from systems.masks import bare, beneath
from systems.spaces import Continuous, Discrete, Spaces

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
        seen, (mean, variance) = self.seen + len(samples), mean_and_variance(samples)
        share, shift = len(samples) / seen, mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * variance
        return Moments(seen, self.mean + share * shift, variance)

    def standardised(self, x: Array) -> Array:
        return jnp.clip((x - self.mean) / _root(self.variance), -FURTHEST, FURTHEST)


def _root(square: Array) -> Array:
    return jnp.where(square > 0, jnp.sqrt(square), 1)


class Digits(NamedTuple):
    """An index as the vector of its digits, each from −1 to 1 if it is ordered and otherwise one-hot.

    Each array has an entry for each entry of the vector. The category is −1 for an ordered digit.
    """

    strides: Any
    sizes: Any
    categories: Any

    @staticmethod
    def of(space: Discrete) -> Digits:
        stride, entries = space.size, []
        for size, ordered in space.digits:
            stride //= size
            entries += [(stride, size, category) for category in ([-1] if ordered else range(size))]
        return Digits(*np.array(entries, np.int32).T)

    def standardised(self, index: Array) -> Array:
        digits = index[..., None] // self.strides % self.sizes
        return jnp.where(
            self.categories < 0, 2 * digits / jnp.maximum(self.sizes - 1, 1) - 1, digits == self.categories
        )


class Units(NamedTuple):
    observation: Moments | Digits | None
    reward: Moments | None

    def observed(self, observation: Any) -> Any:
        return observation if self.observation is None else beneath(self.observation.standardised, observation)


class StandardisedPolicy(Policy):
    policy: Policy
    units: Units

    def __call__(self, observation: Any) -> Any:
        return self.policy(self.units.observed(observation))

    def greedy(self) -> Policy:
        return StandardisedPolicy(self.policy.greedy(), self.units)


def _has_digits(space: Any) -> bool:
    return isinstance(space, Discrete) and bool(space.digits)


class Standardise(Stateful):
    """The model sees real observations with mean 0 and variance 1, whatever the system's units.

    An index that stands for several numbers is shown as those numbers, so that a network can generalise.
    Experience is reported in the units that the policy acted in. With `reward_size`, rewards are
    scaled to that root mean square. They are never shifted, which would change what ending an
    episode is worth.
    """

    reward_size: Any = eqx.field(default=None, converter=optional(positive("reward_size")))
    role = "units"
    dom, cod = ("policy",), ("policy",)
    accepts, accepts_back = (Policy,), (Transition,)

    def initial(self, key: Array, spaces: Spaces) -> Units:
        space, rewards = spaces.observation, None if self.reward_size is None else Moments.empty()
        if isinstance(space, Continuous):
            return Units(Moments.empty(space.size), rewards)
        return Units(Digits.of(space) if _has_digits(space) else None, rewards)

    def request(self, spaces: Spaces) -> Spaces:
        if _has_digits(spaces.observation):
            return spaces._replace(observation=Continuous(len(Digits.of(spaces.observation).sizes)))
        return spaces

    def forward(self, units: Units, policy: Policy) -> tuple[Units, Policy]:
        return units, StandardisedPolicy(policy, units)

    def backward(self, units: Units, experience: Transition) -> tuple[Units, Transition]:
        batch, feedback = flattened(experience), experience.feedback
        observations, rewards = units
        if isinstance(observations, Moments):
            observations = observations.including(bare(batch.observation))
        if rewards is not None:
            rewards = rewards.including(batch.feedback.reward)
            scale = self.reward_size / _root(rewards.variance + rewards.mean**2)
            feedback = feedback._replace(reward=scale * feedback.reward)
        feedback = feedback._replace(observation=units.observed(feedback.observation))
        experience = experience._replace(observation=units.observed(experience.observation), feedback=feedback)
        return Units(observations, rewards), experience
