"""Fitted iteration: every transition of a dataset at once, and a least-squares fit to their targets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from rl.deep.approximators import LinearValues
from rl.deep.batches import flattened
from rl.deep.models import targets
from rl.parts.experience import Transition
from rl.parts.models import Model
from rl.parts.policies import Policy
from rl.parts.updates import Update
from rl.parts.values import Table, Values
from systems.masks import bare
from systems.playback import Playback
from systems.spaces import Spaces
from systems.sweep import Sweep

ONLY_LINEAR = "least squares fits a table or rl.LinearValues; for a network, run dqn on the dataset"


class DataSweep(Sweep):
    """The context in which the agent never acts, and its experience is the whole of a dataset."""

    simulator: Playback

    def around(self, inner: Diagram) -> Diagram:
        return EveryRow(self.simulator).named(self.name)


class EveryRow(Box):
    playback: Playback
    dom, cod = ("policy",), ()

    def request(self) -> Spaces:
        return self.playback.spaces

    def forward(self, policy: Any) -> tuple[None, None]:
        return None, None

    def backward(self, _: None) -> Transition:
        return Transition(*jax.vmap(self.playback.presented)(self.playback.log))


class Examples(NamedTuple):
    """A regression problem: `values` should map each observation and action to its target."""

    values: Diagram
    observations: Array
    actions: Array
    targets: Array


class FittedModel(Model):
    """Sends back the Bellman targets themselves, for the update to fit."""

    def backward(self, residual: tuple[Any, Policy], experience: Any) -> Any:
        (parameters, policy), batch = residual, flattened(experience)
        operator = self.bellman >> Values(self.values, parameters)
        return Examples(self.values, bare(batch.observation), batch.action, targets(operator, policy, batch))


class Refit(Update):
    """The parameters become the least-squares fit to the examples, for a table or for linear features.

    A parameter that no example bears on stays as it is.
    """

    accepts_back = (Examples,)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Array:
        start = parameters(key)
        if not eqx.is_array(start):
            raise TypeError(ONLY_LINEAR)
        return start

    def backward(self, parameters: Array, examples: Examples) -> tuple[Array, None]:
        if isinstance(examples.values, Table):
            return _means(parameters, examples), None
        if isinstance(examples.values, LinearValues):
            return _least_squares(examples.values, parameters, examples), None
        raise TypeError(ONLY_LINEAR)


def _means(table: Array, examples: Examples) -> Array:
    """Residuals are summed instead of targets, so that rounding shrinks as the table converges."""
    cells = examples.observations, examples.actions
    counts = jnp.zeros(table.shape, jnp.int32).at[cells].add(1)
    return table + jnp.zeros_like(table).at[cells].add(examples.targets - table[cells]) / jnp.maximum(counts, 1)


def _least_squares(values: LinearValues, weights: Array, examples: Examples) -> Array:
    """One step of refinement on the normal equations of each action. The ridge slows it, and does not bias it."""
    features = jax.vmap(lambda observation: values.vector(observation, len(weights)))(examples.observations)

    def fit(action: Array, old: Array) -> Array:
        chosen = features.T * (examples.actions == action)
        gram = chosen @ features
        ridge = jnp.diag(1e-5 * jnp.diag(gram) + (jnp.diag(gram) == 0))
        return old + jnp.linalg.solve(gram + ridge, chosen @ (examples.targets - features @ old))

    with jax.default_matmul_precision("highest"):
        return jax.vmap(fit, (0, 1), 1)(jnp.arange(weights.shape[1]), weights)
