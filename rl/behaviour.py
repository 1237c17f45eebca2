"""Agents for learning off the policy: one that says how likely its actions were, and one that explores in runs."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Stateful, Uniform
from optics.numbers import count
from optics.xla.indexing import largest, read
from rl.agents import Agent, AgentBox
from rl.policies.policy import Policy
from systems.environment import Feedback
from systems.experience import Transition


class CandidAgent(Agent):
    """It also reports log μ(a | s), the probability that its action had, which `Retrace` and `VTrace` need."""

    def forward(self, policy: Policy, observation: Any) -> tuple[Any, Array]:
        distribution = policy(observation)
        action = distribution.sample(self.noise)
        return (observation, action, distribution.log_probability(action)), action

    def backward(self, residual: Any, feedback: Feedback) -> tuple[Transition, None]:
        observation, action, log_probability = residual
        return Transition(observation, action, feedback, log_probability=log_probability), None


class PersistentAgent(AgentBox, Stateful):
    """When it draws an action that is not the likeliest, it keeps to it for k steps or more with probability 1 / k.

    That explores far where single steps cancel out (Dabney and others, 2021). A run of one action ends with the
    episode, after `longest` steps, or where the policy rules the action out, so a greedy policy is followed as it is.
    """

    longest: int = eqx.field(static=True, default=100, converter=count("longest"))
    noise: Any = eqx.field(default_factory=lambda: Uniform((2,)))
    episodic = True

    def initial(self, *_: Any) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.int32(0)

    def forward(self, memory: tuple[Array, Array], policy: Policy, observation: Any) -> tuple[Any, Array]:
        (action, left), distribution = memory, policy(observation)
        probabilities, drawn = distribution.probabilities, distribution.sample(self.noise[0])
        length = jnp.minimum(1 / self.noise[1], self.longest).astype(jnp.int32)
        length = jnp.where(read(probabilities, drawn) < largest(probabilities), length, 1)
        keeping = (left > 0) & (read(probabilities, action) > 0)
        action = jnp.where(keeping, action, drawn)
        return (observation, action, jnp.where(keeping, left, length) - 1), action

    def backward(self, residual: Any, feedback: Feedback) -> tuple[tuple[Array, Array], tuple[Transition, None]]:
        observation, action, left = residual
        return (action, jnp.where(feedback.over, 0, left)), (Transition(observation, action, feedback), None)
