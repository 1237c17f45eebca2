"""Policies on continuous controls, and the agent that explores around them.

While training, the plant's bounds are lifted, and the final policy keeps within them. The value
of an unstable plant under bounds is infinite outside some region, and fitting that diverges.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Stateful
from optics.indexing import total
from optics.part import replace
from rl.control.view import View
from rl.parts.agents import AgentBox
from rl.parts.experience import Transition
from rl.parts.numbers import fraction
from rl.parts.policies import Policy, PolicyBox
from rl.parts.values import Values
from systems.environment import Feedback
from systems.field import Field
from systems.integrator import quadratic


class Controls(eqx.Module):
    """What a policy knows of the controls.

    Attributes:
        bounds: the plant's own, as (low, high).
        limit: the same for proposals. While training, it lies far outside what good control needs.
        noise: the standard deviation of the exploration.
    """

    bounds: np.ndarray
    limit: np.ndarray
    noise: np.ndarray
    dt: float


class Proposal(NamedTuple):
    """A control, and the known rate at which straying from it by n pays: slope · n − nᵀ curvature n."""

    mean: Array
    controls: Controls
    slope: Any
    curvature: Any

    def advantage(self, stray: Array) -> Array:
        return self.controls.dt * (total(self.slope * stray) - quadratic(self.curvature, stray))


class ControlPolicy(Policy):
    values: Values
    controls: Controls

    def greedy(self) -> Policy:
        return replace(self, controls=replace(self.controls, noise=0 * self.controls.noise, limit=self.controls.bounds))


class GradientPolicy(ControlPolicy):
    field: Field
    state_cost: np.ndarray
    control_cost: np.ndarray

    def __call__(self, view: View) -> Proposal:
        _, pull_back = self.values.approximator.split(self.values.parameters, view)
        _, by_features = pull_back(jnp.ones(()))
        dt, here = self.controls.dt, (view.step * self.controls.dt, view.latest, view.delayed)
        gain, drift = self.field.gain(*here).T, self.field(*here, jnp.zeros(self.field.controls))

        def along_controls(features: Array) -> Array:
            return total(gain * view.pull_back(features, by_features))

        def bend(move: Array) -> Array:
            """−gᵀ ∇²V move"""
            return -along_controls(view.tangent(view.features, move))

        def direct(move: Array) -> Array:
            """gᵀ Q move"""
            return total(gain * total(self.state_cost * move))

        bends, directs = _convex(jnp.stack(list(map(bend, gain)))), jnp.stack(list(map(direct, gain)))
        slope = along_controls(view.features) - dt / 2 * bend(drift) - dt**2 / 6 * direct(drift)
        curvature = self.control_cost + dt / 4 * bends + dt**2 / 12 * directs
        mean = _best(slope, curvature, self.controls.limit)
        whole_step = self.control_cost + dt / 2 * bends + dt**2 / 3 * directs
        return Proposal(mean, self.controls, slope - 2 * total(curvature * mean), whole_step)


def _convex(matrix: Array) -> Array:
    """The symmetric part of an estimated curvature, cut back where no convex cost could have it."""
    diagonal = jnp.maximum(total(matrix * np.eye(len(matrix))), 0)
    limit = jnp.sqrt(diagonal[:, None] * diagonal)
    return jnp.clip((matrix + matrix.T) / 2, -limit * (1 - np.eye(len(matrix))), limit)


def _best(slope: Array, curvature: Array, bounds: Any) -> Array:
    """The u within bounds that maximises slope · u − uᵀ curvature u, by coordinate ascent."""
    size = len(slope)
    u = [jnp.zeros(())] * size
    for i in list(range(size)) * (1 if size == 1 else 4):
        others = sum(curvature[i, j] * u[j] for j in range(size) if j != i)
        u[i] = jnp.clip((slope[i] / 2 - others) / curvature[i, i], bounds[0, i], bounds[1, i])
    return jnp.stack(u)


class ValueGradient(PolicyBox):
    """u = ½ R⁻¹ gᵀ ∇V, with ∇V from the critic's own backward pass.

    A control is held for a whole step, so the gradient that counts is the one halfway through it,
    ∇V + (dt / 2) ∇²V ẋ. Without that term, a cheap control overshoots.
    """

    controls: Controls
    field: Field
    state_cost: np.ndarray
    control_cost: np.ndarray

    def forward(self, values: Values) -> tuple[None, Policy]:
        return None, GradientPolicy(values, self.controls, self.field, self.state_cost, self.control_cost)


class ActorPolicy(ControlPolicy):
    curvature: np.ndarray

    def __call__(self, view: View) -> Proposal:
        mean = self.values.approximator.get(self.values.parameters, view)
        return Proposal(jnp.clip(mean, *self.controls.limit), self.controls, 0.0, self.curvature)


class Actor(PolicyBox):
    """u = the actor's output. `curvature` is about what a wrong control costs per unit of time."""

    controls: Controls
    curvature: np.ndarray

    def forward(self, actor: Values) -> tuple[None, Policy]:
        return None, ActorPolicy(actor, self.controls, self.curvature)


class ExploringAgent(AgentBox, Stateful):
    """Adds normal `noise` to the proposed control, with this `correlation` from step to step."""

    noise: Any
    correlation: Any = eqx.field(converter=fraction("correlation"))

    def initial(self, *_: Any) -> tuple[Array, Array]:
        return jnp.zeros(self.noise.shape), jnp.bool(False)

    def forward(self, memory: tuple[Array, Array], policy: Policy, view: View) -> tuple[Any, Array]:
        (wander, underway), (mean, controls, *_) = memory, policy(view)
        kept = jnp.where(underway, self.correlation, 0)
        wander = kept * wander + jnp.sqrt(1 - kept**2) * self.noise
        action = mean + controls.noise * wander
        return (wander, view, action, controls.noise * wander), action

    def backward(self, residual: Any, feedback: Feedback) -> tuple[tuple[Array, Array], tuple[Transition, None]]:
        wander, view, action, stray = residual
        return (wander, ~feedback.over), (Transition(view, action, feedback, exploration=stray), None)
