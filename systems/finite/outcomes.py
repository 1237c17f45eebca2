"""The list of outcomes that an MDP is made from: its limits, its checks, and its terminal states."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from optics.wording import some
from systems.arguments import SUM_TOLERANCE
from systems.finite import ragged
from systems.naming import Names, label

MOST_PAIRS = 5 * 10**7
"""States × actions. Each pair has a value, whether or not its action is available."""

MOST_OUTCOMES = 2 * 10**8

LOWEST_REWARD = -1e18
"""Where some actions are unavailable, this keeps every true value above theirs."""


def check_size(states: int, actions: int, outcomes: int = 0) -> None:
    if states * actions > MOST_PAIRS:
        raise ValueError(
            f"{states:,} states × {actions:,} actions are too many; the limit is {MOST_PAIRS:,} state-action pairs"
        )
    if outcomes > MOST_OUTCOMES:
        raise ValueError(f"{outcomes:,} transitions are too many; the limit is {MOST_OUTCOMES:,}")


@dataclass(frozen=True)
class Outcomes:
    """An array for each property of an outcome, with those of a state-action pair between two `offsets`.

    `available` is shaped (S, A), and so is `rewards` if no reward depends on the outcome. `origins` are rows of a file.
    """

    available: np.ndarray
    offsets: np.ndarray
    probabilities: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray | None = None
    origins: np.ndarray | None = None
    state_names: Names = None
    action_names: Names = None

    def _columns(self) -> dict[str, np.ndarray]:
        names = "probabilities", "successors", "rewards", "terminated", "origins"
        return {name: column for name in names if np.ndim(column := getattr(self, name)) == 1}

    def possible(self, ends: np.ndarray) -> Outcomes:
        """Those of the available actions, with nothing left to happen in the states that `ends` flags."""
        actions, available = self.available.shape[1], self.available.copy()
        if self.rewards.ndim == 1:
            barred = np.flatnonzero(self.rewards == -np.inf)
            available.flat[self._row(barred[self.probabilities[barred] != 0])] = False
        stuck = ~available.any(1)
        if (stuck & ~ends).any():
            raise ValueError(
                f"state {label(self.state_names, (stuck & ~ends).argmax())} has no available action; "
                "give it one, or list it in terminal"
            )
        available[stuck] = True
        live, lengths, columns = available & ~ends[:, None], np.diff(self.offsets), self._columns()
        if lengths[~live.ravel()].any() or (self.probabilities == 0).any():
            kept = np.repeat(live.ravel(), lengths) & (self.probabilities != 0)
            lengths = ragged.sums(kept, self.offsets, np.int32)
            columns = {name: column[kept] for name, column in columns.items()}
        if ends.any():
            loops = np.flatnonzero(available & ends[:, None])
            places, added = ragged.offsets_of(lengths)[loops], {"probabilities": 1, "successors": loops // actions}
            columns = {name: np.insert(column, places, added.get(name, 0)) for name, column in columns.items()}
            lengths[loops] = 1
        if self.rewards.ndim == 2:
            columns["rewards"] = np.where(live, self.rewards, 0.0)
        return replace(self, available=available, offsets=ragged.offsets_of(lengths), **columns)  # type: ignore[arg-type]

    def checked(self) -> Outcomes:
        """A copy with the probabilities of each pair scaled to sum to exactly 1."""
        states = len(self.available)
        if not self.probabilities.min(initial=0) >= 0:
            self._refuse(~(self.probabilities >= 0), self.probabilities, "the probability {:g} is not between 0 and 1")
        self._refuse(~np.isfinite(self.rewards), self.rewards, "the reward {:g} is not finite")
        if self.successors.min(initial=0) < 0 or self.successors.max(initial=0) >= states:
            outside = (self.successors < 0) | (self.successors >= states)
            self._refuse(outside, self.successors, "there is no next state {}")
        if not self.available.all():
            problem = f"the reward {{:g}} is below {LOWEST_REWARD:g}; -inf marks an action as unavailable"
            self._refuse(self.rewards < LOWEST_REWARD, self.rewards, problem)
        sums = ragged.sums(self.probabilities, self.offsets)
        wrong = ((sums < 1 - SUM_TOLERANCE) | (sums > 1 + SUM_TOLERANCE)) & self.available.ravel()
        if wrong.any():
            row = int(wrong.argmax())
            hint = "" if sums[row] else "; a reward of -inf marks an action as unavailable"
            place = self._place(row, slice(*self.offsets[row : row + 2]))
            raise ValueError(f"{place}: the probabilities sum to {sums[row]:g}, not 1{hint}")
        successors = ragged.aligned(len(self.successors), np.int32)
        successors[:] = self.successors
        probabilities = ragged.divided(self.probabilities, self.offsets, sums)
        return replace(self, probabilities=probabilities, successors=successors)

    def _row(self, outcomes: ArrayLike) -> np.ndarray:
        return self.offsets.searchsorted(np.asarray(outcomes, self.offsets.dtype), "right") - 1

    def _refuse(self, wrong: np.ndarray, values: np.ndarray, problem: str) -> None:
        if wrong.any():
            first = int(wrong.argmax())
            place = self._place(self._row(first), [first]) if wrong.ndim == 1 else self._place(first, [])
            raise ValueError(f"{place}: {problem.format(values.flat[first])}")

    def _place(self, row: int | np.ndarray, which: slice | list[int]) -> str:
        state, action = divmod(int(row), self.available.shape[1])
        place = f"state {label(self.state_names, state)}, action {label(self.action_names, action)}"
        origins = [] if self.origins is None else self.origins[which].tolist()
        return f"row{'s' * (len(origins) > 1)} {some(origins)}, {place}" if origins else place


def absorbing(actions: int, offsets: np.ndarray, successors: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A flag for each state that every available action keeps, with no reward."""
    bounds = offsets[::actions]
    firsts, states = bounds[:-1], np.arange(len(bounds) - 1)
    kept = (successors[firsts] == states) & (successors[bounds[1:] - 1] == states)
    if kept.any():
        kept &= np.minimum.reduceat(successors, firsts) == np.maximum.reduceat(successors, firsts)
        kept &= ~(rewards.any(1) if rewards.ndim == 2 else np.logical_or.reduceat(rewards != 0, firsts))
    return kept
