"""Whether a controller holds its plant."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram, Snapshot
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.part import replace
from optics.wires import PyTree
from rl.heads.closed_loop import played
from rl.running.budget import Seed
from rl.running.setup import Setup, final_policy
from systems.delay.actuator import Actuator
from systems.delay.plant import Aids, Plant
from systems.delay.scenario import FENCE
from systems.environment import Environment, Episode

HORIZONS = 20
"""The length of a trial, unless the plant depends on time."""

STILL = 1e-9
"""In natural units, a movement that is taken for rounding."""

STRETCH = 256
"""The steps whose noise is drawn at once."""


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

    @property
    def undefined(self) -> bool:
        """Whether the dynamics gave NaN before the state had gone far, as the root of a level below zero does."""
        return not self.bounded and not (np.abs(self.positions) >= FENCE).any()


class Trials:
    """Runs of a learner's final policy on a plant, each as long as so many `horizons` of its time limit.

    Attributes:
        unit: the natural unit of each state.
    """

    def __init__(self, setup: Setup, plant: Plant, unit: np.ndarray, horizons: int, double: bool = False) -> None:
        assert plant.time_limit is not None
        self.plant, self.unit, self.horizons, self._steps = plant, unit, horizons, horizons * plant.time_limit
        self._precision = jax.enable_x64 if double else nullcontext
        with self._precision():
            self._compiled = setup.with_policy((setup.agent, replace(plant, aids=Aids(), time_limit=None)))

    def prepare(self, trained: Snapshot, **changes: PyTree) -> None:
        """Compile `follow` on another core."""
        given = trained, np.uint32(0), self.plant.integrator.control_bounds, None, changes
        with self._precision():
            self._compiled.prepare(_follow, *given, steps=self._steps)

    def follow(
        self,
        trained: Snapshot,
        noise: int = 0,
        held: np.ndarray | None = None,
        actuator: Actuator | None = None,
        **changes: PyTree,
    ) -> Trial:
        """One run, perhaps with another actuator, and with `changes` to the plant's fields.

        Args:
            noise: the seed of the measurement noise, or 0 for none.
            held: a control that acts throughout, in place of the policy's.
        """
        bounds = self.plant.integrator.control_bounds if held is None else np.stack([held, held])
        with self._precision():
            found = self._compiled.call(
                _follow, trained, np.uint32(noise), bounds, actuator, changes, steps=self._steps
            )
        positions, actions, costs = (np.asarray(x, float) for x in found)
        with np.errstate(over="ignore"):
            return Trial(positions / self.unit, actions, costs)

    def fault(self, trial: Trial, cost: float, free: Trial) -> str | None:
        """Why a trial does not hold the plant, given its mean `cost` and the trial without control."""
        if trial.undefined:
            return "the dynamics give NaN"
        if not trial.bounded or not np.isfinite(cost) or (self.horizons > 1 and trial.grows):
            return "the state runs away"
        if free.bounded and cost > 1.01 * free.cost:
            return "it costs more than no control"
        costly = np.diag(self.plant.integrator.state_cost) > 0
        nearest = np.abs(np.array_split(trial.positions, 4)[-1][:, costly]).max(1, initial=0).min(initial=np.inf)
        if self.horizons > 1 and nearest > 1.5 and self._balanced(free.actions[0]):
            return "the state falls away from its set point, and stays away"
        return None

    def _balanced(self, control: np.ndarray) -> bool:
        """Whether the plant would stay at its set point under this control, so that no offset can be optimal."""
        integrator = self.plant.integrator
        with jax.enable_x64():
            x = jnp.asarray(integrator.set_point)
            velocity = integrator.field(0.0, x, jnp.tile(x, (len(integrator.lags), 1)), jnp.asarray(control))
        return bool((np.abs(velocity) * integrator.dt * self._steps < 0.1 * self.unit).all())


def _follow(
    parts: tuple[Diagram, tuple[Diagram, Plant]],
    trained: Snapshot,
    noise: Array,
    bounds: Array,
    actuator: Actuator | None,
    changes: dict[str, PyTree],
    steps: int,
) -> list[Array]:
    """The positions, controls and costs."""
    learner, (agent, plant) = parts
    integrator = replace(plant.integrator, control_bounds=bounds, actuator=actuator or plant.integrator.actuator)
    sensor = plant.sensor
    sensor = sensor if sensor.deviation is None else replace(sensor, deviation=(noise > 0) * sensor.deviation)
    world = Environment(replace(plant, integrator=integrator, sensor=sensor, **changes))
    loop = resolve(final_policy(learner, trained) >> world(agent))

    def pick(before: Episode, action: Array, after: Episode) -> tuple[Array, Array, Array]:
        return after.state.motion.position, integrator.limited(before.state.motion, action), -after.reward

    def stretch(snapshot: Snapshot, _: None) -> tuple[Snapshot, tuple[Array, Array, Array]]:
        return played(loop, snapshot, min(steps, STRETCH), pick)

    found = jax.lax.scan(stretch, init(loop, noise), length=-(-steps // STRETCH))[1]
    return [x.reshape(-1, *x.shape[2:])[:steps] for x in found]


class Judgement(NamedTuple):
    """Why a policy does not hold its plant, if it does not; and what to know of one that does."""

    fault: str | None
    remark: str = ""


def running_on(own: Trial, free: Trial, steps: int) -> str:
    """Words for a controller that costs more than no control over the first `steps`, and less in the long run."""
    if not own.costs[:steps].sum() > 1.01 * free.costs[:steps].sum() or len(own.costs) == steps:
        return ""
    unchecked = f"costs {free.cost:.4g}" if free.bounded else "gives NaN" if free.undefined else "runs away"
    compared = f"over {HORIZONS} horizons it costs {own.cost:.4g}, and no control {unchecked}"
    return f"the controller is for running on: {compared}"


def _trials(setup: Setup) -> Trials:
    plant = setup.simulator
    assert isinstance(plant, Plant)
    fence = np.asarray(plant.aids.fence)
    unit = np.where(np.isfinite(fence), fence / 6, np.abs(plant.integrator.start).max() or 1.0)
    return Trials(setup, plant, unit, 1 if any(setup.offers("valid_steps")) else HORIZONS)


def prepare_judgement(setup: Setup) -> None:
    """Compile what `judged` runs, on another core."""
    trials = _trials(setup)
    trials.prepare(setup.program.shapes, aids=Aids(0 * trials.unit))


def judged(setup: Setup, seeds: Sequence[Seed]) -> list[Judgement]:
    """Each seed's final policy, on the plant that it was trained for.

    It is tried without measurement noise, from the plant's own start or, if that is at rest, from a training start.
    """
    trials, sound = _trials(setup), min(seeds, key=lambda seed: seed.failed_at is not None)
    integrator = trials.plant.integrator
    rest = np.clip(0.0, *integrator.control_bounds) if integrator.actuator is None else integrator.actuator.rest

    def follow(seed: Seed, spread: float, held: np.ndarray | None = None) -> Trial:
        trial = trials.follow(seed.snapshot, held=held, aids=Aids(spread * trials.unit))
        # In single precision, a loop at rest goes on moving by rounding.
        return trial._replace(positions=trial.positions.round(4))

    def judgement(seed: Seed) -> Judgement:
        own = follow(seed, spread)
        return Judgement(trials.fault(own, own.cost, free), running_on(own, free, len(own.costs) // trials.horizons))

    with np.errstate(all="ignore"):
        for spread in 0.0, 0.1:
            if not np.abs((free := follow(sound, spread, rest)).positions).max() < 1e-3:
                break
        return [judgement(seed) if seed.failed_at is None else Judgement("it is not finite") for seed in seeds]
