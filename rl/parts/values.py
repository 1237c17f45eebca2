"""Value functions: the table, and the continuation that any approximator makes of its parameters.

An approximator is a lens (parameters ⊗ observation) → value whose backward pass is its reverse
derivative. It answers an environment's `Spaces` with its initial parameters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from optics.xla.indexing import read
from systems.masks import bare, restricted
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, Situation

FOR_CONTINUOUS_ACTIONS = "use ppo or actor_critic; lqr if linear; or with delays value_gradient or ctac"


class Row(NamedTuple):
    """A gradient with respect to a table, which is zero outside one row."""

    index: Any
    entries: Array


class Approximator(Box):
    role = "values"
    dom, cod = ("parameters", "observation"), ("value",)

    def parameters(self, spaces: Spaces, key: Array) -> Any:
        """The parameters before any learning."""
        raise NotImplementedError

    def request(self, spaces: Spaces) -> tuple[Callable[[Array], Any], None]:
        return lambda key: self.parameters(spaces, key), None


def value_shape(spaces: Spaces, per_action: bool) -> tuple[int, ...]:
    """The shape of one observation's values."""
    if per_action and not isinstance(spaces.action, Discrete):
        raise TypeError(
            f"a value for each action needs finitely many actions, but here an action is {spaces.action}; "
            + FOR_CONTINUOUS_ACTIONS
        )
    return (spaces.action.size,) if per_action else ()


class Table(Approximator):
    """A value for each state and action, or with `per_action=False` for each state."""

    initial: Any = eqx.field(default=0.0, converter=lambda x: x * 1.0)
    per_action: bool = eqx.field(static=True, default=True)

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        if not isinstance(spaces.observation, Discrete):
            instead = (
                "use dqn or ppo, or swap the values for rl.LinearValues or rl.Perceptron"
                if isinstance(spaces.action, Discrete)
                else FOR_CONTINUOUS_ACTIONS
            )
            raise TypeError(
                f"a table needs finitely many observations, but here an observation is {spaces.observation}; {instead}"
            )
        shape = (spaces.observation.size, *value_shape(spaces, self.per_action))
        return jnp.broadcast_to(jnp.asarray(self.initial, float), shape)

    def forward(self, table: Array, observation: Any) -> tuple[Any, Array]:
        return observation, table if observation is EVERY else read(table, observation)

    def backward(self, observation: Any, slope: Array) -> tuple[Row, None]:
        return Row(observation, slope), None


class Values(Box):
    """The continuation that answers a situation with its value, or its actions' values.

    An action that the situation rules out is worth −1e30. The approximator never sees a mask.
    """

    approximator: Diagram
    parameters: Any
    dom, cod = ("situation",), ()

    def forward(self, situation: Situation) -> tuple[Situation, None]:
        return situation, None

    def backward(self, situation: Situation) -> Array:
        return restricted(self.approximator.get(self.parameters, bare(situation.observation)), situation.observation)
