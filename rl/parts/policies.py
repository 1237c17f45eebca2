"""Policies on finite actions, and the boxes that derive them from values."""

from __future__ import annotations

import itertools
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram
from optics.indexing import SHORT, columns, largest, read, total
from rl.parts.numbers import fraction
from systems.arguments import distributions, indices, reals
from systems.environment import System, advice, environment
from systems.spaces import Discrete
from systems.sweep import EVERY, Situation


class Policy(eqx.Module):
    """A function from an observation to a distribution over actions. It travels on a wire."""

    def __call__(self, observation: Any) -> Any:
        raise NotImplementedError

    def greedy(self) -> Policy:
        """This policy without its exploration."""
        raise NotImplementedError


class NearlyGreedy(eqx.Module):
    """A best action, or with probability ε any action. Ties share their probability equally.

    >>> print(*(f"{p:.2f}" for p in NearlyGreedy(jnp.array([1.0, 1.0, 0.0]), 0.3).probabilities))
    0.45 0.45 0.10
    """

    values: Array
    epsilon: Any

    @property
    def best(self) -> Array:
        return (self.values == largest(self.values)[..., None]).astype(self.values.dtype)

    @property
    def probabilities(self) -> Array:
        best = self.best
        return self.epsilon / best.shape[-1] + (1 - self.epsilon) * best / total(best)[..., None]

    def sample(self, uniform: Array) -> Array:
        """Below ε, `uniform` picks among all the actions; above it, among the best."""
        count, exploring = self.values.shape[-1], uniform < self.epsilon
        share = jnp.where(exploring, uniform, 1 - uniform) / jnp.where(exploring, self.epsilon, 1 - self.epsilon)
        candidates = jnp.where(exploring, 1, self.best)
        if count > SHORT:
            running = candidates.cumsum()
            return (running[:-1] < share * running[-1]).sum(dtype=jnp.int32)
        *ranks, size = itertools.accumulate(columns(candidates))
        # XLA computes a quotient only once. With a product, each user of the action would read the table
        # again, and an update that loops would have to copy it first.
        return sum(((rank / size < share).astype(jnp.int32) for rank in ranks), jnp.int32(0))


class EpsilonGreedyPolicy(Policy):
    values: Diagram
    epsilon: Any

    def __call__(self, observation: Any) -> NearlyGreedy:
        return NearlyGreedy(self.values(Situation(observation)), self.epsilon)

    def greedy(self) -> Policy:
        return EpsilonGreedyPolicy(self.values, 0.0)


class PolicyBox(Box):
    """A box from a value function to a policy."""

    role = "policy"
    dom, cod = ("values",), ("policy",)

    def backward(self, *_: Any) -> None:
        return None


class EpsilonGreedy(PolicyBox):
    epsilon: Any = eqx.field(converter=fraction("epsilon"))

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, EpsilonGreedyPolicy(values, self.epsilon)


class Weighted(eqx.Module):
    """Each action with its own probability."""

    probabilities: Array

    def sample(self, uniform: Array) -> Array:
        running = self.probabilities.cumsum()
        return (running[:-1] < uniform * running[-1]).sum(dtype=jnp.int32)


class GivenPolicy(Policy):
    """Probabilities shaped (S, A), or (A,) for the same in every state. None of its randomness is exploration."""

    probabilities: Any

    def __call__(self, observation: Any) -> Weighted:
        whole = observation is EVERY or self.probabilities.ndim == 1
        return Weighted(self.probabilities if whole else read(self.probabilities, observation))

    def greedy(self) -> Policy:
        return self


class Fixed(PolicyBox):
    """The same policy, whatever the values are.

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform.
    """

    policy: GivenPolicy

    def __init__(self, system: System, policy: Any = None) -> None:
        observations, actions = environment(system).simulator.spaces
        if not isinstance(actions, Discrete) or not (policy is None or isinstance(observations, Discrete)):
            raise TypeError(
                f"a fixed policy needs finitely many states and actions, found {system!r}; {advice(system)}"
            )
        if policy is None:
            self.policy = GivenPolicy(np.full(actions.size, 1 / actions.size))
            return
        shape = observations.size, actions.size
        expected = f"{shape[0]} actions, or probabilities shaped {shape}"
        given = reals(policy, "policy", expected, 1, 2)
        if given.shape != shape[: given.ndim]:
            raise ValueError(f"policy must be {expected}, found the shape {given.shape}")
        if given.ndim == 1:
            given = indices(given, "policy", actions.size)[:, None] == np.arange(actions.size)
        self.policy = GivenPolicy(distributions(given.astype(float), "policy"))

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, self.policy
