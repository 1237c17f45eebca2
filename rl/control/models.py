"""The model for continuous control: a critic, and perhaps an actor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, identity
from optics.interpreter.initialisation import request
from rl.control.view import View
from rl.parts.experience import Transition
from rl.parts.models import correction
from rl.parts.policies import Policy
from rl.parts.values import Values
from systems.spaces import Spaces


class Weights(NamedTuple):
    critic: Any
    actor: Any = None


class Evidence(NamedTuple):
    """What one step says about the weights, in natural units.

    Attributes:
        error: the TD error of the step, which is dt times the continuous-time δ.
        gradient: of V, by the critic's weights.
        weight: how much the step should count. It is zero if the plant was lost, and small far
            from the set point.
        joined: whether the step before it belongs to the same episode.
        jacobian: of each control by its own weights, with a row for each control.
        stray: from the proposed control to the applied one.
        curvature: what straying costs, as a quadratic form.
    """

    error: Array
    gradient: Any
    weight: Array
    joined: Array
    jacobian: Any = None
    stray: Any = None
    curvature: Any = None


class Scaled(Box):
    """From natural units to the plant's."""

    unit: Any
    dom = cod = ("value",)

    def forward(self, value: Array) -> tuple[None, Array]:
        return None, self.unit * value

    def backward(self, _: None, slope: Array) -> Array:
        return self.unit * slope


class Backstage(Box):
    """The view that is meant for the critic."""

    dom = cod = ("observation",)

    def forward(self, view: View) -> tuple[None, View]:
        return None, view.behind or view

    def backward(self, _: None, slope: Array) -> Array:
        return slope


class EachControl(Box):
    """A head for each control. Their weights are stacked along a first axis."""

    head: Diagram
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, weights: Any, view: View) -> tuple[tuple[Any, View], Array]:
        return (weights, view), jax.vmap(lambda own: self.head.get(own, view))(weights)

    def backward(self, residual: tuple[Any, View], slope: Array) -> tuple[Any, Array]:
        weights, view = residual
        by_weights, by_features = jax.vmap(lambda own, each: self.head.split(own, view)[1](each))(weights, slope)
        return by_weights, by_features.sum(0)


class Critic(Box):
    """The model lens of continuous-time TD learning: (weights, evidence) → (policy, experience).

    The policy is made from the `actor` if there is one, and otherwise from the `values`. Both give
    their outputs in natural units, which `value_unit` and `control_unit` convert.
    """

    values: Diagram
    policy: Diagram
    bellman: Diagram
    value_unit: float
    actor: Diagram | None = None
    control_unit: Any = None
    role = "model"
    dom, cod = ("parameters",), ("policy",)

    @property
    def critic(self) -> Diagram:
        return identity("parameters") @ Backstage() >> self.values >> Scaled(self.value_unit)

    def request(self, spaces: Spaces) -> Callable[[Array], Weights]:
        views = getattr(spaces.observation, "behind", None) or spaces.observation
        critic = request(self.values, Spaces(views, None))[0]
        if self.actor is None:
            return lambda key: Weights(critic(key))
        actor = jax.vmap(request(self.actor, Spaces(spaces.observation, None))[0])
        return lambda key: Weights(critic(key), actor(jax.random.split(key, spaces.action.size)))

    def forward(self, weights: Weights) -> tuple[tuple[Weights, Policy], Policy]:
        if self.actor is None:
            source = Values(self.critic, weights.critic)
        else:
            source = Values(EachControl(self.actor) >> Scaled(self.control_unit), weights.actor)
        policy = self.policy.get(source)
        return (weights, policy), policy

    def backward(self, residual: tuple[Weights, Policy], experience: Transition) -> Evidence:
        (weights, policy), view, unit = residual, experience.observation, self.value_unit
        change = correction(self.critic, self.bellman, weights.critic, policy, experience)
        error, gradient = jax.tree.map(lambda x: x * (1 / unit), change)
        weight = experience.feedback.valid / (1 + view.reach**2)
        if self.actor is None:
            return Evidence(error, gradient, weight, view.step > 0)
        _, pull_back = EachControl(self.actor).split(weights.actor, view)
        jacobian, _ = pull_back(jnp.ones(len(self.control_unit)))
        stray, _, curvature = experience.exploration
        curvature = curvature * jnp.outer(self.control_unit, self.control_unit) / unit
        return Evidence(error, gradient, weight, view.step > 0, jacobian, stray / self.control_unit, curvature)
