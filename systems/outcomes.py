"""The list of outcomes that an MDP is made from: its limits, its checks, and its terminal states."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from systems.arguments import SUM_TOLERANCE
from systems.names import Names, label, some

MOST_PAIRS = 5 * 10**7
"""States × actions. Each pair has a value, whether or not its action is available."""

MOST_OUTCOMES = 2 * 10**8

LOWEST_REWARD = -1e18
"""Where some actions are unavailable, this keeps every true value above theirs."""

COLUMNS = "rows", "probabilities", "successors", "rewards", "terminated", "origins"


def check_size(states: int, actions: int, outcomes: int = 0) -> None:
    if states * actions > MOST_PAIRS:
        raise ValueError(
            f"{states:,} states × {actions:,} actions are too many; the limit is {MOST_PAIRS:,} state-action pairs"
        )
    if outcomes > MOST_OUTCOMES:
        raise ValueError(f"{outcomes:,} transitions are too many; the limit is {MOST_OUTCOMES:,}")


@dataclass(frozen=True)
class Outcomes:
    """An array for each property of an outcome. `available` is shaped (S, A), and `origins` are rows of a file."""

    available: np.ndarray
    rows: np.ndarray
    probabilities: np.ndarray
    successors: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    origins: np.ndarray | None
    state_names: Names
    action_names: Names

    def take(self, which: Any) -> Outcomes:
        if which.dtype == bool and which.all():
            return self
        return replace(self, **{name: column[which] for name in COLUMNS if (column := getattr(self, name)) is not None})

    def possible(self, ends: np.ndarray) -> Outcomes:
        """Those of the available actions, with nothing left to happen in the states that `ends` flags."""
        actions, available = self.available.shape[1], self.available.copy()
        available.flat[self.rows[(self.rewards == -np.inf) & (self.probabilities != 0)]] = False
        stuck = ~available.any(1)
        if (stuck & ~ends).any():
            raise ValueError(
                f"state {label(self.state_names, (stuck & ~ends).argmax())} has no available action; "
                "give it one, or list it in terminal"
            )
        available[stuck] = True
        rest = replace(self, available=available)
        rest = rest.take((available & ~ends[:, None]).ravel()[self.rows] & (self.probabilities != 0))
        if ends.any():
            loops = np.flatnonzero(available & ends[:, None]).astype(self.rows.dtype)
            added = zip(COLUMNS, (loops, 1.0, loops // actions, 0.0, True, 0), strict=True)
            joined: dict[str, Any] = {
                name: np.append(column, np.broadcast_to(value, loops.shape))
                for name, value in added
                if (column := getattr(rest, name)) is not None
            }
            rest = replace(rest, **joined)
        return rest.take(rest.rows.argsort(kind="stable")) if (rest.rows[1:] < rest.rows[:-1]).any() else rest

    def checked(self) -> Outcomes:
        """The same, with the probabilities of each pair scaled to sum to exactly 1."""
        states = len(self.available)
        self._refuse(~(self.probabilities >= 0), self.probabilities, "the probability {:g} is not between 0 and 1")
        self._refuse(~np.isfinite(self.rewards), self.rewards, "the reward {:g} is not finite")
        self._refuse((self.successors < 0) | (self.successors >= states), self.successors, "there is no next state {}")
        if not self.available.all():
            problem = f"the reward {{:g}} is below {LOWEST_REWARD:g}; -inf marks an action as unavailable"
            self._refuse(self.rewards < LOWEST_REWARD, self.rewards, problem)
        sums = np.bincount(self.rows, self.probabilities, self.available.size)
        wrong = (abs(sums - 1) > SUM_TOLERANCE) & self.available.ravel()
        if wrong.any():
            row = int(wrong.argmax())
            hint = "" if sums[row] else "; a reward of -inf marks an action as unavailable"
            raise ValueError(
                f"{self._place(row, self.rows == row)}: the probabilities sum to {sums[row]:g}, not 1{hint}"
            )
        return replace(self, probabilities=self.probabilities / sums[self.rows])

    def _refuse(self, wrong: np.ndarray, values: np.ndarray, problem: str) -> None:
        if wrong.any():
            first = int(wrong.argmax())
            raise ValueError(f"{self._place(self.rows[first], [first])}: {problem.format(values[first])}")

    def _place(self, row: Any, which: Any) -> str:
        state, action = divmod(int(row), self.available.shape[1])
        place = f"state {label(self.state_names, state)}, action {label(self.action_names, action)}"
        origins = [] if self.origins is None else self.origins[which].tolist()
        return f"row{'s' * (len(origins) > 1)} {some(origins)}, {place}" if origins else place


def absorbing(states: int, actions: int, rows: np.ndarray, successors: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """A flag for each state that every available action keeps, with no reward."""
    sources, kept = rows // actions, np.ones(states, bool)
    kept[sources[(successors != sources) | (rewards != 0)]] = False
    return kept
