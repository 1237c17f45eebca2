"""Choices that need no search over the actions, and so serve real ones too."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Uniform
from optics.numbers import Number, non_negative, optional
from rl.heads.critics import ByAction, normal
from rl.policies.distributions import Finite
from rl.policies.policy import Policy
from rl.targets.bellman import Choice, mixture
from rl.wires import Sample, Setting, Supplied
from systems.sweep import Situation


class Soft(Choice):
    """The soft value E[Q(s, a) − α·log π(a | s)], under the policy on the wire (Haarnoja and others, 2018).

    It is summed over finite actions, and estimated from one draw of real ones. Under `Softmax(α)` it is
    α·log Σ exp(Q / α), which makes soft Q-learning.

    >>> import rl
    >>> policy = rl.Softmax(1.0).get(rl.Values(rl.Table(), jnp.zeros((1, 2))))
    >>> print(f"{Soft().choose(jnp.zeros(2), policy, Situation(0)):.3f}")  # log 2
    0.693

    Args:
        temperature: α. By default, the policy's own.
    """

    temperature: Supplied[Number | None] = eqx.field(default=None, converter=optional(non_negative("temperature")))
    noise: Sample = eqx.field(default_factory=lambda: Uniform((2,)), kw_only=True)

    def _temperature(self, *holders: object) -> Array:
        for holder in self, *holders:
            if (found := getattr(holder, "temperature", None)) is not None:
                return found
        raise TypeError("this policy has no temperature; give one to rl.Soft, or use rl.Softmax or rl.Squashed")

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        chances = policy(situation.observation).probabilities
        surprise = -jnp.log(jnp.where(chances > 0, chances, 1))
        return mixture(values + self._temperature(policy) * surprise, chances, situation)

    def backward(self, residual: tuple[Policy, Situation], values: Array | ByAction) -> tuple[None, Array]:
        if not isinstance(values, ByAction):
            return super().backward(residual, values)
        distribution = residual[0](residual[1].observation)
        if not hasattr(distribution, "draw"):
            raise TypeError("on real actions, rl.Soft needs the policy rl.Squashed")
        action, log_density = distribution.draw(normal(self.noise, distribution.mode.shape))
        return None, values(action) - self._temperature(distribution) * log_density


class Smoothed(Choice):
    """Q(s, a + ε), where a is the action of an actor as old as the critics (Fujimoto and others, 2018).

    ε is normal with this `deviation` and clipped to ±`clip`, in units in which an action runs from −1 to 1.

    >>> import rl, systems
    >>> ddpg = rl.td3(systems.make("Pendulum-v1")).swap(choice=Smoothed(0))
    """

    deviation: Setting = eqx.field(default=0.2, converter=non_negative("deviation"))
    clip: Setting = eqx.field(default=0.5, converter=non_negative("clip"))
    noise: Sample = eqx.field(default_factory=lambda: Uniform((2,)), kw_only=True)

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        raise TypeError("rl.Smoothed is for real actions; on finite ones, use rl.Max")

    def backward(self, residual: tuple[Policy, Situation], values: Array | ByAction) -> tuple[None, Array]:
        if not isinstance(values, ByAction):
            return super().backward(residual, values)
        best = values.best()
        stray = jnp.clip(self.deviation * normal(self.noise, best.shape), -self.clip, self.clip)
        return None, values(jnp.clip(best + stray, -1, 1))
