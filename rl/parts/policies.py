"""Policies on finite actions, and the boxes that derive them from values."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram
from optics.numbers import fraction
from optics.xla.indexing import SHORT, columns, largest, read, total
from systems.arguments import distributions, indices, reals
from systems.environment import System, advice, environment
from systems.masks import UNAVAILABLE, Masked, bare, restricted
from systems.naming import positions
from systems.spaces import Discrete
from systems.sweep import EVERY, Situation

RULED_OUT = UNAVAILABLE / 2
"""An action that is worth less than this is unavailable."""


class Policy(eqx.Module):
    """A function from an observation to a distribution over actions. It travels on a wire."""

    def __call__(self, observation: Any) -> Any:
        """On finite actions, this has `probabilities` and `sample(uniform)`, and if it is greedy also `values`."""
        raise NotImplementedError

    def greedy(self) -> Policy:
        """This policy without its exploration."""
        raise NotImplementedError


class NearlyGreedy(eqx.Module):
    """A best action, or with probability ε any available one. Ties share their probability equally.

    >>> print(*(f"{p:.2f}" for p in NearlyGreedy(jnp.array([1.0, 1.0, 0.0]), 0.3).probabilities))
    0.45 0.45 0.10
    """

    values: Array
    epsilon: Any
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


class EpsilonGreedyPolicy(Policy):
    values: Diagram
    epsilon: Any

    def __call__(self, observation: Any) -> NearlyGreedy:
        masked = observation is EVERY or isinstance(observation, Masked)
        return NearlyGreedy(self.values(Situation(observation)), self.epsilon, masked)

    def greedy(self) -> Policy:
        return EpsilonGreedyPolicy(self.values, 0.0)


class PolicyBox(Box):
    """A box from a value function to a policy."""

    role = "policy"
    dom, cod = ("values",), ("policy",)

    def backward(self, *_: Any) -> None:
        return None


class EpsilonGreedy(PolicyBox):
    """A best action, or with probability ε any available one. Ties share their probability equally."""

    epsilon: Any = eqx.field(converter=fraction("epsilon"))

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, EpsilonGreedyPolicy(values, self.epsilon)


class Weighted(eqx.Module):
    """Each action with its own probability."""

    probabilities: Array

    def sample(self, uniform: Array) -> Array:
        """Never an action of probability zero, however the sums round."""
        if len(self.probabilities) > SHORT:
            running = jnp.where(self.probabilities > 0, self.probabilities.cumsum(), 0)
            return (running >= uniform * running.max()).argmax().astype(jnp.int32)
        *ranks, size = itertools.accumulate(columns(self.probabilities))
        return sum(((rank / size < uniform).astype(jnp.int32) for rank in ranks), jnp.int32(0))


class GivenPolicy(Policy):
    """Probabilities shaped (S, A), or (A,) for the same in every state. None of its randomness is exploration."""

    probabilities: Any

    def __call__(self, observation: Any) -> Weighted:
        whole = observation is EVERY or self.probabilities.ndim == 1
        probabilities = self.probabilities if whole else read(self.probabilities, bare(observation))
        if isinstance(observation, Masked):
            allowed = restricted(jnp.maximum(probabilities, 1e-30), observation, 0)
            probabilities = allowed / total(allowed)
        return Weighted(probabilities)

    def greedy(self) -> Policy:
        return self


class Fixed(PolicyBox):
    """The same policy, whatever the values are.

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform over the
            available actions.
    """

    policy: GivenPolicy

    def __init__(self, system: System, policy: Any = None) -> None:
        simulator = environment(system).simulator
        (observations, actions), available = simulator.spaces, simulator.available
        if not isinstance(actions, Discrete) or not (policy is None or isinstance(observations, Discrete)):
            raise TypeError(
                f"a fixed policy needs finitely many states and actions, found {system!r}; {advice(system)}"
            )
        if policy is None:
            allowed = np.ones(actions.size) if available is None else available
            self.policy = GivenPolicy(allowed / allowed.sum(-1, keepdims=True))
            return
        shape = observations.size, actions.size
        expected = f"{shape[0]} actions, or probabilities shaped {shape}"
        policy = positions(policy, getattr(system, "action_names", None), "the actions of policy")
        given = reals(policy, "policy", expected, 1, 2)
        if given.shape != shape[: given.ndim]:
            raise ValueError(f"policy must be {expected}, found the shape {given.shape}")
        if given.ndim == 1:
            given = indices(given, "policy", actions.size)[:, None] == np.arange(actions.size)
        if available is not None and (wrong := np.argwhere((given > 0) & ~available)).size:
            raise ValueError(f"policy takes action {wrong[0, 1]} in state {wrong[0, 0]}, where it is unavailable")
        self.policy = GivenPolicy(distributions(given.astype(float), "policy"))

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, self.policy
