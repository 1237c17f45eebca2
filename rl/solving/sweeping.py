"""The diagram behind `solve`, and running it until its values are close enough."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from optics import Diagram, Snapshot
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import resolve
from optics.xla.indexing import largest
from rl.heads.values import Table
from rl.model import Model
from rl.planning.settling import Accuracy, Settling, Verdict
from rl.planning.sweeps import Followed, Lookahead
from rl.policies.greedy import EpsilonGreedy
from rl.targets.bellman import ExpectedStep
from rl.updates.steps import StepSize
from systems.finite.dynamics import Dynamics
from systems.finite.mdp import MDP
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, EveryState

MOST_SWEEPS = 10**7

LAUNCH_COST = 15_000
"""What it costs to start a sweep, in entries read."""

WORK_PER_LOOK = 10**9
"""About how many entries are read between two returns to Python, which keep the progress bar and Ctrl-C alive."""


class Iterate(NamedTuple):
    """Values V, the improved values TV with the actions that earn them, and the verdict on their difference."""

    values: Any
    improved: Any
    policy: Any
    verdict: Any
    action_values: Any


def solver(dynamics: Dynamics, discount: float, evaluation: Settling) -> Diagram:
    """One step is one sweep over every action, and then cheap sweeps over the best action alone."""
    step, spaces = ExpectedStep(dynamics, discount), Spaces(*map(Discrete, dynamics.rewards.shape))
    model = Model(
        Table(per_action=False), Lookahead(step) >> EpsilonGreedy(0), Followed() >> step, evaluation=evaluation
    )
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
        after, _, taps = fold.step(diagram, now, {})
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
