"""Experience replay, as a box with memory on the policy wire."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Stateful, Uniform
from optics.counts import whole
from optics.xla.packing import Packed
from rl.deep.batches import blank, flattened, rows_of
from rl.parts.experience import Transition
from systems.environment import Feedback
from systems.masks import Masked
from systems.spaces import Discrete, Spaces

MOST_KEPT = 2**23
"""A uniform sample cannot tell more rows apart."""

MOST_BYTES = 4 * 10**9


class Buffer(NamedTuple):
    """A ring whose first `size` rows are in use, and whose next row to write is `cursor`."""

    rows: Packed
    cursor: Array
    size: Array

    @property
    def transitions(self) -> Transition:
        return self.rows.tree


class Replay(Stateful):
    """Keeps the last `capacity` transitions, and sends back `batch_size` of them, drawn with replacement.

    (policy, a batch of old experience) → (the same policy, new experience)
    """

    capacity: int = eqx.field(static=True)
    noise: Any
    role = "replay"
    dom, cod = ("policy",), ("policy",)
    accepts_back = (Transition,)

    def __init__(self, capacity: int, batch_size: int) -> None:
        self.capacity = whole(capacity, "capacity", most=MOST_KEPT)
        self.noise = Uniform((whole(batch_size, "batch_size", most=2**20),))

    def initial(self, key: Array, spaces: Spaces) -> Buffer:
        observation: Any = blank(spaces.observation)
        flag = jnp.bool(False)
        if isinstance(spaces.action, Discrete) and spaces.action.masked:
            observation = Masked(observation, jnp.ones(spaces.action.size, bool))
        row = Transition(observation, blank(spaces.action), Feedback(jnp.zeros(()), observation, flag, flag, flag))
        fitting = MOST_BYTES // sum(x.nbytes for x in jax.tree.leaves(row))
        if self.capacity > fitting:
            raise ValueError(f"capacity must be at most {fitting:,} here, to fit in 4 GB; found {self.capacity:,}")
        rows = jax.tree.map(lambda x: jnp.zeros((self.capacity, *x.shape), x.dtype), Packed.of(row))
        return Buffer(rows, jnp.int32(0), jnp.int32(0))

    def forward(self, buffer: Buffer, policy: Any) -> tuple[Buffer, Any]:
        return buffer, policy

    def backward(self, buffer: Buffer, experience: Transition) -> tuple[Buffer, Transition]:
        if experience.next_action is not None:
            raise TypeError("replayed experience has no next action; use rl.Agent() with the choice Max or Expectation")
        new = jax.tree.map(lambda x: x[-self.capacity :], flattened(experience._replace(exploration=None)))
        count = len(new.action)

        def written(old: Array, rows: Array) -> Array:
            if self.capacity % count == 0:
                return jax.lax.dynamic_update_slice_in_dim(old, rows, buffer.cursor, 0, allow_negative_indices=False)
            return old.at[(buffer.cursor + jnp.arange(count)) % self.capacity].set(rows, mode="promise_in_bounds")

        kept = jax.tree.map(written, buffer.rows, Packed.of(new, axes=1))
        size = jnp.minimum(buffer.size + count, self.capacity)
        drawn = jnp.minimum((self.noise * size).astype(jnp.int32), size - 1)
        return Buffer(kept, jax.lax.rem(buffer.cursor + count, jnp.int32(self.capacity)), size), rows_of(
            kept, drawn
        ).tree
