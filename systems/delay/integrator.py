"""Runge–Kutta 4 for delay equations, over a past kept as one cubic for each substep."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics.part import replace
from optics.xla.indexing import read, total, write
from optics.xla.kernel import settled
from systems.delay.actuator import Actuator
from systems.delay.clock import Clock
from systems.delay.field import Field
from systems.delay.segments import (
    Theta,
    fitted,
    hermite,
    in_pieces,
    lagged,
    locate,
    resampled,
    rounded_off,
    snap,
    value,
)

if TYPE_CHECKING:
    from systems.delay.system import DelaySystem

MOST_SEGMENTS = 10**6
"""The longest delay, in substeps."""

FINEST = 16
"""The most substeps that are spent on putting the delays on the grid."""

SINGLE_SUBSTEPS = 4096
"""Over more substeps than this, what single precision rounds off a position is carried to the next."""

WEIGHTS = np.array([1, 2, 2, 1])


class Motion(NamedTuple):
    """The state of the equation. Positions are measured from the set point, to keep their digits.

    `segments` is a ring of cubics in θ from 0 to 1. Those before t = 0 are read from the history,
    moved by `shift`, so starting again never touches the ring. `controls` is the actuator's ring, if there is one.
    """

    position: Array
    step: Array
    segments: Array
    shift: Array
    controls: Array | None = None


class Substep(NamedTuple):
    """The next position and the cubic that leads there; and for each piece, its four stages and its share.

    `error` is by state, and is estimated only on request.
    """

    position: Array
    cubic: Array
    stages: Array
    shares: Array | np.ndarray
    error: Array


class Integrator(eqx.Module):
    """A plant's step, as a pure function that can be differentiated and mapped.

    A substep is cut into pieces wherever the `clock` breaks or a control arrives inside it. `cutting` lists
    the controls that may. A plant that does not depend on t has no clock. If it is `blended`, it is cut for
    no control: each acts at its mean over the substep, which is quicker, and right to second order.
    """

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
    actuator: Actuator | None = None
    cutting: tuple[int, ...] = eqx.field(static=True, default=())
    clock: Clock | None = None
    compensated: bool = eqx.field(static=True, default=False)
    move_cost: np.ndarray | None = None
    blended: bool = eqx.field(static=True, default=False)

    @staticmethod
    def of(plant: DelaySystem, substeps: int | None = None) -> Integrator:
        """By default, with the substeps that the delays and the rates near the start call for."""
        actuator = _actuator(plant)
        needed = actuator.wait.any() or np.isfinite(plant.rate_limits).any() or plant.move_cost.any() or plant.duty
        integrator = Integrator(
            plant.field,
            plant.set_point,
            plant.start - plant.set_point,
            np.eye(4, 1)[None] * (plant.history(0.0) - plant.set_point),
            *(plant.state_cost, plant.control_cost, plant.control_bounds, plant.dt),
            lags=tuple((plant.delays / plant.dt).tolist()),
            substeps=1,
            hermite=plant.interpolation == "hermite",
            actuator=actuator if needed else None,
            clock=plant.clock,
            move_cost=plant.move_cost if plant.move_cost.any() else None,
        ).with_substeps(substeps or plant.substeps or _substeps(plant))
        integrator = replace(integrator, compensated=plant.steps * integrator.substeps > SINGLE_SUBSTEPS)
        if plant.history.constant:
            return integrator
        h, longest = plant.dt / integrator.substeps, max(integrator.lags, default=0.0)
        history = fitted(lambda times: np.array([plant.history(t) for t in times * h]) - plant.set_point, longest)
        return replace(integrator, history=history)

    def with_substeps(self, substeps: int) -> Integrator:
        """The same plant, integrated in this many substeps."""
        lags = tuple(snap(lag * substeps / self.substeps) for lag in self.lags)
        longest, history = max(lags, default=0.0), self.history
        if longest > MOST_SEGMENTS:
            raise ValueError(f"delays must span at most {MOST_SEGMENTS:,} substeps, found {math.ceil(longest):,}")
        if substeps != self.substeps and (len(history) > 1 or history[:, 1:].any()):
            history = resampled(history, substeps / self.substeps, longest)
        waits = [] if self.actuator is None else np.ravel(self.actuator.wait).tolist()
        inside = {round(wait % 1, 12): i for i, wait in enumerate(waits) if not snap(wait * substeps).is_integer()}
        return replace(self, history=history, lags=lags, substeps=substeps, cutting=tuple(inside.values()))

    @property
    def reach(self) -> list[int]:
        """How many substeps back lie the segments that one substep reads, in order."""
        return sorted({locate(lag, stage)[0] for lag in self.lags if lag for stage in (0.0, 1.0)})

    @property
    def ring_shape(self) -> tuple[int, int, int]:
        return 1 << max(self.reach, default=0).bit_length(), 4, len(self.start)

    def at_rest(self) -> Motion:
        ring = jnp.zeros(self.ring_shape)
        controls = self.actuator.blank() if self.actuator else None
        return Motion(jnp.asarray(self.start), jnp.int32(0), ring, jnp.zeros(len(self.start)), controls)

    def restart(self, motion: Motion, shift: Array | np.ndarray) -> Motion:
        return motion._replace(position=jnp.add(self.start, shift), step=jnp.int32(0), shift=jnp.asarray(shift))

    def carried(self, motion: Motion, finer: Integrator) -> Motion:
        """The same motion, for the same plant in a multiple of the substeps."""
        ring, factor = np.zeros(finer.ring_shape), finer.substeps // self.substeps
        end = int(motion.step) * self.substeps
        if kept := min(end, len(motion.segments)):
            cubics = np.asarray(motion.segments)[np.arange(end - kept, end) % len(motion.segments)]
            count = min(kept * factor, len(ring))
            ring[np.arange(end * factor - count, end * factor) % len(ring)] = resampled(cubics, factor, count)
        return motion._replace(segments=jax.device_put(ring))

    def before_start(self, index: Array) -> Array:
        """The history's segment number `index`, which is negative."""
        return read(self.history, jnp.clip(index + len(self.history), 0, len(self.history) - 1))

    def limited(self, motion: Motion, control: Array) -> Array:
        """The nearest control that the bounds and the rate limits allow next."""
        control = jnp.clip(control, *self.control_bounds)
        if self.actuator is None or motion.controls is None:
            return control
        last = self.actuator.given(motion.controls, motion.step - 1)
        return jnp.clip(control, last - self.actuator.move, last + self.actuator.move)

    def step(self, motion: Motion, control: Array) -> tuple[Motion, Array]:
        """One step of dt, and its cost. The control is taken as it is, not `limited`, and is paid for now."""
        return self.advance(motion, control, checked=False)[:2]

    def advance(self, motion: Motion, control: Array, checked: bool) -> tuple[Motion, Array, Array]:
        """The `step`, and if it is `checked`, the largest error of a substep."""
        mask, controls, arriving, moving = len(motion.segments) - 1, motion.controls, control, jnp.zeros(())
        if self.actuator is not None and controls is not None:
            if self.move_cost is not None:
                moving = self.moving(self.actuator.given(controls, motion.step - 1), control)
            controls = self.actuator.record(controls, motion.step, control)
            arriving = self.actuator.arriving(controls, motion.step)

        def substep(number: Array | int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
            position, segments, spent, worst = carry
            # The first may wrap round, as the ring does. The second stops growing once the history is out of reach.
            index, early = (step * self.substeps + number for step in (motion.step, jnp.minimum(motion.step, beyond)))

            def segment(back: int) -> Array:
                given = self.before_start(early - back) + np.eye(4, 1) * motion.shift
                return jnp.where(early < back, given, read(segments, (index - back) & mask))

            owed = None
            if self.compensated and position.dtype == jnp.float32:
                owed = jnp.where(early > 0, rounded_off(read(segments, (index - 1) & mask), position), 0)
            found = self.substep(motion.step, number, position, arriving, segment, checked, owed)
            spent += self.cost(found.stages, found.shares, control)
            return found.position, write(segments, index & mask, found.cubic), spent, jnp.maximum(worst, found.error)

        beyond = len(motion.segments) // self.substeps + 1
        carry = motion.position, motion.segments, moving, jnp.zeros_like(motion.position)
        position, segments, cost, error = (
            substep(0, carry) if self.substeps == 1 else jax.lax.fori_loop(0, self.substeps, substep, carry)
        )
        return Motion(position, motion.step + 1, segments, motion.shift, controls), cost, error

    def substep(
        self,
        step: Array,
        number: Array | int,
        position: Array,
        arriving: Array,
        segment: Callable[[int], Array],
        checked: bool,
        owed: Array | None = None,
    ) -> Substep:
        """`arriving` is the control, or the actuator's two rows, and `segment` gives a cubic by how far back it is."""
        # If the estimate read the ring itself, XLA would copy the ring in order to write it.
        segments = {back: settled(segment(back)) if checked else segment(back) for back in self.reach}
        h = self.dt / self.substeps
        switch = None if self.actuator is None else self.actuator.switch * self.substeps - number

        def piece(begin: Theta, end: Theta, first: Array) -> tuple[Array, ...]:
            """From θ = begin to end: the change, the slopes at both ends times the length, the stages and the error."""
            middle, length, control = (begin + end) / 2, (end - begin) * h, arriving
            if self.actuator is not None and switch is not None:
                control = jnp.where(middle < switch, arriving[0], arriving[1])
                if self.blended:
                    control = arriving[1] + jnp.clip(switch, 0, 1) * (arriving[0] - arriving[1])
                control = self.actuator.gain * control
                control = control if self.actuator.load is None else control + self.actuator.load

            def delayed(lag: float, stage: Theta, here: Array, slope: Array | None) -> Array:
                if lag == 0:
                    return here
                if lag < 1 and not isinstance(stage, float):  # a piece's slope may hold for much less than the lag
                    within = here - (here - position) * lag / jnp.maximum(stage, lag)
                    return jnp.where(stage > lag, within, lagged(segments, lag, stage))
                if lag < 1 and slope is not None:  # inside this very substep, so go back along the slope
                    return here - lag * h * slope
                return lagged(segments, lag, stage)

            def velocity(stage: Theta, here: Array, slope: Array | None) -> Array:
                past = jnp.array([delayed(lag, stage, here, slope) for lag in self.lags], here.dtype)
                past = self.set_point + past.reshape(len(self.lags), len(here))
                field = partial(self.field, x=self.set_point + here, past=past, control=control)
                if self.clock is None:
                    return settled(field(0.0))
                shares = (number + jnp.array([stage, begin, end], here.dtype)) / self.substeps
                return settled(self.clock.tell(field, self.dt, step, shares))

            k1 = velocity(begin, first, None)
            k2 = velocity(middle, second := first + length / 2 * k1, k1)
            k3 = velocity(middle, third := first + length / 2 * k2, k2)
            k4 = velocity(end, fourth := first + length * k3, k3)
            change = length / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            error, ends = jnp.zeros_like(first), (length * k1, length * k4)
            if checked:  # the defect of the cubic, a quarter of the way along
                here, slope = value(hermite(first, change, *ends), 0.25), (18 * change + 3 * ends[0] - 5 * ends[1]) / 16
                error = jnp.abs(length * velocity((begin + middle) / 2, here, k1) - slope)
            return change, *ends, jnp.stack([first, second, third, fourth]), error

        cuts = [] if switch is None or self.blended else [switch.ravel()[i, None] for i in self.cutting]
        if self.clock is not None and self.clock.crowd:
            cuts.append(self.clock.breaks(step) * self.substeps - number)
        shares: Array | np.ndarray
        if cuts:
            change, first, last, stages, error, shares = in_pieces(piece, position, jnp.concatenate(cuts))
        else:
            change, first, last, stages, error = piece(0.0, 1.0, position)
            stages, shares = stages[None], np.ones(1)
        change = change if owed is None else change + owed
        slopes = (first, last) if self.hermite else (change, change)
        return Substep(position + change, hermite(position, change, *slopes), stages, shares, error)

    def moving(self, last: Array, control: Array) -> Array:
        """The cost of one step's move."""
        return jnp.zeros(()) if self.move_cost is None else total(self.move_cost * (control - last) ** 2) / self.dt

    def cost(self, stages: Array, shares: Array | np.ndarray, control: Array) -> Array:
        """Of one substep, integrated by the same rule as the state."""
        state_cost = total(total(quadratic(self.state_cost, stages) * WEIGHTS) * shares) / 6
        return self.dt / self.substeps * (state_cost + quadratic(self.control_cost, control))


def quadratic(matrix: ArrayLike, vector: Array) -> Array:
    """vᵀ M v, along the last axis."""
    return total(vector * total(vector[..., None, :] * matrix))


def _actuator(plant: DelaySystem) -> Actuator:
    wait = np.vectorize(snap)(plant.dead_time / plant.dt)
    return Actuator(plant.rest, wait, np.ones(plant.controls), plant.rate_limits * plant.dt, int(wait.max()))


def alterable(plant: DelaySystem, longest: float) -> Integrator:
    """With an actuator whose gains and waits may be replaced by traced ones, for dead times up to `longest`.

    Dead times that are equal must stay so.
    """
    actuator = replace(_actuator(plant), longest=math.ceil(longest / plant.dt))
    distinct = np.unique(plant.dead_time, return_index=True)[1]
    return replace(plant.integrator, actuator=actuator, cutting=tuple(distinct.tolist()))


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
        if all(snap(delay * substeps / plant.dt).is_integer() for delay in plant.delays):
            return substeps
    return max(least, enough)
