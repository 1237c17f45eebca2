"""The exact solution of a system, as JSON and as a table."""

import math
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

import rl
from optics.wording import some
from rl.reporting.numerals import number
from rl.reporting.results import MOST_ROWS, shown
from systems.delay.simulation import simulate
from systems.delay.system import DelaySystem


def report(name: str, system: Any, out: Path | None = None, **options: Any) -> tuple[dict[str, Any], Table]:
    """The summary and the table. The values and policy of an MDP are also written to `out`."""
    table = Table(title=Text(name), min_width=48)
    if isinstance(system, DelaySystem):
        if out is not None:
            raise ValueError("--out is for a finite MDP; --json has a delay system's optimal states and actions")
        if options:
            raise ValueError(f"a delay system is solved over its horizon, and takes no {' or '.join(options)}")
        best, free = rl.optimal_control(system), simulate(system)
        table.add_column("control")
        table.add_column("cost", justify="right")
        table.add_row(best.label, number(best.cost))
        table.add_row("uncontrolled", "blows up" if free.failed_at else number(free.cost))
        costs = {
            "optimum_cost": best.cost,
            "converged": best.converged,
            "uncontrolled_cost": None if free.failed_at else free.cost,
        }
        return costs | {"states": best.states.tolist(), "actions": best.actions.tolist()}, table

    solution = rl.solve(system, **options)
    if out is not None:
        solution.to_csv(out)
    start, bound = float(solution.values @ system.start), solution.error_bound
    table.add_column("state", justify="left" if solution.state_names else "right", overflow="fold")
    table.add_column("value", justify="right", overflow="fold")
    table.add_column("action", justify="left" if solution.action_names else "right", overflow="fold")
    for state, value, action in islice(solution.rows(), MOST_ROWS):
        table.add_row(shown(state), f"{value:.7g}", Text("terminal", "dim") if action is None else shown(action))
    if system.states > MOST_ROWS:
        table.add_row(f"{system.states - MOST_ROWS:,} more in --out or --json")
    table.add_section()
    table.add_row("start", f"{start:.7g}", style="bold")
    proved = f"Within {bound:.1e}" if math.isfinite(bound) else "Settled, with no proved bound,"
    table.caption = Text(f"{proved} after {solution.sweeps:,} sweeps.", "table.caption")
    ends: list[Any] = np.flatnonzero(solution.terminal).tolist()
    if solution.state_names:
        ends = [solution.state_names[state] for state in ends]
    if ends and system.states > MOST_ROWS:
        table.caption.append(" Terminal: ").append(shown(some(ends)))
    return {
        "start_value": start,
        "error_bound": bound if math.isfinite(bound) else None,
        "sweeps": solution.sweeps,
        "state_names": solution.state_names,
        "action_names": solution.action_names,
        "terminal": ends,
        "values": solution.values.tolist(),
        "policy": [action for *_, action in solution.rows()] if solution.action_names else solution.policy.tolist(),
    }, table
