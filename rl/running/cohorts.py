"""Seeds on accelerators, or on several devices: batched into one program, and sharded over the devices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from optics import Diagram, Snapshot
from rl.running.anatomy import Anatomy
from rl.running.budget import Enough, Seed, chunk, enough, moved_on, ticks_left
from rl.running.progress import Pace
from rl.running.seeds import size_of

ROOM = 2**30
"""The bytes that a device is taken to have if it does not say."""

WORKSPACE = 8
"""A step is allowed this many times the memory that lasts between steps."""


def on_devices(anatomy: Anatomy) -> bool:
    """On a single CPU device, one seed after another on each core is faster."""
    return not anatomy.hosted and (jax.local_device_count() > 1 or jax.default_backend() != "cpu")


def _together(diagram: Diagram, snapshots: Snapshot, ticks: Any, until: Enough, learnt: tuple[str, ...]) -> Any:
    return jax.vmap(lambda snapshot: chunk(diagram, snapshot, ticks, until, learnt))(snapshots)


def march(anatomy: Anatomy, states: Sequence[Seed]) -> Iterator[tuple[int, Seed]]:
    """The number and the state of each seed after each chunk. One that fails is left just before it does."""
    devices, alike = jax.local_devices(), defaultdict(list)
    room = (devices[0].memory_stats() or {}).get("bytes_limit", ROOM)
    size = len(devices) * max(1, room // (WORKSPACE * size_of(anatomy.program.shapes)))
    for number, state in enumerate(states):
        if left := ticks_left(anatomy, state):
            alike[state.goal, left].append(number)
    for numbers in alike.values():
        for first in range(0, len(numbers), size):
            yield from _cohort(anatomy, {number: states[number] for number in numbers[first : first + size]}, devices)


def _cohort(anatomy: Anatomy, states: dict[int, Seed], devices: list[Any]) -> Iterator[tuple[int, Seed]]:
    members = list(states.values())
    members += members[:1] * (-len(members) % len(devices))
    stacked = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *(state.snapshot for state in members))
    snapshots = jax.device_put(stacked, NamedSharding(Mesh(np.array(devices), ("seeds",)), PartitionSpec("seeds")))
    rows, pace, goal = {number: row for row, number in enumerate(states)}, Pace(1, 2.0), members[0].goal
    until = Enough(None, tuple(anatomy.environments)) if goal.episodes is None else enough(anatomy, goal)
    while states:
        ticks = min(pace.size, *(ticks_left(anatomy, state) for state in states.values()))
        with pace.timing(ticks):
            snapshots, summaries = anatomy.program.call(
                _together, snapshots, np.int32(ticks), until, learnt=anatomy.learnt
            )
            fetched, summaries = jax.device_get((snapshots, summaries))
        for number in list(states):
            taken, finished, finite = summaries[rows[number]].tolist()
            if finite:
                snapshot = jax.tree.map(lambda leaf, row=rows[number]: leaf[row], fetched)
                states[number] = moved_on(anatomy, states[number], snapshot, taken, finished)
                yield number, states[number]
            if not finite or not ticks_left(anatomy, states[number]):
                del states[number]
