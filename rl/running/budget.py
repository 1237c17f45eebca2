"""Budgets: taking one seed through a number of steps or episodes, a chunk at a time."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from threading import Event
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.part import walk
from optics.program import advance
from rl.running.anatomy import Anatomy
from rl.running.progress import Pace
from systems.arguments import whole
from systems.host import OpenEpisode, hosted, serving
from systems.ledger import MOST_EPISODES
from systems.plant import Plant

LONGEST_EPISODE = 10**8
"""A budget in episodes gives up on one that has not ended after this many steps."""


class Goal(NamedTuple):
    """The total of steps, or else of episodes, that a seed is to reach. A batch may run past it."""

    steps: int | None = None
    episodes: int | None = None


class Seed(NamedTuple):
    """How far one seed has come. `idle` counts roughly the steps since an episode ended."""

    snapshot: Snapshot
    ticks: int = 0
    episodes: int = 0
    goal: Goal = Goal()
    failed_at: int | None = None
    open: tuple[OpenEpisode, ...] = ()
    idle: int = 0


def budget(anatomy: Anatomy, steps: int | None, episodes: int | None) -> tuple[int | None, int | None]:
    """The steps or the episodes to train for. A part may set the default by having `default_steps`."""
    simulators = anatomy.environments.values()
    if steps is not None and episodes is not None:
        raise ValueError(f"give steps or episodes, not both; found steps={steps} and episodes={episodes}")
    if steps is not None:
        return whole(steps, "steps", least=0, most=2**43), None
    if episodes is None:
        if wishes := [part.default_steps for _, part in walk(anatomy.diagram) if hasattr(part, "default_steps")]:
            return max(wishes), None
        if any(isinstance(simulator, Plant) for simulator in simulators):
            return None, 1000
        if hosted(tuple(simulators)):
            return 200_000, None
        return 1_000_000 if simulators else 1000, None
    if not simulators or not all(simulator.terminates or simulator.time_limit for simulator in simulators):
        raise ValueError("this diagram has no episodes that end, so its budget must be in steps")
    return None, whole(episodes, "episodes", least=0, most=MOST_EPISODES)


class Enough(eqx.Module):
    """Whether every environment has finished this many episodes."""

    episodes: Any
    paths: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, memory: dict[str, Any]) -> Array:
        return _finished(memory, self.paths).astype(jnp.uint32) >= self.episodes


def _finished(memory: dict[str, Any], paths: tuple[str, ...]) -> Array:
    counts = [memory[path].ledger.episodes.sum(dtype=jnp.int32) for path in paths]
    return jnp.stack(counts or [jnp.int32(0)]).min()


def chunk(diagram: Diagram, snapshot: Snapshot, ticks: Any, enough: Enough, learnt: tuple[str, ...]) -> Any:
    """Some ticks, with how many they were, the episodes so far, and whether the learner is finite."""
    after = advance(diagram, snapshot, ticks, None if enough.episodes is None else enough)
    leaves = [x for path in learnt for x in jax.tree.leaves(after.memory[path]) if eqx.is_inexact_array(x)]
    finite = jnp.array([jnp.isfinite(x).all() for x in leaves]).all()
    taken = (after.clock.low - snapshot.clock.low).astype(jnp.int32)
    return after, jnp.stack([taken, _finished(after.memory, enough.paths), finite])


def extended(anatomy: Anatomy, state: Seed, steps: int | None, episodes: int | None) -> Seed:
    """The seed with its goal moved on by a budget."""
    if steps is not None:
        return state._replace(goal=Goal(steps=steps + (state.goal.steps or state.ticks * anatomy.steps_per_tick)))
    return state._replace(
        goal=Goal(episodes=min((episodes or 0) + (state.goal.episodes or state.episodes), MOST_EPISODES))
    )


def ticks_left(anatomy: Anatomy, state: Seed) -> int:
    """At most how many ticks it will take to reach the goal."""
    if state.failed_at is not None or state.goal.episodes is not None:
        return 2**43 * (state.failed_at is None and state.episodes < (state.goal.episodes or 0))
    return max(0, -(-(state.goal.steps or 0) // anatomy.steps_per_tick) - state.ticks)


def enough(anatomy: Anatomy, goal: Goal) -> Enough:
    return Enough(np.uint32(2**32 - 1 if goal.episodes is None else goal.episodes), tuple(anatomy.environments))


def check(anatomy: Anatomy, compile_ahead: bool = False) -> None:
    """Trace the training loop, which is where a wire that does not fit is refused."""
    look = anatomy.program.prepare if compile_ahead else anatomy.program.trace
    look(chunk, anatomy.program.shapes, np.int32(0), enough(anatomy, Goal()), learnt=anatomy.learnt)


def moved_on(anatomy: Anatomy, state: Seed, snapshot: Snapshot, taken: int, finished: int) -> Seed:
    idle = state.idle + taken * anatomy.steps_per_tick if finished == state.episodes else 0
    if state.goal.episodes is not None and idle > LONGEST_EPISODE:
        raise ValueError(f"an episode has not ended in {idle:,} steps; give a budget in steps, or a time limit")
    return state._replace(snapshot=snapshot, ticks=state.ticks + taken, episodes=finished, idle=idle)


def spend(anatomy: Anatomy, state: Seed, pace: Pace, stop: Event) -> Iterator[Seed]:
    """The seed after each chunk on the way to its goal."""
    if not ticks_left(anatomy, state):
        return
    until = enough(anatomy, state.goal)

    def run(ticks: int) -> tuple[Snapshot, int, int, bool]:
        call = partial(anatomy.program.call, chunk, state.snapshot, np.int32(ticks), until, learnt=anatomy.learnt)
        after, summary = host.call(call)
        return after, *np.asarray(summary).tolist()

    def again(ticks: int) -> tuple[Snapshot, int, int, bool]:
        host.restore(state.open)
        return run(ticks)

    with serving(tuple(anatomy.environments.values())) as host:
        if not host.restore(state.open):
            state = _abandoned(anatomy, state)
        while (left := ticks_left(anatomy, state)) and not stop.is_set():
            ticks = min(pace.size, left)
            with pace.timing(ticks):
                snapshot, taken, finished, finite = run(ticks)
            if not finite:
                taken = bisect_left(range(taken), True, key=lambda ticks: not again(ticks)[3])
                snapshot, _, finished, _ = again(taken)
            state = moved_on(anatomy, state, snapshot, taken, finished)._replace(open=host.position())
            state = state if finite else state._replace(failed_at=state.ticks * anatomy.steps_per_tick)
            yield state


def _abandoned(anatomy: Anatomy, state: Seed) -> Seed:
    """The seed without its open episodes, which a Python environment could not repeat."""
    warnings.warn(
        "the environment does not repeat itself from the same seed and actions, so training goes on from a new "
        "episode and differs from an unbroken run; draw all of its randomness from self.np_random",
        stacklevel=2,
    )
    memory = dict(state.snapshot.memory)
    for path in anatomy.environments:
        ledger = memory[path].ledger._replace(running=jnp.zeros_like(memory[path].ledger.running))
        memory[path] = memory[path]._replace(over=jnp.ones_like(memory[path].over), ledger=ledger)
    return state._replace(snapshot=state.snapshot._replace(memory=memory), open=())
