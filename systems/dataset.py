"""Logged transitions as an environment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram, identity
from optics.indexing import read
from systems.environment import Environment, Episode, Feedback, Observe, Respond, Simulator, System, environment
from systems.spaces import Continuous, Discrete, Spaces


class Log(NamedTuple):
    """Transitions, with a row for each."""

    observation: Any
    action: Any
    feedback: Feedback


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transitions that someone else experienced. `system`, if known, is where a policy is evaluated."""

    log: Log
    spaces: Spaces
    system: System | None = None

    @staticmethod
    def from_arrays(
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminated: Any = False,
        truncated: Any = False,
        *,
        spaces: Spaces | None = None,
        system: System | None = None,
    ) -> Dataset:
        """A dataset from arrays with a row for each transition. Everything is checked.

        >>> Dataset.from_arrays([0, 1], [1, 0], [0.0, 1.0], [1, 2], terminated=[False, True])
        Dataset(2 transitions; an observation is one of 3, and an action is one of 2)

        Args:
            observations, actions, next_observations: integers shaped (N,), or reals shaped (N, size).
            terminated, truncated: a flag for each row, or one for all. A row is also truncated
                where the next row does not start from its next observation.
            spaces: by default those of `system`, or else the smallest that hold the data.
            system: the system that the data came from. It is used only to evaluate.
        """
        rewards = _numbers(rewards, "rewards")
        if rewards.ndim != 1 or not rewards.size:
            raise ValueError(f"rewards must be shaped (N,) with N at least 1, found {rewards.shape}")
        size = len(rewards)
        before, taken = _numbers(observations, "observations", size), _numbers(actions, "actions", size)
        after = _numbers(next_observations, "next_observations", size)
        known = None if system is None else environment(system).simulator.spaces
        if spaces is None:
            spaces = known or Spaces(_space(before, after), _space(taken))
        if not isinstance(spaces, Spaces) or not all(isinstance(space, Discrete | Continuous) for space in spaces):
            raise TypeError(
                f"spaces must be Spaces(observation, action), each Discrete or Continuous, found {spaces!r}"
            )
        if known not in (None, spaces):
            raise ValueError(f"spaces must be those of the system, {known}, found {spaces}")
        before, taken = _within(before, spaces.observation, "observations"), _within(taken, spaces.action, "actions")
        after = _within(after, spaces.observation, "next_observations")
        ended, cut = _flags(terminated, "terminated", size), _flags(truncated, "truncated", size)
        jumps = np.append((after[:-1] != before[1:]).any(tuple(range(1, before.ndim))), True)
        feedback = Feedback(rewards.astype(float), after, ended, cut | (jumps & ~ended), np.ones(size, bool))
        return Dataset(Log(before, taken, feedback), spaces, system)

    @property
    def playback(self) -> Playback:
        return Playback(self.log, None if self.system is None else environment(self.system).simulator, self.spaces)

    def environment(self) -> Environment:
        return Logged(self.playback)

    def __len__(self) -> int:
        return len(self.log.action)

    def __repr__(self) -> str:
        rows, (observation, action) = f"{len(self):,} transition{'s' * (len(self) > 1)}", self.spaces
        return f"Dataset({rows}; an observation is {observation}, and an action is {action})"


def _numbers(given: Any, argument: str, rows: int | None = None) -> np.ndarray:
    try:
        array = np.array(given)
    except ValueError as error:
        raise ValueError(f"{argument} must have rows of one length: {error}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{argument} must be numbers, found {array.dtype}")
    if rows is not None and (array.ndim not in (1, 2) or len(array) != rows or not array.size):
        raise ValueError(f"{argument} must be shaped ({rows},) or ({rows}, size) to match rewards, found {array.shape}")
    wrong = ~(np.abs(array.astype(float)) <= np.finfo(np.float32).max)
    if wrong.any():
        raise ValueError(
            f"{argument} must be finite, found {array[wrong][0]} in row {np.argwhere(np.atleast_1d(wrong))[0, 0]}"
        )
    return array


def _space(*arrays: np.ndarray) -> Discrete | Continuous:
    if all(array.ndim == 1 and array.dtype.kind != "f" for array in arrays):
        return Discrete(min(max(0, *(int(array.max()) for array in arrays)) + 1, 2**31 - 1))
    return Continuous(arrays[0][0].size)


def _within(array: np.ndarray, space: Discrete | Continuous, argument: str) -> np.ndarray:
    if isinstance(space, Continuous):
        if array[0].size != space.size:
            raise ValueError(f"{argument} must be shaped {(len(array), space.size)}, found {array.shape}")
        return array.astype(float).reshape(-1, space.size)
    if array.ndim != 1:
        raise ValueError(f"{argument} must be shaped {(len(array),)}, as each is {space}, found {array.shape}")
    wrong = (array < 0) | (array.astype(float) >= space.size) | (array != np.round(array))
    if wrong.any():
        row = int(wrong.argmax())
        raise ValueError(f"{argument} must be integers from 0 to {space.size - 1}, found {array[row]} in row {row}")
    return array.astype(np.int32)


def _flags(given: Any, argument: str, rows: int) -> Any:
    flags = _numbers(given, argument)
    if flags.shape not in ((), (rows,)):
        raise ValueError(f"{argument} must be shaped ({rows},) to match rewards, found {flags.shape}")
    wrong = (flags != 0) & (flags != 1)
    if wrong.any():
        raise ValueError(f"{argument} must be true or false, found {flags[wrong][0]}")
    return np.broadcast_to(flags, rows).astype(bool)


class Position(NamedTuple):
    """The next row to play, and what is now in view."""

    row: Array
    observation: Array


class Playback(Simulator):
    """Plays the rows in order, whatever the action, and then starts again."""

    log: Log
    source: Simulator | None
    logged_spaces: Spaces = eqx.field(static=True)
    time_limit = None
    terminates = True

    @property
    def spaces(self) -> Spaces:
        return self.logged_spaces

    def row(self, state: Position) -> Log:
        return jax.tree.map(lambda column: read(column, state.row), self.log)

    def blank(self) -> Position:
        return Position(jnp.int32(0), read(self.log.observation, 0))

    def reset(self, state: Position, noise: None) -> Position:
        return Position(state.row, self.row(state).observation)

    def step(self, state: Position, action: Array, noise: None) -> tuple[Position, Array, Array]:
        feedback = self.row(state).feedback
        following = Position((state.row + 1) % len(self.log.action), feedback.observation)
        return following, feedback.reward, feedback.terminated

    def observe(self, state: Position) -> Array:
        return state.observation

    def nominal(self) -> Simulator:
        if self.source is None:
            raise ValueError("a dataset cannot say what a policy would earn; pass system= to Dataset.from_arrays")
        return self.source.nominal()


class Logged(Environment):
    """The offline context. The agent's choice changes nothing, and its experience has the logged action instead."""

    simulator: Playback

    def around(self, inner: Diagram) -> Diagram:
        before = (identity(0) @ Observe(self.simulator, None)).named(self.name)
        after = (identity(0) @ Recall(self.simulator, None).named("respond")).named(self.name)
        return identity("policy") @ before >> Overrule(self.simulator) >> inner @ identity("episode") >> after

    def sides(self) -> tuple[Diagram, Diagram, int]:
        raise TypeError("a dataset overrules its agent, so it cannot share a hole; join the whole diagrams with @")


class Overrule(Box):
    """Puts the logged action into the experience."""

    playback: Playback
    dom = cod = ("policy", "observation", "episode")

    def forward(self, policy: Any, observation: Any, episode: Episode) -> tuple[Array, tuple[Any, Any, Episode]]:
        return self.playback.row(episode.state).action, (policy, observation, episode)

    def backward(self, action: Array, experience: Any, _: None, episode: Episode) -> tuple[Any, None, Episode]:
        return experience._replace(action=action), None, episode


class Recall(Respond):
    """Answers with the logged feedback, so that an episode is cut short where the log's was."""

    simulator: Playback

    def backward(self, residual: tuple[Array, Episode]) -> tuple[Feedback, Episode]:
        (_, before), (_, after) = residual, super().backward(residual)
        feedback = self.simulator.row(before.state).feedback
        return feedback, after._replace(over=feedback.over, ledger=before.ledger.add(feedback.reward, feedback.over))
