"""Any system as a Gymnasium environment, for other libraries."""

import os
from functools import cached_property

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax._src.xla_bridge import backends_are_initialized
from numpy.typing import ArrayLike

from optics import Noise
from optics.interpreter.program import Compiled
from optics.wires import PyTree
from systems.adapters.callback import Hosted
from systems.adapters.factory import Info
from systems.delay.plant import Plant
from systems.environment import Simulator, System, environment
from systems.masks import Masked, Observation, bare
from systems.spaces import Continuous, Discrete

Progress = tuple[PyTree, Array]
"""A simulator's state, and the steps of its episode so far."""

_forked: list[bool] = []
"""For each fork that led to this process, whether JAX had started by then. Its threads do not come along."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _forked.append(backends_are_initialized()))


def to_gymnasium(system: System) -> gymnasium.Env:
    """The system as it is evaluated. Where some actions are unavailable, `info` has an "action_mask",
    and taking one of those takes the first available action instead.

    >>> import systems
    >>> to_gymnasium(systems.make("hutchinson")).reset(seed=0)
    (array([0.5], dtype=float32), {})
    """
    simulator = environment(system).simulator.nominal()
    return simulator.source.make() if isinstance(simulator, Hosted) else Exported(simulator)


def _space(space: Discrete | Continuous) -> gymnasium.Space:
    if isinstance(space, Discrete):
        return gymnasium.spaces.Discrete(space.size)
    low, high = space.bounds
    return gymnasium.spaces.Box(low.astype(np.float32), high.astype(np.float32))


def _noises(noise: PyTree) -> list[Noise]:
    return jax.tree.leaves(noise, is_leaf=lambda x: isinstance(x, Noise))


def _sampled(noise: PyTree, words: Array) -> PyTree:
    shares = iter(jnp.split(words, np.cumsum([x.words for x in _noises(noise)], dtype=int)))
    return jax.tree.map(lambda x: x.sample(next(shares)), noise, is_leaf=lambda x: isinstance(x, Noise))


def _reset(simulator: Simulator, words: Array) -> tuple[Progress, Observation]:
    state = simulator.reset(simulator.blank(), _sampled(simulator.noises[0], words))
    return (state, jnp.int32(0)), simulator.observe(state)


def _step(simulator: Simulator, episode: Progress, action: Array, words: Array) -> tuple[Progress, Observation, Array]:
    state, reward, terminated = simulator.step(episode[0], action, _sampled(simulator.noises[1], words))
    outcome = jnp.stack([reward, terminated, simulator.truncated(state, episode[1] + 1)])
    return (state, episode[1] + 1), simulator.observe(state), outcome


class Exported(gymnasium.Env):
    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._sizes = [sum(x.words for x in _noises(noise)) for noise in simulator.noises]
        self._episode: Progress | None = None
        self._available: np.ndarray | None = None
        observation, action = simulator.spaces
        if isinstance(simulator, Plant):
            action = Continuous(action.size, *simulator.integrator.control_bounds)
        self.observation_space, self.action_space = _space(observation), _space(action)

    @cached_property
    def _compiled(self) -> Compiled:
        return Compiled(self._simulator)

    def _words(self, count: int) -> np.ndarray:
        if any(_forked):
            raise RuntimeError(
                'JAX hangs in a forked process; use spawn, as in AsyncVectorEnv(..., context="spawn"), or SyncVectorEnv'
            )
        return self.np_random.bit_generator.random_raw(count).astype(np.uint32)

    def _shown(self, observation: Observation) -> tuple[np.ndarray | int, Info]:
        seen = np.array(bare(observation), self.observation_space.dtype)
        self._available = np.array(observation.available, np.int8) if isinstance(observation, Masked) else None
        return seen if seen.ndim else int(seen), {} if self._available is None else {"action_mask": self._available}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray | int, Info]:
        super().reset(seed=seed)
        words = self._words(self._sizes[0])
        self._episode, observation = self._compiled.call(_reset, words)
        return self._shown(observation)

    def step(self, action: ArrayLike) -> tuple[np.ndarray | int, float, bool, bool, Info]:
        if self._episode is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        space = self._simulator.spaces.action
        given: np.ndarray | np.int32 = np.asarray(action)
        if isinstance(space, Discrete):
            if given.size != 1 or given.dtype.kind not in "iu" or not 0 <= given.item() < space.size:
                raise ValueError(f"the action must be an integer from 0 to {space.size - 1}, found {action!r}")
            given = np.int32(given.item())
            if self._available is not None and not self._available[given]:
                given = np.int32(self._available.argmax())
        elif given.size != space.size or not np.isfinite(given).all():
            raise ValueError(f"the action must be finite and shaped {(space.size,)}, found {action!r}")
        else:
            given = given.astype(float).ravel()
        words = self._words(self._sizes[1])
        self._episode, observation, outcome = self._compiled.call(_step, self._episode, given, words)
        (reward, terminated, truncated), (seen, info) = np.asarray(outcome).tolist(), self._shown(observation)
        return seen, reward, bool(terminated), bool(truncated and not terminated), info
