"""Standard units for observations and rewards, as a box with memory on the policy wire."""

from __future__ import annotations

from typing import NamedTuple, TypeGuard

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box
from optics.numbers import Number, optional, positive
from optics.xla.sums import compensated, mean_and_variance
from rl.memory.box import ExperienceBox
from rl.policies.distributions import Distribution
from rl.policies.policy import Policy
from rl.wires import POLICY, Supplied
from systems.environment import select
from systems.experience import Transition
from systems.masks import Observation, bare, beneath
from systems.spaces import Continuous, Discrete, Frames, Image, Space, Spaces

FURTHEST = 10.0
"""Standardised observations are clipped to this many deviations."""


class Moments(NamedTuple):
    """The mean and variance of all the samples so far, and what rounding has added to each of the three."""

    seen: Array
    mean: Array
    variance: Array
    excess: tuple[Array, ...]

    @staticmethod
    def empty(*shape: int) -> Moments:
        zeros = jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape)
        return Moments(*zeros, zeros)

    def including(self, samples: Array, valid: Array) -> Moments:
        samples, weights = jnp.where(valid, samples.T, self.mean[..., None]).T, valid.astype(float)
        (mean, variance), count = mean_and_variance(samples, weights), weights.sum()
        share, shift = count / jnp.maximum(self.seen + count, 1), mean - self.mean
        terms = count, share * shift, share * (variance - self.variance + (1 - share) * shift**2)
        (seen, mean, variance), excess = zip(*map(compensated, self[:3], self.excess, terms), strict=True)
        return Moments(seen, mean, variance, excess)

    def standardised(self, x: Array) -> Array:
        """An entry that has never varied has no unit, so only the sign of its first move counts."""
        offset = jnp.where(self.seen > 0, x - self.mean, 0)
        return jnp.where(
            self.variance > 0, jnp.clip(offset / _root(self.variance), -FURTHEST, FURTHEST), jnp.sign(offset)
        )


def _root(square: Array) -> Array:
    return jnp.where(square > 0, jnp.sqrt(square), 1)


class Channels(NamedTuple):
    """Moments that all the pixels of an image share."""

    moments: Moments

    @property
    def seen(self) -> Array:
        return self.moments.seen

    def including(self, images: Array, valid: Array) -> Channels:
        pixels = images.reshape(-1, images.shape[-1]).astype(float)
        return Channels(self.moments.including(pixels, jnp.repeat(valid, len(pixels) // len(valid))))

    def standardised(self, images: Array) -> Array:
        return self.moments.standardised(images.astype(float))


class Rows(Channels):
    """Moments that all the `Frames` of a sequence share. Their flags stay as they are."""

    def including(self, sequences: Array, valid: Array) -> Rows:
        return Rows(self.moments.including(sequences[:, -1, :-1], valid))

    def standardised(self, sequences: Array) -> Array:
        flags = sequences[..., -1:]
        return jnp.concatenate([flags * self.moments.standardised(sequences[..., :-1]), flags], -1)


class Digits(NamedTuple):
    """An index as the vector of its digits, each from −1 to 1 if it is ordered and otherwise one-hot.

    Each array has an entry for each entry of the vector. The category is −1 for an ordered digit.
    """

    strides: np.ndarray
    sizes: np.ndarray
    categories: np.ndarray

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
    observation: Moments | Channels | Digits | None
    reward: Moments | None

    def observed(self, observation: Observation) -> Observation:
        return observation if self.observation is None else beneath(self.observation.standardised, observation)


class StandardisedPolicy(Policy):
    policy: Policy
    units: Units

    def __call__(self, observation: Observation) -> Distribution:
        return self.policy(self.units.observed(observation))

    def greedy(self) -> Policy:
        return StandardisedPolicy(self.policy.greedy(), self.units)


def _has_digits(space: Space) -> TypeGuard[Discrete]:
    return isinstance(space, Discrete) and bool(space.digits)


class Standardise(ExperienceBox):
    """The model sees real observations with mean 0 and variance 1, whatever the system's units.

    That is (x − mean) / deviation over all the observations so far, clipped to ±10.
    An index that stands for several numbers is shown as those numbers, so that a network can generalise.
    An image has one mean and variance for each channel.
    Experience is reported in the units that the policy acted in, once there are any. With `reward_size`, rewards are
    scaled to that root mean square. They are never shifted, which would change what ending an
    episode is worth.

    >>> import jax
    >>> from systems import Feedback
    >>> seen, units = jnp.array([[100.0], [300.0]]), Standardise().initial(None, Spaces(Continuous(1), Discrete(2)))
    >>> steps = Transition(seen, None, Feedback(jnp.zeros(2), seen, None, None, jnp.ones(2, bool)))
    >>> jax.jit(Standardise().passed)(units, steps)[1].observation.tolist()
    [[-1.0], [1.0]]
    """

    reward_size: Supplied[Number | None] = eqx.field(default=None, converter=optional(positive("reward_size")))
    role = "units"
    accepts = (Policy,)

    def initial(self, key: Array, spaces: Spaces) -> Units:
        space, rewards = spaces.observation, None if self.reward_size is None else Moments.empty()
        if isinstance(space, Continuous):
            return Units(Moments.empty(space.size), rewards)
        if isinstance(space, Image):
            return Units(Channels(Moments.empty(space.shape[-1])), rewards)
        if isinstance(space, Frames):
            return Units(Rows(Moments.empty(space.width)), rewards)
        return Units(Digits.of(space) if _has_digits(space) else None, rewards)

    def request(self, spaces: Spaces) -> Spaces:
        if _has_digits(spaces.observation):
            return spaces._replace(observation=Continuous(len(Digits.of(spaces.observation).sizes)))
        return spaces

    def forward(self, units: Units, policy: Policy) -> tuple[Units, Policy]:
        return units, StandardisedPolicy(policy, units)

    def passed(self, units: Units, experience: Transition) -> tuple[Units, Transition]:
        batch, (observations, rewards) = experience.flattened(), units
        scale: Array | float = 1.0
        if isinstance(observations, Moments | Channels):
            later = observations.including(bare(batch.observation), batch.feedback.valid)
            units, observations = Units(select(observations.seen > 0, observations, later), None), later
        if rewards is not None:
            rewards = rewards.including(batch.feedback.reward, batch.feedback.valid)
            scale = self.reward_size / _root(rewards.variance + rewards.mean**2)
        return Units(observations, rewards), experience.mapped(units.observed, lambda reward: scale * reward)


class NaturalUnits(Box):
    """For a plant: rewards are in units of `value`, as r / value.

    >>> from systems import Feedback
    >>> NaturalUnits(4.0).backward(None, Transition(None, None, Feedback(-8.0, None, False, False))).feedback.reward
    -2.0
    """

    value: float
    role = "units"
    dom = cod = (POLICY,)
    accepts_back = (Transition,)

    def forward(self, policy: Policy) -> tuple[None, Policy]:
        return None, policy

    def backward(self, _: None, experience: Transition) -> Transition:
        return experience.mapped(lambda view: view, lambda reward: reward * (1 / self.value))
