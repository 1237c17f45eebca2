"""The optimal open-loop control of a delay system: the yardstick for the learners.

Each round solves the sparse optimality conditions of a linear-quadratic model of the shooting problem,
with a barrier for the bounds and rate limits. Where the plant has no slopes to converge on, a slower search
goes from one true path to a better one, along secants.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from rl.running.progress import closing_in, progress_bar
from rl.solving.shooting import Model, NoOptimum, Shooting
from systems.delay.integrator import Integrator
from systems.delay.refinement import MOST_SUBSTEPS, SPAN, TOLERANCE, Unresolved, sizes
from systems.delay.simulation import Trajectory, simulate
from systems.delay.system import DelaySystem

MOST_ROUNDS = 300

HOPELESS = 1e30
"""In natural units, a slope this large means that the search has run away."""

WIDTHS = 0.1, 0.03, 0.01, 0.003, 0.001
"""Of the secants, in natural units."""

Report = Callable[[float, float], None]


@dataclass(frozen=True, repr=False)
class Optimum(Trajectory):
    """If it has not `converged`, it is a true path of the plant, and the best that was found."""

    converged: bool

    @property
    def label(self) -> str:
        return "optimum" if self.converged else "best found"

    def __repr__(self) -> str:
        return f"Optimum({len(self.costs):,} steps, {'' if self.converged else 'best found, '}cost {self.cost:.6g})"


def optimal_control(plant: DelaySystem, progress: bool | None = None) -> Optimum:
    """The controls of least cost over the horizon, with their states and `.cost`.

    The optimum is a local one if the plant is nonlinear. It knows the whole state, without noise. Where the
    search cannot converge, as with dry friction, `.converged` is false and the cost is the least that was found.

    >>> import systems
    >>> round(optimal_control(systems.make("reactor")).cost, 4)
    0.0237
    """
    if not isinstance(plant, DelaySystem):
        raise TypeError(f"optimal_control takes a DelaySystem, found {type(plant).__name__}")
    with jax.enable_x64(), np.errstate(all="ignore"), progress_bar("Finding the optimum", progress) as report:
        problem, remaining = Shooting(plant, plant.first_integrator), closing_in(report)
        if best := _resolved(problem, problem.guess, remaining):
            return best
        # A rough plant spends most of its substeps on digits that the search does not need.
        few = min(plant.integrator.substeps, 4 * plant.first_integrator.substeps)
        for substeps in sorted({few, plant.integrator.substeps}):
            problem = Shooting(plant, Integrator.of(plant, substeps))
            if (unknowns := _descend(problem)) is not None:
                polished = _resolved(problem, 0.999 * unknowns + 0.001 * problem.guess, remaining)
                found = _replayed(problem, unknowns)
                if polished and polished.cost <= found.cost * (1 + TOLERANCE):
                    return polished
                if not found.failed_at:
                    return found
    raise NoOptimum("optimal_control found no optimum; the plant may blow up whatever the control, or return NaN")


def _resolved(problem: Shooting, start: np.ndarray, remaining: Report) -> Optimum | None:
    """An optimum whose estimated error is small, or that stays where it is with twice the substeps."""
    plant, coarse = problem.plant, None
    while (unknowns := _minimise(problem, start, remaining)) is not None:
        best, errors = Optimum(*problem.path(unknowns), converged=True), problem.errors(unknowns)
        tolerance = TOLERANCE * sizes(best.states.min(0), best.states.max(0), plant.set_point)
        error = np.maximum(errors.max(0), errors.sum(0) * min(1, SPAN / plant.steps))
        if plant.substeps or (error <= tolerance).all() or not best.cost > 1e-12 * problem.cost_unit:
            return best
        if coarse and (np.abs(best.states - coarse.states) <= tolerance).all():
            return best
        if 2 * problem.integrator.substeps > MOST_SUBSTEPS:
            break
        coarse, (problem, start) = best, problem.doubled(unknowns)
    return None


def _minimise(problem: Shooting, unknowns: np.ndarray, remaining: Report) -> np.ndarray | None:
    """Sequential quadratic programming with a primal–dual barrier, and a line search on an exact penalty."""
    sides, edges, stalls = problem.sides, problem.edges, 0
    barrier = 0.1 / max(1, len(edges))
    duals, penalties = barrier / (sides @ unknowns - edges), np.zeros(problem.ties)

    def merit(point: np.ndarray, known: tuple[np.ndarray, np.ndarray] | None = None) -> float:
        gaps, costs = known or problem.evaluate(point)
        return costs.sum() + penalties @ np.abs(gaps) - barrier * np.log(sides @ point - edges).sum()

    for _ in range(MOST_ROUNDS):
        (gaps, costs), slack = problem.evaluate(unknowns), sides @ unknowns - edges
        newton = _newton(problem, problem.model(unknowns), gaps, barrier / slack, duals / slack)
        if stalls > 10 or not newton:
            break
        step, multipliers, slope = newton
        penalties = np.maximum(1.5 * np.abs(multipliers), (penalties + 1.5 * np.abs(multipliers)) / 2)
        promised = penalties @ np.abs(gaps) - slope
        tolerance = 1e-8 * costs.sum() + 1e-14
        if promised < tolerance and np.abs(gaps).max() < 1e-7 and barrier * len(edges) < tolerance:
            return unknowns

        remaining(max(promised, barrier * len(edges), tolerance), tolerance)
        moved = sides @ step
        length, allowed = _inside(slack, moved), merit(unknowns, (gaps, costs)) + 1e-3 * tolerance
        while length > 1e-8 and not merit(unknowns + length * step) <= allowed - 1e-4 * length * promised:
            length /= 2
        stalls = stalls + 1 if length < 1e-4 else 0
        dual_step = (barrier - duals * moved) / slack - duals
        unknowns, duals = unknowns + length * step, duals + _inside(duals, dual_step) * dual_step
        if promised < max(tolerance, 10 * barrier * len(edges)):
            barrier = max(barrier / (30 if length == 1 else 5), tolerance / (2 * len(edges) + 1))
    return None


def _descend(problem: Shooting) -> np.ndarray | None:
    """The best path to be found from a few plain ones, as the secants narrow and the barrier falls."""
    sides, edges, barrier = problem.sides, problem.edges, 0.0

    def merit(point: np.ndarray) -> float:
        total = problem.evaluate(point)[1].sum() - barrier * np.log(sides @ point - edges).sum()
        return total if np.isfinite(total) else np.inf

    def search(step: np.ndarray, before: float) -> np.ndarray:
        trials = (problem.followed(unknowns + step / 2**k, steady) for k in range(12) for steady in (True, False))
        return next((trial for trial in trials if merit(trial) < before), unknowns)

    unknowns = min(problem.plain_paths(), key=merit)
    if merit(unknowns) == np.inf:
        return None
    for width in WIDTHS:
        for _ in range(MOST_ROUNDS // 10):
            cost, slack = problem.evaluate(unknowns)[1].sum(), sides @ unknowns - edges
            barrier, model = width**1.5 * cost / max(1, len(edges)), problem.model(unknowns, width)
            if not (newton := _newton(problem, model, np.zeros(problem.ties), barrier / slack, barrier / slack**2)):
                break
            step, before = newton[0] * _inside(slack, sides @ newton[0]), merit(unknowns)
            # If the plant is undefined somewhere along the new path, its early part may still gain.
            reaches = (1,) if merit(problem.followed(unknowns + step / 4, True)) < np.inf else 0.7 ** np.arange(10)
            unknowns = min((search(step * (problem.times < reach), before) for reach in reaches), key=merit)
            if before - merit(unknowns) < 1e-5 * cost:
                break
    return unknowns


def _replayed(problem: Shooting, unknowns: np.ndarray) -> Optimum:
    """The search's path with the substeps that it needs, steadied about its states; or a better one at rest."""
    plant, (_, states, actions, _) = problem.plant, problem.path(unknowns)
    plan = zip(states, actions, strict=False)

    def steadied(x: np.ndarray) -> np.ndarray:
        state, action = next(plan)
        return action - problem.steadying @ (x - state)

    try:
        best = simulate(plant.replace(observe=None), feedback=steadied)
    except Unresolved as error:
        raise NoOptimum(f"optimal_control found no optimum, since {error}") from error
    with contextlib.suppress(Unresolved):
        best = min(best, simulate(plant), key=lambda path: path.cost)
    return Optimum(best.times, best.states, best.actions, best.costs, converged=False)


def _newton(
    problem: Shooting, model: Model, gaps: np.ndarray, push: np.ndarray, stiffness: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """The step, the multipliers and the slope along the step, given the barrier's `push` and `stiffness`."""
    gradient = model.gradient - problem.sides.T @ push
    hessian = model.hessian + problem.sides.T @ sparse.diags_array(stiffness) @ problem.sides
    system = sparse.block_array([[hessian, model.jacobian.T], [model.jacobian, None]], format="csc")
    if not (np.abs(system.data).max() < HOPELESS and np.isfinite(gaps).all()):
        return None
    try:
        factors = splu(system)
    except RuntimeError:
        return None
    step, multipliers = np.split(factors.solve(-np.concatenate([gradient, gaps])), [len(gradient)])
    return step, multipliers, gradient @ step


def _inside(positive: np.ndarray, step: np.ndarray) -> float:
    """The longest share of `step`, up to 1, that keeps `positive` safely so."""
    return float(np.min(-0.99 * positive[step < 0] / step[step < 0], initial=1.0))
