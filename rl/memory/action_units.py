"""Standard units for real actions, as a box on the policy wire."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.wires import PyTree
from rl.heads.tiles import bound
from rl.memory.box import ExperienceBox
from rl.policies.bounded import unit_box
from rl.policies.distributions import Bounded, Distribution
from rl.policies.policy import Policy
from systems.experience import Transition
from systems.spaces import Continuous, Spaces


class Range(NamedTuple):
    low: Array
    high: Array

    def outer(self, action: Array) -> Array:
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * action

    def inner(self, action: Array) -> Array:
        return (2 * action - (self.low + self.high)) / jnp.where(self.high > self.low, self.high - self.low, 1)


class Stretched(Bounded):
    """Its density and its entropy are in the model's units, which are those of `SoftGradient`'s aim."""

    unit: Distribution
    range: Range

    def sample(self, noise: Array) -> Array:
        return self.range.outer(self.unit.sample(noise))

    @property
    def bounds(self) -> Range:
        return self.range

    @property
    def explores(self) -> bool:
        return isinstance(self.unit, Bounded) and self.unit.explores

    def log_probability(self, action: Array) -> Array:
        return self.unit.log_probability(self.range.inner(action))

    @property
    def entropy(self) -> Array:
        return self.unit.entropy

    @property
    def mode(self) -> Array:
        return self.range.outer(self.unit.mode)


class StretchedPolicy(Policy[Stretched]):
    policy: Policy
    range: Range

    def __call__(self, observation: PyTree) -> Stretched:
        return Stretched(self.policy(observation), self.range)

    def greedy(self) -> Policy:
        return StretchedPolicy(self.policy.greedy(), self.range)


class ActionUnits(ExperienceBox):
    """To the model, each real action runs from −1 to 1, whatever the system's units.

    a = (low + high) / 2 + (high − low) / 2 × the model's action

    >>> import rl, systems
    >>> gentle = rl.sac(systems.make("Pendulum-v1")).swap(actions=ActionUnits(-1, 1))

    Args:
        low, high: bounds to keep within, as well as the system's own.
    """

    low: tuple[float, ...] | None = eqx.field(static=True, default=None, converter=bound("low"))
    high: tuple[float, ...] | None = eqx.field(static=True, default=None, converter=bound("high"))
    role = "actions"
    accepts = (Policy,)

    def _bounds(self, space: object) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(space, Continuous):
            raise TypeError(f"this learner needs real actions, but here an action is {space}; use dqn or ppo")
        if {len(side) for side in (self.low, self.high) if side} - {1, space.size}:
            raise ValueError(f"low and high must have 1 or {space.size} entries, found {self.low} and {self.high}")
        low, high = np.maximum(space.bounds[0], self.low or -np.inf), np.minimum(space.bounds[1], self.high or np.inf)
        if not np.isfinite([low, high]).all():
            raise TypeError(
                "this learner needs both bounds of each action, and the system lacks one; "
                "swap(actions=rl.ActionUnits(low, high)), or use ppo"
            )
        if (low > high).any():
            raise ValueError(f"no action lies from low={low.tolist()} to high={high.tolist()}")
        return low, high

    def initial(self, key: Array, spaces: Spaces) -> Range:
        return Range(*(jnp.asarray(side, float) for side in self._bounds(spaces.action)))

    def request(self, spaces: Spaces) -> Spaces:
        return spaces._replace(action=unit_box(len(self._bounds(spaces.action)[0])))

    def forward(self, bounds: Range, policy: Policy) -> tuple[Range, Policy]:
        return bounds, StretchedPolicy(policy, bounds)

    def passed(self, bounds: Range, experience: Transition) -> tuple[Range, Transition]:
        if (earlier := experience.earlier) is not None:
            earlier = earlier._replace(recent=earlier.recent._replace(actions=bounds.inner(earlier.recent.actions)))
        return bounds, experience._replace(action=bounds.inner(experience.action), earlier=earlier)
