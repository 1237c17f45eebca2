"""Policies that an actor gives directly: a softmax on finite actions, and a Gaussian on real ones."""

from __future__ import annotations

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Normal
from optics.numbers import positive
from optics.xla.indexing import largest
from optics.xla.sums import total
from rl.parts.agents import Agent
from rl.parts.policies import EpsilonGreedyPolicy, Policy, PolicyBox, Weighted
from systems.spaces import Continuous, Discrete
from systems.sweep import Situation


class Categorical(eqx.Module):
    log_probabilities: Array

    @property
    def probabilities(self) -> Array:
        return jnp.exp(self.log_probabilities)

    @property
    def entropy(self) -> Array:
        return -total(self.probabilities * self.log_probabilities)

    def log_probability(self, action: Array) -> Array:
        return total(jnp.where(jnp.arange(len(self.log_probabilities)) == action, self.log_probabilities, 0))

    def sample(self, uniform: Array) -> Array:
        return Weighted(self.probabilities).sample(uniform)


class SoftmaxPolicy(Policy):
    preferences: Diagram

    def __call__(self, observation: Any) -> Categorical:
        preferences = self.preferences(Situation(observation))
        shifted = preferences - jax.lax.stop_gradient(largest(preferences))
        return Categorical(shifted - jnp.log(total(jnp.exp(shifted))))

    def greedy(self) -> Policy:
        return EpsilonGreedyPolicy(self.preferences, 0.0)


class ActorPolicy(PolicyBox):
    """A box from an actor's outputs, and any parameters of its own, to a policy."""

    dom = ("actor", "parameters")  # type: ignore[assignment]

    def parameters(self, actions: Any) -> Any:
        """Its own parameters before any learning, given the space of actions."""
        raise NotImplementedError


class Softmax(ActorPolicy):
    """π(a | s) ∝ exp(actor(s)[a])"""

    def parameters(self, actions: Any) -> None:
        if not isinstance(actions, Discrete):
            raise TypeError(
                f"a softmax needs finitely many actions, but here an action is {actions}; build the algorithm "
                f"on this system, which gives it rl.Gaussian and rl.BoundedAgent"
            )

    def forward(self, actor: Diagram, _: None) -> tuple[None, Policy]:
        return None, SoftmaxPolicy(actor)


class DiagonalNormal(eqx.Module):
    mean: Array
    log_deviation: Array
    space: Continuous = eqx.field(static=True)

    @property
    def entropy(self) -> Array:
        return total(self.log_deviation + math.log(math.tau * math.e) / 2)

    def log_probability(self, action: Array) -> Array:
        distance = (action - self.mean) * jnp.exp(-self.log_deviation)
        return -total(distance**2 / 2 + self.log_deviation + math.log(math.tau) / 2)

    def sample(self, normal: Array) -> Array:
        return self.mean + jnp.exp(self.log_deviation) * normal

    def bounded(self, action: Array) -> Array:
        return jnp.clip(action, *self.space.bounds)


class Spread(eqx.Module):
    """A Gaussian policy's own parameters."""

    log_deviation: Array
    space: Continuous = eqx.field(static=True)


class GaussianPolicy(Policy):
    means: Diagram
    spread: Spread

    def __call__(self, observation: Any) -> DiagonalNormal:
        low, high = self.spread.space.bounds
        finite = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(finite, low, -1), np.where(finite, high, 1)
        mean = (high + low) / 2 + (high - low) / 2 * self.means(Situation(observation))
        return DiagonalNormal(mean, self.spread.log_deviation + np.log((high - low) / 2), self.spread.space)

    def greedy(self) -> Policy:
        return GaussianPolicy(self.means, Spread(jnp.full_like(self.spread.log_deviation, -jnp.inf), self.spread.space))


class Gaussian(ActorPolicy):
    """A normal distribution around the actor's output, with a learnt deviation that starts at `deviation`.

    Both are in units in which a bounded action runs from −1 to 1.
    """

    deviation: float = eqx.field(default=0.5, converter=positive("deviation"))

    def parameters(self, actions: Any) -> Spread:
        if not isinstance(actions, Continuous):
            raise TypeError(
                f"a Gaussian needs real actions, but here an action is {actions}; build the algorithm "
                f"on this system, which gives it rl.Softmax and rl.Agent"
            )
        return Spread(jnp.full(actions.size, jnp.log(self.deviation), float), actions)

    def forward(self, actor: Diagram, spread: Spread) -> tuple[None, Policy]:
        return None, GaussianPolicy(actor, spread)


class BoundedAgent(Agent):
    """Draws a real action and takes the nearest one within bounds. It reports the draw, whose density is known."""

    def __init__(self, actions: int) -> None:
        self.noise = Normal((actions,))

    def forward(self, policy: Policy, observation: Any) -> tuple[tuple[Any, Array], Array]:
        distribution = policy(observation)
        draw = distribution.sample(self.noise)
        return (observation, draw), distribution.bounded(draw)


def acting(actions: Any) -> tuple[ActorPolicy, Agent]:
    """The policy and the agent that suit a space of actions."""
    return (Softmax(), Agent()) if isinstance(actions, Discrete) else (Gaussian(), BoundedAgent(actions.size))
