"""A delay system as an environment."""

from __future__ import annotations

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics import Normal
from optics.part import replace
from optics.wires import PyTree
from optics.xla.indexing import total
from systems.delay.field import Function
from systems.delay.integrator import Integrator, Motion, quadratic
from systems.environment import Simulator
from systems.spaces import Continuous, Spaces


class Sensor(eqx.Module):
    """What a controller is told of the state: all of it, a matrix times it, or a function of it."""

    observe: Function | np.ndarray | None
    deviation: np.ndarray | None
    size: int = eqx.field(static=True)
    fingerprint: str = eqx.field(static=True)

    @property
    def perfect(self) -> bool:
        return self.observe is None and self.deviation is None

    def __call__(self, x: ArrayLike) -> Array:
        if self.observe is None:
            return jnp.asarray(x)
        return (
            jnp.ravel(jnp.asarray(self.observe(x))) if callable(self.observe) else total(self.observe * jnp.asarray(x))
        )

    def exact(self, x: np.ndarray) -> np.ndarray:
        """The reading without noise, in NumPy and double precision."""
        if not callable(self.observe):
            return x if self.observe is None else self.observe @ x
        with jax.enable_x64():
            return np.array(self(jnp.asarray(x)), float)


class Reading(NamedTuple):
    """The observation of a plant that reveals its state to the learner."""

    measured: Array
    state: Array


class PlantState(NamedTuple):
    motion: Motion
    error: Array
    lost: Array


class Aids(eqx.Module):
    """What a simulation can offer a learner, and the real plant cannot. Evaluation has none of it.

    >>> import systems
    >>> world = systems.make("hutchinson").environment(Aids(spread=0.1, fence=5.0))
    >>> world.simulator.aids.spread, world.simulator.nominal().aids.spread
    (0.1, 0.0)

    Attributes:
        spread: the standard deviation, by state, of a shift to each episode's whole history.
        fence: the distance from the set point, by state, beyond which an episode is lost.
        reveal: whether an observation is a `Reading`, with the true state beside the measurements.
        unbounded: whether the control's bounds and rate limits are lifted.
    """

    spread: ArrayLike = 0.0
    fence: ArrayLike = math.inf
    reveal: bool = eqx.field(static=True, default=False)
    unbounded: bool = eqx.field(static=True, default=False)


class Plant(Simulator):
    """An episode that crosses the fence is held there, marked as lost, until its time is up."""

    integrator: Integrator
    sensor: Sensor
    aids: Aids
    time_limit: int | None = eqx.field(static=True, default=None)
    terminates = False

    costs, default_budget = True, (None, 1000)

    @property
    def dt(self) -> float:
        return self.integrator.dt

    @property
    def repeats(self) -> bool:
        return self.sensor.deviation is None

    @property
    def spaces(self) -> Spaces:
        return Spaces(Continuous(self.sensor.size), Continuous(self.integrator.field.controls))

    @property
    def noises(self) -> tuple[PyTree, Normal | None]:
        measurement = None if self.sensor.deviation is None else Normal((self.sensor.size,))
        return (Normal(self.integrator.start.shape), measurement), measurement

    def _error(self, noise: Array | None) -> Array:
        return jnp.zeros(self.sensor.size) if noise is None else noise * jnp.asarray(self.sensor.deviation)

    def blank(self) -> PlantState:
        return PlantState(self.integrator.at_rest(), self._error(None), jnp.bool(False))

    def reset(self, state: PlantState, noise: PyTree) -> PlantState:
        shift, measurement = noise
        motion = self.integrator.restart(state.motion, self.aids.spread * shift)
        return PlantState(motion, self._error(measurement), jnp.bool(False))

    def step(self, state: PlantState, action: Array, noise: Array | None) -> tuple[PlantState, Array, Array]:
        action = action if self.aids.unbounded else self.integrator.limited(state.motion, action)
        motion, cost = self.integrator.step(state.motion, action)
        cost = jnp.where(jnp.isfinite(motion.position).all(), cost, jnp.nan)
        escaped = ~(jnp.abs(motion.position) <= self.aids.fence).all() | ~jnp.isfinite(cost)
        lost = (state.lost | escaped) & jnp.isfinite(self.aids.fence).any()
        position = jnp.where(lost, state.motion.position, motion.position)
        cost = jnp.where(lost, self.integrator.dt * quadratic(self.integrator.state_cost, position), cost)
        return PlantState(motion._replace(position=position), self._error(noise), lost), -cost, jnp.bool(False)

    def observe(self, state: PlantState) -> Array | Reading:
        measured = self.sensor(self.true_state(state)) + state.error
        return Reading(measured, self.true_state(state)) if self.aids.reveal else measured

    def true_state(self, state: PlantState) -> Array:
        return self.integrator.set_point + state.motion.position

    def valid(self, state: PlantState) -> Array:
        return ~state.lost

    def nominal(self) -> Plant:
        return replace(self, aids=Aids())
