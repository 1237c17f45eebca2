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
from rl.parts.numbers import fraction
from rl.parts.policies import Policy
from rl.parts.updates import Update
from rl.parts.values import Table, Values
from systems.dataset import Dataset, Playback
from systems.spaces import Spaces
from systems.sweep import Sweep

UNCOVERED = -1e30
"""The value of an action that the data never took. It is finite so that it never makes a NaN."""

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
        return Transition(*self.playback.log)


class Examples(NamedTuple):
    """A regression problem: `values` should map each observation and action to its target."""

    values: Diagram
    observations: Array
    actions: Array
    targets: Array


class Fit(NamedTuple):
    """The parameters, and for each action whether any example has taken it."""

    parameters: Any
    tried: Array


class Tried(Box):
    """`values`, for the actions that the data has tried somewhere. It is read, and never differentiated."""

    values: Diagram
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, fit: Fit, observation: Any) -> tuple[None, Array]:
        return None, jnp.where(fit.tried, self.values.get(fit.parameters, observation), UNCOVERED)


class FittedModel(Model):
    """Sends back the Bellman targets themselves, for the update to fit."""

    accepts = (Fit,)

    def forward(self, fit: Fit) -> tuple[tuple[Fit, Policy], Policy]:
        policy = self.policy.get(Values(Tried(self.values), fit))
        return (fit, policy), policy

    def backward(self, residual: tuple[Fit, Policy], experience: Any) -> Any:
        (fit, policy), batch = residual, flattened(experience)
        operator = self.bellman >> Values(Tried(self.values), fit)
        return Examples(self.values, batch.observation, batch.action, targets(operator, policy, batch))


class Refit(Update):
    """The parameters become the least-squares fit to the examples, for a table or for linear features.

    An action that has no example is worth `UNCOVERED`, so that it is never the best. In a table this
    holds state by state, and a state with no example at all is worth `dead_end`.
    """

    dead_end: Any = eqx.field(default=0.0, converter=float)
    accepts_back = (Examples,)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Fit:
        start = parameters(key)
        if not eqx.is_array(start):
            raise TypeError(ONLY_LINEAR)
        return Fit(start, jnp.ones(start.shape[-1], bool))

    def parameters(self, memory: Fit) -> Any:
        return memory.parameters

    def forward(self, memory: Fit) -> tuple[Fit, Fit]:
        return memory, memory

    def backward(self, fit: Fit, examples: Examples) -> tuple[Fit, None]:
        tried = (examples.actions[:, None] == jnp.arange(len(fit.tried))).any(0)
        if isinstance(examples.values, Table):
            return Fit(self._means(fit.parameters, examples), tried), None
        if isinstance(examples.values, LinearValues):
            return Fit(_least_squares(examples.values, fit.parameters, examples), tried), None
        raise TypeError(ONLY_LINEAR)

    def _means(self, table: Array, examples: Examples) -> Array:
        """Residuals are summed instead of targets, so that rounding shrinks as the table converges."""
        cells, old = (examples.observations, examples.actions), jnp.where(table > UNCOVERED, table, 0)
        counts = jnp.zeros(table.shape, jnp.int32).at[cells].add(1)
        means = old + jnp.zeros_like(table).at[cells].add(examples.targets - old[cells]) / jnp.maximum(counts, 1)
        return jnp.where(counts > 0, means, jnp.where(counts.any(1, keepdims=True), UNCOVERED, self.dead_end))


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


def worst_return(dataset: Dataset, discount: float) -> float:
    """The return of meeting the data's lowest reward at every step, or 0 if that is less."""
    if not isinstance(discount := fraction("discount")(discount), float):
        raise TypeError(f"discount must be a number, found {discount!r}")
    horizon = 1 / (1 - discount) if discount < 1 else len(dataset)
    return min(0.0, float(dataset.log.feedback.reward.min())) * horizon
