"""Optics that go around the sampled step in continuous control, to steady its target."""

import jax.numpy as jnp
from jax import Array

from optics import Box
from systems.experience import Transition
from systems.sweep import Situation


class Unexplored(Box):
    """Takes the known cost of straying from the policy out of the target, which is no fault of the policy.

    target = value − advantage, where the advantage comes with the step's `exploration`.

    >>> Unexplored().backward(advantage=-0.5, value=-2.0)
    -1.5
    """

    role = "correction"
    dom = cod = ("experience",)

    def forward(self, experience: Transition) -> tuple[Array, Transition]:
        return experience.exploration.advantage, experience

    def backward(self, advantage: Array, value: Array) -> Array:
        return value - advantage


class Attainable(Box):
    """Keeps a value within what is possible: from −ceiling × (reach + 0.1) to 0.

    A cost-to-go is never negative, and never far above what it would cost to stay at the window's
    furthest point. `ceiling` is that cost at a distance of one unit.

    >>> Attainable(ceiling=10.0).backward(reach=0.9, value=jnp.array([5.0, -3.0, -50.0])).tolist()
    [0.0, -3.0, -10.0]
    """

    ceiling: float
    role = "bound"
    dom = cod = ("situation",)

    def forward(self, situation: Situation) -> tuple[Array, Situation]:
        return situation.observation.reach, situation

    def backward(self, reach: Array, value: Array) -> Array:
        return jnp.clip(value, -self.ceiling * (reach + 0.1), 0)


class Horizon(Box):
    """Nothing counts after this many steps."""

    steps: float
    role = "horizon"
    dom = cod = ("situation",)

    @property
    def valid_steps(self) -> float:
        """A controller is for no more."""
        return self.steps

    def forward(self, situation: Situation) -> tuple[Array, Situation]:
        return situation.observation.step, situation

    def backward(self, step: Array, value: Array) -> Array:
        return jnp.where(step < self.steps, value, 0)
