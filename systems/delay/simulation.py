"""Simulation of a delay system, in an open loop or a closed one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from systems.delay.refinement import Follower
from systems.delay.system import DelaySystem

Plan = ArrayLike | Callable[[float], ArrayLike]
Law = Callable[[np.ndarray], ArrayLike]


@dataclass(frozen=True, repr=False)
class Trajectory:
    """`states` is shaped (steps + 1, n), `actions` (steps, m) and `costs` (steps,).

    The actions are the controls as they were given, within their bounds and rate limits, before any dead time.

    >>> Trajectory(np.arange(3.0), np.array([[1.0], [0.5], [0.0]]), np.zeros((2, 1)), np.array([0.75, 0.25]))
    Trajectory(2 steps, cost 1)
    """

    times: np.ndarray
    states: np.ndarray
    actions: np.ndarray
    costs: np.ndarray

    @property
    def failed_at(self) -> int | None:
        """The first step, counted from 1, after which the state or the cost was not finite."""
        finite = np.isfinite(self.costs) & np.isfinite(self.states[1:]).all(1)
        return None if finite.all() else int(finite.argmin()) + 1

    @property
    def cost(self) -> float:
        """The total, which is infinite if the simulation failed."""
        return np.inf if self.failed_at else float(self.costs.sum())

    def __repr__(self) -> str:
        ending = f"failed at step {self.failed_at:,}" if self.failed_at else f"cost {self.cost:.6g}"
        return f"Trajectory({len(self.costs):,} steps, {ending})"


def simulate(plant: DelaySystem, controls: Plan | None = None, *, feedback: Law | None = None) -> Trajectory:
    """Run the plant over its horizon, in double precision, with as many substeps as its path needs.

    >>> plant = DelaySystem(drift=lambda t, x, past: -past[0], input_gain=[[1.0]], delays=[1.0],
    ...                     history=[1.0], dt=0.1, horizon=2.0)
    >>> round(float(simulate(plant).states[-1, 0]), 9)
    -0.5

    Args:
        controls: one control to hold throughout, an array shaped (steps, m), or a function of t. By default, 0.
        feedback: instead, any function from the observation, without its noise, to the control. It is called
            once for each dt. A `run.controller()` is first told the plant's history, and keeps to its own dt.
    """
    if not isinstance(plant, DelaySystem):
        raise TypeError(f"simulate takes a DelaySystem, found {type(plant).__name__}")
    if hasattr(controls, "attach") or (controls is not None and feedback is not None):
        raise TypeError("controls depend on time alone; pass a controller as feedback=, and no controls")
    times = np.arange(plant.steps + 1) * plant.dt
    if feedback is None:
        positions, actions, costs = _open_loop(plant, times[:-1], 0.0 if controls is None else controls)
    else:
        positions, actions, costs = _closed_loop(plant, feedback)
    return Trajectory(times, np.vstack([plant.start, plant.set_point + positions]), actions, costs)


def _open_loop(plant: DelaySystem, times: np.ndarray, controls: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = plant.steps, plant.controls
    given = np.array([controls(t) for t in times] if callable(controls) else controls, float)
    if given.shape == (plant.steps,) and plant.controls == 1:
        given = given[:, None]
    if given.shape not in ((), shape[1:], shape) or not np.isfinite(given).all():
        raise ValueError(f"controls must be finite, and shaped {shape} or {shape[1:]}, found the shape {given.shape}")
    return Follower(plant, plant.first_integrator).follow(np.full(shape, given), plant.steps)[:3]


def _closed_loop(plant: DelaySystem, feedback: Law) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Once the plant has blown up, the rest is NaN."""
    if not callable(feedback):
        raise TypeError(f"feedback must be a function of the observation, found {feedback!r}")
    hold = feedback.attach(plant) if hasattr(feedback, "attach") else 1
    positions, actions, costs = (
        np.full((plant.steps, *size), np.nan) for size in ([plant.states], [plant.controls], [])
    )
    follower, state = Follower(plant, plant.first_integrator), plant.start.copy()
    for step in range(plant.steps):
        if step % hold == 0:
            control = np.asarray(feedback(plant.sensor.exact(state)), float)
        if control.shape not in ((), (plant.controls,)):
            raise ValueError(f"feedback must give a control shaped ({plant.controls},), found {control.shape}")
        stretch = follower.follow(np.full((1, plant.controls), control), 1)
        (positions[step],), (actions[step],), (costs[step],) = stretch[:3]
        if not stretch.finite:
            break
        state = plant.set_point + positions[step]
    return positions, actions, costs
