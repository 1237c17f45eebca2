"""Agents: optics (observation, nothing) → (action, feedback), parametrised by (policy, experience)."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box, LinearSchedule, Normal, Stateful, Uniform
from optics.numbers import Number, count, fraction, positive
from optics.wires import PyTree
from optics.xla.indexing import largest, read
from rl.policies.distributions import Bounded, DiagonalNormal, Finite
from rl.policies.policy import Policy
from rl.wires import POLICY, Sample, Setting
from systems.environment import Feedback
from systems.experience import Transition
from systems.spaces import Spaces

WARM_UP = LinearSchedule(1.0, 0.0, 5000)


class AgentBox(Box):
    role = "agent"
    dom, cod = (POLICY, "observation"), ("action",)
    accepts, accepts_back = (Policy, None), (Feedback,)

    def request(self, spaces: Spaces) -> tuple[Spaces, None]:
        return spaces, None


class Agent(AgentBox):
    """Draws a ~ π(· | s), and reports what came of it.

    >>> import systems
    >>> systems.make("CliffWalking-v1").environment()(Agent())
    environment(agent)
    """

    noise: Sample = eqx.field(default_factory=Uniform)

    def forward(self, policy: Policy, observation: PyTree) -> tuple[PyTree, Array]:
        action = policy(observation).sample(self.noise)
        return (observation, action), action

    def backward(self, residual: PyTree, feedback: Feedback) -> tuple[Transition, None]:
        observation, action = residual
        return Transition(observation, action, feedback), None


class Commitment(NamedTuple):
    action: Array
    binding: Array


class CommittedAgent(AgentBox, Stateful):
    """SARSA's agent. It draws its next action before the update, reports it, and then takes it.

    >>> import rl, systems
    >>> sarsa = rl.q_learning(systems.make("CliffWalking-v1")).swap(choice=rl.Taken(), agent=CommittedAgent())
    """

    noise: Sample = eqx.field(default_factory=lambda: Uniform((2,)))
    episodic = True

    def initial(self, *_: object) -> Commitment:
        return Commitment(jnp.int32(0), jnp.bool(False))

    def forward(self, commitment: Commitment, policy: Policy, observation: PyTree) -> tuple[PyTree, Array]:
        action = jnp.where(commitment.binding, commitment.action, policy(observation).sample(self.noise[0]))
        return (policy, observation, action), action

    def backward(self, residual: PyTree, feedback: Feedback) -> tuple[Commitment, tuple[Transition, None]]:
        policy, observation, action = residual
        next_action = policy(feedback.observation).sample(self.noise[1])
        return Commitment(next_action, ~feedback.over), (Transition(observation, action, feedback, next_action), None)


class ExploringAgent(AgentBox, Stateful):
    """Adds normal `noise` to the proposed control, with this `correlation` ρ from step to step.

    n ← ρ·n + √(1 − ρ²)·noise, in units of the policy's deviation (Doya, 2000).

    >>> ExploringAgent(Normal((2,)), correlation=0.9).dom
    ('policy', 'observation')
    """

    noise: Sample
    correlation: Setting = eqx.field(converter=fraction("correlation"))
    episodic = True

    def initial(self, *_: object) -> tuple[Array, Array]:
        return jnp.zeros(self.noise.shape), jnp.bool(False)

    def forward(self, memory: tuple[Array, Array], policy: Policy, view: PyTree) -> tuple[PyTree, Array]:
        (wander, underway), proposal = memory, policy(view)
        kept = jnp.where(underway, self.correlation, 0)
        wander = kept * wander + jnp.sqrt(1 - kept**2) * self.noise
        stray = proposal.controls.noise * wander
        return (wander, view, proposal.mean + stray, proposal.strayed(stray)), proposal.mean + stray

    def backward(self, residual: PyTree, feedback: Feedback) -> tuple[tuple[Array, Array], tuple[Transition, None]]:
        wander, view, action, exploration = residual
        return (wander, ~feedback.over), (Transition(view, action, feedback, exploration=exploration), None)


class BoundedAgent(Agent):
    """Draws a real action and takes the nearest one within bounds. It reports the draw, whose density is known.

    >>> import systems
    >>> systems.make("Pendulum-v1").environment()(BoundedAgent(actions=1))
    environment(agent)
    """

    def __init__(self, actions: int) -> None:
        self.noise = Normal((actions,))

    def forward(self, policy: Policy[Bounded], observation: PyTree) -> tuple[PyTree, Array]:
        distribution = policy(observation)
        draw = distribution.sample(self.noise)
        return (observation, draw), jnp.clip(draw, *distribution.bounds)


class CandidAgent(Agent):
    """It also reports log μ(a | s), the probability that its action had, which `Retrace` and `VTrace` need.

    >>> import rl, systems
    >>> candid = rl.dqn(systems.make("CartPole-v1")).swap(agent=CandidAgent())
    """

    def forward(self, policy: Policy, observation: PyTree) -> tuple[PyTree, Array]:
        distribution = policy(observation)
        action = distribution.sample(self.noise)
        return (observation, action, distribution.log_probability(action)), action

    def backward(self, residual: PyTree, feedback: Feedback) -> tuple[Transition, None]:
        observation, action, log_probability = residual
        return Transition(observation, action, feedback, log_probability=log_probability), None


class PersistentAgent(AgentBox, Stateful):
    """When it draws an action that is not the likeliest, it keeps to it for k steps or more with probability 1 / k.

    That explores far where single steps cancel out (Dabney and others, 2021). A run of one action ends with the
    episode, after `longest` steps, or where the policy rules the action out, so a greedy policy is followed as it is.

    >>> import rl, systems
    >>> far = rl.q_learning(systems.make("dyna-maze")).swap(agent=PersistentAgent(longest=10))
    """

    longest: int = eqx.field(static=True, default=100, converter=count("longest"))
    noise: Sample = eqx.field(default_factory=lambda: Uniform((2,)))
    episodic = True

    def initial(self, *_: object) -> tuple[Array, Array]:
        return jnp.int32(0), jnp.int32(0)

    def forward(self, memory: tuple[Array, Array], policy: Policy[Finite], observation: PyTree) -> tuple[PyTree, Array]:
        (action, left), distribution = memory, policy(observation)
        probabilities, drawn = distribution.probabilities, distribution.sample(self.noise[0])
        length = jnp.minimum(1 / self.noise[1], self.longest).astype(jnp.int32)
        length = jnp.where(read(probabilities, drawn) < largest(probabilities), length, 1)
        keeping = (left > 0) & (read(probabilities, action) > 0)
        action = jnp.where(keeping, action, drawn)
        return (observation, action, jnp.where(keeping, left, length) - 1), action

    def backward(self, residual: PyTree, feedback: Feedback) -> tuple[tuple[Array, Array], tuple[Transition, None]]:
        observation, action, left = residual
        return (action, jnp.where(feedback.over, 0, left)), (Transition(observation, action, feedback), None)


class WanderingAgent(AgentBox, Stateful):
    """A `BoundedAgent` for learning off the policy, which with some `chance` at each step leaves it for a while.

    It then draws an action from anywhere within the bounds, and holds that for `hold` steps on average. That moves a
    system with inertia, on which noise at each step cancels out. A greedy policy is followed as it is.

    >>> import rl, systems
    >>> restless = rl.sac(systems.make("Pendulum-v1")).swap(agent=WanderingAgent(actions=1, chance=0.01))

    Args:
        chance: by default it falls from 1 to 0 over the first 5,000 steps.
    """

    chance: Setting
    hold: Setting
    noise: Sample
    _choices: Sample
    episodic = True

    def __init__(self, actions: int, chance: Number = WARM_UP, hold: Number = 10) -> None:
        self.chance, self.hold = fraction("chance")(chance), positive("hold")(hold)
        self.noise, self._choices = Normal((actions,)), Uniform((2 + actions,))

    def initial(self, *_: object) -> Commitment:
        return Commitment(jnp.zeros(self.noise.shape), jnp.bool(False))

    def forward(self, held: Commitment, policy: Policy[Bounded], observation: PyTree) -> tuple[PyTree, Array]:
        distribution, keeping = policy(observation), held.binding & (self._choices[0] * self.hold > 1)
        if not isinstance(distribution, Bounded) or isinstance(distribution, DiagonalNormal):
            raise TypeError("rl.WanderingAgent is for rl.Squashed or rl.Deterministic; use rl.BoundedAgent or rl.Agent")
        low, high = map(jnp.asarray, distribution.bounds)
        anywhere = jnp.where(keeping, held.action, low + (high - low) * self._choices[2:])
        wandering = (keeping | (self._choices[1] < self.chance)) & distribution.explores
        action = jnp.clip(jnp.where(wandering, anywhere, distribution.sample(self.noise)), low, high)
        return (observation, action, wandering), action

    def backward(self, residual: PyTree, feedback: Feedback) -> tuple[Commitment, tuple[Transition, None]]:
        observation, action, wandering = residual
        return Commitment(action, wandering & ~feedback.over), (Transition(observation, action, feedback), None)
