"""Logging a dataset from a system, through the interpreter."""

from typing import Any

import jax
import jax.numpy as jnp

import optics
from optics import State, Taps
from rl.deep.batches import whole
from rl.parts.agents import Agent
from rl.parts.experience import Transition
from rl.parts.policies import NearlyGreedy, Policy
from systems.dataset import Dataset
from systems.environment import System, environment
from systems.spaces import Discrete


class AtRandom(Policy):
    """Every action is equally likely."""

    actions: int

    def __call__(self, observation: Any) -> NearlyGreedy:
        return NearlyGreedy(jnp.zeros(self.actions), 1.0)


def _experience(taps: Taps) -> Transition:
    return taps.backward["behaviour"]["x"]


def record(system: System, samples: int = 100_000, seed: int = 0) -> Dataset:
    """The transitions of an agent that picks among finite actions at random.

    >>> import systems
    >>> record(systems.make("FrozenLake-v1"), samples=500)
    Dataset(500 transitions; an observation is one of 16, and an action is one of 4)
    """
    world, steps = environment(system), whole("samples", most=10**8)(samples)
    actions = world.simulator.spaces.action
    if not isinstance(actions, Discrete):
        raise TypeError(f"record needs finitely many actions, but here an action is {actions}; use Dataset.from_arrays")
    program = optics.compile(State(AtRandom(actions.size)).named("behaviour") >> world(Agent()))
    _, experience = program.record(program.init(whole("seed", 0, 2**32 - 1)(seed)), steps, _experience)
    observations, taken, feedback, *_ = jax.device_get(experience)
    return Dataset.from_arrays(observations, taken, *feedback[:4], system=system)
