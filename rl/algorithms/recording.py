"""Logging a dataset from a system, through the interpreter."""

from dataclasses import replace

import jax
import numpy as np

import optics
from optics import State, Taps, Uniform
from optics.counts import LAST_SEED, whole
from rl.agents import Agent
from rl.policies.uniform import AtRandom
from systems.adapters.host import serving
from systems.data.columns import check_length
from systems.data.dataset import Dataset
from systems.environment import System, environment
from systems.experience import Transition
from systems.masks import bare
from systems.spaces import Discrete


def _experience(taps: Taps) -> Transition:
    return taps.backward["behaviour"]["x"]


def record(system: System, samples: int = 100_000, seed: int = 0) -> Dataset:
    """The transitions of an agent that picks among finite or bounded actions at random.

    >>> import systems
    >>> record(systems.make("FrozenLake-v1"), samples=500)
    Dataset(500 transitions; an observation is one of 16, and an action is one of 4)
    """
    world, steps = environment(system), whole(samples, "samples", most=10**8)
    seen, actions = world.simulator.spaces
    if not (isinstance(actions, Discrete) or np.isfinite(actions.bounds).all()):
        raise TypeError("record needs finitely many actions, or both bounds of real ones; use Dataset.from_arrays")
    check_length(steps, 3 if isinstance(seen, Discrete) else 2 * seen.size + 1)
    agent = Agent(Uniform(actions.element.shape))
    program = optics.compile(State(AtRandom(actions)).named("behaviour") >> world(agent))
    start = program.init(whole(seed, "seed", 0, LAST_SEED))
    with serving(world.simulator) as host:
        _, experience = host.call(lambda: program.record(start, steps, _experience))
    observations, taken, (rewards, following, *ends, _), *_ = jax.device_get(experience)
    data = Dataset.from_arrays(
        bare(observations), taken, rewards, bare(following), *ends, spaces=world.simulator.spaces, system=system
    )
    return data if isinstance(seen, Discrete) else replace(data, recipe=f"{steps} random steps from the seed {seed}")
