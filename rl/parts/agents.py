"""Agents: optics (observation, nothing) → (action, feedback), parametrised by (policy, experience)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box, Stateful, Uniform
from rl.parts.experience import Transition
from rl.parts.policies import Policy
from systems.environment import Feedback
from systems.spaces import Spaces


class AgentBox(Box):
    role = "agent"
    dom, cod = ("policy", "observation"), ("action",)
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

    def initial(self, *_: Any) -> Commitment:
        return Commitment(jnp.int32(0), jnp.bool(False))

    def forward(self, commitment: Commitment, policy: Policy, observation: Any) -> tuple[Any, Array]:
        action = jnp.where(commitment.binding, commitment.action, policy(observation).sample(self.noise[0]))
        return (policy, observation, action), action

    def backward(self, residual: Any, feedback: Feedback) -> tuple[Commitment, tuple[Transition, None]]:
        policy, observation, action = residual
        next_action = policy(feedback.observation).sample(self.noise[1])
        return Commitment(next_action, ~feedback.over), (Transition(observation, action, feedback, next_action), None)
