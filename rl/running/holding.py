"""Whether a controller holds its plant."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.part import replace
from rl.heads.closed_loop import played
from rl.running.anatomy import Anatomy, final_policy
from systems.delay.plant import Aids, Plant
from systems.delay.scenario import FENCE
from systems.environment import Environment, Episode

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

    def fault(self, cost: float, free: "Trial", lasting: bool) -> str | None:
        """Why it does not hold the plant, given its mean `cost`, the trial without control, and if it is to last."""
        if not self.bounded or not np.isfinite(cost) or (lasting and self.grows):
            return "the state runs away"
        return "it costs more than no control" if free.bounded and cost > 1.01 * free.cost else None


def followed(learner: Diagram, trained: Snapshot, agent: Diagram, plant: Plant, steps: int, noise: Any) -> Any:
    """The positions, controls and costs of the final policy on a plant that has no time limit."""
    loop = resolve(final_policy(learner, trained) >> Environment(plant)(agent))

    def pick(before: Episode, action: Array, after: Episode) -> tuple[Array, Array, Array]:
        return after.state.motion.position, plant.integrator.limited(before.state.motion, action), -after.reward

    def stretch(snapshot: Snapshot, _: None) -> tuple[Snapshot, Any]:
        return played(loop, snapshot, min(steps, 256), pick)

    found = jax.lax.scan(stretch, init(loop, noise), length=-(-steps // 256))[1]
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:steps], found)


def _followed(parts: Any, trained: Snapshot, bounds: Array, spread: Array, steps: int) -> Any:
    learner, (agent, plant) = parts
    integrator, sensor = replace(plant.integrator, control_bounds=bounds), replace(plant.sensor, deviation=None)
    plant = replace(plant, integrator=integrator, sensor=sensor, aids=Aids(spread), time_limit=None)
    return followed(learner, trained, agent, plant, steps, 0)


class Judgement(NamedTuple):
    """Why a policy does not hold its plant, if it does not; and what to know of one that does."""

    fault: str | None
    remark: str = ""


def running_on(own: Trial, free: Trial, steps: int) -> str:
    """Words for a controller that costs more than no control over the first `steps`, and less in the long run."""
    if not own.costs[:steps].sum() > 1.01 * free.costs[:steps].sum() or len(own.costs) == steps:
        return ""
    unchecked = f"costs {free.cost:.4g}" if free.bounded else "runs away"
    compared = f"over {HORIZONS} horizons it costs {own.cost:.4g}, and no control {unchecked}"
    return f"the controller is for running on: {compared}"


def judged(anatomy: Anatomy, trained: Snapshot) -> Judgement:
    """A seed's final policy, on the plant that it was trained for.

    It is tried without measurement noise, from the plant's own start or, if that is at rest, from a training start.
    """
    plant: Any = anatomy.simulator
    lasting, bounds = not any(anatomy.offers("valid_steps")), plant.integrator.control_bounds
    compiled, steps = anatomy.with_policy((anatomy.agent, plant)), plant.time_limit * (HORIZONS if lasting else 1)
    actuator, fence = plant.integrator.actuator, plant.aids.fence
    unit = np.where(np.isfinite(fence), fence / 6, np.abs(plant.integrator.start).max() or 1.0)
    rest = np.clip(0.0, *bounds) if actuator is None else actuator.rest

    def trial(bounds: np.ndarray, spread: np.ndarray) -> Trial:
        positions, actions, costs = jax.device_get(compiled.call(_followed, trained, bounds, spread, steps=steps))
        # In single precision, a loop at rest goes on moving by rounding.
        return Trial(np.round(positions.astype(float) / unit, 4), actions, costs.astype(float))

    with np.errstate(all="ignore"):
        for spread in 0 * unit, 0.1 * unit:
            if not np.abs((free := trial(np.stack([rest, rest]), spread)).positions).max() < 1e-3:
                break
        own = trial(bounds, spread)
        return Judgement(own.fault(own.cost, free, lasting), running_on(own, free, plant.time_limit))
