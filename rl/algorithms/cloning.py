"""Learning from a log by keeping to its actions."""

from optics import Diagram, LinearSchedule
from optics.numbers import Number
from rl.agents import Agent, BoundedAgent
from rl.algorithms.continuous import twin_critics
from rl.algorithms.offline import logged
from rl.heads.actor import Actor, Demonstrations
from rl.heads.ascent import Cloning, DeterministicGradient
from rl.heads.networks import Perceptron
from rl.memory.action_units import ActionUnits
from rl.memory.dataset import DataBatches
from rl.memory.standardisation import Standardise
from rl.policies.bounded import Deterministic
from rl.policies.stochastic import Gaussian, Softmax
from rl.targets.bellman import SampledStep, bellman
from rl.targets.soft import Smoothed
from rl.updates.delayed import Delayed
from rl.updates.optimiser import Optimiser
from systems.data.dataset import Dataset
from systems.environment import System
from systems.spaces import Discrete

CLONING_RATE = LinearSchedule(3e-3, 3e-5, 10_000)


def behaviour_cloning(
    system: System,
    learning_rate: Number = CLONING_RATE,
    width: int = 64,
    batch_size: int = 128,
    samples: int = 100_000,
    data_seed: int = 0,
) -> Diagram:
    """The policy under which the logged actions are likeliest: it descends −log π(a | s) (Pomerleau, 1988).

    It reads no rewards, so it has an actor and no values. Any other system is first logged, as by `fitted_q`.

    >>> behaviour_cloning(Dataset.from_arrays([[0.0], [1.0]], [[0.5], [-0.5]], [0, 0], terminated=True))
    update >> model[actor-head >> backup] >> units >> actions >> environment(agent)
    """
    data, update = logged(system, samples, data_seed), Optimiser("adam", learning_rate)
    batches, finite = DataBatches(data.playback(), batch_size, int(CLONING_RATE.steps)), _is_finite(data)
    actor = Actor(Perceptron(width, gain=0.01, label="actor"), Softmax() if finite else Gaussian(), Cloning())
    interaction = batches(Agent()) if finite else _within_the_log(data, batches)
    return update >> (actor >> Demonstrations()).named("model") >> Standardise() >> interaction


def td3_bc(
    system: System,
    discount: Number = 0.99,
    learning_rate: Number = 1e-3,
    polyak_rate: Number = 0.01,
    cloning: Number = 0.4,
    width: int = 64,
    batch_size: int = 128,
    samples: int = 100_000,
    data_seed: int = 0,
) -> Diagram:
    """TD3 on a log, whose actor descends −Q(s, π(s)) / mean|Q| + cloning × (π(s) − a)² (Fujimoto and Gu, 2021).

    Any other system is first logged, as by `fitted_q`.

    >>> td3_bc(Dataset.from_arrays([[0.0], [1.0]], [[0.5], [-0.5]], [0, 1], terminated=True))
    actor-update @ critic-update >> model >> units >> actions >> environment(agent)
    """
    data, update = logged(system, samples, data_seed), Optimiser("adam", learning_rate)
    if _is_finite(data):
        raise TypeError(f"td3_bc needs real actions, but here an action is {data.spaces.action}; use fitted_q or dqn")
    target, batches = bellman(SampledStep(discount), Smoothed()), DataBatches(data.playback(), batch_size)
    model = twin_critics(Deterministic(), target, DeterministicGradient(cloning), polyak_rate, width, None)
    updates = Delayed(update, 2).named("actor-update") @ update.named("critic-update")
    return updates >> model >> Standardise(1) >> _within_the_log(data, batches)


def _is_finite(data: Dataset) -> bool:
    return isinstance(data.spaces.action, Discrete)


def _within_the_log(data: Dataset, batches: DataBatches) -> Diagram:
    """No entry of an action leaves the range that it has in the data."""
    actions = data.log.action
    return ActionUnits(actions.min(0), actions.max(0)) >> batches(BoundedAgent(actions.shape[1]))
