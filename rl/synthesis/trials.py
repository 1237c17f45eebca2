"""Long runs of a trained controller on its plant, in double precision."""

from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter.program import Compiled
from optics.part import replace
from rl.running.holding import HORIZONS, Trial, followed
from rl.running.run import Run
from systems.delay.plant import Aids
from systems.delay.scales import scales
from systems.delay.scenario import Scenario
from systems.delay.system import DelaySystem


class Trials:
    """The final policy of a run's first seed, on the plant that it was trained for or on one like it."""

    def __init__(self, plant: DelaySystem, run: Run) -> None:
        self.plant, self.horizons = plant, HORIZONS if plant.linearisation.turns is None else 1
        self._run, self._scenario = run, replace(Scenario.of(plant, None), aids=Aids())

    @cached_property
    def _plain(self) -> Compiled:
        return self._run.anatomy.with_policy((self._run.anatomy.agent, self._scenario))

    @cached_property
    def _alterable(self) -> Compiled:
        late = self.plant.dead_time if np.ptp(self.plant.dead_time) else self.plant.dead_time.max()
        integrator = self.plant.integrator.altered(1.0, late, np.max(late) + self.plant.horizon)
        return self._run.anatomy.with_policy((self._run.anatomy.agent, replace(self._scenario, integrator=integrator)))

    def follow(
        self, shift: Any = 0.0, noise: int = 0, controlled: bool = True, altered: tuple[float, float] | None = None
    ) -> Trial:
        """From the plant's start, moved by `shift` natural units.

        Args:
            noise: the seed of the measurement noise, or 0 for none.
            altered: a factor on the controls, and an extra dead time of up to one horizon.
        """
        plant, unit = self.plant, scales(self.plant).state
        bounds = plant.control_bounds if controlled else np.stack([plant.rest] * 2)
        given = self._run.snapshot(None), shift * unit, np.uint32(noise), bounds, altered and np.array(altered, float)
        with jax.enable_x64():
            compiled = self._plain if altered is None else self._alterable
            found = compiled.call(_follow, *given, steps=self.horizons * plant.steps)
        positions, actions, costs = jax.device_get(found)
        with np.errstate(over="ignore"):
            return Trial(positions / unit, actions, costs)


def _follow(
    parts: tuple[Diagram, tuple[Diagram, Scenario]],
    trained: Snapshot,
    shift: Array,
    noise: Array,
    bounds: Array,
    altered: Array | None,
    steps: int,
) -> tuple[Array, Array, Array]:
    learner, (agent, plant) = parts
    integrator, sensor = replace(plant.integrator, control_bounds=bounds), plant.sensor
    if altered is not None:
        actuator, (gain, extra) = integrator.actuator, altered
        actuator = replace(actuator, gain=gain * actuator.gain, wait=actuator.wait + extra / integrator.dt)
        integrator = replace(integrator, actuator=actuator)
    if sensor.deviation is not None:
        sensor = replace(sensor, deviation=sensor.deviation * (noise > 0))
    plant = replace(plant, integrator=integrator, sensor=sensor, shift=shift)
    return followed(learner, trained, agent, plant, steps, noise)
