"""Runge–Kutta 4 for delay equations, over a past kept as one cubic for each substep."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.xla.indexing import read, total, write
from optics.xla.kernel import settled
from systems.delay.field import Field

if TYPE_CHECKING:
    from systems.delay.system import DelaySystem

MOST_SEGMENTS = 10**6
"""The longest delay, in substeps."""

FINEST = 16
"""The most substeps that are spent on putting the delays on the grid."""

STAGES = (0.0, 0.5, 1.0)


class Motion(NamedTuple):
    """The state of the equation. Positions are measured from the set point, to keep their digits.

    `segments` is a ring of cubics in θ from 0 to 1. Those before t = 0 are read from the history,
    moved by `shift`, so starting again never touches the ring.
    """

    position: Array
    step: Array
    segments: Array
    shift: Array


class Integrator(eqx.Module):
    field: Field
    set_point: np.ndarray
    start: np.ndarray
    history: np.ndarray
    state_cost: np.ndarray
    control_cost: np.ndarray
    control_bounds: np.ndarray
    dt: float
    lags: tuple[float, ...] = eqx.field(static=True)
    substeps: int = eqx.field(static=True)
    hermite: bool = eqx.field(static=True)

    @staticmethod
    def of(plant: DelaySystem) -> Integrator:
        substeps = plant.substeps or _substeps(plant)
        lags = tuple(_snap(delay * substeps / plant.dt) for delay in plant.delays)
        longest = max(lags, default=0.0)
        if longest > MOST_SEGMENTS:
            raise ValueError(f"delays must span at most {MOST_SEGMENTS:,} substeps, found {math.ceil(longest):,}")
        history = _cubics(plant, 1 if plant.history.constant else longest, plant.dt / substeps)
        costs = plant.state_cost, plant.control_cost, plant.control_bounds
        start, hermite = plant.start - plant.set_point, plant.interpolation == "hermite"
        return Integrator(plant.field, plant.set_point, start, history, *costs, plant.dt, lags, substeps, hermite)

    @property
    def reach(self) -> list[int]:
        """How many substeps back lie the segments that one substep reads, in order."""
        return sorted({_locate(lag, stage)[0] for lag in self.lags if lag for stage in STAGES})

    def at_rest(self) -> Motion:
        ring = jnp.zeros((1 << max(self.reach, default=0).bit_length(), 4, len(self.start)))
        return Motion(jnp.asarray(self.start), jnp.int32(0), ring, jnp.zeros(len(self.start)))

    def restart(self, motion: Motion, shift: Array) -> Motion:
        return Motion(self.start + shift, jnp.int32(0), motion.segments, shift)

    def before_start(self, index: Array) -> Array:
        """The history's segment number `index`, which is negative."""
        return read(self.history, jnp.clip(index + len(self.history), 0, len(self.history) - 1))

    def step(self, motion: Motion, control: Array) -> tuple[Motion, Array]:
        """One step of dt with the control held, and its cost."""
        mask = len(motion.segments) - 1

        def substep(number: Any, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            position, segments, spent = carry
            index = motion.step * self.substeps + number

            def segment(back: int) -> Array:
                given = self.before_start(index - back) + np.eye(4, 1) * motion.shift
                return jnp.where(index < back, given, read(segments, (index - back) & mask))

            position, cubic, stages = self.substep(index, position, control, segment)
            return position, write(segments, index & mask, cubic), spent + self.cost(stages, control)

        carry = motion.position, motion.segments, jnp.zeros(())
        position, segments, cost = (
            substep(0, carry) if self.substeps == 1 else jax.lax.fori_loop(0, self.substeps, substep, carry)
        )
        return Motion(position, motion.step + 1, segments, motion.shift), cost

    def substep(
        self, index: Array, position: Array, control: Array, segment: Callable[[int], Array]
    ) -> tuple[Array, Array, Array]:
        """The next position, the cubic that leads there, and the positions at the four stages."""
        h, segments = self.dt / self.substeps, {back: segment(back) for back in self.reach}

        def delayed(lag: float, stage: float, here: Array, slope: Array | None) -> Array:
            if lag == 0:
                return here
            if lag < 1 and slope is not None:  # inside this very substep, so go back along the slope
                return here - lag * h * slope
            back, theta = _locate(lag, stage)
            return sum(theta**k * segments[back][k] for k in range(1, 4 if theta else 1)) + segments[back][0]

        def velocity(stage: float, here: Array, slope: Array | None) -> Array:
            past = jnp.array([delayed(lag, stage, here, slope) for lag in self.lags], here.dtype)
            past = past.reshape(len(self.lags), len(here))
            return settled(self.field((index + stage) * h, self.set_point + here, self.set_point + past, control))

        k1 = velocity(0.0, position, None)
        k2 = velocity(0.5, second := position + h / 2 * k1, k1)
        k3 = velocity(0.5, third := position + h / 2 * k2, k2)
        k4 = velocity(1.0, fourth := position + h * k3, k3)
        change = h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        if self.hermite:
            cubic = [position, h * k1, 3 * change - h * (2 * k1 + k4), h * (k1 + k4) - 2 * change]
        else:
            cubic = [position, change, 0 * change, 0 * change]
        return position + change, jnp.stack(cubic), jnp.stack([position, second, third, fourth])

    def cost(self, stages: Array, control: Array) -> Array:
        """Of one substep, integrated by the same rule as the state."""
        state_cost = total(quadratic(self.state_cost, stages) * np.array([1, 2, 2, 1])) / 6
        return self.dt / self.substeps * (state_cost + quadratic(self.control_cost, control))


def quadratic(matrix: Any, vector: Array) -> Array:
    """vᵀ M v, along the last axis."""
    return total(vector * total(matrix * vector[..., None, :]))


def _snap(lag: float) -> float:
    """0.3 / 0.1 is a whole number, whatever floating point says."""
    return float(round(lag)) if abs(lag - round(lag)) < 1e-9 * max(1, lag) else float(lag)


def _locate(lag: float, stage: float) -> tuple[int, float]:
    """The segment and θ of the time `lag` before a stage.

    On a boundary, the first stage takes the limit from the right and the last from the left.
    """
    time = stage - lag
    index = min(math.ceil(time) - 1 if stage == 1 else math.floor(time), -1)
    return -index, time - index


def _substeps(plant: DelaySystem) -> int:
    """The fewest that resolve the fastest rate and, if they can, put each delay on the grid.

    A delay carries the kink or jump at t = 0 forward, and a step across it loses RK4's order.
    """
    least = max(1, math.ceil(2 * plant.linearisation.fastest * plant.dt))
    if least > 1000:
        raise ValueError(
            f"the plant has a rate of {plant.linearisation.fastest:.3g}, too stiff for dt = {plant.dt}; "
            "use a smaller dt, or set substeps"
        )
    short = ((plant.delays > 0) & (plant.delays < plant.dt)).any()
    jumps = not np.allclose(plant.start, plant.history(-1e-9 * plant.dt), atol=0)
    enough = FINEST if short or jumps else FINEST // 4
    for substeps in range(least, least + enough):
        if all(_snap(delay * substeps / plant.dt).is_integer() for delay in plant.delays):
            return substeps
    return max(least, enough)


def _cubics(plant: DelaySystem, lag: float, h: float) -> np.ndarray:
    """The history as cubics, each fitted inside its substep so that a jump between two stays sharp."""
    count = max(1, math.ceil(lag))
    if plant.history.constant:
        return np.eye(4, 1)[None] * (plant.history(0.0) - plant.set_point)
    nodes = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
    thetas = np.tile(nodes, (count, 1))
    thetas[0] = 1 - (1 - nodes) * (1 - (count - lag) % 1)
    values = [[plant.history((i - count + theta) * h) for theta in row] for i, row in enumerate(thetas)]
    return np.linalg.solve(thetas[..., None] ** np.arange(4), np.array(values) - plant.set_point)
