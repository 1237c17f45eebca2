"""The agent that explores around a proposed control."""

from __future__ import annotations

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Stateful
from optics.numbers import fraction
from rl.control.view import View
from rl.parts.agents import AgentBox
from rl.parts.experience import Transition
from rl.parts.policies import Policy
from systems.environment import Feedback


class ExploringAgent(AgentBox, Stateful):
    """Adds normal `noise` to the proposed control, with this `correlation` from step to step."""

    noise: Any
    correlation: Any = eqx.field(converter=fraction("correlation"))

    def initial(self, *_: Any) -> tuple[Array, Array]:
        return jnp.zeros(self.noise.shape), jnp.bool(False)

    def forward(self, memory: tuple[Array, Array], policy: Policy, view: View) -> tuple[Any, Array]:
        (wander, underway), proposal = memory, policy(view)
        kept = jnp.where(underway, self.correlation, 0)
        wander = kept * wander + jnp.sqrt(1 - kept**2) * self.noise
        exploration = proposal.strayed(proposal.controls.noise * wander)
        action = proposal.mean + exploration.stray
        return (wander, view, action, exploration), action

    def backward(self, residual: Any, feedback: Feedback) -> tuple[tuple[Array, Array], tuple[Transition, None]]:
        wander, view, action, exploration = residual
        return (wander, ~feedback.over), (Transition(view, action, feedback, exploration=exploration), None)
