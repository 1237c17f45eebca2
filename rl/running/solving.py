"""Solving a finite MDP: the value-iteration diagram in double precision, until it is close enough."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import optics
from optics import Diagram, Snapshot, interpreter
from optics.program import advance
from rl.algorithms.dynamic_programming import value_iteration
from rl.parts.numbers import fraction, positive
from rl.running.progress import progress_bar
from rl.running.solution import Solution
from systems.mdp import MDP, finite
from systems.sweep import EVERY

MOST_SWEEPS = 10**7

ROUNDING = float(np.finfo(float).eps)


class Iterate(NamedTuple):
    """Values V, their action values, and the change TV − V that the next sweep would make."""

    values: np.ndarray
    action_values: np.ndarray
    change: np.ndarray
    sweeps: int


def solve(mdp: MDP, discount: float = 0.99, tol: float = 1e-6, progress: bool | None = None) -> Solution:
    """The optimal values to within `tol`, and a policy. Time limits are ignored.

    At discount 1, ties are broken toward a policy that terminates, and unbounded values are an error.

    >>> solve(MDP.from_arrays([[[0.5, 0.5]], [[0.5, 0.5]]], [[1], [3]]), discount=0.9).values.round(6)
    array([19., 21.])
    """
    mdp, discount, tol = finite(mdp, "solve"), fraction("discount")(discount), positive("tol")(tol)
    if not isinstance(discount, float):
        raise TypeError(f"discount must be a number, found {discount!r}")
    with jax.enable_x64(), progress_bar("Solving", progress) as report:
        return _discounted(mdp, discount, tol, report) if discount < 1 else _undiscounted(mdp, tol)


def iterates(mdp: MDP, discount: float, start: np.ndarray | None = None) -> Iterator[Iterate]:
    """Value iteration, looked at less and less often. Where it looks does not depend on the clock."""
    program = optics.compile(value_iteration(mdp, discount))
    snapshot, sweeps = program.init(), 0
    if start is not None:
        snapshot = snapshot._replace(memory={"update": jnp.asarray(start)})
    while sweeps < MOST_SWEEPS:
        more = max(1, min(4 + sweeps // 4, 10**8 // len(mdp.rows)))
        snapshot, action_values, change = program.call(_sweep, snapshot, np.int32(more))
        sweeps += more
        yield jax.device_get(Iterate(snapshot.memory["update"], action_values, change, sweeps))
    raise ValueError(f"the values have not settled in {MOST_SWEEPS:,} sweeps; use a smaller discount or a larger tol")


def _sweep(diagram: Diagram, snapshot: Snapshot, sweeps: Any) -> tuple[Snapshot, Array, Array]:
    snapshot = advance(diagram, snapshot, sweeps)
    taps = interpreter.step(diagram, snapshot, {})[2]
    policy, correction = taps.forward["environment"]["policy"], taps.backward["update"]["parameters"]
    return snapshot, policy(EVERY).values, correction.error


def _discounted(mdp: MDP, discount: float, tol: float, report: Callable[[float], None]) -> Solution:
    """MacQueen's bounds: V* − TV lies between γ / (1 − γ) times the least and the greatest change.

    If episodes can terminate, the end counts as one more state whose value never changes, and the
    values are left where they are rather than moved to the middle of the bounds.
    """
    terms, ends, shown = np.diff(mdp.offsets).max() + 4, mdp.terminated.any(), 0.0
    largest_reward, first = np.abs(mdp.rewards).max(), None
    sweeping = iterates(mdp, discount)
    while True:
        values, action_values, change, sweeps = next(sweeping)
        middle = 0.0 if ends else (change.min() + change.max()) / 2
        spread = np.abs(change - middle).max()
        noise = ROUNDING * (largest_reward + np.abs(values).max() + abs(middle) / (1 - discount))
        bound = (discount * spread + terms * noise) / (1 - discount)
        if not np.isfinite(bound):
            raise ValueError("the values overflow double precision; scale the rewards down")
        if bound <= tol or spread <= 4 * noise:
            values = values + change + discount / (1 - discount) * middle
            return Solution.of(mdp, values, action_values.argmax(1), float(bound), sweeps + 1)
        first = first or bound
        done = float(np.log(first / bound) / np.log(first / tol))
        report(done - shown)
        shown = done


def _undiscounted(mdp: MDP, tol: float) -> Solution:
    """Two monotone phases: down to the values of the costs alone, then up to the true ones.

    From zero in one phase, a state that can wait for free would count a reward and never the cost
    that follows it, and a rewarding cycle could not be told from slow convergence.
    """
    from rl.running.undiscounted import Graph

    graph, scale = Graph(mdp), np.abs(mdp.dynamics.rewards.ravel()[mdp.rows]).max()
    costs = replace(mdp, rewards=np.minimum(mdp.dynamics.rewards, 0).ravel()[mdp.rows])
    start, total = None, 0
    for phase, refuse_unbounded in (costs, graph.refuse_trap), (mdp, graph.refuse_rewarding_cycle):
        for values, action_values, change, sweeps in iterates(phase, 1.0, start):
            noise = 16 * ROUNDING * (scale + np.abs(values).max())
            if np.abs(change).max() <= max(noise, 1e-7 * min(tol, 1e-6 * scale)):
                total += sweeps
                break
            refuse_unbounded(values, action_values, noise)
        start = values
    slack = max(1e3 * noise, 1e3 * np.abs(change).max())
    return Solution.of(mdp, np.array(values), graph.terminating_policy(values, action_values, slack), np.inf, total)
