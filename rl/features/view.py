"""What a history window shows to the agent and the learner."""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram
from optics.xla.kernel import settled
from rl.features.lenses import Features, Shape, dot
from systems.environment import Feedback
from systems.spaces import Continuous, Spaces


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
    behind: View | None = None

    @property
    def space(self) -> Views:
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
    behind: Views | None = None

    @staticmethod
    def of(lens: Features, shape: Shape) -> Views:
        return Views(lens.degrees(shape), shape.channels)

    @property
    def size(self) -> int:
        return len(self.degrees)

    @property
    def element(self) -> jax.ShapeDtypeStruct:
        return Continuous(self.size).element

    def __str__(self) -> str:
        return f"{len(self.degrees)} features of a window"


class _Shown(Box):
    dom = cod = ("observation",)

    def forward(self, view: View) -> tuple[None, Array]:
        return None, view.features

    def backward(self, *_: object) -> None:
        return None


class _Answered(Box):
    dom = cod = ("action",)

    def request(self, spaces: Spaces) -> Spaces:
        return spaces._replace(observation=Continuous(spaces.observation.size))

    def forward(self, action: Array) -> tuple[None, Array]:
        return None, action

    def backward(self, _: None, feedback: Feedback) -> Feedback:
        return feedback._replace(observation=feedback.observation.features)


class AsVector(Comb):
    """Inside a history window, it shows the agent the features alone, so that the space is `Continuous`."""

    role = "vector"

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return _Shown(), _Answered(), 0
