"""Policies that can be differentiated: a softmax on finite actions, and a Gaussian on real ones."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics import Diagram, Schedule
from optics.numbers import Number, positive
from optics.part import replace
from optics.wires import PyTree
from rl.heads.values import action_values
from rl.policies.distributions import RULED_OUT, Boltzmann, Bounded, DiagonalNormal
from rl.policies.greedy import GreedyPolicy
from rl.policies.policy import Policy, PolicyBox
from rl.wires import Setting
from systems.arguments import vector
from systems.spaces import Continuous, Discrete, Spaces
from systems.sweep import Situation


class SoftmaxPolicy(Policy[Boltzmann]):
    preferences: Diagram
    temperature: Array

    def __call__(self, observation: PyTree) -> Boltzmann:
        values = action_values(self.preferences, observation)
        return Boltzmann(jnp.where(values > RULED_OUT, values * (1 / self.temperature), values))

    def greedy(self) -> Policy:
        return GreedyPolicy(self.preferences, 0.0)


class Softmax(PolicyBox):
    """π(a | s) ∝ exp(values(s)[a] / temperature), of action values or of an actor's outputs.

    >>> import rl
    >>> Softmax().get(rl.Values(rl.Table(), jnp.log(jnp.array([[1.0, 3.0]]))))(0).probabilities.round(2).tolist()
    [0.25, 0.75]
    """

    temperature: Setting = eqx.field(default=1.0, converter=positive("temperature"))

    def request(self, spaces: Spaces | None) -> Spaces | None:
        if spaces is not None and not isinstance(spaces.action, Discrete):
            raise TypeError(
                f"a softmax needs finitely many actions, but here an action is {spaces.action}; build the algorithm "
                f"on this system, which gives it rl.Gaussian and rl.BoundedAgent"
            )
        return spaces

    def parameters(self, actions: Discrete) -> None:
        return None

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, SoftmaxPolicy(values, self.temperature)


class Spread(eqx.Module):
    """A Gaussian policy's own parameters."""

    log_deviation: Array
    space: Continuous = eqx.field(static=True)


class BoundedNormal(DiagonalNormal, Bounded):
    space: Continuous = eqx.field(static=True)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.space.bounds

    @property
    def explores(self) -> bool:
        return self.log_deviation is not None


class GaussianPolicy(Policy[BoundedNormal]):
    outputs: Diagram
    box: Gaussian
    exploring: bool = eqx.field(static=True, default=True)

    def __call__(self, observation: PyTree) -> BoundedNormal:
        (means, spread), box = self.outputs(Situation(observation)), self.box
        low, high = spread.space.bounds
        both = np.isfinite(low) & np.isfinite(high)
        low, high = np.where(np.isfinite(low), low, 0), np.where(np.isfinite(high), high, 0)
        origin = jnp.where(both, (high + low) / 2, high + low if box.origin is None else box.origin)
        unit = jnp.where(both & (high > low), (high - low) / 2, box.unit)
        log_deviation = spread.log_deviation + jnp.log(unit) + jnp.log(box.deviation / box.first)
        return BoundedNormal(origin + unit * means, log_deviation if self.exploring else None, spread.space)

    def greedy(self) -> Policy:
        return replace(self, exploring=False)


class Gaussian(PolicyBox):
    """A normal distribution around an actor's output, with a learnt deviation that starts at `deviation`.

    Both are in units in which a bounded action runs from −1 to 1. A schedule multiplies what has been learnt.

    >>> import rl, systems
    >>> bold = rl.ppo(systems.make("Pendulum-v1")).swap(policy=Gaussian(deviation=1))

    Args:
        origin, unit: those of an action that lacks a bound. By default the origin is its one bound, or else 0.
    """

    deviation: Setting
    origin: np.ndarray | None
    unit: np.ndarray
    first: float

    def __init__(self, deviation: Number = 0.5, origin: ArrayLike | None = None, unit: ArrayLike = 1.0) -> None:
        self.deviation = deviation = positive("deviation")(deviation)
        self.first = float(deviation.at(0.0)) if isinstance(deviation, Schedule) else deviation
        self.origin, self.unit = None if origin is None else vector(origin, "origin"), vector(unit, "unit")
        if (self.unit <= 0).any():
            raise ValueError(f"unit must be positive, found {unit!r}")

    def request(self, spaces: Spaces | None) -> Spaces | None:
        if spaces is not None and not isinstance(spaces.action, Continuous):
            raise TypeError(
                f"a Gaussian needs real actions, but here an action is {spaces.action}; build the algorithm "
                f"on this system, which gives it rl.Softmax and rl.Agent"
            )
        return spaces and spaces._replace(action=Discrete(0))

    def parameters(self, actions: Continuous) -> Spread:
        return Spread(jnp.full(actions.size, jnp.log(self.first), float), actions)

    def forward(self, outputs: Diagram) -> tuple[None, Policy]:
        return None, GaussianPolicy(outputs, self)
