"""Taking one seed to its goal, a chunk at a time.

A chunk uses up the snapshot that it is given, so that a large state is updated in place. Whatever
anybody else holds is therefore a copy, and a failure is traced by starting again from the last copy.
"""

from __future__ import annotations

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial
from threading import Event

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter.program import advance
from optics.wires import PyTree
from optics.xla.packing import copied
from rl.running.budget import Goal, Seed, moved_on, ticks_left
from rl.running.checkpoints import Throttle
from rl.running.progress import Pace
from rl.running.seeds import size_of
from rl.running.setup import Setup
from systems.adapters.host import Host, serving
from systems.returns import MOST_EPISODES

SMALL = 2**25
"""A state of more bytes than this is copied on its way only for checkpoints."""


class Enough(eqx.Module):
    """Whether every environment has finished this many episodes."""

    episodes: np.uint32 | None
    paths: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, memory: dict[str, PyTree]) -> Array:
        return _finished(memory, self.paths).astype(jnp.uint32) >= jnp.uint32(self.episodes)


def _finished(memory: dict[str, PyTree], paths: tuple[str, ...]) -> Array:
    counts = [memory[path].ledger.episodes for path in paths]
    return jnp.stack([_total(count) if count.ndim else count for count in counts] or [jnp.int32(0)]).min()


def _total(counts: Array) -> Array:
    """Over the copies of an environment. It stops where each copy's count does."""
    exact = jnp.minimum(counts.sum(dtype=jnp.uint32), MOST_EPISODES).astype(jnp.int32)
    return jnp.where(counts.sum(dtype=float) > 1.5 * MOST_EPISODES, MOST_EPISODES, exact)


def chunk(
    diagram: Diagram, snapshot: Snapshot, ticks: Array, enough: Enough, watched: tuple[str, ...]
) -> tuple[Snapshot, Array]:
    """Some ticks, with how many they were, the episodes so far, and whether the learner is finite."""
    after = advance(diagram, snapshot, ticks, None if enough.episodes is None else enough)
    leaves = [x for path in watched for x in jax.tree.leaves(after.memory[path]) if eqx.is_inexact_array(x)]
    finite = jnp.array([jnp.isfinite(x).all() for x in leaves]).all()
    taken = (after.clock.low - snapshot.clock.low).astype(jnp.int32)
    return after, jnp.stack([taken, _finished(after.memory, enough.paths), finite])


def enough(setup: Setup, goal: Goal) -> Enough:
    return Enough(np.uint32(2**32 - 1 if goal.episodes is None else goal.episodes), tuple(setup.environments))


def check(setup: Setup, compile_ahead: bool = False) -> None:
    """Trace the training loop, which is where a wire that does not fit is refused."""
    look = setup.program.prepare if compile_ahead else setup.program.trace
    look(chunk, setup.program.shapes, np.int32(0), enough(setup, Goal()), donate=True, watched=setup.watched)


def unmade(setup: Setup, seed: int) -> Snapshot:
    """The snapshot before the first step, as just its types and its seed."""
    return setup.program.shapes._replace(stream=np.array([seed, 0], np.uint32))  # type: ignore[arg-type]


def is_unmade(snapshot: Snapshot) -> bool:
    return isinstance(snapshot.clock.low, jax.ShapeDtypeStruct)


def made(setup: Setup, snapshot: Snapshot, private: bool = False) -> Snapshot:
    """The snapshot with all of its arrays. Nobody else holds those of a `private` one."""
    if is_unmade(snapshot):
        return setup.program.init(snapshot.stream[0])
    return copied(snapshot) if private else snapshot


def spend(setup: Setup, state: Seed, pace: Pace, stop: Event, saving: bool) -> Iterator[tuple[Seed, bool]]:
    """The seed after each chunk on the way to its goal, and whether its snapshot lasts beyond the next chunk."""
    if not ticks_left(setup, state) or stop.is_set():
        return
    copying, throttle = saving or size_of(setup.program.shapes) <= SMALL, Throttle()
    with serving(tuple(setup.environments.values())) as host:
        if not host.restore(state.open):
            state = _abandoned(setup, state)
        kept, state = state, state._replace(snapshot=made(setup, state.snapshot, private=True))
        while left := ticks_left(setup, state):
            ticks, before = min(pace.size, left), state.ticks
            with pace.timing(ticks):
                state, finite = _after(setup, host, state, ticks)
            if not finite:
                taken = state.ticks - before
                del state
                yield from _failure(setup, host, kept, before, taken, pace, stop)
                return
            if stop.is_set() or not ticks_left(setup, state):
                yield state, True
                return
            if not pace.overhead:
                with pace.timing(0):
                    state = state._replace(snapshot=_after(setup, host, state, 0)[0].snapshot)
            if copying and throttle.due:
                with throttle.timing():
                    kept = state._replace(snapshot=made(setup, state.snapshot, private=True))
                yield kept, True
            else:
                yield state, False


def stepped(setup: Setup, state: Seed) -> Seed:
    """The seed one tick on, for a diagram without a Python environment. The seed itself is left as it is."""
    return _after(setup, Host([]), state._replace(snapshot=made(setup, state.snapshot, private=True)), 1)[0]


def _after(setup: Setup, host: Host, state: Seed, ticks: int) -> tuple[Seed, bool]:
    """The seed after a chunk, which uses up its snapshot, and whether it is still finite."""
    call = partial(setup.program.call, chunk, donate=True, watched=setup.watched)
    snapshot, summary = host.call(lambda start: call(start, np.int32(ticks), enough(setup, state.goal)), state.snapshot)
    taken, finished, finite = np.asarray(summary).tolist()
    return moved_on(setup, state, snapshot, taken, finished, finite)._replace(open=host.position()), finite


def _failure(
    setup: Setup, host: Host, kept: Seed, sound: int, doubtful: int, pace: Pace, stop: Event
) -> Iterator[tuple[Seed, bool]]:
    """The seed where it failed, which was after `sound` ticks, and within the `doubtful` ticks that follow."""

    def again(state: Seed) -> Seed:
        host.restore(state.open)
        return state._replace(snapshot=made(setup, state.snapshot, private=True))

    start = again(kept)
    while start.ticks < sound and ticks_left(setup, start):
        if stop.is_set():
            return
        start, _ = _after(setup, host, start, min(pace.size, sound - start.ticks))
    taken = bisect_left(range(doubtful), True, key=lambda ticks: not _after(setup, host, again(start), ticks)[1])
    failed, _ = _after(setup, host, again(start), taken)
    yield failed._replace(failed_at=failed.ticks * setup.steps_per_tick), True


def _abandoned(setup: Setup, state: Seed) -> Seed:
    """The seed without its open episodes, which a Python environment could not repeat."""
    warnings.warn(
        "the environment does not repeat itself from the same seed and actions, so training goes on from a new "
        "episode and differs from an unbroken run; draw all of its randomness from self.np_random",
        stacklevel=2,
    )
    memory = dict(state.snapshot.memory)
    for path in setup.environments:
        nothing = jnp.zeros_like(memory[path].ledger.running)
        ledger = memory[path].ledger._replace(running=nothing, excess=nothing)
        memory[path] = memory[path]._replace(over=jnp.ones_like(memory[path].over), ledger=ledger)
    return state._replace(snapshot=state.snapshot._replace(memory=memory), open=())
