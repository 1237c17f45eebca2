"""A linear law for a process, and the circumstances that it is fitted in."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box
from optics.batching import Axes
from optics.xla.indexing import total
from rl.examples import Examples
from rl.heads.closed_loop import Start
from systems.delay.system import DelaySystem
from systems.delay.upsets import Upset, Upsets
from systems.spaces import Spaces

BEYOND = 1.03
"""The margins that are trained for, as a multiple of those that are required."""


class Gains(Box):
    """A matrix times the features. It starts as `first`, and only its `free` entries count."""

    first: np.ndarray
    free: np.ndarray
    dom, cod = ("parameters", "observation"), ("value",)

    def request(self, _: Spaces) -> tuple[Callable[[Array], Array], None]:
        return lambda _: jnp.asarray(self.first), None

    def forward(self, gains: Array, features: Array) -> tuple[None, Array]:
        return None, total(self.free * gains * features)


class Rehearsal(Box):
    """The same upsets in each round, as examples."""

    upsets: Upset
    weights: np.ndarray
    dom, cod = ("held",), ("examples",)

    @staticmethod
    def of(plant: DelaySystem, steps: int, tail: float, stir: np.ndarray, surging: bool) -> "Rehearsal":
        """The corners and the margins count in full; other set points, and any surges of them, for a tenth."""
        upsets = Upsets(plant)
        groups = [
            (1.0, upsets.corners(steps // 2)),
            (0.1, upsets.set_points()),
            (1.0, [upset._replace(tail=tail, stir=stir) for upset in upsets.margins(BEYOND)]),
            (0.1, [upset._replace(tail=tail) for upset in upsets.surges(steps // 8) if surging]),
        ]
        weights, cases = zip(*((share / len(group), case) for share, group in groups for case in group), strict=True)
        return Rehearsal(jax.tree.map(lambda *x: np.array(x, float), *cases), len(weights) * np.array(weights))

    def forward(self, _held: Array) -> tuple[None, Examples]:
        starts = Start(jnp.arange(len(self.weights), dtype=jnp.uint32), {"upset": self.upsets})
        return None, Examples(starts, None, None, 0 * self.weights, self.weights, axes=Axes(("batch",)))
