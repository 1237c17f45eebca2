"""Heads: approximators on the features of a window, in natural units."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.indexing import total
from rl.control.view import View, Views
from rl.parts.values import Approximator
from systems.spaces import Spaces

DAMPING = 0.15
"""A feature is scaled by this for each degree above `smooth`."""


class Head(Approximator):
    """A function of the features up to `degree`: a number for a critic, or a control for an actor.

    Features count for less as their degree rises above `smooth`, so that learning moves the
    simplest ones first. Its backward pass gives the derivative by the parameters and the features.
    """

    degree: int | None = eqx.field(static=True, default=None, kw_only=True)
    smooth: int = eqx.field(static=True, default=2, kw_only=True)

    def start(self, inputs: int, outputs: tuple[int, ...], key: Array) -> Any:
        raise NotImplementedError

    def apply(self, parameters: Any, inputs: Array) -> Array:
        raise NotImplementedError

    def _used(self, degrees: np.ndarray) -> np.ndarray:
        """Words in time alone are constants, so only the first is kept."""
        return np.append(0, np.flatnonzero((degrees > 0) & (degrees <= (self.degree or degrees.max()))))

    def parameters(self, spaces: Spaces, key: Array) -> Any:
        if not isinstance(spaces.observation, Views):
            raise TypeError(
                f"a head needs the features of a history window, but an observation is {spaces.observation}"
            )
        outputs = () if spaces.action is None else (spaces.action.size,)
        return self.start(len(self._used(spaces.observation.degrees)), outputs, key)

    def forward(self, parameters: Any, view: View) -> tuple[Any, Array]:
        degrees = view.degrees
        used = self._used(degrees)
        weights = DAMPING ** np.maximum(degrees[used] - self.smooth, 0)
        value, pull_back = jax.vjp(self.apply, parameters, view.features[used] * weights)
        return (pull_back, used, weights, len(degrees)), value

    def backward(self, residual: Any, slope: Array) -> tuple[Any, Array]:
        pull_back, used, weights, size = residual
        by_parameters, by_inputs = pull_back(slope)
        places = np.full(size, len(used))
        places[used] = np.arange(len(used))
        return by_parameters, jnp.append(by_inputs * weights, 0)[places]


class Linear(Head):
    """θ · S"""

    def start(self, inputs: int, outputs: tuple[int, ...], key: Array) -> Array:
        return jnp.zeros((*outputs, inputs))

    def apply(self, parameters: Array, inputs: Array) -> Array:
        return total(parameters * inputs)


class Layers(NamedTuple):
    hidden: Array
    output: Array


class MLP(Head):
    """One layer of tanh units on the features, and a linear layer on both. It starts at zero."""

    width: int = eqx.field(static=True, default=8)

    def start(self, inputs: int, outputs: tuple[int, ...], key: Array) -> Layers:
        hidden = jax.random.normal(key, (self.width, inputs)) / np.sqrt(inputs)
        return Layers(hidden, jnp.zeros((*outputs, inputs + self.width)))

    def apply(self, parameters: Layers, inputs: Array) -> Array:
        units = DAMPING * jnp.tanh(total(parameters.hidden * inputs))
        return total(parameters.output * jnp.concatenate([inputs, units]))
