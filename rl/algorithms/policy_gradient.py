"""An actor that learns from its own actions, with advantages from a critic."""

from collections.abc import Callable

import rl
from optics import Diagram, LinearSchedule
from optics.numbers import Number
from rl.algorithms.batching import rollout
from rl.features.shapes import seeing
from systems.data.playback import Logged
from systems.environment import System, advice, environment
from systems.spaces import Discrete

OptaxOptimiser = str | Callable[..., object] | tuple[Callable[..., object], ...]
"""What `Optimiser` takes: a name in Optax, a function of the learning rate, or a transformation."""

ACTOR_CRITIC_RATE = LinearSchedule(1.5e-3, 1e-4, 500_000)
PPO_RATE = LinearSchedule(2e-3, 1e-4, 500_000)


def actor_critic(
    system: System,
    discount: Number = 0.98,
    trace_decay: Number = 0.9,
    learning_rate: Number | None = ACTOR_CRITIC_RATE,
    entropy_bonus: Number = 0.02,
    optimiser: OptaxOptimiser = "adam",
    rollout_steps: int = 8,
    environments: int = 8,
) -> Diagram:
    """An actor climbs A·log π(a | s) + entropy_bonus × entropy, where A is a critic's `GAE` (Mnih and others, 2016).

    >>> import systems
    >>> actor_critic(systems.make("CartPole-v1"))
    update >> model >> units >> Unroll(Copies(environment(agent), 8), 8)
    """
    loss, update = rl.PolicyGradient(entropy_bonus=entropy_bonus), rl.Epochs(optimiser, learning_rate, 0.5)
    model, interaction = _on_policy(system, rl.GAE(rl.SampledStep(discount), trace_decay), loss, ACTOR_CRITIC_RATE)
    return update >> model >> rl.Standardise(0.5) >> rollout(interaction, rollout_steps, environments)


def ppo(
    system: System,
    discount: Number = 0.99,
    trace_decay: Number = 0.95,
    learning_rate: Number | None = PPO_RATE,
    entropy_bonus: Number = 0.0,
    clip: Number = 0.2,
    epochs: int = 4,
    minibatches: int = 4,
    optimiser: OptaxOptimiser = "adam",
    rollout_steps: int = 128,
    environments: int = 8,
) -> Diagram:
    """Actor-critic that goes over each batch several times (Schulman and others, 2017).

    The actor climbs min(ρA, clip(ρ, 1 − clip, 1 + clip)·A), where ρ = π / π_old.

    >>> import systems
    >>> ppo(systems.make("Pendulum-v1"))
    update >> model >> units >> Unroll(Copies(environment(agent), 8), 128)
    """
    loss = rl.Clipped(clip, entropy_bonus=entropy_bonus)
    model, interaction = _on_policy(system, rl.GAE(rl.SampledStep(discount), trace_decay), loss, PPO_RATE)
    update = rl.Epochs(optimiser, learning_rate, 0.5, epochs=epochs, minibatches=minibatches, standardise=True)
    return update >> model >> rl.Standardise(0.1) >> rollout(interaction, rollout_steps, environments)


def _on_policy(system: System, advantage: Diagram, loss: rl.Loss, rate: LinearSchedule) -> tuple[Diagram, Diagram]:
    """An actor with its critic, whose default budget is the length of `rate`, and the agent in its environment."""
    world = environment(system)
    if isinstance(world, Logged):
        raise TypeError(
            "an actor-critic learns from the actions of its own policy, and a dataset holds those of another; "
            + advice(system)
        )
    actions, actor = world.simulator.spaces.action, rl.Perceptron(gain=0.01)
    finite = isinstance(actions, Discrete)
    policy, agent = (rl.Softmax(), rl.Agent()) if finite else (rl.Gaussian(), rl.BoundedAgent(actions.size))
    model = rl.Model(rl.Perceptron(), policy, advantage, actor=actor, loss=loss, default_steps=int(rate.steps))
    return model, seeing(world, agent)
