"""Budgets: taking one seed through a number of steps or episodes, a chunk at a time."""

from __future__ import annotations

from bisect import bisect_left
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
from systems.ledger import MOST_EPISODES
from systems.plant import Plant

LONGEST_EPISODE = 10**8
"""A budget in episodes gives up on one that has not ended after this many steps."""


class Seed(NamedTuple):
    """How far one seed has come. The budgets are totals, which a batch may have run past."""

    snapshot: Snapshot
    ticks: int = 0
    episodes: int = 0
    step_budget: int = 0
    episode_budget: int = 0
    failed_at: int | None = None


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
        return 1_000_000 if simulators else 1000, None
    if not simulators or not all(simulator.terminates or simulator.time_limit for simulator in simulators):
        raise ValueError("this diagram has no episodes that end, so its budget must be in steps")
    return None, whole(episodes, "episodes", least=0, most=MOST_EPISODES)


class _Enough(eqx.Module):
    """Whether every environment has finished this many episodes."""

    episodes: Any
    paths: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, memory: dict[str, Any]) -> Array:
        return _finished(memory, self.paths).astype(jnp.uint32) >= self.episodes


def _finished(memory: dict[str, Any], paths: tuple[str, ...]) -> Array:
    counts = [memory[path].ledger.episodes.sum(dtype=jnp.int32) for path in paths]
    return jnp.stack(counts or [jnp.int32(0)]).min()


def _chunk(diagram: Diagram, snapshot: Snapshot, ticks: Any, enough: _Enough, learnt: tuple[str, ...]) -> Any:
    """Some ticks, with how many they were, the episodes so far, and whether the learner is finite."""
    after = advance(diagram, snapshot, ticks, enough)
    leaves = [x for path in learnt for x in jax.tree.leaves(after.memory[path]) if eqx.is_inexact_array(x)]
    finite = jnp.array([jnp.isfinite(x).all() for x in leaves]).all()
    taken = (after.clock.low - snapshot.clock.low).astype(jnp.int32)
    return after, jnp.stack([taken, _finished(after.memory, enough.paths), finite])


def spend(
    anatomy: Anatomy, state: Seed, steps: int | None, episodes: int | None, pace: Pace, report: Any, stop: Event
) -> Seed:
    per_tick, paths = anatomy.steps_per_tick, tuple(anatomy.environments)
    if steps is not None:
        state = state._replace(step_budget=state.step_budget + steps)
        last_tick, enough = -(-state.step_budget // per_tick), _Enough(np.uint32(2**32 - 1), paths)
    else:
        state = state._replace(episode_budget=min(state.episode_budget + (episodes or 0), MOST_EPISODES))
        last_tick, enough = 2**43, _Enough(np.uint32(state.episode_budget), paths)

    def run(ticks: int) -> tuple[Snapshot, int, int, bool]:
        after, summary = anatomy.program.call(_chunk, state.snapshot, np.int32(ticks), enough, learnt=anatomy.learnt)
        return after, *np.asarray(summary).tolist()

    idle = 0
    while (
        state.ticks < last_tick and state.episodes < enough.episodes and state.failed_at is None and not stop.is_set()
    ):
        ticks = min(pace.size, last_tick - state.ticks)
        with pace.timing(ticks):
            snapshot, taken, finished, finite = run(ticks)
        if not finite:
            taken = bisect_left(range(taken), True, key=lambda ticks: not run(ticks)[3])
            snapshot, _, finished, _ = run(taken)
        report(taken * per_tick / steps if steps else (finished - state.episodes) / (episodes or 1))
        idle = idle + taken * per_tick if finished == state.episodes else 0
        if episodes and idle > LONGEST_EPISODE:
            raise ValueError(f"an episode has not ended in {idle:,} steps; give a budget in steps, or a time limit")
        ticks = state.ticks + taken
        state = state._replace(snapshot=snapshot, ticks=ticks, episodes=finished)
        state = state if finite else state._replace(failed_at=ticks * per_tick)
    if steps is None:
        return state._replace(step_budget=state.ticks * per_tick)
    return state._replace(episode_budget=state.episodes)
