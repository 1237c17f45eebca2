"""The losses of actor-critic methods: continuations from a prediction and a sample to a number."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box
from optics.numbers import non_negative
from rl.deep.advantages import Sample


class Prediction(NamedTuple):
    """What the current parameters make of a sample's observation."""

    distribution: Any
    value: Array


class Loss(Box):
    """−surrogate − entropy_bonus × entropy + value_weight × ½(target − V)²"""

    entropy_bonus: Any = eqx.field(default=0.0, kw_only=True, converter=non_negative("entropy_bonus"))
    value_weight: Any = eqx.field(default=1.0, kw_only=True, converter=non_negative("value_weight"))
    role = "loss"
    dom, cod = ("prediction", "sample"), ()

    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        """What the actor maximises, given log π(a | s) − log π_old(a | s)."""
        raise NotImplementedError

    def forward(self, prediction: Prediction, sample: Sample) -> tuple[tuple[Prediction, Sample], None]:
        return (prediction, sample), None

    def backward(self, residual: tuple[Prediction, Sample]) -> tuple[Array, None]:
        (distribution, value), sample = residual
        gain = self.surrogate(distribution.log_probability(sample.action) - sample.log_probability, sample.advantage)
        misfit = (sample.target - value) ** 2 / 2
        return self.value_weight * misfit - gain - self.entropy_bonus * distribution.entropy, None


class PolicyGradient(Loss):
    """The surrogate A·log π(a | s), whose gradient is the policy gradient."""

    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        return advantage * log_ratio


class Clipped(Loss):
    """PPO's surrogate min(ρA, clip(ρ, 1 − clip, 1 + clip)·A), where ρ = π(a | s) / π_old(a | s)."""

    clip: Any = eqx.field(default=0.2, converter=non_negative("clip"))

    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        ratio = jnp.exp(log_ratio)
        return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * advantage)
