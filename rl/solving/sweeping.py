"""The diagram behind `solve`, and running it until its values are close enough."""

import operator
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter import fold
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import resolve
from optics.wires import PyTree
from optics.xla.indexing import largest
from rl.heads.values import Table
from rl.model import Model
from rl.planning.elimination import Elimination
from rl.planning.settling import Accuracy, Settling, Verdict
from rl.planning.sweeps import Followed, Lookahead, best_of
from rl.policies.greedy import EpsilonGreedy
from rl.targets.bellman import ExpectedStep
from rl.updates.steps import StepSize
from systems.finite.dynamics import FiniteDynamics
from systems.finite.mdp import MDP
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY, EveryState

MOST_SWEEPS = 10**7

LAUNCH_COST = 15_000
"""What it costs to start a sweep, in entries read."""

WORK_PER_LOOK = 10**9
"""About how many entries are read between two returns to Python, which keep the progress bar and Ctrl-C alive."""


ELIMINATING = 2**21, 24, 4
"""Passing over actions pays from so many entries in all, entries to a row, and actions."""

EARLY = 10
"""A problem that mixes quickly is solved within so many steps, so until then the change is looked at more often."""

TIE = 1e-14
"""Actions are all best if their values differ by this share or less, as rounding falls otherwise in other units."""

A = TypeVar("A", Array, np.ndarray)


class Iterate(NamedTuple, Generic[A]):
    """TV, the verdict on TV − V, and if that is good the first of the best actions in each state.

    Without a contraction there is no policy, and there are V and its action values instead.
    """

    verdict: Verdict
    improved: A
    policy: A
    values: A
    action_values: A


def solver(dynamics: FiniteDynamics, discount: float, evaluation: Settling, exact: bool) -> Diagram:
    """One step is one sweep over the actions, and then cheap sweeps over the best action alone.

    Unless they must be `exact`, the values of the other actions may be only bounds.
    """
    step, (states, actions), width = ExpectedStep(dynamics, discount), dynamics.rewards.shape, dynamics.width or 0
    large = all(map(operator.ge, (states * actions * width, width, actions), ELIMINATING))
    ahead = Elimination(step) if large and not exact else Lookahead(step)
    model = Model(Table(per_action=False), ahead >> EpsilonGreedy(0), Followed() >> step, evaluation=evaluation)
    return StepSize(1) >> model >> EveryState(Spaces(Discrete(states), Discrete(actions))).named("environment")


def iterates(
    mdp: MDP, dynamics: Compiled, discount: float, accuracy: Accuracy, values: np.ndarray, settling: bool = True
) -> Iterator[tuple[int, Iterate[np.ndarray]]]:
    """The sweeps so far and the last of them, less and less often. Without `settling`, it is value iteration."""
    entries, sweeps = len(mdp.successors), 0
    # A look at the change costs about as much as a sweep of short rows, and a sweep over every action, with the
    # choice that follows, as much as `actions` + 6 sweeps over one.
    cheap = max(entries // mdp.actions, 1)
    pairs = min(max((18 * mdp.states + 4 * LAUNCH_COST) // cheap, 1), 6)
    most = max(24, 3 * (entries + 6 * cheap) // (cheap + LAUNCH_COST)) * settling
    while sweeps < MOST_SWEEPS:
        limit = sweeps + max(1, min(64 + sweeps, WORK_PER_LOOK // entries // (1 + 3 * settling)))
        found = dynamics.call(
            _advance, values, discount, accuracy, pairs, most, sweeps, limit, whole=not accuracy.reach
        )
        numbers, values, *arrays = map(np.asarray, found)
        done, *verdict = numbers.tolist()
        yield (sweeps := int(done)), Iterate(Verdict(*verdict), *arrays)
    raise ValueError(f"the values have not settled in {MOST_SWEEPS:,} sweeps; use a smaller discount or a larger tol")


def _advance(
    dynamics: FiniteDynamics, values: Array, discount: float, accuracy: Accuracy, *counts: Array, whole: bool
) -> tuple[Array, ...]:
    """Steps until the verdict is good or the limit is reached. V and its action values are kept only if `whole`.

    The diagram is made here, of its numbers, so a later call costs Python next to nothing.
    """
    (pairs, most, done, limit), nothing, rewards = counts, jnp.zeros(0), jnp.asarray(dynamics.rewards)

    def diagram(done: Array) -> Diagram:
        evaluation = Settling(accuracy, jnp.where(done < EARLY, jnp.minimum(pairs, 2), pairs), most)
        return resolve(solver(dynamics, discount, evaluation, exact=whole))

    start = init(diagram(done), 0)

    def first_best(worth: Array) -> Array:
        slack = TIE * (abs(worth) + abs(rewards))
        return worth.shape[1] - 1 - best_of(worth[:, ::-1], slack[:, ::-1])

    def step(carry: tuple[Array, PyTree, Iterate[Array]]) -> tuple[Array, PyTree, Iterate[Array]]:
        done, memory, last = carry
        now = Snapshot(memory, start.clock.plus(jnp.int32(done)), start.stream)
        after, _, taps = fold.step(diagram(done), now, {})
        values, worth = memory["update"], taps.forward["environment"]["policy"](EVERY).values
        verdict = accuracy.verdict(values, improved := largest(worth))
        if whole:
            return done + 1, after.memory, Iterate(verdict, improved, nothing, values, worth)
        policy = jax.lax.cond(verdict.spread > verdict.goal, lambda: last.policy, lambda: first_best(worth))
        return done + 1, after.memory, Iterate(verdict, improved, policy, nothing, nothing)

    def unfinished(carry: tuple[Array, PyTree, Iterate[Array]]) -> Array:
        done, _, last = carry
        return (done < limit) & (last.verdict.spread > last.verdict.goal)

    kept = (nothing, values, rewards) if whole else (jnp.zeros(len(values), jnp.int32), nothing, nothing)
    blank = Iterate(Verdict(0.0, 0.0, np.inf, 0.0, 0.0), values, *kept)
    done, memory, last = jax.lax.while_loop(unfinished, step, (done, start.memory | {"update": values}, blank))
    return jnp.array([done, *last.verdict]), memory["update"], *last[1:]
