"""Action values with a network. DQN is Q-learning behind boxes with memory, and the others are its relatives."""

import jax

import rl
from optics import Diagram, LinearSchedule
from optics.counts import whole
from optics.numbers import Number
from rl.algorithms.batching import rollout
from rl.algorithms.policy_gradient import OptaxOptimiser
from rl.features.shapes import seeing
from rl.memory.replay import WIDEST
from systems.environment import System, environment

DQN_RATE = LinearSchedule(3e-3, 3e-5, 100_000)
DQN_EPSILON = LinearSchedule(1.0, 0.3, 10_000)
"""It stays high so that the buffer keeps examples of failure. The values are still those of the greedy policy."""
RAINBOW_RATE = LinearSchedule(3e-3, 3e-5, 200_000)
RAINBOW_EPSILON = LinearSchedule(0.6, 0.03, 160_000)
"""It ends low, because a return of n steps counts whatever exploring was done in them."""
RETRACE_EPSILON = LinearSchedule(1.0, 0.2, 10_000)
PQN_RATE = LinearSchedule(2e-3, 1e-5, 500_000)
PQN_EPSILON = LinearSchedule(0.5, 0.03, 800_000)
"""It is 0.2 at the end of the default budget, which keeps examples of failure. A longer task needs longer episodes."""


def dqn(
    system: System,
    discount: Number = 0.995,
    learning_rate: Number | None = DQN_RATE,
    epsilon: Number = DQN_EPSILON,
    optimiser: OptaxOptimiser = "adam",
    target_period: Number = 300,
    capacity: int = 200_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 16,
) -> Diagram:
    """Q-learning with a network, on replayed experience and against a delayed target (Mnih and others, 2015).

    Q(s, a) moves toward r + γ·Q⁻(s', argmax Q(s', ·)), as in Double DQN (van Hasselt and others, 2016).
    `swap(choice=rl.Max())` gives the original.

    >>> import systems
    >>> dqn(systems.make("CartPole-v1"))
    update >> model >> units >> replay >> Copies(environment(agent), 16)
    """
    network = rl.Perceptron(activation=jax.nn.relu, gain=0.1)
    target, lag = rl.bellman(rl.SampledStep(discount), rl.Greedy()), rl.TargetNetwork(target_period)
    model = rl.Model(network, rl.EpsilonGreedy(epsilon), target, lag=lag, default_steps=100_000)
    interaction = rollout(seeing(environment(system), rl.Agent()), rollout_steps, environments)
    memory = rl.Standardise(0.3) >> rl.Replay(capacity, batch_size)
    return rl.Optimiser(optimiser, learning_rate) >> model >> memory >> interaction


def qr_dqn(
    system: System,
    discount: Number = 0.995,
    learning_rate: Number | None = DQN_RATE,
    epsilon: Number = DQN_EPSILON,
    quantiles: int = 16,
    optimiser: OptaxOptimiser = "adam",
    target_period: Number = 300,
    capacity: int = 200_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 16,
) -> Diagram:
    """DQN on quantiles of the return: Z(s, a) moves toward r + γ·Z(s', a*) (Dabney and others, 2018).

    Its loss also counts the squared error of the mean. `swap(loss=rl.QuantileHuber())` gives the paper's.

    >>> import systems
    >>> qr_dqn(systems.make("CartPole-v1")).parts["model"].values
    values >> quantiles
    """
    network = rl.Perceptron(activation=jax.nn.relu, gain=0.1) >> rl.Quantiles(quantiles)
    target, lag = rl.bellman(rl.SampledStep(discount), rl.Greedy()), rl.TargetNetwork(target_period)
    loss = rl.QuantileHuber(mean_weight=1)
    model = rl.Model(network, rl.EpsilonGreedy(epsilon), target, lag=lag, loss=loss, default_steps=100_000)
    interaction = rollout(seeing(environment(system), rl.Agent()), rollout_steps, environments)
    memory = rl.Standardise(0.1) >> rl.Replay(capacity, batch_size)
    return rl.Optimiser(optimiser, learning_rate) >> model >> memory >> interaction


def rainbow(
    system: System,
    discount: Number = 0.99,
    learning_rate: Number | None = RAINBOW_RATE,
    epsilon: Number = RAINBOW_EPSILON,
    quantiles: int = 16,
    n: int = 5,
    optimiser: OptaxOptimiser = "adam",
    target_period: Number = 300,
    capacity: int = 200_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 16,
) -> Diagram:
    """Double DQN with quantiles, a duelling head, prioritised replay and returns of n steps (Hessel and others, 2018).

    Z(s, a) moves toward r₁ + … + γⁿ⁻¹·rₙ + γⁿ·Z⁻(sₙ, a*).
    The paper has fixed atoms in place of the quantiles, and noisy layers in place of the persistent agent.
    Each addition is one swap away:

    >>> import optics, systems
    >>> plain = dict.fromkeys(["quantiles", "duelling", "window"], optics.identity())
    >>> rainbow(systems.make("CartPole-v1")).swap(**plain, replay=rl.Replay(200_000, 128), choice=rl.Max()).cod
    ()
    """
    network = rl.Perceptron(activation=jax.nn.relu, gain=0.1) >> rl.Quantiles(quantiles) >> rl.Duelling()
    policy, target = rl.EpsilonGreedy(epsilon) >> rl.Errors(), rl.bellman(rl.SampledStep(discount), rl.Greedy())
    lag = rl.TargetNetwork(target_period)
    model = rl.Model(network, policy, target, lag=lag, loss=rl.QuantileHuber(), default_steps=200_000)
    memory = rl.Standardise(0.1) >> rl.Prioritised(capacity, batch_size) >> rl.Window(whole(n, "n", most=WIDEST))
    interaction = rollout(seeing(environment(system), rl.PersistentAgent()), rollout_steps, environments)
    return rl.Optimiser(optimiser, learning_rate) >> model >> memory >> interaction


def pqn(
    system: System,
    discount: Number = 0.99,
    trace_decay: Number = 0.9,
    learning_rate: Number | None = PQN_RATE,
    epsilon: Number = PQN_EPSILON,
    epochs: int = 2,
    minibatches: int = 4,
    optimiser: OptaxOptimiser = "adam",
    rollout_steps: int = 32,
    environments: int = 16,
) -> Diagram:
    """Q(λ) on fresh rollouts. Normalised layers stand in for replay and a target network (Gallici and others, 2025).

    G(t) = r + γ·((1 − λ)·max Q(s', ·) + λ·G(t + 1))

    >>> import systems
    >>> pqn(systems.make("CartPole-v1"))
    update >> model >> units >> Unroll(Copies(environment(agent), 16), 32)
    """
    network = rl.Perceptron(activation=rl.normalised_relu, gain=0.1)
    target = rl.bellman(rl.GAE(rl.SampledStep(discount), trace_decay), rl.Max())
    model = rl.Model(network, rl.EpsilonGreedy(epsilon), target, default_steps=500_000)
    update = rl.Epochs(optimiser, learning_rate, 10, epochs=epochs, minibatches=minibatches)
    interaction = rollout(seeing(environment(system), rl.Agent()), rollout_steps, environments)
    return update >> model >> rl.Standardise(0.1) >> interaction


def retrace(
    system: System,
    discount: Number = 0.995,
    trace_decay: Number = 0.9,
    learning_rate: Number | None = DQN_RATE,
    epsilon: Number = RETRACE_EPSILON,
    optimiser: OptaxOptimiser = "adam",
    target_period: Number = 300,
    capacity: int = 25_000,
    batch_size: int = 16,
    rollout_steps: int = 8,
    environments: int = 2,
) -> Diagram:
    """Expected SARSA(λ) on replayed rollouts, corrected for the older policies that made them (Munos and others, 2016).

    G(t) = r + γ·(V(s') + λ·min(1, π / μ)·(G(t + 1) − Q(s', a'))). `capacity` and `batch_size` count rollouts.

    >>> import systems
    >>> retrace(systems.make("CartPole-v1")).swap(trace=rl.VTrace())
    update >> model >> units >> replay >> Unroll(Copies(environment(agent), 2), 8)
    """
    network, lag = rl.Perceptron(activation=jax.nn.relu, gain=0.1), rl.TargetNetwork(target_period)
    target = rl.bellman(rl.OffPolicy(rl.SampledStep(discount), trace_decay, rl.Retrace()), rl.Expectation())
    model = rl.Model(network, rl.EpsilonGreedy(epsilon), target, lag=lag, default_steps=100_000)
    interaction = rollout(seeing(environment(system), rl.CandidAgent()), rollout_steps, environments)
    memory = rl.Standardise(0.1) >> rl.Rollouts(capacity, batch_size)
    return rl.Optimiser(optimiser, learning_rate) >> model >> memory >> interaction
