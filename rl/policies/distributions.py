"""Distributions over actions: finite, or normal."""

from __future__ import annotations

import functools
import itertools
import math
from abc import abstractmethod
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from optics.xla import sums
from optics.xla.indexing import SHORT, columns, largest, read, total
from systems.masks import UNAVAILABLE

RULED_OUT = UNAVAILABLE / 2
"""An action that is worth less than this is unavailable."""


class Distribution(eqx.Module):
    """What a policy gives at an observation."""

    @abstractmethod
    def sample(self, noise: Array, /) -> Array:
        """An action, given the agent's noise: one uniform number on finite actions, and a normal one for each real."""

    @abstractmethod
    def log_probability(self, action: Array) -> Array:
        """log π(a | s)"""

    @property
    @abstractmethod
    def entropy(self) -> Array:
        """−E log π(a | s)"""

    @property
    @abstractmethod
    def mode(self) -> Array:
        """The likeliest action."""


class Bounded(Distribution):
    """One over real actions that have bounds."""

    @property
    @abstractmethod
    def bounds(self) -> tuple[ArrayLike, ArrayLike]:
        """The least and the greatest of each entry."""

    @property
    @abstractmethod
    def explores(self) -> bool:
        """False for that of a greedy policy."""


class Finite(Distribution):
    """A subclass has `probabilities`, along the last axis."""

    if TYPE_CHECKING:

        @property
        def probabilities(self) -> Array: ...

    @property
    def log_probabilities(self) -> Array:
        return jnp.maximum(jnp.log(self.probabilities), UNAVAILABLE)

    def log_probability(self, action: Array) -> Array:
        return sums.total(jnp.where(jnp.arange(len(self.log_probabilities)) == action, self.log_probabilities, 0))

    @property
    def entropy(self) -> Array:
        return -sums.total(self.probabilities * self.log_probabilities)

    @property
    def mode(self) -> Array:
        return self.probabilities.argmax(-1)

    def sample(self, uniform: Array) -> Array:
        """Never an action of probability zero, however the sums round."""
        if len(self.probabilities) > SHORT:
            running = jnp.where(self.probabilities > 0, self.probabilities.cumsum(), 0)
            return (running >= uniform * running.max()).argmax().astype(jnp.int32)
        *ranks, size = itertools.accumulate(columns(self.probabilities))
        return sum(((rank / size < uniform).astype(jnp.int32) for rank in ranks), jnp.int32(0))


class Categorical(Finite):
    """Each of finitely many actions with its own probability.

    >>> coin = Categorical(jnp.array([0.25, 0.75]))
    >>> coin.sample(jnp.array(0.2)).item(), coin.mode.item()
    (0, 1)
    """

    probabilities: Array


class Boltzmann(Finite):
    """Probabilities in proportion to exp(preferences)."""

    preferences: Array

    @property
    def log_probabilities(self) -> Array:
        shifted = self.preferences - jax.lax.stop_gradient(largest(self.preferences))[..., None]
        return shifted - jnp.log(sums.total(jnp.exp(shifted)))[..., None]

    @property
    def probabilities(self) -> Array:
        return jnp.exp(self.log_probabilities)


class NearlyGreedy(Finite):
    """A best action, or with probability ε any available one. Ties share their probability equally.

    >>> print(*(f"{p:.2f}" for p in NearlyGreedy(jnp.array([1.0, 1.0, 0.0]), 0.3).probabilities))
    0.45 0.45 0.10
    """

    values: Array
    epsilon: Array | float
    masked: bool = eqx.field(static=True, default=True)
    """Whether any action might be unavailable."""

    @property
    def best(self) -> Array:
        return (self.values == largest(self.values)[..., None]).astype(self.values.dtype)

    @property
    def probabilities(self) -> Array:
        best = self.best
        allowed = (self.values > RULED_OUT).astype(best.dtype) if self.masked else jnp.ones_like(best)
        exploring, exploiting = self.epsilon / jnp.maximum(total(allowed), 1), (1 - self.epsilon) / total(best)
        return exploring[..., None] * allowed + exploiting[..., None] * best

    def sample(self, uniform: Array) -> Array:
        """Below ε, `uniform` picks among the available actions; above it, among the best."""
        count, exploring = self.values.shape[-1], uniform < self.epsilon
        share = jnp.where(exploring, uniform, 1 - uniform) / jnp.where(exploring, self.epsilon, 1 - self.epsilon)
        best = largest(self.values)
        candidates = (self.values >= jnp.where(exploring, jnp.minimum(RULED_OUT, best), best)).astype(best.dtype)
        if count > SHORT:
            return _reaching(candidates, share * candidates.sum())[0]
        *ranks, size = itertools.accumulate(columns(candidates))
        # XLA computes a quotient only once. With a product, each user of the action would read the table
        # again, and an update that loops would have to copy it first.
        return sum(((rank / size < share).astype(jnp.int32) for rank in ranks), jnp.int32(0))


def _reaching(counts: Array, amount: Array) -> tuple[Array, Array]:
    """The first place at which the running sum of whole numbers reaches `amount`, and the sum before it.

    It looks at the sums of blocks first, because a long running sum is slow.
    """
    if len(counts) <= SHORT:
        ranks = list(itertools.accumulate(columns(counts)))[:-1]
        place = sum(((rank < amount).astype(jnp.int32) for rank in ranks), jnp.int32(0))
        return place, functools.reduce(jnp.maximum, (jnp.where(rank < amount, rank, 0) for rank in ranks))
    width = -(-len(counts) // min(SHORT, math.isqrt(len(counts))))
    blocks = jnp.pad(counts, (0, -len(counts) % width)).reshape(-1, width)
    block, before = _reaching(blocks.sum(1), amount)
    place, within = _reaching(read(blocks, block), amount - before)
    return block * width + place, before + within


class DiagonalNormal(Distribution):
    """Without a deviation, the mean is certain."""

    mean: Array
    log_deviation: Array | None

    @property
    def spread(self) -> Array:
        """The log deviation, for whatever needs a density."""
        if self.log_deviation is None:
            raise TypeError("a policy that does not explore has no density; use rl.Gaussian or rl.Squashed")
        return jnp.broadcast_to(self.log_deviation, self.mean.shape)

    def sample(self, normal: Array) -> Array:
        if self.log_deviation is None:
            return self.mean
        if jnp.shape(normal) != self.mean.shape:
            raise TypeError(f"real actions are drawn by rl.BoundedAgent({len(self.mean)}); swap that in for the agent")
        return self.mean + jnp.exp(self.log_deviation) * normal

    def log_probability(self, action: Array) -> Array:
        distance = (action - self.mean) * jnp.exp(-self.spread)
        return -sums.total(distance**2 / 2 + self.spread + math.log(math.tau) / 2)

    @property
    def entropy(self) -> Array:
        return sums.total(self.spread + math.log(math.tau * math.e) / 2)

    @property
    def mode(self) -> Array:
        return self.mean
