"""Logging a dataset from a system, through the interpreter."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import optics
from optics import State, Taps, Uniform
from optics.counts import LAST_SEED, whole
from rl.agents import Agent
from rl.policies.distributions import NearlyGreedy
from rl.policies.policy import Policy
from systems.adapters.host import serving
from systems.data.columns import check_length
from systems.data.dataset import Dataset
from systems.environment import System, environment
from systems.experience import Transition
from systems.masks import bare, restricted
from systems.spaces import Discrete


class AtRandom(Policy):
    """Every available action is equally likely."""

    actions: int

    def __call__(self, observation: Any) -> NearlyGreedy:
        return NearlyGreedy(restricted(jnp.zeros(self.actions), observation), 1.0)


class AnywhereWithin(Policy):
    """Every real action within the bounds is equally likely. It is its own distribution."""

    low: np.ndarray
    high: np.ndarray

    def __call__(self, observation: Any) -> Policy:
        return self

    def sample(self, uniform: Array) -> Array:
        return self.low + (self.high - self.low) * uniform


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
    policy: Policy
    if isinstance(actions, Discrete):
        policy, agent = AtRandom(actions.size), Agent()
    elif np.isfinite(actions.bounds).all():
        policy, agent = AnywhereWithin(*actions.bounds), Agent(Uniform((actions.size,)))
    else:
        raise TypeError("record needs finitely many actions, or both bounds of real ones; use Dataset.from_arrays")
    check_length(steps, 3 if isinstance(seen, Discrete) else 2 * seen.size + 1)
    program = optics.compile(State(policy).named("behaviour") >> world(agent))
    start = program.init(whole(seed, "seed", 0, LAST_SEED))
    with serving(world.simulator) as host:
        _, experience = host.call(lambda: program.record(start, steps, _experience))
    observations, taken, (rewards, following, *ends, _), *_ = jax.device_get(experience)
    return Dataset.from_arrays(
        bare(observations), taken, rewards, bare(following), *ends, spaces=world.simulator.spaces, system=system
    )
