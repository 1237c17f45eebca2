"""The values and policy of a finite MDP, under the names of its states and actions."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from optics.files import atomically
from systems.mdp import MDP
from systems.names import Names

HEADINGS = "state", "value", "action"

FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)\s*[-=+@＝＋－＠]")
"""Text that a spreadsheet would evaluate. A negative number is not."""


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """The optimal value and an optimal action of each state.

    No value is further than `error_bound` from the truth. The bound is above `tol` only if double
    precision cannot reach that, or is infinite at discount 1 unless any step may be the last. `sweeps` counts
    those over every action.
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
        """Write the rows. An apostrophe goes before a name that a spreadsheet would take for a formula."""
        plain = all(map(str.isascii, (*(self.state_names or ()), *(self.action_names or ()))))
        with atomically(path) as file:
            # Excel reads UTF-8 only behind a byte-order mark.
            text = io.TextIOWrapper(file, "ascii" if plain else "utf-8-sig", newline="")
            writer = csv.writer(text)
            writer.writerow(HEADINGS)
            for row in self.rows():
                writer.writerow(f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell for cell in row)
            text.detach()

    def __repr__(self) -> str:
        return f"Solution({len(self.values):,} states, error_bound={self.error_bound:.2g}, sweeps={self.sweeps:,})"


def _name(names: Names, index: int) -> str | int:
    return int(index) if names is None else names[index]
