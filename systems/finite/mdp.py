"""Finite Markov decision processes."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from optics.counts import whole
from optics.wording import counted
from systems.environment import Environment, advice
from systems.finite import ragged
from systems.finite.dynamics import FiniteDynamics
from systems.finite.layouts import Matrix, by_pair, by_state_and_action
from systems.finite.outcomes import Outcomes, absorbing, check_size
from systems.finite.sampling import Sampler
from systems.naming import Names, named, start_distribution, states_in


@dataclass(frozen=True, eq=False, repr=False)
class MDP:
    """A finite MDP, which serves both as known dynamics and as an environment to sample.

    It is a list of outcomes. Those of the pair (s, a) are at `offsets[row]:offsets[row + 1]`, where
    row = s × actions + a, and each has a probability, a successor, a reward, and a flag that says
    whether the episode terminates with it. Where some actions are unavailable, they have no outcomes
    and `available` has flags shaped (S, A). `payoffs` holds the rewards as they were given: one for each
    outcome, or shaped (S, A).

    >>> MDP.from_arrays([[[0, 1]], [[0, 1]]], [[5], [0]]).terminal.tolist()
    [False, True]
    """

    states: int
    actions: int
    offsets: np.ndarray
    probabilities: np.ndarray
    successors: np.ndarray
    payoffs: np.ndarray
    terminated: np.ndarray
    start: np.ndarray
    time_limit: int | None = None
    available: np.ndarray | None = None
    state_names: Names = None
    action_names: Names = None
    advice = "for a finite MDP, use value_iteration or q_learning"

    @staticmethod
    def from_arrays(transitions: Matrix, rewards: Matrix, **settings: object) -> MDP:
        """An MDP from its transition probabilities and rewards.

        >>> MDP.from_arrays([[[0.5, 0.5]], [[0.5, 0.5]]], [[1], [3]])
        MDP(2 states, 1 action)

        Args:
            transitions: shaped (S, A, S) or (S × A, S), dense or in any SciPy sparse format.
            rewards: shaped (S, A) or (S,), or as the transitions are to depend on the successor.
                −inf marks an action as unavailable, and its transitions are then ignored.
            settings: `start`, `terminal`, `time_limit`, `state_names` and `action_names`, as in `from_outcomes`.
        """
        return _assembled(by_state_and_action(transitions, rewards), **settings)

    @staticmethod
    def from_pairs(
        rewards: Matrix, transitions: Matrix, s_indices: ArrayLike, a_indices: ArrayLike, **settings: object
    ) -> MDP:
        """An MDP from its L available state-action pairs, in any order, as QuantEcon's `DiscreteDP` takes them.

        >>> MDP.from_pairs([5, 10, -1], [[0.5, 0.5], [0, 1], [0, 1]], [0, 0, 1], [0, 1, 0]).available.tolist()
        [[True, True], [True, False]]

        Args:
            rewards, s_indices, a_indices: shaped (L,).
            transitions: shaped (L, S), dense or sparse.
            settings: as in `from_arrays`.
        """
        return _assembled(by_pair(rewards, transitions, s_indices, a_indices), **settings)

    @staticmethod
    def from_npz(path: str | os.PathLike[str], **settings: object) -> MDP:
        """An MDP from the arguments of `from_arrays` or `from_pairs`, saved by `numpy.savez` under their names.

        A sparse matrix is saved as `data`, `indices` and `indptr`. `settings` take the place of the file's own.
        """
        from systems.data.reading import read_as

        return read_as(MDP, ".npz", path, settings)

    @staticmethod
    def from_csv(path: str | os.PathLike[str], **settings: object) -> MDP:
        """An MDP from a CSV file or a workbook, with the columns state, action, next state, probability and reward.

        States and actions are names or numbers. An action with no row in a state is unavailable
        there, and a state with no rows is terminal.

        Args:
            settings: `start`, `terminal` and `time_limit`; and for the reading, `columns`, `decimal`,
                `encoding`, `exact_names` and `sheet`.
        """
        from systems.data.reading import read_as

        return read_as(MDP, ".csv", path, settings)

    @staticmethod
    def from_outcomes(
        states: int,
        actions: int,
        rows: np.ndarray,
        probabilities: np.ndarray,
        successors: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        start: object = None,
        time_limit: int | None = None,
        *,
        terminal: object = (),
        state_names: object = None,
        action_names: object = None,
        available: np.ndarray | None = None,
        origins: np.ndarray | None = None,
    ) -> MDP:
        """An MDP from one array per property of an outcome. Everything is checked.

        Args:
            start: a state, a probability for every state, or a mapping from states to probabilities.
                By default, uniform over the states that are not terminal.
            time_limit: the number of steps after which an episode is truncated.
            terminal: the states whose entry ends an episode. A state that every action keeps, with
                no reward, is terminal without being listed.
            available: flags shaped (S, A). An action is also unavailable if it may earn −inf.
            origins: for refusals, the row of a file that each outcome is from.
        """
        check_size(states, actions, len(rows))
        offsets, order = ragged.grouped(rows, states * actions)
        columns = probabilities, successors, np.array(rewards, float), np.array(terminated, bool)
        available = np.ones((states, actions), bool) if available is None else available
        chances, entered, earned, ended = (column[order] for column in columns)
        found = Outcomes(
            available, offsets, chances, entered, earned, ended, None if origins is None else origins[order]
        )
        return _assembled(found, start, time_limit, terminal, state_names, action_names)

    @cached_property
    def terminal(self) -> np.ndarray:
        """A flag for each state in which nothing more happens."""
        return absorbing(self.actions, self.offsets, self.successors, self.payoffs)

    @cached_property
    def rows(self) -> np.ndarray:
        """The row of each outcome."""
        return ragged.rows_of(self.offsets)

    @cached_property
    def rewards(self) -> np.ndarray:
        """The reward of each outcome."""
        return self.payoffs if self.payoffs.ndim == 1 else np.repeat(self.payoffs, np.diff(self.offsets))

    @cached_property
    def dynamics(self) -> FiniteDynamics:
        """Expected rewards and expectations over successors, for planning."""
        return FiniteDynamics.of(self)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler.of(self)

    def environment(self) -> Environment:
        return Environment(self.sampler)

    def __repr__(self) -> str:
        return f"MDP({counted(self.states, 'state')}, {counted(self.actions, 'action')})"


def finite(system: object, user: str) -> MDP:
    """`system`, if it is a finite MDP."""
    if not isinstance(system, MDP):
        raise TypeError(f"{user} needs a finite MDP with known dynamics, found {system!r}; {advice(system)}")
    return system


def _assembled(
    found: Outcomes,
    start: object = None,
    time_limit: object = None,
    terminal: object = (),
    state_names: object = None,
    action_names: object = None,
) -> MDP:
    states, actions = found.available.shape
    names = named(state_names, states, "state_names"), named(action_names, actions, "action_names")
    limit = None if time_limit is None else whole(time_limit, "time_limit")
    ends = np.zeros(states, bool)
    ends[states_in(terminal, states, names[0], "terminal")] = True
    found = replace(found, state_names=names[0], action_names=names[1]).possible(ends).checked()

    ends = absorbing(actions, found.offsets, found.successors, found.rewards)
    if start is None:
        start = np.full(states, 1 / states) if ends.all() else ~ends / np.count_nonzero(~ends)
    terminated = np.zeros(len(found.successors), bool) if found.terminated is None else found.terminated
    return MDP(
        states,
        actions,
        found.offsets,
        found.probabilities,
        found.successors,
        found.rewards,
        terminated | ends[found.successors] if ends.any() else terminated,
        start_distribution(start, states, names[0]),
        limit,
        None if found.available.all() else found.available,
        *names,
    )
