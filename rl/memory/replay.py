"""Experience replay (Lin, 1992)."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Blank, Uniform
from optics.batching import Axes
from optics.counts import whole
from optics.wires import PyTree
from optics.xla.indexing import in_place, take
from optics.xla.packing import Packed
from rl.memory.box import ExperienceBox
from systems.experience import Earlier, Transition

MOST_KEPT = 2**23
"""A uniform sample cannot tell more rows apart."""

MOST_BYTES = 4 * 10**9

WIDEST = 256
"""The longest window that can be replayed. Each of its steps is kept with the whole of it."""


class Buffer(NamedTuple):
    """A ring whose first `size` rows are in use, and whose next row to write is `cursor`."""

    rows: Packed
    cursor: Array
    size: Array

    @property
    def transitions(self) -> Transition:
        return self.rows.tree


class Replay(ExperienceBox):
    """Keeps the last `capacity` transitions, and sends back `batch_size` of them, drawn with replacement.

    Behind a `Window`, it keeps each step with the rest of its return.

    >>> import rl, systems
    >>> rl.q_learning(systems.make("random-walk")).insert(model=Replay(capacity=1000, batch_size=8))
    update >> model >> replay >> environment(agent)
    """

    capacity: int = eqx.field(static=True)
    noise: Any
    role = "replay"

    def __init__(self, capacity: int, batch_size: int) -> None:
        self.capacity = whole(capacity, "capacity", most=MOST_KEPT)
        self.noise = Uniform((whole(batch_size, "batch_size", most=2**20),))

    def passed(self, buffer: PyTree, experience: Transition) -> tuple[PyTree, Transition]:
        buffer, _ = self.stored(buffer, experience)
        drawn = jnp.clip((self.noise * buffer.size).astype(jnp.int32), 0, jnp.maximum(buffer.size - 1, 0))
        return buffer, self.batch(buffer, drawn)

    def rows(self, experience: Transition) -> tuple[Transition, Array | None]:
        """The rows to keep, perhaps with a flag for those that are wanted."""
        return _rows(experience.flattened())

    def batch(self, buffer: Buffer, drawn: Array) -> Transition:
        return jax.tree.map(lambda x: take(x, drawn), buffer.rows).tree._replace(axes=Axes(("replay",)))

    def stored(self, buffer: Buffer | Blank, experience: Transition) -> tuple[Buffer, Array]:
        """The buffer with these steps, and the place of each row, which is `capacity` for one that is left out."""
        if experience.next_action is not None:
            raise TypeError("replayed experience has no next action; use rl.Agent() with the choice Max or Expectation")
        new, wanted = self.rows(experience)
        new, wanted = jax.tree.map(lambda x: x[-self.capacity :], (Packed.of(new, axes=1), wanted))
        buffer, count = self._empty(new) if isinstance(buffer, Blank) else buffer, len(jax.tree.leaves(new)[0])
        places = (buffer.cursor + (jnp.arange(count) if wanted is None else wanted.cumsum() - 1)) % self.capacity
        places = places if wanted is None else jnp.where(wanted, places, self.capacity)

        def written(old: Array, rows: Array) -> Array:
            if wanted is None and self.capacity % count == 0:
                return jax.lax.dynamic_update_slice_in_dim(old, rows, buffer.cursor, 0, allow_negative_indices=False)
            return old.at[places].set(rows, mode="drop")

        kept, added = jax.tree.map(written, buffer.rows, new), count if wanted is None else wanted.sum(dtype=jnp.int32)
        cursor = jax.lax.rem(buffer.cursor + added, jnp.int32(self.capacity))
        return Buffer(in_place(kept), cursor, jnp.minimum(buffer.size + added, self.capacity)), places.astype(jnp.int32)

    def _empty(self, new: Packed) -> Buffer:
        fitting = MOST_BYTES // sum(x[0].nbytes for x in jax.tree.leaves(new))
        if self.capacity > fitting:
            raise ValueError(f"capacity must be at most {fitting:,} here, to fit in 4 GB; found {self.capacity:,}")
        rows = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape[1:]), x.dtype), new)
        return Buffer(rows, jnp.int32(0), jnp.int32(0))


class Rollouts(Replay):
    """Replay that keeps each environment's rollout whole, so that `OffPolicy` can chain its steps.

    `capacity` and `batch_size` count rollouts.

    >>> import rl, systems
    >>> diagram = rl.retrace(systems.make("CartPole-v1")).swap(replay=Rollouts(capacity=500, batch_size=4))
    >>> diagram.parts["replay"].capacity
    500
    """

    def rows(self, experience: Transition) -> tuple[Transition, None]:
        if experience.earlier is not None:
            raise TypeError("a rollout already has its steps in order; keep one of rl.Rollouts and a window or traces")
        return jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), experience.trajectories()), None

    def batch(self, buffer: Buffer, drawn: Array) -> Transition:
        return super().batch(buffer, drawn)._replace(axes=Axes(("replay", "time")))


def _rows(steps: Transition) -> tuple[Transition, Array | None]:
    """The rows to keep. Of windows, there is one for each step in them, with a flag for those that are due."""
    if steps.earlier is None:
        return steps, None
    recent, due, decay = steps.earlier
    width = recent.rewards.shape[1]
    if decay is not None or width > WIDEST:
        raise TypeError(f"traces and whole episodes cannot be replayed; use an rl.Window of up to {WIDEST} steps")
    places = jnp.arange(width, dtype=jnp.int32)
    rows = jax.tree.map(lambda x: jnp.repeat(x, width, 0), steps)
    later = rows.earlier.recent._replace(length=(recent.length[:, None] - places).ravel())
    due = jnp.ones_like(recent.length) if due is None else due
    return rows._replace(earlier=Earlier(later)), (places < due[:, None]).ravel()
