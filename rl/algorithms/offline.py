"""Learning from a fixed dataset. One step is one sweep over its transitions, or one batch of them."""

from optics import Diagram
from optics.numbers import constant, fraction
from rl.agents import Agent
from rl.algorithms.recording import record
from rl.heads.networks import LinearValues
from rl.heads.values import FOR_CONTINUOUS_ACTIONS, Table
from rl.memory.dataset import DataSweep
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy
from rl.targets.bellman import Max, SampledStep, bellman
from rl.updates.newton import Newton
from systems.data.dataset import Dataset
from systems.environment import System
from systems.spaces import Discrete


def fitted_q(system: System, discount: float = 0.99, samples: int = 100_000, data_seed: int = 0) -> Diagram:
    """Q becomes the least-squares fit to r + γ max Q(s', ·) over a whole dataset.

    The values are a table for finite states, and otherwise linear in the observation.
    Any other system is first logged for `samples` steps of random actions.

    >>> import rl
    >>> data = Dataset.from_arrays([0, 0, 0], [0, 1, 1], [1, 1, 5], [0, 0, 0], terminated=[False, True, True])
    >>> rl.train(fitted_q(data, discount=0.5)).values
    array([[[2.5, 3. ]]], dtype=float32)
    """
    discount = constant(fraction("discount")(discount), "discount")
    data = logged(system, samples, data_seed)
    if not isinstance(data.spaces.action, Discrete):
        raise TypeError(f"fitted_q needs finitely many actions; {FOR_CONTINUOUS_ACTIONS}")
    values = Table() if isinstance(data.spaces.observation, Discrete) else LinearValues()
    model = Model(values, EpsilonGreedy(0), bellman(SampledStep(discount), Max()))
    return Newton() >> model >> DataSweep(data.playback(discount))(Agent())


def logged(system: System, samples: int, seed: int) -> Dataset:
    """A dataset as it is, or a log of random actions in any other system."""
    return system if isinstance(system, Dataset) else record(system, samples, seed)
