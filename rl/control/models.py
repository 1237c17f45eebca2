"""The model for continuous control: a critic, and perhaps an actor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, identity
from optics.initialisation import request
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
        jacobian: of the control by the actor's weights, with a row for each control.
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
        actor = request(self.actor, spaces)[0]
        return lambda key: Weights(critic(key), actor(jax.random.fold_in(key, 1)))

    def forward(self, weights: Weights) -> tuple[tuple[Weights, Policy], Policy]:
        if self.actor is None:
            source = Values(self.critic, weights.critic)
        else:
            source = Values(self.actor >> Scaled(self.control_unit), weights.actor)
        policy = self.policy.get(source)
        return (weights, policy), policy

    def backward(self, residual: tuple[Weights, Policy], experience: Transition) -> Evidence:
        (weights, policy), view, unit = residual, experience.observation, self.value_unit
        change = correction(self.critic, self.bellman, weights.critic, policy, experience)
        error, gradient = jax.tree.map(lambda x: x / unit, change)
        weight = experience.feedback.valid / (1 + view.reach**2)
        if self.actor is None:
            return Evidence(error, gradient, weight, view.step > 0)
        proposal, (_, pull_back) = policy(view), self.actor.split(weights.actor, view)
        jacobian = jax.vmap(lambda row: pull_back(row)[0])(jnp.eye(len(self.control_unit)))
        curvature = proposal.curvature * jnp.outer(self.control_unit, self.control_unit) * proposal.controls.dt / unit
        stray = experience.exploration / self.control_unit
        return Evidence(error, gradient, weight, view.step > 0, jacobian, stray, curvature)
