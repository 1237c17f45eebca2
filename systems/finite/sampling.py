"""A finite MDP as an environment to sample."""

from __future__ import annotations

from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Uniform
from optics.xla.indexing import read
from systems.environment import Simulator, select
from systems.masks import UNAVAILABLE
from systems.naming import Naming
from systems.spaces import Discrete, Spaces

if TYPE_CHECKING:
    from systems.finite.mdp import MDP


class CategoricalRows(eqx.Module):
    """Rows of probabilities laid end to end. A draw is a binary search within one row.

    Where the entries of each row are equally likely, `cumulative` is None and there is no search.
    """

    cumulative: np.ndarray | None
    offsets: np.ndarray | None
    width: int = eqx.field(static=True)

    @staticmethod
    def of(probabilities: np.ndarray, offsets: np.ndarray) -> CategoricalRows:
        lengths = np.diff(offsets)
        running = np.concatenate([[0], probabilities.cumsum()])
        cumulative = (running[1:] - np.repeat(running[offsets[:-1]], lengths)).astype(np.float32)
        cumulative[offsets[1:] - 1] = 1
        even = lengths.min() == lengths.max()
        fair = np.allclose(probabilities * np.repeat(lengths, lengths), 1, rtol=1e-9)
        return CategoricalRows(
            None if fair else cumulative, None if even else offsets.astype(np.int32), int(lengths.max())
        )

    @property
    def noise(self) -> Uniform | None:
        return Uniform() if self.width > 1 else None

    def draw(self, row: Array | int, uniform: Array) -> Array:
        """The position of the first entry of `row` whose cumulative probability is above `uniform`."""
        if self.offsets is None:
            first, last = row * self.width, (row + 1) * self.width - 1
        else:
            first, last = read(self.offsets, row), read(self.offsets, row + 1) - 1
        if self.width == 1:
            return jnp.asarray(first)
        if self.cumulative is None:
            return jnp.minimum(first + (uniform * (last + 1 - first)).astype(jnp.int32), last)
        for power in reversed(range((self.width - 1).bit_length())):
            probe = jnp.minimum(first + (1 << power) - 1, last)
            first = jnp.where(read(self.cumulative, probe) <= uniform, probe + 1, first)
        return jnp.asarray(first)


class Sampler(Simulator[Array]):
    """An agent that takes an unavailable action all the same stays where it is, and earns `UNAVAILABLE`."""

    outcomes: CategoricalRows
    successors: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    starts: CategoricalRows
    start_states: np.ndarray
    shape: tuple[int, int] = eqx.field(static=True)
    time_limit: int | None = eqx.field(static=True, default=None)
    terminates: bool = eqx.field(static=True, default=True)
    flags: np.ndarray | None = None
    naming: Naming | None = None

    @staticmethod
    def of(mdp: MDP) -> Sampler:
        start_states = np.flatnonzero(mdp.start).astype(np.int32)
        return Sampler(
            CategoricalRows.of(mdp.probabilities, mdp.offsets),
            mdp.successors,
            mdp.rewards,
            mdp.terminated,
            CategoricalRows.of(mdp.start[start_states], np.array([0, len(start_states)])),
            start_states,
            (mdp.states, mdp.actions),
            mdp.time_limit,
            bool(mdp.terminated.any()),
            mdp.available,
            Naming(mdp.state_names, mdp.action_names),
        )

    @property
    def spaces(self) -> Spaces:
        return Spaces(Discrete(self.shape[0]), Discrete(self.shape[1], self.flags is not None))

    @property
    def available(self) -> np.ndarray | None:
        return self.flags

    @property
    def noises(self) -> tuple[Uniform | None, Uniform | None]:
        return self.starts.noise, self.outcomes.noise

    def blank(self) -> Array:
        return jnp.int32(0)

    def reset(self, state: Array, noise: Array) -> Array:
        return read(self.start_states, self.starts.draw(0, noise))

    def step(self, state: Array, action: Array, noise: Array) -> tuple[Array, Array, Array]:
        outcome = self.outcomes.draw(state * self.shape[1] + action, noise)
        result = read(self.successors, outcome), read(self.rewards, outcome), read(self.terminated, outcome)
        if self.flags is None:
            return result
        return select(read(read(self.flags, state), action), result, (state, UNAVAILABLE, False))
