"""Policy search by differentiating through the closed loop."""

import math

import numpy as np

from optics import Diagram, LinearSchedule
from optics.counts import whole
from optics.numbers import non_negative, positive
from optics.part import replace
from rl.agents import Agent
from rl.features.history import History
from rl.features.lenses import RawWindow, Slopes
from rl.heads.closed_loop import Allowance, Pathwise, Starts, TotalCost
from rl.heads.networks import Perceptron
from rl.heads.polynomial import MLP, Cosines, EachControl, Linear
from rl.policies.feedback import ControlLaw, Limiter
from rl.updates.levenberg_marquardt import LogSumOfSquares
from rl.updates.newton import Newton
from systems.adapters.host import hosted
from systems.delay.linearity import at_equilibrium, is_linear, responds_at_rest
from systems.delay.scales import scales
from systems.delay.scenario import Scenario
from systems.delay.system import DelaySystem
from systems.environment import System, advice, environment
from systems.spaces import Continuous

ROUNDS = 40

WEIGHTS = 130
"""About how many the hidden units have in all. A round takes time in proportion."""


def policy_search(
    system: System,
    starts: int | None = None,
    spread: float = 0.06,
    window: float | None = None,
    width: int | None = None,
    foresight: float = 1.0,
    noise: float = 1.0,
    cost: float = 0.0,
) -> Diagram:
    """Fits a policy to the cost of whole episodes, by its derivative through the system.

    On a delay system, the policy is a small network on a window of what was seen and done, and each round is one
    Levenberg–Marquardt step. On any other system whose step JAX can differentiate, it is a `Perceptron` under Adam.

    >>> import systems
    >>> policy_search(systems.make("hutchinson"))
    update >> model(environment(history(agent >> limiter)))

    Args:
        starts: in each round. By default 5 for a delay system, and otherwise 16.
        spread: of the starts around a plant's own, in natural units.
        window: its length in time. By default it covers the delays and the dead time, and if part of the state is
            hidden or noisy, half of the settling time.
        width: the hidden units for each control. By default none, if a linear plant is fully seen and unlimited.
        foresight: a factor on the length of an episode, which by default lets a plant settle.
        noise: a factor on a plant's measurement noise while training.
        cost: what an episode on a plant is known to cost at least, which spares the search from finding that out.
    """
    if not isinstance(system, DelaySystem):
        return _on_any_system(system, whole(starts or 16, "starts"), width or 32, positive("foresight")(foresight))
    default = LoopDefaults(system, 5 if starts is None else starts, spread, window, width, foresight, noise, cost)
    return Newton() >> default.model()(default.interaction())


class LoopDefaults:
    """The parts of `policy_search` on a plant, sized from its natural units. It takes the same settings.

    >>> import systems
    >>> LoopDefaults(systems.make("hutchinson")).interaction()
    environment(history(agent >> limiter))
    """

    def __init__(
        self,
        plant: DelaySystem,
        starts: int = 5,
        spread: float = 0.06,
        window: float | None = None,
        width: int | None = None,
        foresight: float = 1.0,
        noise: float = 1.0,
        cost: float = 0.0,
    ) -> None:
        self.plant, natural = plant, scales(plant)
        self.clock = Cosines.of(plant)
        self.history, length = _history(plant, window), positive("foresight")(foresight) * _length(plant)
        self.width = self._width() if width is None else whole(width, "width", least=0)
        self.steps = plant.steps if self.clock else math.ceil(length / plant.dt - 1e-6)
        self.scenario = replace(Scenario.of(plant, self.steps), loudness=non_negative("noise")(noise))
        deviation, error = non_negative("spread")(spread) * natural.state, plant.start - plant.set_point
        self.starts = Starts.of(whole(starts, "starts"), deviation, error, self.scenario.shift)
        least = max(2.0, 1.6 * non_negative("cost")(cost) / natural.value)
        self.allowance = Allowance(natural.value, natural.rate * plant.dt, least)

    def _width(self) -> int:
        plant, history = self.plant, self.history
        limited = np.isfinite([*plant.control_bounds, plant.rate_limits]).any()
        if plant.sensor.observe is None and not limited and is_linear(plant):
            return 0
        timed = self.clock.count * (1 + len(history.unit)) if self.clock else 0
        inputs = len(history.features.degrees(history.shape)) + timed
        return int(np.clip(WEIGHTS // (inputs * plant.controls), 2, 8))

    def model(self) -> Pathwise:
        """A start near rest counts by its relative cost, unless that would be mostly the measurements' noise."""
        actor = MLP(self.width, clock=self.clock) if self.width else Linear(clock=self.clock)
        loss = LogSumOfSquares(1e-8 if self.plant.sensor.deviation is None else 0.1)
        parts = EachControl(actor.named("actor")), _law(self.plant), loss, self.starts
        return Pathwise(*parts, self.steps, ROUNDS * self.steps, self.allowance, self.steps if self.clock else None)

    def interaction(self) -> Diagram:
        """The plant, around a history window, around an agent that keeps to the limits."""
        return self.scenario.environment()(self.history(Agent() >> _limiter(self.plant)))


def _on_any_system(system: System, starts: int, width: int, foresight: float) -> Diagram:
    from rl.updates.optimiser import Optimiser  # Optax is slow to import, and a plant needs none of it.

    world = environment(system)
    actions, limit = world.simulator.spaces.action, world.simulator.time_limit
    if not isinstance(actions, Continuous) or hosted(world):
        raise TypeError(f"policy_search needs real actions and a step that is written in JAX; {advice(system)}")
    if limit is None:
        raise ValueError("policy_search follows whole episodes, so the system needs a time_limit")
    bounds, steps = np.array(actions.bounds), math.ceil(limit * min(foresight, 1))
    low, high = np.where(np.isfinite(bounds).all(0), bounds, np.clip(0, *bounds) + [[-1], [1]])
    law, actor = ControlLaw((low + high) / 2, (high - low) / 2), Perceptron(width, gain=0.1).named("actor")
    model = Pathwise(actor, law, TotalCost(), Starts.of(starts), steps, 1000 * steps)
    limiter = Limiter(bounds, np.full(actions.size, np.inf), law.origin)
    return Optimiser("adam", LinearSchedule(1e-2, 1e-4, 1000 * steps), 1.0) >> model(world(Agent() >> limiter))


def _unit(plant: DelaySystem) -> tuple[np.ndarray, np.ndarray]:
    """The size of each control under good control without limits, and as far as its bounds allow that."""
    unit = np.maximum(scales(plant).control, scales(plant).noise)
    return unit, np.minimum(unit, np.abs(plant.control_bounds - plant.rest).max(0))


def _length(plant: DelaySystem) -> float:
    """Long enough that the policy cannot let go at the end, and the whole horizon unless that is far longer."""
    time, (unit, allowed) = scales(plant).time, _unit(plant)
    slowed = time * (unit / allowed).max() + (allowed / plant.rate_limits).max()
    settled = 12 * slowed + 3 * (plant.delays.max(initial=0) + plant.dead_time.max())
    return max(8 * time, min(plant.horizon, max(settled, 320 * plant.dt)))


def _history(plant: DelaySystem, window: float | None) -> History:
    sensor, delay, dead_time = plant.sensor, plant.delays.max(initial=0), plant.dead_time.max()
    if window is None:
        window = max(delay, dead_time) if sensor.perfect else max(delay, scales(plant).time / 2) + dead_time
    remembers = not sensor.perfect or dead_time > 0 or np.isfinite(plant.rate_limits).any() or plant.move_cost.any()
    hidden, channels = sensor.observe is not None, sensor.size + remembers * plant.controls
    segments = int(np.clip(30 // channels, 2, 7 if hidden else 5))
    features = Slopes() if hidden else RawWindow(1)
    history = History.of(
        plant, sensor.exact, features, non_negative("window")(window), scales(plant).observation, segments
    )
    history = history.including(*history.delays, int(hidden and sensor.deviation is None))
    return history.with_controls(plant.rest, _unit(plant)[1]) if remembers else history


def _law(plant: DelaySystem) -> ControlLaw:
    """Dynamics that are not affine may have no slope at rest, so there the search begins with a little control."""
    (unit, allowed), noise, chord = _unit(plant), scales(plant).noise, plant.field.chord
    unit = np.minimum(unit, 3 * allowed)  # A policy that is always at a bound has no derivative.
    if at_equilibrium(plant) and (chord is None or responds_at_rest(plant)):
        return ControlLaw(plant.rest, unit, anchored=True)
    origin = plant.rest if chord is None else np.clip(chord.mean(0), plant.rest - noise, plant.rest + noise)
    return ControlLaw(np.clip(origin, *plant.control_bounds + [[1e-3], [-1e-3]] * allowed), unit)


def _limiter(plant: DelaySystem) -> Limiter:
    """It stays inside a bound by more than rounding, and further where the dynamics may have an infinite slope."""
    bounds = plant.control_bounds
    hair = 2e-7 * np.abs(np.where(np.isfinite(bounds), bounds, 0))
    hair += 0 if plant.field.chord is None else 1e-6 * _unit(plant)[1]
    return Limiter(bounds + hair * [[1], [-1]], plant.rate_limits * plant.dt, plant.rest)
