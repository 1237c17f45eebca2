"""Policies on real actions from −1 to 1, through which a critic's gradient can flow."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram
from optics.numbers import non_negative, positive
from optics.part import replace
from optics.wires import PyTree
from optics.xla.sums import total
from rl.policies.distributions import Bounded, DiagonalNormal
from rl.policies.policy import Policy, PolicyBox
from rl.wires import Setting
from systems.spaces import Continuous, Spaces
from systems.sweep import Situation

LOG_DEVIATIONS = -10.0, 2.0
"""The range that an actor's output is clipped to."""


class Within(Bounded):
    """A function of a normal `inner` draw, with values from −1 to 1."""

    inner: DiagonalNormal

    @property
    def bounds(self) -> tuple[float, float]:
        return -1.0, 1.0

    @property
    def explores(self) -> bool:
        return self.inner.log_deviation is not None

    def certain(self) -> Within:
        return replace(self, inner=DiagonalNormal(self.inner.mean, None))


def _log_slope(x: Array) -> Array:
    """log tanh′(x)"""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))


class TanhNormal(Within):
    temperature: Array

    def sample(self, normal: Array) -> Array:
        return jnp.tanh(self.inner.sample(normal))

    def draw(self, normal: Array) -> tuple[Array, Array]:
        """An action and its log density, which stays exact where tanh rounds to ±1."""
        x = self.inner.sample(normal)
        return jnp.tanh(x), -total(normal**2 / 2 + self.inner.spread + math.log(math.tau) / 2 + _log_slope(x))

    def log_probability(self, action: Array) -> Array:
        return self.inner.log_probability(jnp.arctanh(action)) - total(jnp.log1p(-(action**2)))

    @property
    def entropy(self) -> Array:
        """By Gauss–Hermite quadrature."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(32)
        x = self.inner.mean + jnp.exp(self.inner.spread) * nodes[:, None]
        return self.inner.entropy + (weights / weights.sum()) @ _log_slope(x).sum(1)

    @property
    def mode(self) -> Array:
        return jnp.tanh(self.inner.mean)


class ClippedNormal(Within):
    """Its density and its entropy are those of the draw, before that is clipped."""

    def sample(self, normal: Array) -> Array:
        return jnp.clip(self.inner.sample(normal), -1, 1)

    def log_probability(self, action: Array) -> Array:
        return self.inner.log_probability(action)

    @property
    def entropy(self) -> Array:
        return self.inner.entropy

    @property
    def mode(self) -> Array:
        return self.inner.mean


class UnitPolicy(Policy[Within]):
    outputs: Diagram
    box: UnitBox
    exploring: bool = eqx.field(static=True, default=True)

    def __call__(self, observation: PyTree) -> Within:
        distribution = self.box.distribution(self.outputs(Situation(observation)))
        return distribution if self.exploring else distribution.certain()

    def greedy(self) -> Policy:
        return replace(self, exploring=False)


class UnitBox(PolicyBox):
    """A policy for a `Maximiser`. Its `own` parameters come beside the actor's outputs, if it has any."""

    outputs_per_action: ClassVar[int] = 1

    def own(self) -> Array | None:
        return None

    @abstractmethod
    def distribution(self, outputs: PyTree) -> Within:
        """That of an actor's outputs."""

    def request(self, spaces: Spaces | None) -> Spaces | None:
        if spaces is not None and spaces.action != unit_box(spaces.action.size):
            raise TypeError(f"rl.{type(self).__name__} acts from −1 to 1, so it needs rl.ActionUnits() after the model")
        return spaces

    def forward(self, outputs: Diagram) -> tuple[None, Policy]:
        return None, UnitPolicy(outputs, self)


def unit_box(size: int) -> Continuous:
    return Continuous(size, (-1.0,) * size, (1.0,) * size)


class Squashed(UnitBox):
    """tanh of a normal draw, whose mean and log deviation are an actor's outputs (Haarnoja and others, 2018).

    >>> Squashed().distribution((jnp.array([0.0, -1.0]), jnp.zeros(()))).mode.tolist()
    [0.0]

    Args:
        temperature: what a nat of entropy is worth at the start, to `Soft` and `SoftGradient`, which learns it.
    """

    temperature: Setting = eqx.field(default=0.1, converter=positive("temperature"))
    outputs_per_action = 2

    def own(self) -> Array:
        return jnp.zeros(())

    def distribution(self, outputs: tuple[Array, Array]) -> TanhNormal:
        (mean, log_deviation), warming = jnp.split(outputs[0], 2), jnp.exp(outputs[1])
        return TanhNormal(DiagonalNormal(mean, jnp.clip(log_deviation, *LOG_DEVIATIONS)), self.temperature * warming)


class Deterministic(UnitBox):
    """tanh of an actor's outputs. To explore, it adds normal noise of this `deviation`, and clips the sum.

    a = clip(tanh(outputs) + deviation·N(0, 1), −1, 1) (Fujimoto and others, 2018)

    >>> Deterministic(0.5).distribution(jnp.zeros(2)).sample(jnp.array([1.0, 9.0])).round(2).tolist()
    [0.5, 1.0]
    """

    deviation: Setting = eqx.field(default=0.1, converter=non_negative("deviation"))

    def distribution(self, outputs: Array) -> ClippedNormal:
        return ClippedNormal(DiagonalNormal(jnp.tanh(outputs), jnp.log(self.deviation)))
