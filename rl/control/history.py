"""The history window: a comb that shows the agent features of the recent observations."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from optics.indexing import read, write
from optics.part import replace
from rl.control.derivatives import FiniteDifference, Slide
from rl.control.features import Features, Shape, Window
from rl.control.view import View, Views
from systems.delay import DelaySystem, Past
from systems.environment import Feedback
from systems.spaces import Spaces

SEGMENTS = 10
"""The most pieces that the window is cut into."""


class Recall(NamedTuple):
    """The window's memory: a ring of observations, and the features that they last gave."""

    ring: Array
    shift: Array
    step: Array
    features: Array


class History(Comb):
    """Keeps the last observations, and samples them at a fixed number of knots.

    A step costs the same however long the window is. Before the episode's start it shows
    `earlier`, the observations of the plant's history, moved to meet the first real one by the
    share `follow`.

    Attributes:
        lags: the age in steps of each knot, oldest first.
        delays: the plant's delays, in steps.
        derivative: how the next step's features are estimated for the learner.
    """

    features: Features
    derivative: Diagram
    centre: np.ndarray
    unit: np.ndarray
    earlier: np.ndarray
    dt: float
    lags: tuple[int, ...] = eqx.field(static=True)
    delays: tuple[float, ...] = eqx.field(static=True)
    follow: float = 1.0
    role = "history"

    @classmethod
    def of(cls, plant: DelaySystem, sense: Any, features: Features, length: float, unit: np.ndarray) -> Self:
        """A window of this `length` of time on `sense(x)`, whose scale is `unit`."""
        steps, longest = math.ceil(round(length / plant.dt, 6)), plant.delays.max(initial=0.0)
        lags = tuple(np.linspace(steps, 0, min(steps, SEGMENTS) + 1).round().astype(int).tolist())
        delays = tuple((plant.delays / plant.dt).round(6).tolist())
        ages = range(1 if plant.history.constant else math.ceil(max(lags + delays)), 0, -1)
        states = [plant.history(-min(age * plant.dt, longest)) for age in ages] + [plant.start]
        centre = sense(plant.set_point)
        earlier = (np.array([sense(x) for x in states]) - centre) / unit
        return cls(features, FiniteDifference(), centre, unit, earlier, plant.dt, lags, delays)

    def after(self, history: Any) -> History:
        """This window after exactly these observations: a constant, or a function of t < 0."""
        past = Past(history, len(self.unit))
        ages = range(1 if past.constant else math.ceil(max(self.lags + self.delays)), -1, -1)
        earlier = (np.array([past(-age * self.dt) for age in ages]) - self.centre) / self.unit
        return replace(self, earlier=earlier, follow=0.0)

    @property
    def shape(self) -> Shape:
        return Shape(len(self.unit), len(self.lags), len(self.delays))

    def sides(self) -> tuple[Diagram, Diagram, int]:
        if not isinstance(self.features, Features):
            raise TypeError(f"the part 'features' must be one of rl's Features, found {self.features}")
        self.features.degrees(self.shape)
        return Look(self), Remember(self), 1

    def natural(self, observation: Array) -> Array:
        return (observation - self.centre) / self.unit

    def window(self, recall: Recall, step: Array, latest: Array) -> Window:
        """The window that ends at `step` with `latest`. The ring holds the steps before it."""

        def sample(lag: Any) -> Array:
            index = step - lag
            earlier = read(self.earlier, jnp.clip(index + len(self.earlier) - 1, 0, len(self.earlier) - 1))
            recent = jnp.where(lag == 0, latest, read(recall.ring, index & (len(recall.ring) - 1)))
            return jnp.where(index < 0, earlier + recall.shift, recent)

        def between(lag: float) -> Array:
            whole, part = math.floor(lag), lag % 1
            return (1 - part) * sample(whole) + part * sample(whole + 1) if part else sample(whole)

        lags = np.array(self.lags, np.int32)
        delayed = jnp.array([between(lag) for lag in self.delays], float).reshape(len(self.delays), len(latest))
        tick = 1 / max(self.lags[0], 1)
        return Window(jax.vmap(sample)(lags), 1 - lags * tick, tick, delayed)

    def view(self, window: Window, step: Array, features: Array) -> View:
        latest, delayed = (self.centre + self.unit * x for x in (window.knots[-1], window.delayed))
        return View(features, step, latest, delayed, (window.knots**2).max(), self.unit, self.features, self.shape)


class Look(Stateful):
    history: History
    dom, cod = ("observation",), ("observation", "recall")

    def initial(self, *_: Any) -> Recall:
        history, channels = self.history, len(self.history.unit)
        ring = jnp.zeros((1 << math.ceil(max(history.lags + history.delays)).bit_length(), channels))
        return Recall(ring, jnp.zeros(channels), jnp.int32(0), jnp.zeros(len(history.features.degrees(history.shape))))

    def request(self, *_: Any) -> None:
        return None

    def forward(self, recall: Recall, observation: Array) -> tuple[None, tuple[View, tuple[Recall, Window]]]:
        history, first, latest = self.history, recall.step == 0, self.history.natural(observation)
        recall = recall._replace(
            ring=write(recall.ring, recall.step & (len(recall.ring) - 1), latest),
            shift=jnp.where(first, history.follow * (latest - history.earlier[-1]), recall.shift),
        )
        window = history.window(recall, recall.step, latest)
        # After the first step, the features are those that the last step left.
        features = jax.lax.cond(first, lambda: history.features.get(window), lambda: recall.features)
        return None, (history.view(window, recall.step, features), (recall._replace(features=features), window))

    def backward(self, _residual: None, _view: Any, recall: Recall) -> tuple[Recall, None]:
        return recall, None


class Remember(Box):
    history: History
    dom, cod = ("action", "recall"), ("action",)

    def request(self, spaces: Spaces) -> tuple[Spaces, None]:
        shape = self.history.shape
        return spaces._replace(observation=Views(self.history.features.degrees(shape), shape.channels)), None

    def forward(self, action: Array, kept: tuple[Recall, Window]) -> tuple[tuple[Recall, Window], Array]:
        return kept, action

    def backward(self, kept: tuple[Recall, Window], feedback: Feedback) -> tuple[Feedback, Recall]:
        history, (recall, before) = self.history, kept
        step = recall.step + 1
        window = history.window(recall, step, history.natural(feedback.observation))
        features = history.features.get(window)
        estimate = history.derivative.get(Slide(history.features, before, recall.features, window, features))
        remembered = recall._replace(step=jnp.where(feedback.over, 0, step), features=features)
        return feedback._replace(observation=history.view(window, step, estimate)), remembered
