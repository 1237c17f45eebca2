"""Learning from a fixed dataset. One step is one sweep over its transitions, or one batch of them."""

import rl
from optics import Diagram, LinearSchedule
from optics.numbers import Number, constant, fraction
from rl.algorithms.continuous import twin_critics
from rl.heads.values import FOR_CONTINUOUS_ACTIONS
from systems.data.dataset import Dataset
from systems.environment import System
from systems.spaces import Discrete

CLONING_RATE = LinearSchedule(3e-3, 3e-5, 10_000)


def fitted_q(system: System, discount: float = 0.99, samples: int = 100_000, data_seed: int = 0) -> Diagram:
    """Q becomes the least-squares fit to r + γ max Q(s', ·) over a whole dataset (Ernst and others, 2005).

    The values are a table for finite states, and otherwise linear in the observation.
    Any other system is first logged for `samples` steps of random actions.

    >>> data = Dataset.from_arrays([0, 0, 0], [0, 1, 1], [1, 1, 5], [0, 0, 0], terminated=[False, True, True])
    >>> rl.train(fitted_q(data, discount=0.5)).values
    array([[[2.5, 3. ]]], dtype=float32)
    """
    discount = constant(fraction("discount")(discount), "discount")
    data = _logged(system, samples, data_seed)
    if not _is_finite(data):
        raise TypeError(f"fitted_q needs finitely many actions; {FOR_CONTINUOUS_ACTIONS}")
    values = rl.Table() if isinstance(data.spaces.observation, Discrete) else rl.LinearValues()
    model = rl.Model(values, rl.EpsilonGreedy(0), rl.bellman(rl.SampledStep(discount), rl.Max()))
    return rl.Newton() >> model >> rl.DataSweep(data.playback(discount))(rl.Agent())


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
    data, update = _logged(system, samples, data_seed), rl.Optimiser("adam", learning_rate)
    batches, finite = rl.DataBatches(data.playback(), batch_size, int(CLONING_RATE.steps)), _is_finite(data)
    network = rl.Perceptron(width, gain=0.01, label="actor")
    actor = rl.Actor(network, rl.Softmax() if finite else rl.Gaussian(), rl.Cloning())
    interaction = batches(rl.Agent()) if finite else _within_the_log(data, batches)
    return update >> (actor >> rl.Demonstrations()).named("model") >> rl.Standardise() >> interaction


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
    data, update = _logged(system, samples, data_seed), rl.Optimiser("adam", learning_rate)
    if _is_finite(data):
        raise TypeError(f"td3_bc needs real actions, but here an action is {data.spaces.action}; use fitted_q or dqn")
    target, batches = rl.bellman(rl.SampledStep(discount), rl.Smoothed()), rl.DataBatches(data.playback(), batch_size)
    model = twin_critics(rl.Deterministic(), target, rl.DeterministicGradient(cloning), polyak_rate, width, None)
    updates = rl.Delayed(update, 2).named("actor-update") @ update.named("critic-update")
    return updates >> model >> rl.Standardise(1) >> _within_the_log(data, batches)


def _is_finite(data: Dataset) -> bool:
    return isinstance(data.spaces.action, Discrete)


def _within_the_log(data: Dataset, batches: rl.DataBatches) -> Diagram:
    """No entry of an action leaves the range that it has in the data."""
    actions = data.log.action
    return rl.ActionUnits(actions.min(0), actions.max(0)) >> batches(rl.BoundedAgent(actions.shape[1]))


def _logged(system: System, samples: int, seed: int) -> Dataset:
    """A dataset as it is, or a log of random actions in any other system."""
    return system if isinstance(system, Dataset) else rl.record(system, samples, seed)
