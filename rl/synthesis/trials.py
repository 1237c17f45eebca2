"""Long runs of a trained controller on its plant, in double precision."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter.initialisation import init
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import resolve
from optics.part import replace
from rl.heads.closed_loop import played
from rl.running.anatomy import final_policy
from rl.running.run import Run
from systems.delay.plant import Aids
from systems.delay.scales import scales
from systems.delay.scenario import FENCE, Scenario
from systems.delay.system import DelaySystem
from systems.environment import Episode

HORIZONS = 20
"""The length of a trial, unless the plant depends on time."""

STILL = 1e-9
"""In natural units, a movement that is taken for rounding."""


class Trial(NamedTuple):
    """`positions` are from the set point and in natural units. Each array has a row for each step."""

    positions: np.ndarray
    actions: np.ndarray
    costs: np.ndarray

    @property
    def cost(self) -> float:
        return float(np.nan_to_num(self.costs.sum(), nan=np.inf, posinf=np.inf))

    @property
    def bounded(self) -> bool:
        return bool((np.abs(self.positions) < FENCE).all())

    @property
    def grows(self) -> bool:
        """Whether a state or the cost is larger in the last quarter than in the two before it."""
        _, *earlier, last = (
            np.append(np.abs(x).max(0), np.sqrt(np.abs(spent).mean() / (np.abs(self.costs).mean() + 1e-300)))
            for x, spent in zip(np.array_split(self.positions, 4), np.array_split(self.costs, 4), strict=True)
        )
        return bool((last > 1.1 * np.max(earlier, 0) + 1e3 * STILL).any())

    @property
    def settles(self) -> bool:
        """Whether the movement dies away, where in a limit cycle it would go on."""
        if not self.bounded:
            return False
        _, _, before, last = (np.ptp(x, axis=0).max() for x in np.array_split(self.positions, 4))
        return bool(last < 0.9 * before + STILL)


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
    loop = resolve(final_policy(learner, trained) >> plant.environment()(agent))

    def pick(before: Episode, action: Array, after: Episode) -> tuple[Array, Array, Array]:
        return after.state.motion.position, integrator.limited(before.state.motion, action), -after.reward

    def stretch(snapshot: Snapshot, _: None) -> tuple[Snapshot, Any]:
        return played(loop, snapshot, min(steps, 256), pick)

    found = jax.lax.scan(stretch, init(loop, noise), length=-(-steps // 256))[1]
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:steps], found)
