"""The history window: a comb that shows the agent features of the recent observations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from optics.part import replace
from optics.xla.indexing import read, write
from rl.features.derivatives import FiniteDifference, Slide
from rl.features.lenses import Features, HistoryWindow, Shape
from rl.features.view import View, Views
from systems.delay.system import DelaySystem, Earlier, Past
from systems.environment import Feedback
from systems.spaces import Spaces

A = TypeVar("A", Array, np.ndarray)

SEGMENTS = 10
"""The most pieces that the window is cut into."""


class Sight(NamedTuple):
    """What a window gave, kept so that the step which starts there need not work it out again."""

    knots: Array
    delayed: Array
    features: Array
    reach: Array


class Trail(NamedTuple):
    """The window's memory: a ring of observations, and what they last gave."""

    ring: Array
    shift: Array
    step: Array
    sight: Sight


class History(Comb):
    """Keeps the last observations, and samples them at a fixed number of knots.

    A step costs the same however long the window is. Before the episode's start it shows
    `earlier`, the observations of the plant's history, moved to meet the first real one by the
    share `follow`.

    >>> import rl
    >>> window = History.over(steps=40, features=rl.Signature(2), size=3, dt=0.1)
    >>> window.lags
    (40, 36, 32, 28, 24, 20, 16, 12, 8, 4, 0)

    Attributes:
        lags: the age in steps of each knot, oldest first.
        delays: the plant's delays, in steps.
        derivative: how the next step's features are estimated for the learner.
        controls: how many of the channels, at the end, are the controls given so far. They are smoothed
            over the gap between two knots, so that no control falls between the samples.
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
    controls: int = eqx.field(static=True, default=0)
    role = "history"

    @classmethod
    def of(
        cls,
        plant: DelaySystem,
        sense: Callable[[np.ndarray], np.ndarray],
        features: Features,
        length: float,
        unit: np.ndarray,
        segments: int = SEGMENTS,
    ) -> Self:
        """A window of this `length` of time on `sense(x)`, whose scale is `unit`."""
        steps, longest = math.ceil(round(length / plant.dt, 6)), plant.delays.max(initial=0.0)
        lags = _lags(steps, segments)
        delays = tuple((plant.delays / plant.dt).round(6).tolist())
        ages = range(1 if plant.history.constant else math.ceil(max(lags + delays)), 0, -1)
        states = [plant.history(-min(age * plant.dt, longest)) for age in ages] + [plant.start]
        centre = sense(plant.set_point)
        earlier = (np.array([sense(x) for x in states]) - centre) / unit
        return cls(features, FiniteDifference(), centre, unit, earlier, plant.dt, lags, delays)

    @classmethod
    def over(cls, steps: int, features: Features, size: int, dt: float) -> Self:
        """A window of `steps` steps on any real vectors of this size, as they are. It starts full of the first."""
        return cls(
            features, FiniteDifference(), np.zeros(size), np.ones(size), np.zeros((1, size)), dt, _lags(steps), ()
        )

    def remembering(self, steps: int) -> History:
        """This window, with a knot at each of the latest `steps` steps too."""
        return replace(self, lags=tuple(sorted({*self.lags, *range(steps + 1)}, reverse=True)))

    def including(self, *ages: float) -> History:
        """This window, with a knot at the step nearest to each of these ages that lies within it."""
        return replace(
            self, lags=tuple(sorted({*self.lags, *(min(round(x), self.lags[0]) for x in ages)}, reverse=True))
        )

    def with_controls(self, rest: np.ndarray, unit: np.ndarray) -> Self:
        """The window with a channel for each control, whose scale is `unit`, and which was at `rest` before t = 0."""
        earlier = np.pad(self.earlier, [(0, 0), (0, len(rest))])
        centre, unit = np.append(self.centre, rest), np.append(self.unit, unit)
        return replace(self, centre=centre, unit=unit, earlier=earlier, controls=len(rest))

    def after(self, history: Earlier) -> History:
        """This window after exactly these observations: a constant, or a function of t < 0."""
        past = Past(history, len(self.unit) - self.controls)
        ages = range(1 if past.constant else math.ceil(max(self.lags + self.delays)), -1, -1)
        earlier = np.array([past(-age * self.dt) for age in ages])
        return replace(self, earlier=np.pad(self.natural(earlier), [(0, 0), (0, self.controls)]), follow=0.0)

    @property
    def shape(self) -> Shape:
        return Shape(len(self.unit), len(self.lags), len(self.delays))

    @property
    def gap(self) -> float:
        """The steps between two knots."""
        return max(1, self.lags[0] / max(1, len(self.lags) - 1))

    def sides(self) -> tuple[Diagram, Diagram, int]:
        if not isinstance(self.features, Features):
            raise TypeError(f"the part 'features' must be one of rl's Features, found {self.features}")
        self.features.degrees(self.shape)
        return Look(self), Remember(self), 1

    def natural(self, observation: A) -> A:
        observed = len(self.unit) - self.controls
        return (observation - self.centre[:observed]) / self.unit[:observed]

    def latest(self, observation: Array, trail: Trail, action: Array | None = None) -> Array:
        """The newest knot. Its controls are those of the trail, after one more `action` if that is given."""
        if not (count := self.controls):
            return self.natural(observation)
        smoothed = jnp.where(trail.step == 0, 0, trail.sight.knots[-1, -count:])
        if action is not None:
            smoothed += ((action - self.centre[-count:]) / self.unit[-count:] - smoothed) / self.gap
        return jnp.append(self.natural(observation), smoothed)

    def see(self, ring: Array, shift: Array, step: Array | int, latest: Array) -> Sight:
        """The window that ends at `step` with `latest`. The ring holds the steps before it."""

        def sample(lag: Array | int) -> Array:
            index = step - lag
            earlier = read(self.earlier, jnp.clip(index + len(self.earlier) - 1, 0, len(self.earlier) - 1))
            recent = jnp.where(lag == 0, latest, read(ring, index & (len(ring) - 1)))
            return jnp.where(index < 0, earlier + shift, recent)

        def between(lag: float) -> Array:
            whole, part = math.floor(lag), lag % 1
            return (1 - part) * sample(whole) + part * sample(whole + 1) if part else sample(whole)

        knots = jax.vmap(sample)(jnp.array(self.lags, np.int32))
        delayed = jnp.array([between(lag) for lag in self.delays], float).reshape(len(self.delays), len(latest))
        return Sight(knots, delayed, self.features.get(self.window(knots, delayed)), _reach(knots))

    def window(self, knots: Array, delayed: Array) -> HistoryWindow:
        tick = 1 / max(self.lags[0], 1)
        return HistoryWindow(knots, 1 - np.array(self.lags) * tick, tick, delayed)

    def view(self, sight: Sight, step: Array) -> View:
        latest, delayed = (self.centre + self.unit * x for x in (sight.knots[-1], sight.delayed))
        return View(sight.features, step, latest, delayed, sight.reach, self.unit, self.features, self.shape)


def _lags(steps: int, segments: int = SEGMENTS) -> tuple[int, ...]:
    return tuple(np.linspace(steps, 0, min(steps, segments) + 1).round().astype(int).tolist())


def _reach(knots: Array) -> Array:
    """The largest square. Passing over NaN, unlike `jnp.max`, makes each comparison one instruction."""
    largest = functools.partial(functools.reduce, lambda a, b: jnp.where(a > b, a, b))
    return largest(largest(knots**2))


class Look(Stateful):
    history: History
    dom, cod = ("observation",), ("observation", "trail")
    episodic = True

    def initial(self, *_: object) -> Trail:
        history, (channels, knots, delays) = self.history, self.history.shape
        ring = jnp.zeros((1 << math.ceil(max(history.lags + history.delays)).bit_length(), channels))
        shapes = (knots, channels), (delays, channels), len(history.features.degrees(history.shape)), ()
        return Trail(ring, jnp.zeros(channels), jnp.int32(0), Sight(*map(jnp.zeros, shapes)))

    def request(self, *_: object) -> None:
        return None

    def forward(self, trail: Trail, observation: Array) -> tuple[None, tuple[View, Trail]]:
        history, latest = self.history, self.history.latest(observation, trail)

        def begin() -> tuple[Array, Sight]:
            shift = history.follow * (latest - history.earlier[-1])
            return shift, history.see(latest[None], shift, 0, latest)

        shift, sight = jax.lax.cond(trail.step == 0, begin, lambda: (trail.shift, trail.sight))
        ring = write(trail.ring, trail.step & (len(trail.ring) - 1), latest)
        return None, (history.view(sight, trail.step), Trail(ring, shift, trail.step, sight))

    def backward(self, _residual: None, _view: None, trail: Trail) -> tuple[Trail, None]:
        return trail, None


class Remember(Box):
    history: History
    dom, cod = ("action", "trail"), ("action",)

    def request(self, spaces: Spaces) -> tuple[Spaces, None]:
        return spaces._replace(observation=Views.of(self.history.features, self.history.shape)), None

    def forward(self, action: Array, trail: Trail) -> tuple[tuple[Array, Trail], Array]:
        return (action, trail), action

    def backward(self, residual: tuple[Array, Trail], feedback: Feedback) -> tuple[Feedback, Trail]:
        action, trail = residual
        history, before, step = self.history, trail.sight, trail.step + 1
        after = history.see(trail.ring, trail.shift, step, history.latest(feedback.observation, trail, action))
        was, now = (history.window(sight.knots, sight.delayed) for sight in (before, after))
        estimate = history.derivative.get(Slide(history.features, was, before.features, now, after.features))
        remembered = trail._replace(step=jnp.where(feedback.over, 0, step), sight=after)
        return feedback._replace(observation=history.view(after._replace(features=estimate), step)), remembered
