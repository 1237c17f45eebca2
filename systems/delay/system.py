"""Controlled delay differential equations, as a user describes them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from optics.counts import whole
from optics.part import replace
from optics.wording import counted
from systems.arguments import cost_matrix, duration, reals, vector
from systems.delay.clock import Clock
from systems.delay.duty import Duty, Uncertainty
from systems.delay.field import Bound, Field, Function, Linearisation, Numbers, traced
from systems.delay.integrator import MOST_SEGMENTS, Integrator
from systems.delay.plant import Aids, Plant, Sensor
from systems.delay.refinement import resolved
from systems.environment import Environment

MOST_STEPS = 10**8
"""The longest horizon, in steps of dt."""


Earlier = ArrayLike | Callable[[float], ArrayLike]
"""A constant, or a function of t ≤ 0."""

Bounds = Sequence[ArrayLike | None]


class DelaySystem:
    """The plant ẋ = drift(t, x, past) + input_gain · u(t − dead_time), where past[i] is x(t − delays[i]).

    The cost is the integral over the horizon of (x − x*)ᵀ Q (x − x*) + uᵀ R u + move_cost |du/dt|², and each
    control is held for one step of dt.

    >>> DelaySystem(drift=lambda t, x, past: -past[0], input_gain=[[1.0]], delays=[1.0],
    ...             history=[1.0], dt=0.1, horizon=3.0)
    DelaySystem(1 state, 1 control, delays [1], 30 steps of 0.1)

    Args:
        drift: a function written with `jax.numpy`, which returns n numbers.
        input_gain: an (n, m) matrix, or a function of (t, x, past) that returns one.
        dynamics, controls: in place of those two, ẋ as any function of (t, x, past, u); and m, 1 by default.
        delays: any number of them. They may be zero, and need not be multiples of dt.
        dead_time: how late each control acts, as a number or m numbers. It need not be a multiple of dt.
            With `input_gain`, it may be an (n, m) matrix of how late each control reaches each state.
        initial_control: the control before t = 0. By default 0, or the nearest value within the bounds.
        history: x(t) for t ≤ 0, as n numbers or as any Python function of t. It may jump at 0.
        initial_state: x(0), where that differs from the history.
        state_cost, control_cost: Q and R, each a number, a diagonal or a matrix. By default 1, or 0 for a plant
            with `outputs` or an `output_set_point`.
        set_point: x*, the origin by default.
        outputs, output_set_point: which measurements to hold, all by default, and where. x* is then the steady
            state that has them there, and Q gains `output_cost` times their squared errors, to first order in x.
        move_cost: a number or m numbers. With outputs and no R, there is a default that suits the plant.
        load: the size of the unmeasured steps to expect on each control. `simulate` applies none.
        parameters: numbers by name, each passed as a keyword to those of the plant's functions that take it.
        uncertainty: the share by which the controls' gains and dead times may be off; or a share for each of
            "gain", "dead_time" and the parameters, by name.
        control_bounds: (low, high), each a number, m numbers or None. The plant clips to them.
        rate_limits: the most |du/dt|, as a number or m numbers. The plant clips each change to that times dt.
        observe: what a controller sees: the indices of some states, a matrix, or a function of x.
        measurement_noise: the standard deviation of the noise on each observed channel.
        interpolation: of the past between steps, "hermite" (cubic) or "linear".
        substeps: integration steps for each dt. By default, as many as an estimate of the error calls for.
    """

    def __init__(
        self,
        *,
        drift: Function | None = None,
        input_gain: Function | Numbers | None = None,
        dynamics: Function | None = None,
        controls: int | None = None,
        delays: ArrayLike = (),
        dead_time: ArrayLike = 0.0,
        history: Earlier,
        dt: float,
        horizon: float,
        state_cost: ArrayLike | None = None,
        control_cost: ArrayLike | None = None,
        initial_state: ArrayLike | None = None,
        set_point: ArrayLike = 0.0,
        control_bounds: Bounds = (-math.inf, math.inf),
        rate_limits: ArrayLike = math.inf,
        observe: Function | ArrayLike | None = None,
        measurement_noise: ArrayLike = 0.0,
        interpolation: str = "hermite",
        substeps: int | None = None,
        initial_control: ArrayLike | None = None,
        outputs: ArrayLike | None = None,
        output_set_point: ArrayLike | None = None,
        output_cost: ArrayLike = 1.0,
        move_cost: ArrayLike | None = None,
        load: ArrayLike | None = None,
        parameters: Mapping[str, ArrayLike] | None = None,
        uncertainty: Uncertainty = None,
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self.made_by: tuple[Callable[..., DelaySystem], dict[str, Any]] = DelaySystem, self._arguments
        self.dt, self.horizon = duration(dt, "dt"), duration(horizon, "horizon")
        self.steps = round(self.horizon / self.dt)
        if abs(self.steps * self.dt - self.horizon) > 1e-6 * self.dt * max(1, self.steps / 1e6) or not self.steps:
            raise ValueError(f"horizon must be a whole number of steps of dt = {dt}, found {horizon}")
        if self.steps > MOST_STEPS:
            raise ValueError(f"horizon / dt must be at most {MOST_STEPS:,} steps, found {self.steps:,}")
        self.delays = _sizes(delays, "delays")
        if interpolation not in ("hermite", "linear"):
            raise ValueError(f"interpolation must be 'hermite' or 'linear', found {interpolation!r}")
        self.interpolation, self.substeps = interpolation, None if substeps is None else whole(substeps, "substeps")

        self.history = Past(history)
        self.states = n = self.history.size
        self.start = self.history(0.0) if initial_state is None else vector(initial_state, "initial_state", n)
        self.set_point = vector(set_point, "set_point", n)
        if (dynamics is None) == (drift is None and input_gain is None) or (drift is None) != (input_gain is None):
            raise TypeError("a DelaySystem takes either drift and input_gain, or dynamics")
        self.parameters = {
            name: reals(x, name, "a number or an array", 0, 1, 2) for name, x in (parameters or {}).items()
        }
        drift, dynamics = (Bound.of(x, self.parameters) if callable(x) else x for x in (drift, dynamics))
        input_gain = Bound.of(input_gain, self.parameters) if callable(input_gain) else input_gain
        taken = (x.values for x in (drift, input_gain, dynamics) if isinstance(x, Bound))
        if unused := set(self.parameters).difference(*taken):
            raise ValueError(f"parameters has {unused.pop()!r}, which none of the plant's functions takes")
        self.controls = m = 1 if controls is None else whole(controls, "controls")
        if drift is not None and input_gain is not None:
            self.field = Field.affine(drift, input_gain, n, len(self.delays))
            self.controls = m = self.field.controls
            if controls not in (None, m):
                raise ValueError(f"controls must be {m}, as input_gain says, found {controls}")
        on_outputs = outputs is not None or output_set_point is not None
        state_cost, control_cost = (float(not on_outputs) if x is None else x for x in (state_cost, control_cost))
        self.state_cost = cost_matrix(state_cost, "state_cost", n, definite=False)
        self.move_cost = _sizes(0.0 if move_cost is None else move_cost, "move_cost", m)
        self.control_cost = cost_matrix(control_cost, "control_cost", m, not (on_outputs or self.move_cost.all()))
        self.control_bounds = _bounds(control_bounds, m)
        self.rest = np.clip(
            0 if initial_control is None else vector(initial_control, "initial_control", m), *self.control_bounds
        )
        if dynamics is not None:
            self.field = Field.general(dynamics, np.stack([self.rest, self.rest + 1]), n, len(self.delays))
        self.dead_time = reals(dead_time, "dead_time", f"a number or a list of {m}", 0, 1, 2)
        if self.dead_time.shape != (n, m) or dynamics is not None:
            self.dead_time = vector(dead_time, "dead_time", m)
        if not ((self.dead_time >= 0) & (self.dead_time <= MOST_SEGMENTS * self.dt)).all():
            raise ValueError(f"dead_time must be from 0 to {MOST_SEGMENTS:,} steps of dt, found {dead_time!r}")
        self.rate_limits = vector(rate_limits, "rate_limits", m, inf=True)
        if (self.rate_limits <= 0).any():
            raise ValueError(f"rate_limits must be positive, found {rate_limits!r}")
        self.sensor = _sensor(observe, measurement_noise, n)

        self.duty, self.effort = None, self.control_cost
        """`effort` is a positive definite cost on the control that stands for R and the move cost together."""
        if on_outputs or load is not None or uncertainty:
            self.duty = Duty.of(self, outputs, output_set_point, load, uncertainty)
            if on_outputs:
                self._hold(self.duty, output_cost, move_cost is None and not self.control_cost.any())
        self.effort = self.effort + np.diag(self.move_cost * (20 / self.horizon) ** 2)
        if dynamics is not None:
            low, high = self.strong_controls
            chord = np.stack([self.rest, np.where(high - self.rest >= self.rest - low, high, low)])
            self.field = replace(self.field, chord=chord)

    def _hold(self, duty: Duty, output_cost: ArrayLike, free: bool) -> None:
        """Put the cost on the outputs, and on the moves too if the control is otherwise `free`."""
        weights, held = _sizes(output_cost, "output_cost", len(duty.outputs)), list(duty.outputs)
        self.set_point, worth = duty.state, weights @ duty.response[held] ** 2
        self.state_cost = self.state_cost + duty.sensing[held].T * weights @ duty.sensing[held]
        self.effort = self.control_cost + np.diag(worth + 1e-9 * worth.max()) / 10
        if free:
            late = np.atleast_2d(self.dead_time).min(0) + self.delays.max(initial=0)
            self.move_cost = worth * (np.maximum(late, 2 * self.dt) / 4) ** 2

    @property
    def strong_controls(self) -> np.ndarray:
        """Below and above the control at rest, the ones that cost as much as the start does, within the bounds."""
        error = self.start - self.set_point
        size = np.sqrt((error @ self.state_cost @ error or 1.0) / np.diag(self.effort))
        return np.clip(self.rest + np.outer([-1, 1], size), *self.control_bounds)

    def replace(self, **changes: Any) -> DelaySystem:
        """The same plant with some arguments changed: those of the function that it was `made_by`, or its own."""
        make, arguments = self.made_by
        if make is DelaySystem or changes.keys() <= arguments.keys():
            return make(**arguments | changes)
        own = {name: value for name, value in changes.items() if name in arguments}
        return DelaySystem(**make(**arguments | own)._arguments | {x: changes[x] for x in changes.keys() - own.keys()})

    @cached_property
    def linearisation(self) -> Linearisation:
        """The plant to first order, on the way from its start to its set point."""
        times = np.linspace(0, self.horizon, 1 if self.clock is None else 128)
        return self.field.linearise(self.start, self.set_point, len(self.delays), times)

    @cached_property
    def clock(self) -> Clock | None:
        """Where the plant jumps with t. It is None if t does not matter."""
        if not self.field.reads_time(self.states, len(self.delays)):
            return None
        # Beside the start and the set point, a state at which no term is likely to vanish.
        odd = self.start + (np.abs(self.start) + 1) * np.random.default_rng(0).uniform(0.1, 0.5, self.states)
        samples = np.repeat(np.stack([self.start, self.set_point, odd])[:, None], 1 + len(self.delays), 1)
        return Clock.of(
            self.field, samples, np.vstack([self.strong_controls, self.strong_controls[1]]), self.dt, self.steps
        )

    @cached_property
    def first_integrator(self) -> Integrator:
        """With the substeps that are tried first."""
        return Integrator.of(self)

    @cached_property
    def integrator(self) -> Integrator:
        """With substeps for any ordinary path, as training needs them."""
        return resolved(self)

    def environment(self, aids: Aids | None = None) -> Environment:
        """The plant as a context, whose reward is minus the cost of each step."""
        return Environment(Plant(self.integrator, self.sensor, aids or Aids(), self.steps))

    def __repr__(self) -> str:
        states, controls = counted(self.states, "state"), counted(self.controls, "control")
        delays, waits = (
            ", ".join(f"{time:g}" for time in times) for times in (self.delays, np.atleast_2d(self.dead_time).max(0))
        )
        late = f"delays [{delays}]" + f", dead time [{waits}]" * bool(self.dead_time.any())
        return f"DelaySystem({states}, {controls}, {late}, {self.steps:,} steps of {self.dt:g})"


class Past:
    """A history, given as a constant or a function of t ≤ 0, as a checked function into NumPy."""

    def __init__(self, given: Earlier, size: int | None = None) -> None:
        self._given, self.constant, self._size = given, not callable(given), size
        self.size = self._size = len(self(0.0))
        if not self.size:
            raise ValueError("history must give at least one number, found none")

    def __call__(self, time: float) -> np.ndarray:
        with jax.enable_x64():
            value = self._given(time) if callable(self._given) else self._given
            return vector(value, "history" if self.constant else f"history({time:g})", self._size)


def _sizes(given: ArrayLike, argument: str, size: int | None = None) -> np.ndarray:
    if ((sizes := vector(given, argument, size)) < 0).any():
        raise ValueError(f"{argument} must not be negative, found {given!r}")
    return sizes


def _bounds(bounds: Bounds, size: int) -> np.ndarray:
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"control_bounds must be the pair (low, high), found {bounds!r}")
    sides = (limit if side is None else side for side, limit in zip(bounds, (-np.inf, np.inf), strict=True))
    low, high = (vector(side, "control_bounds", size, inf=True) for side in sides)
    if (low >= high).any():
        raise ValueError(f"control_bounds must have low below high, found low {low} and high {high}")
    return np.stack([low, high])


def _sensor(observe: Function | ArrayLike | None, noise: ArrayLike, states: int) -> Sensor:
    sense: Function | np.ndarray | None
    if callable(observe):
        sense, size = observe, jax.eval_shape(lambda x: jnp.asarray(observe(x)), np.zeros(states)).size
    else:
        given = np.atleast_1d(range(states) if observe is None else observe)
        if given.ndim == 1 and given.dtype.kind in "iu" and ((given >= 0) & (given < states)).all():
            given = np.eye(states)[given]
        if given.ndim != 2 or given.shape[1] != states or not given.size:
            raise ValueError(
                f"observe must be indices from 0 to {states - 1}, a matrix with {states} columns "
                f"or a function of x, found {observe!r}"
            )
        sense, size = (None if np.array_equal(given, np.eye(states)) else given.astype(float)), len(given)
    deviation = _sizes(noise, "measurement_noise", size)
    return Sensor(sense, deviation if deviation.any() else None, size, traced(sense, np.zeros(states)))
