"""Value functions: the table, and the continuation that any approximator makes of its parameters.

An approximator is a lens (parameters ⊗ observation) → value whose backward pass is its reverse
derivative. It answers an environment's `Spaces` with its initial parameters.
"""

from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from optics import Box, Diagram, Schedule
from optics.wires import PyTree
from optics.xla.indexing import read
from rl.objective import Row
from systems.masks import bare, restricted
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, Situation

FOR_CONTINUOUS_ACTIONS = (
    "to learn by acting, use ppo, sac or td3, lqr if it is linear, or with delays value_gradient or ctac; "
    "from a log, use td3_bc or behaviour_cloning"
)


NO_ACTION_VALUES = (
    "the policy needs a value for each action, and the head has one for each state; give it action values and "
    "rl.bellman(step, choice), or else use rl.Fixed, rl.Lookahead, or rl.Model(..., actor=)"
)


class Approximator(Box):
    """A lens (parameters ⊗ observation) → values. Subclass it for a head of your own.

    If its values are `features @ parameters`, it may give those features, or the index of the only one that is 1,
    as `regressors(parameters, observation)`. `Newton` then fits it exactly.

    >>> class Shared(Approximator):  # the same action values in every state
    ...     def parameters(self, spaces, key):
    ...         return jnp.zeros(spaces.action.size)
    ...     def forward(self, parameters, observation):
    ...         return None, parameters
    ...     def backward(self, residual, slope):
    ...         return slope, None
    >>> Values(Shared(), jnp.array([1.0, 2.0])).of(7).tolist()
    [1.0, 2.0]
    """

    role = "values"
    dom, cod = ("parameters", "observation"), ("value",)

    @abstractmethod
    def parameters(self, spaces: Spaces, key: Array) -> PyTree:
        """The parameters before any learning."""

    def request(self, spaces: Spaces) -> tuple[Callable[[Array], PyTree], None]:
        return lambda key: self.parameters(spaces, key), None


def action_values(values: Diagram, observation: PyTree) -> Array:
    """What a policy on finite actions acts by. Of quantiles, that is their mean."""
    found = values(Situation(observation))
    if not jnp.ndim(found):
        raise TypeError(NO_ACTION_VALUES)
    return found.mean(0) if are_quantiles(found, observation) else found


def are_quantiles(values: Array, observation: PyTree) -> bool:
    """Whether the values of one observation are shaped (quantiles, actions)."""
    return observation is not EVERY and jnp.ndim(values) == 2


def value_shape(spaces: Spaces, per_action: bool) -> tuple[int, ...]:
    """The shape of one observation's values."""
    if per_action and not isinstance(spaces.action, Discrete):
        raise TypeError(
            f"a value for each action needs finitely many actions, but here an action is {spaces.action}; "
            + FOR_CONTINUOUS_ACTIONS
        )
    return (spaces.action.size,) if per_action else ()


class Table(Approximator):
    """A value for each state and action, or with `per_action=False` for each state.

    >>> Table().get(jnp.array([[1.0, 2.0], [3.0, 4.0]]), 1).tolist()
    [3.0, 4.0]
    """

    initial: ArrayLike | Schedule = eqx.field(
        default=0.0, converter=lambda x: x if isinstance(x, Schedule) else x * 1.0
    )
    per_action: bool = eqx.field(static=True, default=True)
    tabular = True

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        if not isinstance(spaces.observation, Discrete):
            instead = (
                "use dqn, or swap the values for rl.LinearValues or rl.Perceptron"
                if isinstance(spaces.action, Discrete)
                else FOR_CONTINUOUS_ACTIONS
            )
            raise TypeError(
                f"a table needs finitely many observations, but here an observation is {spaces.observation}; {instead}"
            )
        shape = (spaces.observation.size, *value_shape(spaces, self.per_action))
        return jnp.broadcast_to(jnp.asarray(self.initial, float), shape)

    def forward(self, table: Array, observation: Array) -> tuple[Array, Array]:
        return observation, table if observation is EVERY else read(table, observation)

    def backward(self, observation: Array, slope: Array) -> tuple[Row, None]:
        return Row(observation, slope), None

    def regressors(self, table: Array, observation: Array) -> Array:
        return observation


class Values(Box):
    """The continuation that answers a situation with its value, or its actions' values.

    An action that the situation rules out is worth −1e30. The approximator never sees a mask.

    >>> Values(Table(), jnp.array([[1.0, 2.0], [3.0, 4.0]])).of(1).tolist()
    [3.0, 4.0]
    """

    approximator: Diagram
    parameters: PyTree
    dom, cod = ("situation",), ()

    def of(self, observation: PyTree) -> Array:
        """The observation's value, or one for each action."""
        return self(Situation(observation))

    def forward(self, situation: Situation) -> tuple[Situation, None]:
        return situation, None

    def backward(self, situation: Situation) -> Array:
        return restricted(self.approximator.get(self.parameters, bare(situation.observation)), situation.observation)
