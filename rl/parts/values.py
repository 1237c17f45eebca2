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
from optics.indexing import read
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, Situation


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


class Table(Approximator):
    """A value for each state and action, or with `per_action=False` for each state."""

    initial: Any = eqx.field(default=0.0, converter=lambda x: x * 1.0)
    per_action: bool = eqx.field(static=True, default=True)

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        if not (isinstance(spaces.observation, Discrete) and isinstance(spaces.action, Discrete)):
            raise TypeError(
                f"a table needs finitely many observations and actions, but here an observation is "
                f"{spaces.observation}; for a delay system, use value_gradient or ctac"
            )
        shape = (spaces.observation.size, spaces.action.size)[: 1 + self.per_action]
        return jnp.broadcast_to(jnp.asarray(self.initial, float), shape)

    def forward(self, table: Array, observation: Any) -> tuple[Any, Array]:
        return observation, table if observation is EVERY else read(table, observation)

    def backward(self, observation: Any, slope: Array) -> tuple[Row, None]:
        return Row(observation, slope), None


class Values(Box):
    """The continuation that answers a situation with its value, or its actions' values."""

    approximator: Diagram
    parameters: Any
    dom, cod = ("situation",), ()

    def forward(self, situation: Situation) -> tuple[Situation, None]:
        return situation, None

    def backward(self, situation: Situation) -> Array:
        return self.approximator.get(self.parameters, situation.observation)
