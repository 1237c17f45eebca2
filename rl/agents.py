"""Agents: optics (observation, nothing) → (action, feedback), parametrised by (policy, experience)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box, Normal, Stateful, Uniform
from optics.numbers import fraction
from rl.policies.policy import Policy
from rl.wires import POLICY
from systems.environment import Feedback
from systems.experience import Transition
from systems.spaces import Spaces


class AgentBox(Box):
    role = "agent"
    dom, cod = (POLICY, "observation"), ("action",)
    accepts, accepts_back = (Policy, None), (Feedback,)

    def request(self, spaces: Spaces) -> tuple[Spaces, None]:
        return spaces, None


class Agent(AgentBox):
    """Draws an action from the policy, and reports what came of it."""

    noise: Any = eqx.field(default_factory=Uniform)

    def forward(self, policy: Policy, observation: Any) -> tuple[tuple[Any, Array], Array]:
        action = policy(observation).sample(self.noise)
        return (observation, action), action

    def backward(self, residual: tuple[Any, Array], feedback: Feedback) -> tuple[Transition, None]:
        return Transition(*residual, feedback), None


class Commitment(NamedTuple):
    action: Array
    binding: Array


class CommittedAgent(AgentBox, Stateful):
    """SARSA's agent. It draws its next action before the update, reports it, and then takes it."""

    noise: Any = eqx.field(default_factory=lambda: Uniform((2,)))
    episodic = True

    def initial(self, *_: Any) -> Commitment:
        return Commitment(jnp.int32(0), jnp.bool(False))

    def forward(self, commitment: Commitment, policy: Policy, observation: Any) -> tuple[Any, Array]:
        action = jnp.where(commitment.binding, commitment.action, policy(observation).sample(self.noise[0]))
        return (policy, observation, action), action

    def backward(self, residual: Any, feedback: Feedback) -> tuple[Commitment, tuple[Transition, None]]:
        policy, observation, action = residual
        next_action = policy(feedback.observation).sample(self.noise[1])
        return Commitment(next_action, ~feedback.over), (Transition(observation, action, feedback, next_action), None)


class ExploringAgent(AgentBox, Stateful):
    """Adds normal `noise` to the proposed control, with this `correlation` from step to step."""

    noise: Any
    correlation: Any = eqx.field(converter=fraction("correlation"))
    episodic = True

    def initial(self, *_: Any) -> tuple[Array, Array]:
        return jnp.zeros(self.noise.shape), jnp.bool(False)

    def forward(self, memory: tuple[Array, Array], policy: Policy, view: Any) -> tuple[Any, Array]:
        (wander, underway), proposal = memory, policy(view)
        kept = jnp.where(underway, self.correlation, 0)
        wander = kept * wander + jnp.sqrt(1 - kept**2) * self.noise
        stray = proposal.controls.noise * wander
        return (wander, view, proposal.mean + stray, proposal.strayed(stray)), proposal.mean + stray

    def backward(self, residual: Any, feedback: Feedback) -> tuple[tuple[Array, Array], tuple[Transition, None]]:
        wander, view, action, exploration = residual
        return (wander, ~feedback.over), (Transition(view, action, feedback, exploration=exploration), None)


class BoundedAgent(Agent):
    """Draws a real action and takes the nearest one within bounds. It reports the draw, whose density is known."""

    def __init__(self, actions: int) -> None:
        self.noise = Normal((actions,))

    def forward(self, policy: Policy, observation: Any) -> tuple[tuple[Any, Array], Array]:
        distribution = policy(observation)
        draw = distribution.sample(self.noise)
        return (observation, draw), distribution.bounded(draw)
