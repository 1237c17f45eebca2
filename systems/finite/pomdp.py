"""Partially observed Markov decision processes."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics.counts import whole
from optics.wires import PyTree
from optics.xla.indexing import read
from systems.arguments import distributions, indices, reals
from systems.environment import Environment, Simulator, of_inner
from systems.finite.mdp import MDP, finite
from systems.finite.sampling import CategoricalRows, Sampler
from systems.masks import Masked, beneath
from systems.spaces import Discrete, Spaces


class Observed(NamedTuple):
    state: Array
    observation: Array


class PartialSampler(Simulator[Observed]):
    """`emissions` has a row for each state; or if `by_action`, for each state and action, and then for the start."""

    inner: Sampler
    emissions: CategoricalRows
    observations: np.ndarray
    size: int = eqx.field(static=True)
    by_action: bool = eqx.field(static=True, default=False)
    time_limit, terminates = of_inner("time_limit"), of_inner("terminates")

    @property
    def spaces(self) -> Spaces:
        return Spaces(Discrete(self.size), self.inner.spaces.action)

    @property
    def noises(self) -> tuple[PyTree, PyTree]:
        start, step = self.inner.noises
        return (start, self.emissions.noise), (step, self.emissions.noise)

    def _observed(self, state: Array, action: Array | int, noise: Array) -> Observed:
        row = state * (self.inner.shape[1] + 1) + action if self.by_action else state
        return Observed(state, read(self.observations, self.emissions.draw(row, noise)))

    def blank(self) -> Observed:
        return Observed(jnp.int32(0), jnp.int32(0))

    def reset(self, state: Observed, noise: tuple[Array, Array]) -> Observed:
        return self._observed(self.inner.reset(state.state, noise[0]), self.inner.shape[1], noise[1])

    def step(self, state: Observed, action: Array, noise: tuple[Array, Array]) -> tuple[Observed, Array, Array]:
        following, reward, terminated = self.inner.step(state.state, action, noise[0])
        return self._observed(following, action, noise[1]), reward, terminated

    def observe(self, state: Observed) -> Array | Masked:
        return beneath(lambda _: state.observation, self.inner.observe(state.state))

    def true_state(self, state: Observed) -> Array:
        return state.state


class POMDP:
    """A finite MDP whose agent sees an observation of each state, and not the state.

    >>> POMDP(MDP.from_arrays([[[0.5, 0.5]], [[0.5, 0.5]]], [[1], [3]]), [[0.9, 0.1], [0.2, 0.8]])
    POMDP(2 states, 2 observations)

    Args:
        observations: the observation of each state, or probabilities shaped (S, O). Or probabilities shaped
            (S, A, O), for the state that is entered and the action that led there. No action leads to the
            start, so an episode then begins with one more observation, numbered O, which tells nothing.
    """

    advice = "where the state is hidden, use memory_q_learning; its .mdp is the problem with the state in view"

    def __init__(self, mdp: MDP, observations: ArrayLike) -> None:
        self.mdp = finite(mdp, "POMDP")
        states, actions = mdp.states, mdp.actions
        expected = f"{states} integers, or probabilities shaped ({states}, O) or ({states}, {actions}, O)"
        given = reals(observations, "observations", expected, 1, 2, 3)
        if len(given) != states or given.shape[1:-1] not in ((), (actions,)):
            raise ValueError(f"observations must be {expected}, found the shape {given.shape}")
        if by_action := given.ndim == 3:
            table = np.zeros((states, actions + 1, given.shape[2] + 1))
            for action in range(actions):
                table[:, action, :-1] = distributions(given[:, action], f"observations after action {action}")
            table[:, -1, -1] = 1
            given = table.reshape(-1, table.shape[2])
        if given.ndim == 1:
            seen = indices(given, "observations", 2**31 - 1)
            size, probabilities, offsets = int(seen.max()) + 1, np.ones(states), np.arange(states + 1)
        else:
            rows, seen = given.nonzero()
            size, probabilities = given.shape[1], distributions(given, "observations")[rows, seen]
            offsets = np.searchsorted(rows, np.arange(len(given) + 1))
        emissions = CategoricalRows.of(probabilities, offsets)
        self.sampler = PartialSampler(mdp.sampler, emissions, seen.astype(np.int32), size, by_action)

    def environment(self) -> Environment:
        return Environment(self.sampler)

    def __repr__(self) -> str:
        return f"POMDP({self.mdp.states:,} states, {self.sampler.size:,} observations)"


def t_maze(corridor: int = 1) -> POMDP:
    """A corridor to a fork, where only a sign at the start says which way pays.

    The actions are up, right, down and left. The observations are the sign for up, the sign for
    down, the corridor and the fork. Turning at the fork ends the episode, with the reward 1 for
    following the sign, so it takes a memory of corridor + 1 observations to do better than 1/2.
    """
    cells = whole(corridor, "corridor", least=0, most=10**6) + 2
    sign, cell, action = np.indices((2, cells, 4)).reshape(3, -1)
    successors = sign * cells + np.clip(cell + np.array([0, 1, 0, -1])[action], 0, cells - 1)
    turned = (cell == cells - 1) & (action % 2 == 0)
    outcomes = np.arange(sign.size), np.ones(sign.size), successors, 1.0 * (turned & (action == 2 * sign)), turned
    start = np.tile(np.arange(cells) == 0, 2) / 2
    mdp = MDP.from_outcomes(2 * cells, 4, *outcomes, start, time_limit=20 * cells)
    return POMDP(mdp, np.select([cell == 0, cell < cells - 1], [sign, 2], 3)[::4])
