"""Finite Markov decision processes."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from systems.arguments import SUM_TOLERANCE
from systems.dynamics import Dynamics
from systems.environment import Environment, advice
from systems.sampling import Sampler

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite MDP, which serves both as known dynamics and as an environment to sample.

    It is a list of outcomes. Those of the pair (s, a) are at `offsets[row]:offsets[row + 1]`, where
    row = s × actions + a, and each has a probability, a successor, a reward, and a flag that says
    whether the episode terminates with it.
    """

    states: int
    actions: int
    offsets: np.ndarray
    probabilities: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    time_limit: int | None = None
    advice = "for a finite MDP, use value_iteration or q_learning"

    @staticmethod
    def from_arrays(
        transitions: Any, rewards: Any, *, start: Any = None, terminal: Any = (), time_limit: int | None = None
    ) -> MDP:
        """An MDP from its transition probabilities and rewards.

        >>> MDP.from_arrays([[[0.5, 0.5]], [[0.5, 0.5]]], [[1], [3]])
        MDP(2 states, 1 action)

        Args:
            transitions: shaped (S, A, S), or a SciPy sparse matrix shaped (S × A, S).
            rewards: shaped (S, A), or (S, A, S) to depend on the successor.
            start: a state or a distribution. By default, uniform over the states that are not terminal.
            terminal: the states whose entry ends an episode. A state that every action keeps, with
                no reward, is terminal without being listed.
            time_limit: the number of steps after which an episode is truncated.
        """
        rewards = np.asarray(rewards, float)
        if rewards.ndim not in (2, 3) or not rewards.size or rewards.shape[2:] not in ((), rewards.shape[:1]):
            raise ValueError(f"rewards must be shaped (S, A) or (S, A, S), found {rewards.shape}")
        states, actions = rewards.shape[:2]
        rows, successors, probabilities = _entries(transitions, states, actions)
        earned = rewards.ravel()[rows] if rewards.ndim == 2 else rewards.reshape(-1, states)[rows, successors]

        ends = np.ones(states, bool)
        ends[rows[(successors != rows // actions) | (earned != 0)] // actions] = False
        ends[_states(terminal, states, "terminal")] = True
        if start is None:
            start = np.full(states, 1 / states) if ends.all() else ~ends / np.count_nonzero(~ends)
        stopped = ends[rows // actions]
        earned, terminated = np.where(stopped, 0, earned), ends[successors] | stopped
        return MDP.from_outcomes(
            states, actions, rows, probabilities, successors, earned, terminated, start, time_limit
        )

    @staticmethod
    def from_outcomes(
        states: int,
        actions: int,
        rows: np.ndarray,
        probabilities: np.ndarray,
        successors: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        start: Any,
        time_limit: int | None = None,
    ) -> MDP:
        """An MDP from one array per property of an outcome, sorted by row. Everything is checked."""

        def refuse(wrong: np.ndarray, rows: np.ndarray, values: np.ndarray, problem: str) -> None:
            if wrong.any():
                first = int(wrong.argmax())
                state, action = divmod(int(rows[first]), actions)
                raise ValueError(f"state {state}, action {action}: {problem.format(values[first])}")

        refuse(~(probabilities >= 0), rows, probabilities, "the probability {:g} is not between 0 and 1")
        refuse(~np.isfinite(rewards), rows, rewards, "the reward {:g} is not finite")
        refuse((successors < 0) | (successors >= states), rows, successors, "there is no next state {}")
        sums = np.bincount(rows, probabilities, states * actions)
        refuse(abs(sums - 1) > SUM_TOLERANCE, np.arange(sums.size), sums, "the probabilities sum to {:g}, not 1")
        if time_limit is not None and not 0 < operator.index(time_limit) < 2**31:
            raise ValueError(f"time_limit must be from 1 to 2**31 - 1, found {time_limit}")

        kept = slice(None) if probabilities.all() else probabilities > 0
        offsets = np.concatenate([[0], np.bincount(rows[kept], minlength=sums.size).cumsum()])
        outcomes = (probabilities / sums[rows])[kept], successors[kept].astype(np.int32), rewards[kept]
        return MDP(states, actions, offsets, *outcomes, terminated[kept], _start(start, states), time_limit)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each outcome."""
        return np.repeat(np.arange(self.states * self.actions, dtype=np.int32), np.diff(self.offsets))

    @cached_property
    def dynamics(self) -> Dynamics:
        """Expected rewards and expectations over successors, for planning."""
        return Dynamics.of(self)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler.of(self)

    def environment(self) -> Environment:
        return Environment(self.sampler)

    def continuing(self) -> csr_array:
        """The (S × A, S) probabilities of the outcomes that do not terminate."""
        from scipy.sparse import csr_array

        kept = ~self.terminated
        entries = self.probabilities[kept], (self.rows[kept], self.successors[kept])
        return csr_array(entries, shape=(self.states * self.actions, self.states))

    def __repr__(self) -> str:
        states, actions = f"state{'s' * (self.states > 1)}", f"action{'s' * (self.actions > 1)}"
        return f"MDP({self.states:,} {states}, {self.actions:,} {actions})"


def finite(system: Any, user: str) -> MDP:
    """`system`, if it is a finite MDP."""
    if not isinstance(system, MDP):
        raise TypeError(f"{user} needs a finite MDP with known dynamics, found {system!r}; {advice(system)}")
    return system


def _entries(transitions: Any, states: int, actions: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values of the entries that are not zero."""
    from scipy import sparse

    if sparse.issparse(transitions):
        expected: tuple[int, ...] = (states * actions, states)
    else:
        transitions, expected = np.asarray(transitions, float), (states, actions, states)
    if transitions.shape != expected:
        swapped = transitions.shape == (actions, states, states)
        raise ValueError(
            f"transitions must be shaped {expected} to match rewards of {states} states and {actions} actions, "
            f"found {transitions.shape}"
            + ("; for the layout (A, S, S), pass transitions.transpose(1, 0, 2)" if swapped else "")
        )
    matrix = sparse.csr_array(transitions.reshape(-1, states), dtype=float).tocoo()
    kept = matrix.data != 0
    return matrix.row[kept], matrix.col[kept], matrix.data[kept]


def _states(given: Any, states: int, argument: str) -> np.ndarray:
    given = np.atleast_1d(given)
    if given.dtype == bool and given.shape == (states,):
        return np.flatnonzero(given)
    if given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= states):
        raise ValueError(f"{argument} must name states from 0 to {states - 1}, found {given}")
    return given.astype(int)


def _start(start: Any, states: int) -> np.ndarray:
    if np.ndim(start) == 0:
        return np.bincount(_states(start, states, "start"), minlength=states).astype(float)
    start = np.asarray(start, float)
    if start.shape != (states,) or not (start >= 0).all() or abs(start.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"start must be a state, or {states} probabilities that sum to 1, found {start}")
    return start / start.sum()
