"""Fitted iteration: a least-squares fit to the Bellman targets of a batch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Diagram
from optics.xla.indexing import take
from rl.deep.approximators import LinearValues
from rl.deep.batches import Census, weighted
from rl.deep.models import targets
from rl.parts.models import Model
from rl.parts.policies import Policy
from rl.parts.updates import Update
from rl.parts.values import Table, Values
from systems.masks import bare
from systems.spaces import Discrete, Spaces


class Examples(NamedTuple):
    """A regression problem: `values` should map each observation and action to its target.

    If it is `recurring`, only the targets differ from one step to the next.
    """

    values: Diagram
    observations: Array
    actions: Array
    targets: Array
    weights: Any
    recurring: bool


class Unfitted(NamedTuple):
    """What `FittedModel` asks of its update: parameters, and whether they are a table, a matrix or neither."""

    parameters: Callable[[Array], Any]
    tabular: bool
    linear: bool

    def __call__(self, key: Array) -> Any:
        return self.parameters(key)


class FittedModel(Model):
    """Sends back the Bellman targets themselves, for the update to fit."""

    def request(self, spaces: Spaces) -> Any:
        values, finite = self.values, isinstance(spaces.observation, Discrete)
        indicators = isinstance(values, LinearValues) and values.features is None and finite
        tabular, linear = isinstance(values, Table) or indicators, isinstance(values, Table | LinearValues)
        return Unfitted(super().request(spaces), tabular, linear)

    def backward(self, residual: tuple[Any, Policy], experience: Any) -> Any:
        (parameters, policy), (batch, weights) = residual, weighted(experience)
        aims = targets(self.bellman >> Values(self.values, parameters), policy, batch)
        return Examples(
            self.values, bare(batch.observation), batch.action, aims, weights, isinstance(experience, Census)
        )


class Fitted(NamedTuple):
    """The parameters, and once it is `known`, the inverse curvature of the squared error.

    That is a number for each cell of a table, and otherwise a matrix for each action.
    """

    parameters: Array
    inverse: Array
    known: Array


class Refit(Update):
    """The parameters become the least-squares fit to the examples, for a table or for linear features.

    It is Newton's step from the old ones, so rounding shrinks as they converge. A parameter that no
    example bears on stays as it is.
    """

    accepts_back = (Examples,)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Fitted:
        if not isinstance(parameters, Unfitted):
            raise TypeError("least squares needs the targets themselves; use it with the model of fitted_q")
        if not parameters.linear:
            raise TypeError("least squares fits a table or rl.LinearValues; for a network, run dqn on the dataset")
        start = parameters(key)
        shape = start.shape if parameters.tabular else (start.shape[1], len(start), len(start))
        return Fitted(start, jnp.zeros(shape), jnp.bool(False))

    def parameters(self, memory: Fitted) -> Array:
        return memory.parameters

    def backward(self, fit: Fitted, examples: Examples) -> tuple[Fitted, None]:
        tabular = fit.inverse.shape == fit.parameters.shape
        with jax.default_matmul_precision("highest"):
            slope, invert = (_cells if tabular else _normal_equations)(fit.parameters, examples)
            inverse = jax.lax.cond(fit.known & examples.recurring, lambda: fit.inverse, invert)
            change = inverse * slope if tabular else jnp.einsum("aij,ja->ia", inverse, slope)
        return Fitted(fit.parameters + change, inverse, jnp.bool(True)), None


def _cells(table: Array, examples: Examples) -> tuple[Array, Callable[[], Array]]:
    """The sum of the errors in each cell, and the means to divide by its weight."""
    cells = examples.observations * table.shape[1] + examples.actions

    def sums(terms: Any) -> Array:
        flat = jnp.zeros(table.size).at[cells].add(examples.weights * terms, mode="promise_in_bounds")
        return flat.reshape(table.shape)

    def invert() -> Array:
        return jnp.where((weights := sums(1.0)) > 0, 1 / weights, 0)

    return sums(examples.targets - take(table.ravel(), cells)), invert


def _normal_equations(old: Array, examples: Examples) -> tuple[Array, Callable[[], Array]]:
    """Their residual for each action, and the means to solve them. The ridge slows the fit, and does not bias it."""
    values: Any = examples.values
    actions = jnp.arange(old.shape[1])

    def features() -> Array:
        return jax.vmap(lambda observation: values.vector(observation, len(old)))(examples.observations)

    def inverse(action: Array) -> Array:
        gram = (features().T * (examples.weights * (examples.actions == action))) @ features()
        return jnp.linalg.inv(gram + jnp.diag(1e-5 * jnp.diag(gram) + (jnp.diag(gram) == 0)))

    errors = examples.targets - jax.vmap(lambda observation: values.get(old, observation))(examples.observations).T
    slope = features().T @ jnp.where(examples.actions == actions[:, None], examples.weights * errors, 0).T
    return slope, lambda: jax.lax.map(inverse, actions)
