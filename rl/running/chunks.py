"""Taking one seed to its goal, a chunk at a time."""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from threading import Event
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter.program import advance
from rl.running.anatomy import Anatomy
from rl.running.budget import Goal, Seed, moved_on, ticks_left
from rl.running.progress import Pace
from systems.adapters.host import serving


class Enough(eqx.Module):
    """Whether every environment has finished this many episodes."""

    episodes: Any
    paths: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, memory: dict[str, Any]) -> Array:
        return _finished(memory, self.paths).astype(jnp.uint32) >= self.episodes


def _finished(memory: dict[str, Any], paths: tuple[str, ...]) -> Array:
    counts = [memory[path].ledger.episodes.sum(dtype=jnp.int32) for path in paths]
    return jnp.stack(counts or [jnp.int32(0)]).min()


def chunk(diagram: Diagram, snapshot: Snapshot, ticks: Any, enough: Enough, watched: tuple[str, ...]) -> Any:
    """Some ticks, with how many they were, the episodes so far, and whether the learner is finite."""
    after = advance(diagram, snapshot, ticks, None if enough.episodes is None else enough)
    leaves = [x for path in watched for x in jax.tree.leaves(after.memory[path]) if eqx.is_inexact_array(x)]
    finite = jnp.array([jnp.isfinite(x).all() for x in leaves]).all()
    taken = (after.clock.low - snapshot.clock.low).astype(jnp.int32)
    return after, jnp.stack([taken, _finished(after.memory, enough.paths), finite])


def enough(anatomy: Anatomy, goal: Goal) -> Enough:
    return Enough(np.uint32(2**32 - 1 if goal.episodes is None else goal.episodes), tuple(anatomy.environments))


def check(anatomy: Anatomy, compile_ahead: bool = False) -> None:
    """Trace the training loop, which is where a wire that does not fit is refused."""
    look = anatomy.program.prepare if compile_ahead else anatomy.program.trace
    look(chunk, anatomy.program.shapes, np.int32(0), enough(anatomy, Goal()), watched=anatomy.watched)


def spend(anatomy: Anatomy, state: Seed, pace: Pace, stop: Event) -> Iterator[Seed]:
    """The seed after each chunk on the way to its goal."""
    if not ticks_left(anatomy, state):
        return
    until = enough(anatomy, state.goal)

    def run(ticks: int) -> tuple[Snapshot, int, int, bool]:
        call = partial(anatomy.program.call, chunk, state.snapshot, np.int32(ticks), until, watched=anatomy.watched)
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
        nothing = jnp.zeros_like(memory[path].ledger.running)
        ledger = memory[path].ledger._replace(running=nothing, excess=nothing)
        memory[path] = memory[path]._replace(over=jnp.ones_like(memory[path].over), ledger=ledger)
    return state._replace(snapshot=state.snapshot._replace(memory=memory), open=())
