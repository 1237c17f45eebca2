"""The values and policy of a finite MDP, under the names of its states and actions."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from optics.files import atomically
from rl.spreadsheets import comma_separated
from systems.finite.mdp import MDP
from systems.naming import Names

HEADINGS = "state", "value", "action"


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The optimal value and an optimal action of each state.

    No value is further than `error_bound` from the truth. The bound is above `tol` only if double
    precision cannot reach that, or is infinite at discount 1 unless any step may be the last. `sweeps` counts
    those over every action.

    >>> import rl
    >>> list(rl.solve(MDP.from_arrays([[[1], [1]]], [[1, 2]], action_names=["rest", "work"]), 0).rows())
    [(0, 2.0, 'work')]
    """

    values: np.ndarray
    policy: np.ndarray
    error_bound: float
    sweeps: int
    terminal: np.ndarray
    state_names: Names
    action_names: Names

    @staticmethod
    def of(mdp: MDP, values: np.ndarray, policy: np.ndarray, error_bound: float, sweeps: int) -> Solution:
        return Solution(values, policy, error_bound, sweeps, mdp.terminal, mdp.state_names, mdp.action_names)

    def rows(self) -> Iterator[tuple[str | int, float, str | int | None]]:
        """Each state with its value and its action, by name where they have names. A terminal state has no action."""
        for state, (value, action, ends) in enumerate(zip(self.values, self.policy, self.terminal, strict=True)):
            yield _name(self.state_names, state), float(value), None if ends else _name(self.action_names, action)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the rows. The only file that this replaces is an earlier solution."""
        check_replaceable(Path(path))
        with atomically(path) as file:
            file.write(comma_separated(chain([HEADINGS], self.rows())))

    def __repr__(self) -> str:
        return f"Solution({len(self.values):,} states, error_bound={self.error_bound:.2g}, sweeps={self.sweeps:,})"


def _name(names: Names, index: int) -> str | int:
    return int(index) if names is None else names[index]


def check_replaceable(path: Path) -> None:
    if path.exists():
        with path.open("rb") as file:
            if file.readline(100).removeprefix(codecs.BOM_UTF8).strip() not in (b"", ",".join(HEADINGS).encode()):
                raise ValueError(
                    f"that would replace {str(path)!r}, which is not an earlier solution; pick another name"
                )
