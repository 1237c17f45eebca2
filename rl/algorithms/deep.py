"""Learning with networks. DQN is Q-learning behind boxes with memory. The other two add an actor."""

from typing import Any

import jax

from optics import Diagram, LinearSchedule
from optics.numbers import Number
from rl.agents import Agent, BoundedAgent
from rl.algorithms.batching import rollout
from rl.features.shapes import seeing
from rl.heads.networks import Perceptron
from rl.losses import Clipped, Loss, PolicyGradient
from rl.memory.replay import Replay
from rl.memory.standardisation import Standardise
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy
from rl.policies.stochastic import Gaussian, Softmax
from rl.targets.bellman import Greedy, SampledStep, bellman
from rl.targets.lags import TargetNetwork
from rl.targets.returns import GAE
from rl.updates.epochs import Epochs
from rl.updates.optimiser import Optimiser
from systems.data.playback import Logged
from systems.environment import System, advice, environment
from systems.spaces import Discrete

DQN_RATE = LinearSchedule(3e-3, 3e-5, 100_000)
DQN_EPSILON = LinearSchedule(1.0, 0.3, 10_000)
"""It stays high so that the buffer keeps examples of failure. The values are still those of the greedy policy."""
ACTOR_CRITIC_RATE = LinearSchedule(1.5e-3, 1e-4, 500_000)
PPO_RATE = LinearSchedule(2e-3, 1e-4, 500_000)


def dqn(
    system: System,
    discount: Number = 0.995,
    learning_rate: Number | None = DQN_RATE,
    epsilon: Number = DQN_EPSILON,
    optimiser: Any = "adam",
    target_period: Number = 300,
    capacity: int = 200_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 16,
) -> Diagram:
    """Q-learning with a network, on replayed experience and against a delayed target.

    The learning network picks the action that the target network values, as in Double DQN.
    `swap(choice=rl.Max())` gives the original.

    >>> from systems.builtin.classic_control import CartPole
    >>> dqn(CartPole())
    update >> model >> units >> replay >> Copies(environment(agent), 16)
    """
    network = Perceptron(activation=jax.nn.relu, gain=0.1)
    target = bellman(SampledStep(discount), Greedy())
    lag, budget = TargetNetwork(target_period), int(DQN_RATE.steps)
    model = Model(network, EpsilonGreedy(epsilon), target, lag=lag, default_steps=budget)
    interaction = rollout(seeing(environment(system), Agent()), rollout_steps, environments)
    memory = Standardise(0.3) >> Replay(capacity, batch_size)
    return Optimiser(optimiser, learning_rate) >> model >> memory >> interaction


def actor_critic(
    system: System,
    discount: Number = 0.98,
    trace_decay: Number = 0.9,
    learning_rate: Number | None = ACTOR_CRITIC_RATE,
    entropy_bonus: Number = 0.02,
    optimiser: Any = "adam",
    rollout_steps: int = 8,
    environments: int = 8,
) -> Diagram:
    """An actor follows the policy gradient, with advantages from a critic."""
    loss, update = PolicyGradient(entropy_bonus=entropy_bonus), Epochs(optimiser, learning_rate, 0.5)
    model, interaction = _on_policy(system, GAE(SampledStep(discount), trace_decay), loss, ACTOR_CRITIC_RATE)
    return update >> model >> Standardise(0.5) >> rollout(interaction, rollout_steps, environments)


def ppo(
    system: System,
    discount: Number = 0.99,
    trace_decay: Number = 0.95,
    learning_rate: Number | None = PPO_RATE,
    entropy_bonus: Number = 0.0,
    clip: Number = 0.2,
    epochs: int = 4,
    minibatches: int = 4,
    optimiser: Any = "adam",
    rollout_steps: int = 128,
    environments: int = 8,
) -> Diagram:
    """Actor-critic that goes over each batch several times, with a clipped objective.

    >>> from systems.builtin.classic_control import Pendulum
    >>> ppo(Pendulum())
    update >> model >> units >> Unroll(Copies(environment(agent), 8), 128)
    """
    loss = Clipped(clip, entropy_bonus=entropy_bonus)
    model, interaction = _on_policy(system, GAE(SampledStep(discount), trace_decay), loss, PPO_RATE)
    update = Epochs(optimiser, learning_rate, 0.5, epochs=epochs, minibatches=minibatches, standardise=True)
    return update >> model >> Standardise(0.1) >> rollout(interaction, rollout_steps, environments)


def _on_policy(system: System, advantage: Diagram, loss: Loss, rate: LinearSchedule) -> tuple[Diagram, Diagram]:
    """An actor with its critic, whose default budget is the length of `rate`, and the agent in its environment."""
    world = environment(system)
    if isinstance(world, Logged):
        raise TypeError(
            "an actor-critic learns from the actions of its own policy, and a dataset holds those of another; "
            + advice(system)
        )
    actions, actor = world.simulator.spaces.action, Perceptron(gain=0.01)
    policy, agent = (Softmax(), Agent()) if isinstance(actions, Discrete) else (Gaussian(), BoundedAgent(actions.size))
    model = Model(Perceptron(), policy, advantage, actor=actor, loss=loss, default_steps=int(rate.steps))
    return model, seeing(world, agent)
