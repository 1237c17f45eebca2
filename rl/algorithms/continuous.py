"""Off-policy learning of real actions. Both are DQN with an actor in place of the argmax."""

import jax

import rl
from optics import Diagram, LinearSchedule
from optics.numbers import Number
from rl.algorithms.batching import rollout
from rl.heads.ascent import Ascent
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

    >>> import systems
    >>> sac(systems.make("Pendulum-v1"))
    actor-update @ critic-update >> model >> units >> actions >> replay >> environment(agent)
    """
    update, target = rl.Optimiser("adam", learning_rate), rl.bellman(rl.SampledStep(discount), rl.Soft())
    model = twin_critics(rl.Squashed(), target, rl.SoftGradient(), polyak_rate, width)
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

    >>> import systems
    >>> td3(systems.make("Pendulum-v1")).parts["choice"].deviation
    0.2
    """
    update, target = rl.Optimiser("adam", learning_rate), rl.bellman(rl.SampledStep(discount), rl.Smoothed())
    model = twin_critics(rl.Deterministic(deviation), target, rl.DeterministicGradient(), polyak_rate, width)
    updates = rl.Delayed(update, 2).named("actor-update") @ update.named("critic-update")
    return updates >> model >> _replayed(system, capacity, batch_size, rollout_steps, environments)


def twin_critics(
    policy: Diagram, target: Diagram, loss: Ascent, rate: Number, width: int, steps: int | None = STEPS
) -> rl.Model:
    network = rl.Perceptron(width, activation=jax.nn.relu, gain=0.1)
    twins, lag = network @ network, rl.Polyak(rate)
    return rl.Model(twins, policy, target, lag=lag, actor=network, loss=loss, updates=2, default_steps=steps)


def _replayed(system: System, capacity: int, batch_size: int, steps: int, environments: int) -> Diagram:
    world = environment(system)
    interaction = rollout(world(rl.WanderingAgent(world.simulator.spaces.action.size)), steps, environments)
    return rl.Standardise(1) >> rl.ActionUnits() >> rl.Replay(capacity, batch_size) >> interaction
