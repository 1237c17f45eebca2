"""What a history window shows to the agent and the learner."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jax import Array

from rl.control.features import Features, Shape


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
    def degrees(self) -> np.ndarray:
        return self.lens.degrees(self.shape)

    def tangent(self, features: Array, move: Array) -> Array:
        """The change in `features` when the latest observation moves, in the plant's units."""
        return self.lens.tangent(self.shape, features, move / self.unit)

    def pull_back(self, features: Array, slope: Array) -> Array:
        """A derivative by `features` as one by the latest observation, in the plant's units."""
        return self.lens.backward((self.shape, features), slope) / self.unit


class Views(NamedTuple):
    """The space of views."""

    degrees: np.ndarray
    channels: int
    behind: Any = None

    def __str__(self) -> str:
        return f"{len(self.degrees)} features of a window"
