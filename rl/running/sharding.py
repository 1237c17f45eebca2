"""Seeds batched into one program: to shard them over devices, or to share each call to a Python environment."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from optics import Diagram, Snapshot
from optics.interpreter.initialisation import init
from optics.wires import is_key
from rl.running.budget import Goal, Seed, moved_on, ticks_left
from rl.running.checkpoints import Throttle
from rl.running.chunks import SMALL, Enough, chunk, enough, is_unmade, made
from rl.running.progress import Pace
from rl.running.seeds import size_of
from rl.running.setup import Setup
from systems.adapters.callback import among
from systems.adapters.host import Host, serving

ROOM = 2**30
"""The bytes that a device is taken to have if it does not say."""

WORKSPACE = 8
"""A step is allowed this many times the memory that lasts between steps."""

MOST_COPIES = 32
"""Of a Python environment, alive at once."""


def batched(setup: Setup, seeds: int, goal: Goal) -> bool:
    """On a single CPU device, one seed after another on each core is faster, unless each step calls Python.

    Under a budget in episodes, a Python environment would be stepped for the seeds that have finished.
    """
    if setup.hosted:
        return any(setup.offers("tabular")) and setup.steps_per_tick == 1 and seeds >= 4 and goal.episodes is None
    return jax.local_device_count() > 1 or jax.default_backend() != "cpu"


def _together(
    diagram: Diagram, snapshots: Snapshot, ticks: Array, until: Enough, watched: tuple[str, ...]
) -> tuple[Snapshot, Array]:
    return jax.vmap(lambda snapshot: chunk(diagram, snapshot, ticks, until, watched))(snapshots)


def march(setup: Setup, states: Sequence[Seed], saving: bool) -> Iterator[tuple[int, Seed, bool]]:
    """After each chunk, each seed's number, its state, and whether its snapshot is up to date.

    A seed that fails is left at its last such snapshot.
    """
    copying = saving or size_of(setup.program.shapes) <= SMALL
    devices, alike = jax.devices("cpu")[:1] if setup.hosted else jax.local_devices(), defaultdict(list)
    room = (devices[0].memory_stats() or {}).get("bytes_limit", ROOM)
    size = len(devices) * max(1, room // (WORKSPACE * size_of(setup.program.shapes)))
    size = min(size, MOST_COPIES) if setup.hosted else size
    for number, state in enumerate(states):
        if left := ticks_left(setup, state):
            alike[state.goal, left].append(number)
    for numbers in alike.values():
        for first in range(0, len(numbers), size):
            cohort = {number: states[number] for number in numbers[first : first + size]}
            with serving(tuple(setup.environments.values())) as host:
                if host.restore(sum((state.open for state in cohort.values()), ())):
                    yield from _cohort(setup, cohort, devices, host, copying)


def _cohort(
    setup: Setup, states: dict[int, Seed], devices: Sequence[jax.Device], host: Host, copying: bool
) -> Iterator[tuple[int, Seed, bool]]:
    members = list(states.values())
    members += members[:1] * (-len(members) % len(devices))
    sharding = NamedSharding(Mesh(np.array(devices), ("seeds",)), PartitionSpec("seeds"))
    snapshots = _spread(setup, [state.snapshot for state in members], sharding)
    rows, pace, goal = {number: row for row, number in enumerate(states)}, Pace(16, 1.0), members[0].goal
    until = Enough(None, tuple(setup.environments)) if goal.episodes is None else enough(setup, goal)
    throttle = Throttle()

    def advanced(snapshots: Snapshot, ticks: int) -> tuple[Snapshot, list[list[int]]]:
        call = partial(setup.program.call, _together, donate=True, watched=setup.watched)
        with pace.timing(ticks):
            snapshots, summaries = host.call(lambda starts: call(starts, np.int32(ticks), until), snapshots)
            return snapshots, np.asarray(summaries).tolist()

    while states:
        snapshots, summaries = advanced(snapshots, min(pace.size, *(ticks_left(setup, x) for x in states.values())))
        states = {
            number: moved_on(setup, state, state.snapshot, *summaries[rows[number]])
            for number, state in states.items()
            if summaries[rows[number]][2]
        }
        going = {number: state for number, state in states.items() if ticks_left(setup, state)}
        due = copying and throttle.due
        fetched = {}
        if wanted := [number for number in states if due or number not in going]:
            with throttle.timing():
                fetched = {n: jax.tree.map(partial(_row, rows[n], bool(going)), snapshots) for n in wanted}
        position = host.position()
        for number, state in states.items():
            if number in fetched:
                state = state._replace(snapshot=fetched[number], open=among(position, fetched[number].memory))
            yield number, state, number in fetched
        states = going
        if states and not pace.overhead:
            snapshots, _ = advanced(snapshots, 0)


def _spread(setup: Setup, snapshots: list[Snapshot], sharding: NamedSharding) -> Snapshot:
    """The snapshots as one, over the devices. New ones are made where they belong."""
    if all(map(is_unmade, snapshots)):
        return setup.program.call(_begun, np.array([snapshot.stream[0] for snapshot in snapshots]), sharding=sharding)
    return jax.device_put(jax.tree.map(_stacked, *(made(setup, snapshot) for snapshot in snapshots)), sharding)


def _begun(diagram: Diagram, seeds: Array, sharding: NamedSharding) -> Snapshot:
    return jax.lax.with_sharding_constraint(jax.vmap(partial(init, diagram))(seeds), sharding)


def _stacked(*leaves: Array) -> Array | np.ndarray:
    return (jnp if is_key(leaves[0]) else np).stack(leaves)


def _row(row: int, copy: bool, leaf: Array) -> np.ndarray:
    """One seed's part, from the device that has it. Without a copy, it may be that device's own memory."""
    held = ((range(len(leaf))[shard.index[0]], shard.data) for shard in leaf.addressable_shards)
    part = next(jax.device_get(data)[rows.index(row)] for rows, data in held if row in rows)
    return part.copy() if copy else part
