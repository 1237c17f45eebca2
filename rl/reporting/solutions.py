"""The exact solution of a system, as JSON and as a table."""

from __future__ import annotations

import math
from itertools import islice

import numpy as np

import rl
import systems
from optics.wording import some
from rl.reporting.tables import MOST_ROWS, Table, number, plain


def of_plant(name: str, plant: systems.DelaySystem) -> tuple[dict[str, object], Table]:
    best, free = rl.optimal_control(plant), systems.simulate(plant)
    rows = [[best.label, number(best.cost)], ["uncontrolled", "blows up" if free.failed_at else number(free.cost)]]
    summary = {
        "optimum_cost": best.cost,
        "converged": best.converged,
        "uncontrolled_cost": None if free.failed_at else free.cost,
        "states": best.states.tolist(),
        "actions": best.actions.tolist(),
    }
    return summary, Table(name, ["control", "cost"], rows)


def of_mdp(name: str, mdp: systems.MDP, solution: rl.Solution) -> tuple[dict[str, object], Table]:
    start, bound, names = float(solution.values @ mdp.start), solution.error_bound, solution.state_names
    ends = [names[state] if names else state for state in np.flatnonzero(solution.terminal).tolist()]
    rows = [
        [str(state), f"{value:.7g}", "(terminal)" if action is None else str(action)]
        for state, value, action in islice(solution.rows(), MOST_ROWS)
    ]
    note = f"Within {bound:.1e}" if math.isfinite(bound) else "Settled, with no proved bound,"
    note += f" after {solution.sweeps:,} sweeps."
    if mdp.states > MOST_ROWS:
        note += f" {mdp.states - MOST_ROWS:,} more states are in --out or --json."
        note += f" Terminal: {some(ends)}" if ends else ""
    summary = {
        "start_value": start,
        "error_bound": plain(bound),
        "sweeps": solution.sweeps,
        "state_names": names,
        "action_names": solution.action_names,
        "terminal": ends,
        "values": solution.values.tolist(),
        "policy": [action for *_, action in solution.rows()] if solution.action_names else solution.policy.tolist(),
    }
    return summary, Table(name, ["state", "value", "action"], [*rows, [], ["start", f"{start:.7g}"]], note, (0, 2))
