"""Quadratic continuations. A value xᵀWx is its symmetric matrix W, and an action value is one on (x, u)."""

from types import EllipsisType

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Diagram
from rl.heads.values import Approximator
from rl.objective import Row
from rl.policies.distributions import DiagonalNormal
from rl.policies.policy import Policy, PolicyBox
from rl.targets.bellman import Choice
from systems.spaces import Spaces
from systems.sweep import EVERY, Situation


class Quadratic(Approximator):
    """V(x) = xᵀWx. Asked for every state at once, it answers with W.

    >>> Quadratic().get(jnp.eye(2), jnp.array([3.0, 4.0])).item()
    25.0
    """

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        return jnp.zeros((spaces.observation.size,) * 2)

    def forward(self, matrix: Array, observation: Array | EllipsisType) -> tuple[Array | EllipsisType, Array]:
        return observation, matrix if isinstance(observation, EllipsisType) else observation @ matrix @ observation

    def backward(self, observation: Array | EllipsisType, slope: Array) -> tuple[Row | Array, None]:
        return Row(EVERY, slope) if isinstance(observation, EllipsisType) else slope * jnp.outer(
            observation, observation
        ), None


def best_gain(form: Array, states: int) -> Array:
    """The K for which u = Kx maximises a form on (x, u) that is concave in u."""
    return -jnp.linalg.solve(form[states:, states:], form[states:, :states])


class QuadraticMax(Choice):
    """max over u of Q(x, u), which is the Schur complement of its block in u.

    >>> QuadraticMax(states=1).choose(jnp.array([[-3.0, 1.0], [1.0, -1.0]]), None, Situation(EVERY)).tolist()
    [[-2.0]]
    """

    states: int = eqx.field(static=True)

    def choose(self, values: Array, policy: Policy, situation: Situation) -> Array:
        n = self.states
        best = values[:n, :n] + jnp.matmul(values[:n, n:], best_gain(values, n), precision="highest")
        return (best + best.T) / 2


class LinearPolicy(Policy):
    gain: Array

    def __call__(self, observation: Array) -> DiagonalNormal:
        return DiagonalNormal(self.gain @ observation, None)

    def greedy(self) -> Policy:
        return self


class LinearFeedback(PolicyBox):
    """The control that maximises quadratic action values: u = −Q_uu⁻¹ Q_ux x.

    >>> import rl
    >>> LinearFeedback(states=1).get(rl.Values(Quadratic(), jnp.array([[-3.0, 1.0], [1.0, -2.0]]))).gain.tolist()
    [[0.5]]
    """

    states: int = eqx.field(static=True)

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, LinearPolicy(best_gain(values(Situation(EVERY)), self.states))
