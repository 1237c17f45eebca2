"""A learnt policy, state by state, under the names that its user gave."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from rich.table import Table

from rl.reporting.results import MOST_ROWS, shown
from rl.running.controller import greedy_actions
from rl.running.run import Run
from systems.data.dataset import Dataset
from systems.masks import bare
from systems.spaces import Discrete

MOST_COLUMNS = 8


@dataclass(frozen=True)
class Policies:
    """Of a run on a finite MDP, or on a dataset."""

    system: Any
    run: Run

    @cached_property
    def by_seed(self) -> list[dict[str, str] | None]:
        """The action in each state that is ever left. None for a failed seed, or where states or actions are real."""
        system, run = self.system, self.run
        if not all(isinstance(space, Discrete) for space in run.anatomy.simulator.spaces):
            return [None] * len(run.seeds)
        logged = isinstance(system, Dataset)
        left = np.unique(bare(system.log.observation)) if logged else np.flatnonzero(~system.terminal).astype(np.int32)

        def policy(seed: int) -> dict[str, str]:
            actions = greedy_actions(run.anatomy, run.snapshot(seed), left)
            return dict(zip(_named(system.state_names, left), _named(system.action_names, actions), strict=True))

        return [None if seed in run.failures else policy(seed) for seed in run.seeds]

    def table(self) -> Table:
        seeds = zip(self.run.seeds[:MOST_COLUMNS], self.by_seed, strict=False)
        policies = {seed: policy for seed, policy in seeds if policy}
        table, states = Table("state", *(f"seed {seed}" for seed in policies)), list(next(iter(policies.values()), {}))
        for state in states[:MOST_ROWS]:
            table.add_row(shown(state), *(shown(policy[state]) for policy in policies.values()))
        if len(states) > MOST_ROWS:
            table.add_row(f"{len(states) - MOST_ROWS:,} more in --json")
        return table


def _named(names: Any, indices: np.ndarray) -> list[str]:
    return [str(index) if names is None else names[index] for index in indices.tolist()]
