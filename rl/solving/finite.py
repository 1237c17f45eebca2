"""Solving a finite MDP: how close the values must come, and the proof that they have."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from optics.interpreter.program import Compiled
from optics.numbers import constant, fraction, positive
from rl.planning.settling import Accuracy
from rl.running.progress import closing_in, progress_bar
from rl.solving.solution import Solution
from rl.solving.sweeping import iterates
from systems.finite import ragged
from systems.finite.mdp import MDP, finite

LEAST_CHANCE = 1e-9
"""If every action ends the episode with at least this probability, that serves as a discount."""

TOLERANCE = 1e-6


OVERFLOW = "the values overflow double precision; scale the rewards down"


class Problem(NamedTuple):
    """The dynamics on the device, the most terms in a backup, whether episodes end, and two sizes of reward."""

    dynamics: Compiled
    terms: int
    ends: bool
    largest: float
    typical: float

    @staticmethod
    def of(mdp: MDP) -> "Problem":
        """Penalties may be the largest rewards in size, or the commonest, but are seldom the best in a state."""
        groups = (x[x != 0] for x in (mdp.payoffs, mdp.dynamics.rewards.max(1)))
        typical = min([1.0, *(median(np.abs(x[:: 1 + len(x) // 10_000]).tolist()) for x in groups if len(x))])
        terms, largest = int(np.diff(mdp.offsets).max()) + 4, float(max(mdp.payoffs.max(), -mdp.payoffs.min()))
        return Problem(Compiled(mdp.dynamics), terms, bool(mdp.terminated.any()), largest, typical)


_problems: WeakKeyDictionary[MDP, Problem] = WeakKeyDictionary()


def solve(mdp: MDP, discount: float = 0.99, tol: float | None = None, progress: bool | None = None) -> Solution:
    """V(s) = max over a of E[r + γ V(s')] to within `tol`, and a policy. Time limits are ignored.

    By default `tol` is 1e-6, times the typical size of a reward if that is below 1.
    At discount 1, ties are broken toward a policy that terminates, and unbounded values are an error.

    >>> solve(MDP.from_arrays([[[0.5, 0.5]], [[0.5, 0.5]]], [[1], [3]]), discount=0.9).values.round(6)
    array([19., 21.])
    """
    mdp, discount = finite(mdp, "solve"), constant(fraction("discount")(discount), "discount")
    tol = None if tol is None else constant(positive("tol")(tol), "tol")
    with jax.enable_x64(), progress_bar("Solving", progress) as report:
        if mdp not in _problems:
            _problems[mdp] = Problem.of(mdp)
        problem, loss = _problems[mdp], 1 - discount
        bound = tol or TOLERANCE * problem.typical
        if discount == 1:
            chances = ragged.sums(mdp.probabilities * mdp.terminated, mdp.offsets)
            loss = float(chances.min(where=True if mdp.available is None else mdp.available.ravel(), initial=1))
            if loss < LEAST_CHANCE:
                return _undiscounted(mdp, problem, bound)
        return _contracting(mdp, problem, discount, loss, bound, report)


def _contracting(
    mdp: MDP, problem: Problem, discount: float, loss: float, tol: float, report: Callable[[float], None]
) -> Solution:
    """MacQueen's bounds: V* − TV lies between γ / (1 − γ) times the least and the greatest change.

    Here γ = 1 − `loss` is the most of a value that comes back through one step.
    They hold for any V, so the proof rests on the last sweep over every action and on nothing before it. If
    episodes can terminate, the values are left where they are rather than moved to the middle of the bounds.
    """
    reach, terms, share = 1 / loss, problem.terms, 1 / max(1 - loss, 1e-9)
    allowed, floor = 0.999 * share * tol / reach, 2 * terms**0.5
    accuracy = Accuracy(float(problem.ends), reach, allowed, share * terms, floor, problem.largest)
    sweeping, remaining = iterates(mdp, problem.dynamics, discount, accuracy, np.zeros(mdp.states)), closing_in(report)
    while True:
        sweeps, last = next(sweeping)
        _, middle, spread, goal, noise = map(float, last.verdict)
        bound = ((1 - loss) * spread + terms * noise) * reach
        if not np.isfinite(bound):
            raise ValueError(OVERFLOW)
        if spread <= goal:
            return Solution.of(mdp, last.improved + discount * reach * middle, last.policy.astype(int), bound, sweeps)
        remaining(spread, goal)


def _undiscounted(mdp: MDP, problem: Problem, tol: float) -> Solution:
    """Two monotone phases: down to the values of the costs alone, then up to the true ones.

    From zero in one phase, a state that can wait for free would count a reward and never the cost
    that follows it, and a rewarding cycle could not be told from slow convergence. On the way down, sweeps
    of one policy could overshoot, so that phase is value iteration.
    """
    from rl.solving.undiscounted import Graph

    rewards = mdp.dynamics.rewards
    real = rewards if mdp.available is None else rewards[mdp.available]
    graph, scale = Graph(mdp), float(np.abs(real).max())
    accuracy = Accuracy(1.0, 0.0, 1e-7 * min(tol, 1e-6 * scale), 0.0, 16.0, scale)
    phases = []
    if real.min() < 0:
        phases.append((Compiled(mdp.dynamics.earning(np.minimum(rewards, 0))), False, graph.refuse_trap))
    if real.max() > 0 or not phases:
        phases.append((problem.dynamics, True, graph.refuse_rewarding_cycle))
    values, total = np.zeros(mdp.states), 0
    for phase, rising, refuse_unbounded in phases:
        for sweeps, last in iterates(mdp, phase, 1.0, accuracy, values, rising):
            _, _, spread, goal, noise = map(float, last.verdict)
            if not np.isfinite(spread):
                raise ValueError(OVERFLOW)
            values, noise = np.array(last.values), accuracy.floor * noise
            if spread <= goal:
                total += sweeps
                break
            refuse_unbounded(values, last.action_values, noise)
    policy = graph.terminating_policy(values, last.action_values, 1e3 * max(noise, spread))
    return Solution.of(mdp, values, policy, np.inf, total)
