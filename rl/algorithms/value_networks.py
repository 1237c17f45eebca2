"""DQN's relatives, which learn action values with a network."""

from typing import Any

import jax

from optics import Diagram, LinearSchedule
from optics.counts import whole
from optics.numbers import Number
from rl.agents import Agent
from rl.algorithms.batching import rollout
from rl.algorithms.deep import DQN_EPSILON, DQN_RATE
from rl.behaviour import CandidAgent, PersistentAgent
from rl.features.shapes import seeing
from rl.heads.layers import Duelling, Quantiles, normalised_relu
from rl.heads.networks import Perceptron
from rl.losses import QuantileHuber
from rl.memory.priorities import Errors, Prioritised
from rl.memory.replay import WIDEST, Replay, Rollouts
from rl.memory.standardisation import Standardise
from rl.memory.window import Window
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy
from rl.targets.bellman import Expectation, Greedy, Max, SampledStep, bellman
from rl.targets.corrections import OffPolicy, Retrace
from rl.targets.lags import TargetNetwork
from rl.targets.returns import GAE
from rl.updates.epochs import Epochs
from rl.updates.optimiser import Optimiser
from systems.environment import System, environment

RAINBOW_RATE = LinearSchedule(3e-3, 3e-5, 200_000)
RAINBOW_EPSILON = LinearSchedule(0.6, 0.03, 160_000)
"""It ends low, because a return of n steps counts whatever exploring was done in them."""
RETRACE_EPSILON = LinearSchedule(1.0, 0.2, 10_000)
PQN_RATE = LinearSchedule(2e-3, 1e-5, 500_000)
PQN_EPSILON = LinearSchedule(1.0, 0.2, 100_000)


def qr_dqn(
    system: System,
    discount: Number = 0.99,
    learning_rate: Number | None = DQN_RATE,
    epsilon: Number = DQN_EPSILON,
    quantiles: int = 16,
    optimiser: Any = "adam",
    target_period: Number = 300,
    capacity: int = 200_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 16,
) -> Diagram:
    """DQN on quantiles of the return: Z(s, a) moves toward r + γ·Z(s', a*) (Dabney and others, 2018).

    >>> import systems
    >>> qr_dqn(systems.make("CartPole-v1")).parts["model"].values
    values >> quantiles
    """
    network = Perceptron(activation=jax.nn.relu, gain=0.1) >> Quantiles(quantiles)
    target, lag = bellman(SampledStep(discount), Greedy()), TargetNetwork(target_period)
    model = Model(network, EpsilonGreedy(epsilon), target, lag=lag, loss=QuantileHuber(), default_steps=100_000)
    interaction = rollout(seeing(environment(system), Agent()), rollout_steps, environments)
    memory = Standardise(0.1) >> Replay(capacity, batch_size)
    return Optimiser(optimiser, learning_rate) >> model >> memory >> interaction


def rainbow(
    system: System,
    discount: Number = 0.99,
    learning_rate: Number | None = RAINBOW_RATE,
    epsilon: Number = RAINBOW_EPSILON,
    quantiles: int = 16,
    n: int = 5,
    optimiser: Any = "adam",
    target_period: Number = 300,
    capacity: int = 200_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 16,
) -> Diagram:
    """Double DQN with quantiles, a duelling head, prioritised replay and returns of n steps (Hessel and others, 2018).

    The paper has fixed atoms in place of the quantiles, and noisy layers in place of the persistent agent.
    Each addition is one swap away:

    >>> import optics, rl, systems
    >>> plain = dict.fromkeys(["quantiles", "duelling", "window"], optics.identity())
    >>> rainbow(systems.make("CartPole-v1")).swap(**plain, replay=rl.Replay(200_000, 128), choice=rl.Max()).cod
    ()
    """
    network = Perceptron(activation=jax.nn.relu, gain=0.1) >> Quantiles(quantiles) >> Duelling()
    policy, target = EpsilonGreedy(epsilon) >> Errors(), bellman(SampledStep(discount), Greedy())
    model = Model(
        network, policy, target, lag=TargetNetwork(target_period), loss=QuantileHuber(), default_steps=200_000
    )
    memory = Standardise(0.1) >> Prioritised(capacity, batch_size) >> Window(whole(n, "n", most=WIDEST))
    interaction = rollout(seeing(environment(system), PersistentAgent()), rollout_steps, environments)
    return Optimiser(optimiser, learning_rate) >> model >> memory >> interaction


def pqn(
    system: System,
    discount: Number = 0.99,
    trace_decay: Number = 0.9,
    learning_rate: Number | None = PQN_RATE,
    epsilon: Number = PQN_EPSILON,
    epochs: int = 2,
    minibatches: int = 4,
    optimiser: Any = "adam",
    rollout_steps: int = 32,
    environments: int = 16,
) -> Diagram:
    """Q(λ) on fresh rollouts. Normalised layers stand in for replay and a target network (Gallici and others, 2025).

    G(t) = r + γ·((1 − λ)·max Q(s', ·) + λ·G(t + 1))

    >>> import systems
    >>> pqn(systems.make("CartPole-v1"))
    update >> model >> units >> Unroll(Copies(environment(agent), 16), 32)
    """
    network, target = Perceptron(activation=normalised_relu, gain=0.1), GAE(SampledStep(discount), trace_decay)
    model = Model(network, EpsilonGreedy(epsilon), bellman(target, Max()), default_steps=500_000)
    update = Epochs(optimiser, learning_rate, 10, epochs=epochs, minibatches=minibatches)
    interaction = rollout(seeing(environment(system), Agent()), rollout_steps, environments)
    return update >> model >> Standardise(0.1) >> interaction


def retrace(
    system: System,
    discount: Number = 0.995,
    trace_decay: Number = 0.9,
    learning_rate: Number | None = DQN_RATE,
    epsilon: Number = RETRACE_EPSILON,
    optimiser: Any = "adam",
    target_period: Number = 300,
    capacity: int = 25_000,
    batch_size: int = 16,
    rollout_steps: int = 8,
    environments: int = 2,
) -> Diagram:
    """Expected SARSA(λ) on replayed rollouts, corrected for the older policies that made them (Munos and others, 2016).

    G(t) = r + γ·(V(s') + λ·min(1, π / μ)·(G(t + 1) − Q(s', a'))). `capacity` and `batch_size` count rollouts.

    >>> import rl, systems
    >>> retrace(systems.make("CartPole-v1")).swap(trace=rl.VTrace())
    update >> model >> units >> replay >> Unroll(Copies(environment(agent), 2), 8)
    """
    network, lag = Perceptron(activation=jax.nn.relu, gain=0.1), TargetNetwork(target_period)
    target = bellman(OffPolicy(SampledStep(discount), trace_decay, Retrace()), Expectation())
    model = Model(network, EpsilonGreedy(epsilon), target, lag=lag, default_steps=100_000)
    interaction = rollout(seeing(environment(system), CandidAgent()), rollout_steps, environments)
    memory = Standardise(0.1) >> Rollouts(capacity, batch_size)
    return Optimiser(optimiser, learning_rate) >> model >> memory >> interaction
