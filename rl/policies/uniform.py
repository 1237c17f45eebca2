"""The policy under which every action is equally likely."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics.wires import PyTree
from rl.policies.distributions import Distribution, NearlyGreedy
from rl.policies.policy import Policy
from systems.masks import restricted
from systems.spaces import Continuous, Discrete


class Flat(Distribution):
    """Over a box of real actions. It is drawn by a uniform number for each."""

    low: Array
    width: Array

    def sample(self, uniform: Array) -> Array:
        return self.low + self.width * uniform

    def log_probability(self, action: Array) -> Array:
        return -self.entropy

    @property
    def entropy(self) -> Array:
        return jnp.log(self.width).sum()

    @property
    def mode(self) -> Array:
        return self.low + self.width / 2


class AtRandom(Policy):
    """Any available action, or any real one within the bounds."""

    actions: Discrete | Continuous = eqx.field(static=True)

    def __call__(self, observation: PyTree) -> Distribution:
        if isinstance(self.actions, Discrete):
            return NearlyGreedy(restricted(jnp.zeros(self.actions.size), observation), 1.0)
        low, high = self.actions.bounds
        return Flat(jnp.asarray(low), jnp.asarray(high - low))

    def greedy(self) -> Policy:
        return self
