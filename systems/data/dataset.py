"""Logged transitions as a system."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from optics.wires import PyTree
from optics.wording import counted
from systems.arguments import real
from systems.data.columns import agreed, are_indices, as_flags, check_length, coded, numeric, smallest_space, within
from systems.data.playback import Log, Logged, Playback
from systems.environment import Environment, Feedback, Simulator, System, environment
from systems.finite.outcomes import check_size
from systems.naming import NAMES, Names, Naming, label, named
from systems.spaces import Discrete, Spaces

if TYPE_CHECKING:
    from systems.adapters.coding import Coding

LONG_HORIZON = 1000
"""Where the discount is not known, a dead end is taken to go on costing for this many steps."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transitions that someone else experienced. `system`, if known, is where a policy is evaluated.

    Saved work knows a log by its numbers, or by its `recipe` if `rl.record` made it of real observations, which
    another version of JAX or another processor would round otherwise.

    >>> Dataset.from_arrays([0, 0, 1], [0, 1, 1], [-1, -5, -2], [1, 0, 1]).coverage.tolist()
    [[True, True], [False, True]]
    """

    log: Log
    spaces: Spaces
    system: System | None = None
    state_names: Names = None
    action_names: Names = None
    dead_end: float | None = None
    codings: tuple[Coding, Coding] | None = None
    recipe: str | None = None

    @property
    def advice(self) -> str:
        if not isinstance(self.spaces.action, Discrete):
            return "to learn from logged transitions with real actions, use td3_bc or behaviour_cloning"
        learners = "fitted_q, q_learning or dqn" if isinstance(self.spaces.observation, Discrete) else "fitted_q or dqn"
        return f"logged transitions have no probabilities; to learn from them, use {learners}"

    @staticmethod
    def from_arrays(
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_observations: ArrayLike | None = None,
        terminated: ArrayLike = False,
        truncated: ArrayLike = False,
        *,
        spaces: Spaces | None = None,
        system: System | str | None = None,
        state_names: object = None,
        action_names: object = None,
        dead_end: float | None = None,
    ) -> Dataset:
        """A dataset from arrays with a row for each transition. Everything is checked.

        >>> Dataset.from_arrays([0, 1], [1, 0], [0.0, 1.0], [1, 2], terminated=[False, True])
        Dataset(2 transitions; an observation is one of 3, and an action is one of 2)

        Args:
            observations, actions, next_observations: whole numbers shaped (N,), or reals shaped (N, size).
                Without `next_observations`, each row leads to the next, and one that is cut short is left out.
            terminated, truncated: a flag for each row, or one for all, as `terminated=True` for a bandit.
                A row is also truncated where the next row does not start from its next observation.
            spaces: by default those of `system`, or else the smallest that hold the data. Given them,
                integers count from 0, whatever names or first number the system has.
            system: the system that the data came from, or its name. It is used only to evaluate.
            dead_end: what is added to the reward for entering a state that the data never leaves.
                By default, the return of meeting the data's lowest reward from then on, but never above 0.
        """
        rewards = numeric(rewards, "rewards")
        if rewards.ndim != 1 or not rewards.size:
            raise ValueError(f"rewards must be shaped (N,) with N at least 1, found {rewards.shape}")
        size = len(rewards)
        if consecutive := next_observations is None:
            if terminated is False and truncated is False:
                raise ValueError(
                    "with no next_observations, terminated must say where episodes end: a flag for each row, "
                    "or True for a bandit"
                )
            next_observations = observations
        system = evaluated_on(system)
        if system is not None and spaces is None:
            observations = coded(observations, system, 0, "observations")
            next_observations = coded(next_observations, system, 0, "next_observations")
            actions = coded(actions, system, 1, "actions")
        before, taken = numeric(observations, "observations", size), numeric(actions, "actions", size)
        after = numeric(next_observations, "next_observations", size)
        check_length(size, (before.size + taken.size + after.size) // size)
        known = None if system is None else environment(system).simulator.spaces
        if spaces is None:
            if known is None and taken.shape[1:] == (1,) and are_indices(taken):
                taken = taken.ravel()
            spaces = known or Spaces(smallest_space(state_names, before, after), smallest_space(action_names, taken))
        spaces = agreed(spaces, known)
        before, taken = within(before, spaces.observation, "observations"), within(taken, spaces.action, "actions")
        after = within(after, spaces.observation, "next_observations")
        check_size(*(space.size if isinstance(space, Discrete) else 1 for space in spaces))
        ended, cut = as_flags(terminated, "terminated", size), as_flags(truncated, "truncated", size)
        if consecutive:
            kept = ended | np.append(~cut[:-1], False)
            if not kept.any():
                raise ValueError("with no next_observations, a row must terminate or be followed in its episode")
            after, cut = before[np.minimum(np.arange(size) + ~ended, size - 1)], ~ended & np.append(~kept[1:], True)
            before, taken, rewards, after, ended, cut = (x[kept] for x in (before, taken, rewards, after, ended, cut))
        jumps = np.append((after[:-1] != before[1:]).any(tuple(range(1, before.ndim))), True)
        columns: PyTree = rewards.astype(float), after, ended, cut | (jumps & ~ended), np.ones_like(ended)
        names = [
            named(getattr(system, argument, None) if given is None else given, space.size, argument)
            for given, space, argument in zip((state_names, action_names), spaces, NAMES, strict=True)
        ]
        dead_end = None if dead_end is None else real(dead_end, "dead_end")
        data = Dataset(Log(before, taken, Feedback(*columns)), spaces, system, names[0], names[1], dead_end)
        data._check_allowed()
        return data

    @staticmethod
    def from_csv(path: str | os.PathLike[str], **settings: object) -> Dataset:
        """A dataset from a CSV file or a workbook, with the columns state, action, reward and next state.

        States and actions are names, numbers, or vectors with a column for each entry. The columns
        terminated, truncated and episode are optional, and with any of them so is the next state.

        Args:
            settings: `system`, `dead_end` and the states that are `terminal`; and for the reading,
                `columns`, `decimal`, `encoding`, `exact_names` and `sheet`.
        """
        from systems.data.reading import read_as

        return read_as(Dataset, ".csv", path, settings)

    @staticmethod
    def from_minari(dataset: object, *, system: System | str | None = None, dead_end: float | None = None) -> Dataset:
        """From a `MinariDataset`, the id of a local one, or its folder.

        Nothing is downloaded, and the environment that the dataset names is never made.
        """
        from systems.data.reading.minari import transitions

        columns, codings = transitions(dataset)
        spaces = Spaces(*(coding.space for coding in codings))
        return replace(Dataset.from_arrays(*columns, spaces=spaces, system=system, dead_end=dead_end), codings=codings)

    @property
    def _source(self) -> Simulator | None:
        return None if self.system is None else environment(self.system).simulator

    def _check_allowed(self) -> None:
        if (allowed := getattr(self._source, "available", None)) is None:
            return
        states, actions, _ = self.log
        wrong = ~(allowed[states, actions] if allowed.ndim == 2 else allowed[actions])
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"the data takes action {label(self.action_names, actions[row])} in state "
                f"{label(self.state_names, states[row])}, where the system says that it is unavailable"
            )

    @cached_property
    def coverage(self) -> np.ndarray | None:
        """The actions that a learner may pick: (S, A) flags for finite states, else (A,), or None for all.

        In a state that the data never leaves, they are those that it takes anywhere.
        """
        (observations, actions), allowed = self.spaces, getattr(self._source, "available", None)
        if not isinstance(actions, Discrete):
            return None
        flags = anywhere = np.bincount(self.log.action, minlength=actions.size) > 0
        if isinstance(observations, Discrete):
            flags = np.zeros((observations.size, actions.size), bool)
            flags[self.log.observation, self.log.action] = True
            allowed = np.broadcast_to(True if allowed is None else allowed, flags.shape)
            for fallback in anywhere & allowed, allowed:
                flags = np.where(flags.any(1, keepdims=True), flags, fallback)
        masked = self._source is not None and getattr(self._source.spaces.action, "masked", False)
        return flags if masked or not flags.all() else None

    @cached_property
    def dead_ends(self) -> np.ndarray | None:
        """Flags for the states that the data enters without terminating and never leaves, or None if there are none."""
        if not isinstance(self.spaces.observation, Discrete):
            return None
        flags, feedback = np.zeros(self.spaces.observation.size, bool), self.log.feedback
        flags[feedback.observation[~feedback.terminated]] = True
        flags[self.log.observation] = False
        return flags if flags.any() else None

    def playback(self, discount: float | None = None) -> Playback:
        """For a learner with this discount, if it is known, which then sets the cost of a dead end."""
        horizon = LONG_HORIZON if discount is None else discount / (1 - discount) if discount < 1 else len(self)
        worst = min(0.0, float(self.log.feedback.reward.min())) * horizon
        dead_end = worst if self.dead_end is None else self.dead_end
        outside = self.codings, Naming(self.state_names, self.action_names), self.recipe
        return Playback(self.log, self._source, self.spaces, self.coverage, self.dead_ends, dead_end, *outside)

    def environment(self) -> Environment:
        return Logged(self.playback())

    def __len__(self) -> int:
        return len(self.log.action)

    def __repr__(self) -> str:
        rows, (observation, action) = counted(len(self), "transition"), self.spaces
        return f"Dataset({rows}; an observation is {observation}, and an action is {action})"


def evaluated_on(system: System | str | None) -> System | None:
    """The system itself, where it is given by name."""
    if isinstance(system, str | os.PathLike):
        from systems.catalogue import make

        system = make(system)
    if isinstance(system, Dataset):
        raise TypeError("system must be something that a policy can act in, found another dataset")
    return system
