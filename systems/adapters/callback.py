"""An environment that runs only in Python, as a simulator. Its steps are calls to a `Host`."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike

from optics import Noise
from optics.interpreter.fold import Memories
from systems.adapters import host, relay
from systems.environment import Simulator, select
from systems.masks import Masked, Observation
from systems.spaces import Discrete, Spaces

if TYPE_CHECKING:
    from systems.adapters.coding import Coding
    from systems.adapters.factory import Factory


class Words(Noise):
    """Random 32-bit words as they are."""

    def sample(self, bits: Array) -> Array:
        return bits


class Reply(NamedTuple):
    """The seed of the open episode, in two words, and the environment's latest answer. See `Factory`."""

    seed: Array
    answer: Array


def among(position: tuple[host.OpenEpisode, ...], memory: Memories) -> tuple[host.OpenEpisode, ...]:
    """Those of the open episodes that are one seed's, given its memory."""
    states = jax.tree.leaves(memory, is_leaf=lambda x: isinstance(x, Reply)) if position else []
    seeds = {int.from_bytes(state.seed.tobytes(), "little") for state in states if isinstance(state, Reply)}
    return tuple(episode for episode in position if episode.seed in seeds)


@jax.custom_batching.custom_vmap
def _in_any_copy(flag: Array) -> Array:
    """One flag for all the copies, so that a branch on it is still skipped under `vmap`."""
    return flag


_in_any_copy.def_vmap(lambda size, mapped, flags: (_in_any_copy(flags.any()), False))


def _real(words: Array) -> Array:
    return jax.lax.bitcast_convert_type(words, jnp.float32).astype(float)


class Hosted(Simulator[Reply]):
    """A Gymnasium environment. If it is `alone`, no copy of it runs beside it."""

    source: Factory
    alone: bool = eqx.field(static=True, default=False)
    default_budget = 200_000, None

    @property
    def spaces(self) -> Spaces:
        return self.source.spaces

    @property
    def time_limit(self) -> int | None:
        return self.source.time_limit

    @property
    def noises(self) -> tuple[Words, None]:
        return Words((2,)), None

    @property
    def codings(self) -> tuple[Coding, Coding]:
        return self.source.observations, self.source.actions

    @property
    def advice(self) -> str:
        tabular = all(isinstance(space, Discrete) for space in self.spaces)
        return f"{self.source.opaque}; to learn from samples, use {'q_learning' if tabular else 'ppo'}"

    def nominal(self) -> Hosted:
        return dataclasses.replace(self, alone=True)

    def _ask(self, serve: relay.Serve, *words: ArrayLike) -> Array:
        answer = jax.ShapeDtypeStruct((self.source.width,), jnp.uint32)
        ask = buffer_callback(partial(relay.answer, serve, self.source), answer, vmap_method="broadcast_all")
        return ask(jnp.hstack([jnp.asarray(word, jnp.uint32) for word in words]))

    def blank(self) -> Reply:
        return Reply(jnp.zeros(2, jnp.uint32), jnp.zeros(self.source.width, jnp.uint32))

    def restart(self, state: Reply, over: Array, noise: Array) -> Reply:
        def start() -> Reply:
            return select(over, Reply(noise, self._ask(host.Host.reset, noise, over, self.alone, state.seed)), state)

        return jax.lax.cond(_in_any_copy(over), start, lambda: state)

    def step(self, state: Reply, action: Array, noise: None) -> tuple[Reply, Array, Array]:
        if not isinstance(self.spaces.action, Discrete):
            # A seed that has failed runs on to the end of its chunk, and must not break the environment meanwhile.
            action = jnp.where(jnp.isfinite(action), action, 0).astype(jnp.float32)
            action = jax.lax.bitcast_convert_type(action, jnp.uint32)
        # The last answer goes along unread, so that two steps never look alike to the compiler.
        answer = self._ask(host.Host.step, state.seed, state.answer[0], action)
        return Reply(state.seed, answer), _real(answer[0]), answer[1] & 1 > 0

    def truncated(self, state: Reply, elapsed: Array) -> Array:
        return state.answer[1] & 2 > 0

    def true_state(self, state: Reply) -> Array:
        space = self.spaces.observation
        return (
            state.answer[2].astype(jnp.int32) if isinstance(space, Discrete) else _real(state.answer[2:][: space.size])
        )

    def observe(self, state: Reply) -> Observation:
        if self.source.masked:
            return Masked(self.true_state(state), state.answer[-self.spaces.action.size :] > 0)
        return self.true_state(state)

    def __repr__(self) -> str:
        return f"Hosted({self.source.name})"
