"""The model lens, (parameters, change) → (policy, experience)."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Continuation, Diagram, Uniform
from optics.interpreter.initialisation import request
from optics.xla.indexing import read
from optics.xla.kernel import settled
from rl.parts.experience import Correction, Transition
from rl.parts.policies import Policy
from rl.parts.values import Table, Values
from systems.masks import UNAVAILABLE, Masked, bare
from systems.spaces import Spaces
from systems.sweep import EVERY, Situation


class ValueModel(Box):
    """A model whose parameters are those of its `values`."""

    values: Diagram
    policy: Diagram
    role = "model"
    dom, cod = ("parameters",), ("policy",)

    def request(self, spaces: Spaces) -> Callable[[Array], Any]:
        return request(self.values, spaces)[0]


class Model(ValueModel):
    """Forward, the policy that the values imply. Backward, how wrong they were on the experience.

    δ = (bellman >> values)(policy, experience) − values(s, a)
    """

    bellman: Diagram

    def forward(self, parameters: Any) -> tuple[tuple[Any, Policy], Policy]:
        policy = self.policy.get(Values(self.values, parameters))
        return (parameters, policy), policy

    def backward(self, residual: tuple[Any, Policy], experience: Transition | Situation) -> Correction:
        return correction(self.values, self.bellman, *residual, experience)


class StateModel(ValueModel):
    """The model of dynamic programming, which keeps a value for each state.

    Its Bellman optic has the two factors the other way round, and its policy looks one step ahead.
    With `evaluation`, the optic is applied to the values again and again, under the same policy.

    δ = (choice >> step >> values)(policy, s) − values(s)
    """

    choice: Diagram
    step: Diagram
    evaluation: Diagram | None = None

    def forward(self, parameters: Any) -> tuple[tuple[Any, Policy], Policy]:
        action_values = (self.step >> Values(self.values, parameters))(Situation(EVERY))
        policy = self.policy.get(Values(Table(), action_values))
        return (parameters, policy), policy

    def backward(self, residual: tuple[Any, Policy], experience: Transition | Situation) -> Correction:
        (parameters, policy), here = residual, Situation(experience.observation)
        optic, future = self.choice >> self.step, Values(self.values, parameters)
        if self.evaluation is not None:
            future = self.evaluation.get(optic, policy, future)
        return toward((optic >> future)(policy, here)[1], self.values, parameters, here)


class DoubleModel(Box):
    """Two estimates of the same values, which act together. A coin picks the one that learns.

    Its Bellman optic gets the greedy policy of that one and the values of the other, so the
    errors that make an action look best are not the errors in its value.
    """

    values: Diagram
    policy: Diagram
    bellman: Diagram
    noise: Any = eqx.field(default_factory=Uniform)
    role = "model"
    dom, cod = ("first", "second"), ("policy",)

    def request(self, spaces: Spaces) -> tuple[Callable[[Array], Any], ...]:
        return (request(self.values, spaces)[0],) * 2

    def joined(self, first: Any, second: Any) -> Any:
        """What a run reports as its values."""
        return jax.tree.map(lambda x, y: (x + y) / 2, first, second)

    def forward(self, first: Any, second: Any) -> tuple[tuple[Any, Any], Policy]:
        mean = Continuation(_Mean(Values(self.values, first), Values(self.values, second)))
        return (first, second), self.policy.get(mean)

    def backward(self, residual: tuple[Any, Any], experience: Transition) -> tuple[Correction, Correction]:
        heads, both = self.noise < 0.5, [Values(self.values, parameters) for parameters in residual]
        own, other = Continuation(_Either(heads, *both)), Continuation(_Either(heads, *both[::-1]))
        _, target = (self.bellman >> other)(self.policy.get(own).greedy(), experience)
        first, second = (toward(target, self.values, parameters, experience) for parameters in residual)
        # Unless it is settled, each table's write reads the other table, which is then copied at each step.
        error = settled(jnp.where(heads, first.error, second.error))
        return first._replace(error=jnp.where(heads, error, 0)), second._replace(error=jnp.where(heads, 0, error))


class _Mean(eqx.Module):
    first: Diagram
    second: Diagram

    def __call__(self, situation: Situation) -> Array:
        return (self.first(situation) + self.second(situation)) / 2


class _Either(eqx.Module):
    heads: Array
    first: Diagram
    second: Diagram

    def __call__(self, situation: Situation) -> Array:
        return jnp.where(self.heads, self.first(situation), self.second(situation))


def correction(
    values: Diagram, bellman: Diagram, parameters: Any, policy: Policy, experience: Transition | Situation
) -> Correction:
    _, target = (bellman >> Values(values, parameters))(policy, experience)
    return toward(target, values, parameters, experience)


def toward(target: Array, values: Diagram, parameters: Any, here: Transition | Situation) -> Correction:
    """The correction that moves the value of `here` toward `target`."""
    value, pull_back = values.split(parameters, bare(here.observation))
    if value.shape == target.shape:
        prediction, slope = value, jnp.ones_like(value)
    else:
        prediction, slope = read(value, here.action), jax.nn.one_hot(here.action, len(value))
    if isinstance(here.observation, Masked):
        # A choice has let the value of an unavailable action into the target. This fails the seed.
        target = jnp.where(target < 1e-6 * UNAVAILABLE, jnp.nan, target)
    return Correction(jax.lax.stop_gradient(target) - prediction, pull_back(slope)[0])
