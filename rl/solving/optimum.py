"""The optimal open-loop control of a delay system: the yardstick for the learners.

Each round solves the sparse optimality conditions of a linear-quadratic model of the shooting problem,
with a barrier for the bounds and rate limits.
"""

from collections.abc import Callable

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from rl.running.progress import closing_in, progress_bar
from rl.solving.shooting import NoOptimum, Shooting
from systems.delay.simulation import Trajectory
from systems.delay.system import DelaySystem

MOST_ROUNDS = 300

HOPELESS = 1e30
"""In natural units, a slope this large means that the search has run away."""


def optimal_control(plant: DelaySystem, progress: bool | None = None) -> Trajectory:
    """The controls of least cost over the horizon, with their states and `.cost`.

    The optimum is a local one if the plant is nonlinear. It knows the whole state, without noise.

    >>> import systems
    >>> round(optimal_control(systems.make("reactor")).cost, 4)
    0.0237
    """
    if not isinstance(plant, DelaySystem):
        raise TypeError(f"optimal_control takes a DelaySystem, found {type(plant).__name__}")
    with jax.enable_x64(), np.errstate(all="ignore"), progress_bar("Finding the optimum", progress) as report:
        problem = Shooting(plant)
        unknowns = _minimise(problem, closing_in(report))
        _, costs = problem.evaluate(unknowns)
    cubics, controls = np.split(unknowns * problem.unit, [problem.ties])
    ends = cubics.reshape(plant.steps, -1, 4, plant.states)[:, -1].sum(1) + plant.set_point
    times, costs = np.arange(plant.steps + 1) * plant.dt, costs.reshape(plant.steps, -1).sum(1) * problem.cost_unit
    return Trajectory(times, np.vstack([plant.start, ends]), controls.reshape(plant.steps, -1), costs)


def _minimise(problem: Shooting, remaining: Callable[[float, float], None]) -> np.ndarray:
    """Sequential quadratic programming with a primal–dual barrier, and a line search on an exact penalty."""
    sides, edges, unknowns, size = problem.sides, problem.edges, problem.guess, len(problem.unit)
    barrier = 0.1 / max(1, len(edges))
    duals, penalties = barrier / (sides @ unknowns - edges), np.zeros(problem.ties)

    def merit(point: np.ndarray, known: tuple[np.ndarray, np.ndarray] | None = None) -> float:
        gaps, costs = known or problem.evaluate(point)
        return costs.sum() + penalties @ np.abs(gaps) - barrier * np.log(sides @ point - edges).sum()

    for _ in range(MOST_ROUNDS):
        (gaps, costs), model, slack = problem.evaluate(unknowns), problem.model(unknowns), sides @ unknowns - edges
        gradient = model.gradient - sides.T @ (barrier / slack)
        hessian = model.hessian + sides.T @ sparse.diags_array(duals / slack) @ sides
        system = sparse.block_array([[hessian, model.jacobian.T], [model.jacobian, None]], format="csc")
        if not (np.abs(system.data).max() < HOPELESS and np.isfinite(gaps).all()):
            break
        try:
            factors = splu(system)
        except RuntimeError:
            break
        step, multipliers = np.split(factors.solve(-np.concatenate([gradient, gaps])), [size])
        penalties = np.maximum(1.5 * np.abs(multipliers), (penalties + 1.5 * np.abs(multipliers)) / 2)
        promised = penalties @ np.abs(gaps) - gradient @ step
        tolerance = 1e-8 * costs.sum() + 1e-14
        if promised < tolerance and np.abs(gaps).max() < 1e-7 and barrier * len(edges) < tolerance:
            return unknowns

        remaining(max(promised, barrier * len(edges), tolerance), tolerance)
        moved = sides @ step
        length, before = _inside(slack, moved), merit(unknowns, (gaps, costs))
        while (
            length > 1e-8
            and not merit(unknowns + length * step) <= before - 1e-4 * length * promised + 1e-3 * tolerance
        ):
            length /= 2
        dual_step = (barrier - duals * moved) / slack - duals
        unknowns, duals = unknowns + length * step, duals + _inside(duals, dual_step) * dual_step
        if promised < max(tolerance, 10 * barrier * len(edges)):
            barrier = max(barrier / (30 if length == 1 else 5), tolerance / (2 * len(edges) + 1))
    raise NoOptimum("optimal_control found no optimum; the plant may blow up whatever the control, or return NaN")


def _inside(positive: np.ndarray, step: np.ndarray) -> float:
    """The longest share of `step`, up to 1, that keeps `positive` safely so."""
    return float(np.min(-0.99 * positive[step < 0] / step[step < 0], initial=1.0))
