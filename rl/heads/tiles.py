"""Tile coding."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics.numbers import count, optional
from optics.part import replace
from optics.wires import PyTree
from optics.xla.indexing import read
from rl.heads.values import Approximator, value_shape
from rl.objective import Row
from systems.arguments import vector
from systems.spaces import Continuous, Spaces
from systems.sweep import EVERY

MOST_TILES = 20_000_000


class Tilings(eqx.Module):
    """A table for each tiling of the box from `low` to `high`."""

    tables: tuple[Array, ...]
    low: tuple[float, ...] = eqx.field(static=True)
    high: tuple[float, ...] = eqx.field(static=True)


def bound(name: str) -> Callable[[ArrayLike | None], tuple[float, ...] | None]:
    """The converter for a static field that holds a bound on a vector, or None."""
    return optional(lambda given: tuple(vector(given, name).tolist()))


class Tiles(Approximator):
    """Several coarse grids over a real observation, each shifted a little from the last (Albus, 1975).

    The value is the sum of one entry from each, over √tilings, so a step size means what it does for a table.
    Tiling k is shifted by k × (1, 3, 5, ...) / tilings of a tile (Sutton and Barto, 2018, section 9.5.4).

    >>> import rl, systems
    >>> tiles = Tiles(tilings=4, tiles=3, low=[-2.4, -3, -0.21, -3], high=[2.4, 3, 0.21, 3])
    >>> sarsa = rl.sarsa(systems.make("CartPole-v1")).swap(values=tiles)

    Args:
        tiles: how many span each entry of the observation.
        low, high: the box that they span, by default that of the space. Beyond it, the nearest point counts.
    """

    tilings: int = eqx.field(static=True, default=8, converter=count("tilings", most=64))
    tiles: int = eqx.field(static=True, default=8, converter=count("tiles"))
    low: tuple[float, ...] | None = eqx.field(static=True, default=None, converter=bound("low"))
    high: tuple[float, ...] | None = eqx.field(static=True, default=None, converter=bound("high"))
    per_action: bool = eqx.field(static=True, kw_only=True, default=True)

    def parameters(self, spaces: Spaces, key: Array) -> Tilings:
        space = spaces.observation
        if not isinstance(space, Continuous):
            raise TypeError(f"tiles cover real observations, but here an observation is {space}; use rl.Table")
        if any(given is not None and len(given) not in (1, space.size) for given in (self.low, self.high)):
            raise ValueError(f"low and high must have 1 or {space.size} entries, found {self.low} and {self.high}")
        low, high = space._replace(low=self.low or space.low, high=self.high or space.high).bounds
        if not ((low < high) & (high - low < 1e30)).all():
            raise ValueError(f"tiles need a bounded box, found {low} to {high}; give rl.Tiles(low=, high=)")
        if self.tilings * (rows := (self.tiles + 1) ** space.size) > MOST_TILES:
            raise ValueError(f"that is over {MOST_TILES:,} tiles in {space.size} dimensions; use fewer, or use dqn")
        tables = tuple(jnp.zeros((rows, *value_shape(spaces, self.per_action))) for _ in range(self.tilings))
        return Tilings(tables, tuple(low.tolist()), tuple(high.tolist()))

    def forward(self, tilings: Tilings, observation: Array) -> tuple[tuple[Tilings, list[PyTree]], Array]:
        if observation is EVERY:
            raise TypeError("a sweep over every state needs a table; use rl.Table")
        low, width = np.array(tilings.low), np.subtract(tilings.high, tilings.low)
        finest = self.tiles * self.tilings
        places = jnp.clip(((observation - low) * (finest / width)).astype(jnp.int32), 0, finest - 1)
        rows = [
            sum(
                (places[i] + k * (2 * i + 1) % self.tilings) // self.tilings * (self.tiles + 1) ** i
                for i in range(len(low))
            )
            for k in range(self.tilings)
        ]
        return (tilings, rows), jnp.asarray(sum(map(read, tilings.tables, rows))) * self.tilings**-0.5

    def backward(self, residual: tuple[Tilings, list[PyTree]], slope: Array) -> tuple[Tilings, None]:
        tilings, rows = residual
        return replace(tilings, tables=tuple(Row(row, slope * self.tilings**-0.5) for row in rows)), None
