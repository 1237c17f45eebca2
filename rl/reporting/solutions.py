"""The exact solution of a system, as JSON and as a table."""

import math
from typing import Any

from rich.table import Table
from rich.text import Text

import rl
from rl.reporting.results import MOST_ROWS, number
from systems.delay import DelaySystem
from systems.simulation import simulate


def report(name: str, system: Any, **options: Any) -> tuple[dict[str, Any], Table]:
    table = Table(title=Text(name), min_width=48)
    if isinstance(system, DelaySystem):
        if options:
            raise ValueError(f"a delay system is solved over its horizon, and takes no {' or '.join(options)}")
        best, free = rl.optimal_control(system), simulate(system)
        table.add_column("control")
        table.add_column("cost", justify="right")
        table.add_row("optimum", number(best.cost))
        table.add_row("uncontrolled", "blows up" if free.failed_at else number(free.cost))
        costs = {"optimum_cost": best.cost, "uncontrolled_cost": None if free.failed_at else free.cost}
        return costs | {"states": best.states.tolist(), "actions": best.actions.tolist()}, table

    solution = rl.solve(system, **options)
    start, bound = float(solution.values @ system.start), solution.error_bound
    for heading in "state", "value", "action":
        table.add_column(heading, justify="right")
    for state, (value, action) in enumerate(zip(solution.values[:MOST_ROWS], solution.policy, strict=False)):
        table.add_row(str(state), f"{value:.6f}", str(action))
    if system.states > MOST_ROWS:
        table.add_row(f"{system.states - MOST_ROWS:,} more in --json")
    table.add_section()
    table.add_row("start", f"{start:.6f}", style="bold")
    proved = f"Within {bound:.1e}" if math.isfinite(bound) else "Settled, with no proved bound,"
    table.caption = f"{proved} after {solution.sweeps:,} sweeps."
    summary = {"start_value": start, "error_bound": bound if math.isfinite(bound) else None, "sweeps": solution.sweeps}
    return summary | {"values": solution.values.tolist(), "policy": solution.policy.tolist()}, table
