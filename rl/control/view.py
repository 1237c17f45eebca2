"""What a history window shows to the agent and the learner."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax import Array

from optics.xla.kernel import settled
from rl.control.features import Features, Shape, dot


class View(eqx.Module):
    """What the agent sees in place of an observation.

    `lens` made the `features`. `latest` and `delayed` are observations in the plant's own units, and
    `reach` is the largest squared length in the window, in natural units. `behind` is the view of
    the true state, where the critic has one of its own.
    """

    features: Array
    step: Array
    latest: Array
    delayed: Array
    reach: Array
    unit: np.ndarray
    lens: Features
    shape: Shape = eqx.field(static=True)
    behind: Any = None

    @property
    def space(self) -> "Views":
        return Views.of(self.lens, self.shape)

    def derivatives(self, slope: Array) -> tuple[Array, Array]:
        """The gradient and the Hessian of slope · features by the latest observation, in the plant's units."""
        gradient = self.lens.backward((self.shape, self.features), slope)
        twice = self.lens.differentiate(self.shape, self.lens.differentiate(self.shape, slope))
        hessian = dot(twice, self.features).T
        return settled(gradient * (1 / self.unit)), settled(hessian * (1 / self.unit[:, None] / self.unit))


class Views(NamedTuple):
    """The space of views."""

    degrees: np.ndarray
    channels: int
    behind: Any = None

    @staticmethod
    def of(lens: Features, shape: Shape) -> "Views":
        return Views(lens.degrees(shape), shape.channels)

    def __str__(self) -> str:
        return f"{len(self.degrees)} features of a window"
