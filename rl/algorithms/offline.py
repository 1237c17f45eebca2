"""Learning from a fixed dataset. One step of this diagram is one sweep over its transitions."""

from optics import Diagram
from optics.numbers import constant, fraction
from rl.deep.approximators import LinearValues
from rl.deep.census import DataSweep
from rl.deep.recording import record
from rl.deep.regression import FittedModel, Refit
from rl.parts.agents import Agent
from rl.parts.bellman import Max, SampledStep, bellman
from rl.parts.policies import EpsilonGreedy
from rl.parts.values import Table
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
    data = system if isinstance(system, Dataset) else record(system, samples, data_seed)
    values = Table() if isinstance(data.spaces.observation, Discrete) else LinearValues()
    model = FittedModel(values, EpsilonGreedy(0), bellman(SampledStep(discount), Max()))
    return Refit() >> model >> DataSweep(data.playback(discount))(Agent())
