"""Learning with networks. DQN is Q-learning behind boxes with memory. The other two differ in their update."""

from typing import Any

import jax

from optics import Diagram, LinearSchedule
from optics.numbers import Number
from rl.deep.advantages import GAE, ActorCritic
from rl.deep.approximators import Perceptron
from rl.deep.batches import rollout
from rl.deep.epochs import Epochs
from rl.deep.losses import Clipped, PolicyGradient
from rl.deep.models import BatchModel
from rl.deep.optimisers import Optimiser
from rl.deep.policies import acting
from rl.deep.replay import Replay
from rl.deep.standardisation import Standardise
from rl.deep.target import Greedy, TargetNetwork
from rl.parts.agents import Agent
from rl.parts.bellman import SampledStep, bellman
from rl.parts.policies import EpsilonGreedy
from systems.data.playback import Logged
from systems.environment import System, environment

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
    target_period: Number = 100,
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
    update >> target >> model >> units >> replay >> Copies(environment(agent), 16)
    """
    network = Perceptron(activation=jax.nn.relu, gain=0.1)
    target = bellman(SampledStep(discount), Greedy())
    model = BatchModel(network, EpsilonGreedy(epsilon), target, default_steps=int(DQN_RATE.steps))
    interaction = rollout(environment(system)(Agent()), rollout_steps, environments, timed=False)
    update = Optimiser(optimiser, learning_rate)
    return (
        update >> TargetNetwork(target_period) >> model >> Standardise() >> Replay(capacity, batch_size) >> interaction
    )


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
    model, interaction = _on_policy(system, GAE(SampledStep(discount), trace_decay), ACTOR_CRITIC_RATE)
    update = Epochs(optimiser, learning_rate, 0.5, loss=PolicyGradient(entropy_bonus=entropy_bonus))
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
    model, interaction = _on_policy(system, GAE(SampledStep(discount), trace_decay), PPO_RATE)
    loss = Clipped(clip, entropy_bonus=entropy_bonus)
    update = Epochs(optimiser, learning_rate, 0.5, loss=loss, epochs=epochs, minibatches=minibatches, standardise=True)
    return update >> model >> Standardise(0.1) >> rollout(interaction, rollout_steps, environments)


def _on_policy(system: System, advantage: Diagram, rate: LinearSchedule) -> tuple[Diagram, Diagram]:
    """An actor with its critic, whose default budget is the length of `rate`, and the agent in its environment."""
    world = environment(system)
    if isinstance(world, Logged):
        raise TypeError(
            "an actor-critic learns from the actions of its own policy, and a dataset holds those of another; "
            "use fitted_q or dqn"
        )
    policy, agent = acting(world.simulator.spaces.action)
    actor = Perceptron(gain=0.01).named("actor")
    return ActorCritic(Perceptron(), actor, policy, advantage, default_steps=int(rate.steps)), world(agent)
