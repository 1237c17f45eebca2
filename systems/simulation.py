"""Open-loop simulation of a delay system."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from optics.kernel import one_kernel
from optics.program import Compiled
from systems.delay import DelaySystem
from systems.integrator import Integrator, Motion


@dataclass(frozen=True, repr=False)
class Trajectory:
    """`states` is shaped (steps + 1, n), `actions` (steps, m) and `costs` (steps,)."""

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


def simulate(plant: DelaySystem, controls: Any = 0.0) -> Trajectory:
    """Run the plant over its horizon, in double precision.

    >>> plant = DelaySystem(drift=lambda t, x, past: -past[0], input_gain=[[1.0]], delays=[1.0],
    ...                     history=[1.0], dt=0.1, horizon=2.0)
    >>> round(float(simulate(plant).states[-1, 0]), 9)
    -0.5

    Args:
        controls: one control to hold throughout, an array shaped (steps, m), or a function of t.
    """
    if not isinstance(plant, DelaySystem):
        raise TypeError(f"simulate takes a DelaySystem, found {type(plant).__name__}")
    times, shape = np.arange(plant.steps + 1) * plant.dt, (plant.steps, plant.controls)
    given = np.array([controls(t) for t in times[:-1]] if callable(controls) else controls, float)
    if given.shape == (plant.steps,) and plant.controls == 1:
        given = given[:, None]
    if given.shape not in ((), shape[1:], shape) or not np.isfinite(given).all():
        raise ValueError(f"controls must be finite, and shaped {shape} or {shape[1:]}, found the shape {given.shape}")
    actions = np.clip(np.broadcast_to(given, shape), *plant.control_bounds)
    with jax.enable_x64():
        positions, costs = jax.device_get(Compiled(plant.integrator).call(_follow, actions))
    return Trajectory(times, np.vstack([plant.start, plant.set_point + positions]), actions, costs)


def _follow(integrator: Integrator, controls: Array) -> tuple[Array, Array]:
    def step(motion: Motion, control: Array) -> tuple[Motion, tuple[Array, Array]]:
        motion, cost = integrator.step(motion, control)
        return motion, (motion.position, cost)

    return one_kernel(partial(jax.lax.scan, xs=controls), step, integrator.at_rest())[1]
