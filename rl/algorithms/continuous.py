"""Off-policy learning of real actions. Both are DQN with an actor in place of the argmax."""

import jax

from optics import Diagram, LinearSchedule
from optics.numbers import Number
from rl.agents import BoundedAgent
from rl.algorithms.batching import rollout
from rl.heads.ascent import Ascent, DeterministicGradient, SoftGradient
from rl.heads.networks import Perceptron
from rl.memory.action_units import ActionUnits
from rl.memory.replay import Replay
from rl.memory.standardisation import Standardise
from rl.model import Model
from rl.policies.bounded import Deterministic, Squashed
from rl.targets.bellman import SampledStep, bellman
from rl.targets.lags import Polyak
from rl.targets.soft import Smoothed, Soft
from rl.updates.delayed import Delayed
from rl.updates.optimiser import Optimiser
from systems.environment import System, environment

TD3_DEVIATION = LinearSchedule(1.0, 0.1, 10_000)
STEPS = 50_000


def sac(
    system: System,
    discount: Number = 0.99,
    learning_rate: Number = 1e-3,
    polyak_rate: Number = 0.01,
    width: int = 64,
    capacity: int = 500_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 1,
) -> Diagram:
    """Soft actor-critic, with a learnt temperature α (Haarnoja and others, 2018).

    Both critics are fitted to r + γ·(min Q⁻(s', a') − α·log π(a' | s')), where a' is a draw of the policy.

    >>> from systems.builtin.classic_control import Pendulum
    >>> sac(Pendulum())
    actor-update @ critic-update >> model >> units >> actions >> replay >> environment(agent)
    """
    update, target = Optimiser("adam", learning_rate), bellman(SampledStep(discount), Soft())
    model = twin_critics(Squashed(), target, SoftGradient(), polyak_rate, width)
    updates = update.named("actor-update") @ update.named("critic-update")
    return updates >> model >> _replayed(system, capacity, batch_size, rollout_steps, environments)


def td3(
    system: System,
    discount: Number = 0.99,
    learning_rate: Number = 1e-3,
    polyak_rate: Number = 0.01,
    deviation: Number = TD3_DEVIATION,
    width: int = 64,
    capacity: int = 500_000,
    batch_size: int = 128,
    rollout_steps: int = 1,
    environments: int = 1,
) -> Diagram:
    """Twin delayed deterministic policy gradient (Fujimoto and others, 2018).

    Both critics are fitted to r + γ·min Q⁻(s', π⁻(s') + ε), and at every second update the actor climbs the first.

    >>> from systems.builtin.classic_control import Pendulum
    >>> td3(Pendulum()).parts["choice"].deviation
    0.2
    """
    update, target = Optimiser("adam", learning_rate), bellman(SampledStep(discount), Smoothed())
    model = twin_critics(Deterministic(deviation), target, DeterministicGradient(), polyak_rate, width)
    updates = Delayed(update, 2).named("actor-update") @ update.named("critic-update")
    return updates >> model >> _replayed(system, capacity, batch_size, rollout_steps, environments)


def twin_critics(
    policy: Diagram, target: Diagram, loss: Ascent, rate: Number, width: int, steps: int | None = STEPS
) -> Model:
    network = Perceptron(width, activation=jax.nn.relu, gain=0.1)
    lag = Polyak(rate)
    return Model(network @ network, policy, target, lag=lag, actor=network, loss=loss, updates=2, default_steps=steps)


def _replayed(system: System, capacity: int, batch_size: int, steps: int, environments: int) -> Diagram:
    world = environment(system)
    interaction = rollout(world(BoundedAgent(world.simulator.spaces.action.size)), steps, environments)
    return Standardise(1) >> ActionUnits() >> Replay(capacity, batch_size) >> interaction
