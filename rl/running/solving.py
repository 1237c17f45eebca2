"""Solving a finite MDP: a diagram of modified policy iteration in double precision, until it is close enough."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from optics import Diagram, Snapshot, interpreter
from optics.indexing import largest
from optics.initialisation import init
from optics.program import Compiled
from optics.resolution import resolve
from rl.parts.bellman import ExpectedStep
from rl.parts.numbers import fraction, positive
from rl.parts.planning import Followed
from rl.parts.policies import EpsilonGreedy
from rl.parts.settling import Accuracy, Settling, SettlingModel, Verdict
from rl.parts.updates import StepSize
from rl.parts.values import Table
from rl.running.progress import progress_bar
from rl.running.solution import Solution
from systems import ragged
from systems.dynamics import Dynamics
from systems.mdp import MDP, finite
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, EveryState

MOST_SWEEPS = 10**7

LEAST_CHANCE = 1e-9
"""If every action ends the episode with at least this probability, that serves as a discount."""

LAUNCH_COST = 15_000
"""What it costs to start a sweep, in entries read."""

WORK_PER_LOOK = 10**9
"""About how many entries are read between two returns to Python, which keep the progress bar and Ctrl-C alive."""

OVERFLOW = "the values overflow double precision; scale the rewards down"


class Problem(NamedTuple):
    """The dynamics on the device, the most terms in a backup, the largest reward in size, and whether episodes end."""

    dynamics: Compiled
    terms: int
    scale: float
    ends: bool


_problems: WeakKeyDictionary[MDP, Problem] = WeakKeyDictionary()


class Iterate(NamedTuple):
    """Values V, the improved values TV with the actions that earn them, and the verdict on their difference."""

    values: Any
    improved: Any
    policy: Any
    verdict: Any
    action_values: Any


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
        if mdp not in _problems:
            terms, scale = int(np.diff(mdp.offsets).max()) + 4, float(max(mdp.payoffs.max(), -mdp.payoffs.min()))
            _problems[mdp] = Problem(Compiled(mdp.dynamics), terms, scale, bool(mdp.terminated.any()))
        problem = _problems[mdp]
        if discount < 1:
            return _contracting(mdp, problem, discount, 1 - discount, tol, report)
        chances = ragged.sums(mdp.probabilities * mdp.terminated, mdp.offsets)
        loss = chances.min(where=True if mdp.available is None else mdp.available.ravel(), initial=1)
        if loss >= LEAST_CHANCE:
            return _contracting(mdp, problem, 1.0, float(loss), tol, report)
        return _undiscounted(mdp, problem, tol)


def solver(dynamics: Dynamics, discount: float, evaluation: Settling) -> Diagram:
    """One step is one sweep over every action, and then cheap sweeps over the best action alone."""
    step, spaces = ExpectedStep(dynamics, discount), Spaces(*map(Discrete, dynamics.rewards.shape))
    model = SettlingModel(Table(per_action=False), EpsilonGreedy(0), Followed(), step, evaluation)
    return StepSize(1) >> model >> EveryState(spaces).named("environment")


def iterates(
    mdp: MDP, dynamics: Compiled, discount: float, accuracy: Accuracy, values: Any, settling: bool = True
) -> Iterator[tuple[int, Iterate]]:
    """The sweeps so far and the last of them, less and less often. Without `settling`, it is value iteration."""
    entries, sweeps = len(mdp.successors), 0
    # A look at the change costs about as much as a sweep of short rows, and a sweep over every action, with the
    # choice that follows, as much as `actions` + 6 sweeps over one.
    pairs = min(max(18 * mdp.states * mdp.actions // entries, 2), 6)
    cheap = entries // mdp.actions
    most = max(24, 3 * (entries + 6 * cheap) // (cheap + LAUNCH_COST)) * settling
    while sweeps < MOST_SWEEPS:
        more = max(1, min(64 + sweeps, WORK_PER_LOOK // entries // (1 + 3 * settling)))
        numbers = discount, accuracy, pairs, most
        done, values, last = dynamics.call(_advance, numbers, values, sweeps, sweeps + more, whole=not accuracy.reach)
        arrays = Iterate(*(x if x is None else np.asarray(x) for x in last._replace(verdict=None)))
        yield (sweeps := int(done)), arrays._replace(verdict=Verdict(*map(float, last.verdict)))
    raise ValueError(f"the values have not settled in {MOST_SWEEPS:,} sweeps; use a smaller discount or a larger tol")


def _advance(dynamics: Dynamics, numbers: Any, values: Any, done: Any, limit: Any, whole: bool) -> Any:
    """Steps until the verdict is good or the limit is reached. V and its action values are kept only if `whole`.

    The diagram is made here, of the `numbers`, so a later call costs Python next to nothing.
    """
    discount, accuracy, *effort = numbers
    diagram = resolve(solver(dynamics, discount, Settling(accuracy, *effort)))
    start = init(diagram, 0)

    def step(carry: tuple[Any, Any, Iterate]) -> tuple[Any, Any, Iterate]:
        done, values, _ = carry
        now = Snapshot({"update": values}, start.clock.plus(done.astype(jnp.int32)), start.stream)
        after, _, taps = interpreter.step(diagram, now, {})
        action_values = taps.forward["environment"]["policy"](EVERY).values
        improved = largest(action_values)
        verdict = accuracy.verdict(values, improved)
        policy = jax.lax.cond(verdict.spread > verdict.goal, lambda: carry[2].policy, lambda: action_values.argmax(1))
        last = Iterate(values if whole else None, improved, policy, verdict, action_values if whole else None)
        return done + 1, after.memory["update"], last

    def unfinished(carry: tuple[Any, Any, Iterate]) -> Any:
        verdict = carry[2].verdict
        return (carry[0] < limit) & (verdict.spread > verdict.goal)

    verdict, policy = Verdict(0.0, 0.0, np.inf, 0.0, 0.0), jnp.zeros(len(values), int)
    blank = Iterate(values if whole else None, values, policy, verdict, dynamics.rewards if whole else None)
    return jax.lax.while_loop(unfinished, step, (done, values, blank))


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
    accuracy = Accuracy(float(problem.ends), reach, allowed, share * terms, floor, problem.scale)
    sweeping, first, shown = iterates(mdp, problem.dynamics, discount, accuracy, np.zeros(mdp.states)), None, 0.0
    while True:
        sweeps, (_, improved, policy, verdict, _) = next(sweeping)
        _, middle, spread, goal, noise = verdict
        bound = ((1 - loss) * spread + terms * noise) * reach
        if not np.isfinite(bound):
            raise ValueError(OVERFLOW)
        if spread <= goal:
            return Solution.of(mdp, improved + discount * reach * middle, policy.copy(), bound, sweeps)
        first = first or spread
        done = max(shown, float(np.log(first / spread) / np.log(first / goal)))
        report(done - shown)
        shown = done


def _undiscounted(mdp: MDP, problem: Problem, tol: float) -> Solution:
    """Two monotone phases: down to the values of the costs alone, then up to the true ones.

    From zero in one phase, a state that can wait for free would count a reward and never the cost
    that follows it, and a rewarding cycle could not be told from slow convergence. On the way down, sweeps
    of one policy could overshoot, so that phase is value iteration.
    """
    from rl.running.undiscounted import Graph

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
            if not np.isfinite(last.verdict.spread):
                raise ValueError(OVERFLOW)
            values, noise = np.array(last.values), accuracy.floor * last.verdict.noise
            if last.verdict.spread <= last.verdict.goal:
                total += sweeps
                break
            refuse_unbounded(values, last.action_values, noise)
    policy = graph.terminating_policy(values, last.action_values, 1e3 * max(noise, last.verdict.spread))
    return Solution.of(mdp, values, policy, np.inf, total)
