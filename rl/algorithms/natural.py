"""The parts that both signature learners share, sized from the plant's natural units."""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property

import numpy as np

from optics import Comb, Diagram, LinearSchedule, Normal
from optics.numbers import non_negative, positive
from optics.part import replace
from rl.agents import ExploringAgent
from rl.features.history import SEGMENTS, History
from rl.features.lenses import Shape, Signature, word_counts
from rl.features.moments import Moments
from rl.features.privileged import StateHistory, privileged
from rl.heads.polynomial import FEATURE_BUDGET, Cosines
from rl.memory.standardisation import NaturalUnits
from rl.policies.control import Controls, Transit
from rl.targets.bellman import SampledStep
from rl.targets.bounds import Attainable, Horizon, Unexplored
from rl.updates.least_squares import LeastSquares
from systems.delay.linearity import at_equilibrium, is_linear
from systems.delay.plant import Aids
from systems.delay.scales import scales
from systems.delay.system import DelaySystem

BATCH_EPISODES = 4

FINE_SEGMENTS = 128
"""Knots far apart lose sight of what is in transit between them, so then there is one at every step, up to this."""

MOMENTS, FUNCTIONALS = 8, 24
"""How many moments a channel in transit gets, as long as a window has no more than so many functionals in all."""

MOST_BATCH_STEPS = 10**5
"""A batch is kept whole in memory, so one of very long episodes is cut at this many steps."""


def _passing(plant: DelaySystem) -> np.ndarray:
    """The states that only hand a control on to a delay, and settle within two gaps of the usual window."""
    linear = plant.linearisation
    quick = -np.diag(linear.current) * plant.delays.max(initial=0) > SEGMENTS / 2
    idle = (np.count_nonzero(linear.current, 0) == 1) & ~plant.state_cost.any(0)
    return quick & idle & linear.gain.any(1) & linear.delayed.any((0, 1))


class PlantDefaults:
    """The parts that the signature learners share, sized for a plant. It takes the settings of `value_gradient`.

    >>> import systems
    >>> PlantDefaults(systems.make("hutchinson")).interaction()
    units >> environment(history(agent))
    """

    def __init__(
        self,
        plant: DelaySystem,
        depth: int | None = None,
        window: float | None = None,
        foresight: float | None = None,
        exploration: float = 1.0,
        spread: float = 0.12,
    ) -> None:
        if not isinstance(plant, DelaySystem):
            raise TypeError(f"the signature learners need a DelaySystem, found {plant!r}; for an MDP, use q_learning")
        self.depth = depth
        self.signature(plant.states).degrees(Shape(plant.states, 1 + bool(plant.delays.any()), 0))
        self.plant, self.scales = plant, scales(plant)
        self._waits = np.broadcast_to(plant.dead_time, (plant.states, plant.controls))
        self._passing = _passing(plant)
        self._longest = max(plant.delays.max(initial=0), self._waits.max())
        if window is None:
            window = max(self._longest, 0 if plant.sensor.observe is None else self.scales.time / 4)
        self.window = non_negative("window")(window)
        self.foresight = positive("foresight")(2 * plant.horizon if foresight is None else foresight)
        self.noise = positive("exploration")(exploration) * self.scales.noise
        self.spread = non_negative("spread")(spread) * self.scales.state
        self.clock = Cosines.of(plant)

    def signature(self, channels: int, duration: float = 1.0) -> Signature:
        within_budget = bisect_right(word_counts(channels, channels + 1, 4), FEATURE_BUDGET)
        return Signature(max(2, within_budget) if self.depth is None else self.depth, duration=duration)

    def controls(self) -> Controls:
        limit = np.outer([-3, 3], self.scales.control + self.noise)
        return Controls(self.plant.control_bounds, limit, self.noise, self.plant.dt, self.noise, self.scales.value)

    def closing(self, one_sided: float = 0.9) -> LinearSchedule | None:
        """The share of the way to the bounds, from the 100th episode to the 500th.

        The last of the way is left, since starts that nothing can save would then rule the fit. Bounds make the value
        harder to fit, so they close in only where they must be foreseen: if one, `one_sided`, binds even at the
        set point, or if the plant is linear and unstable.
        """
        plant = self.plant
        if (np.abs(plant.control_bounds - plant.rest) < 0.1 * self.scales.noise).any() and at_equilibrium(plant):
            share = one_sided
        elif np.isfinite(plant.control_bounds).any() and self.scales.unstable and is_linear(plant):
            share = 0.9
        else:
            return None
        return LinearSchedule(-share / 4, share, 500 * plant.steps)

    def transit(self) -> Transit | None:
        history, at_once = self.history(), np.clip(1 - self._waits.T / self.plant.dt, 0, 1)
        return Transit(at_once, 1 / (history.gap * self.plant.dt)) if history.controls else None

    def history(self) -> History:
        """The window that the policy sees."""
        return self._seen

    @cached_property
    def _seen(self) -> History:
        sensor = self.plant.sensor
        return self._history(History, sensor.exact, self.scales.observation, self.window, sensor.observe is not None)

    def _history(
        self,
        kind: type[History],
        sense: Callable[[np.ndarray], np.ndarray],
        unit: np.ndarray,
        length: float,
        hidden: bool,
    ) -> History:
        plant, natural, late = self.plant, self.scales, bool(self._waits.any())
        fine = late or self._passing.any()
        # A hidden state has to be inferred from the fine detail of the window.
        signature = self.signature(len(unit) + late * plant.controls, duration=2.0 if hidden else 1.0)
        history = kind.of(plant, sense, signature, length, unit, FINE_SEGMENTS if fine else SEGMENTS)
        if late:
            history = history.with_controls(plant.rest, np.maximum(natural.control, natural.noise))
        if not fine or self.depth is not None or not history.lags[0]:
            return history
        return replace(history, features=self._moments(history, hidden))

    def _moments(self, history: History, hidden: bool) -> Moments:
        """Of each channel whose past still matters."""
        linear, span, count = self.plant.linearisation, history.lags[0] * self.plant.dt, history.controls
        kept: np.ndarray = np.array(linear.delayed.any((0, 1)))
        zoom = self.scales.state / self.scales.window
        pending = np.divide(-1, np.diag(linear.current), out=np.zeros(len(kept)), where=self._passing)
        if hidden:
            zoom = np.ones(len(history.unit) - count)
            kept, pending = zoom > 0, 0 * zoom
        kept, zoom = np.append(kept, self._waits.max(0)[:count] > 0), np.append(zoom, np.ones(count))
        pending = np.append(pending, np.full(count, history.gap * self.plant.dt)) / span
        order = np.clip((FUNCTIONALS - len(kept)) // max(kept.sum(), 1), 2, MOMENTS)
        return Moments.of(np.array(history.lags) / history.lags[0], kept * order, pending, zoom)

    def bellman(self) -> Diagram:
        """The sampled step with the discount exp(−dt / τ), kept within bounds and corrected for exploring.

        The horizon of a plant that does not depend on time is only where an episode is truncated,
        so that its controller can run for ever.
        """
        step = SampledStep(math.exp(-self.plant.dt / self.foresight))
        bound = Attainable(3 * min(self.foresight, self.plant.horizon) / self.scales.time)
        optic = bound >> Unexplored() >> step >> bound
        return (optic if self.clock is None else optic >> Horizon(self.clock.steps)).named("bellman")

    def interaction(self, reveal: bool = False) -> Diagram:
        """The plant, around a history window, around an exploring agent. `reveal` adds the critic's own window."""
        plant, natural = self.plant, self.scales
        history = self.history()
        window: Comb = history
        if reveal:
            insight = self._history(StateHistory, np.asarray, natural.state, self._longest, hidden=False)
            insight = replace(insight, features=insight.features.named("critic-features"))
            window = privileged(replace(history, derivative=history.derivative.named("actor-derivative")), insight)
        agent = ExploringAgent(Normal((plant.controls,)), math.exp(-plant.dt / natural.persistence))
        spread = self.spread * np.where(self._passing, natural.window / natural.state, 1)
        aids = Aids(spread, 6 * (natural.state + self.spread), reveal, unbounded=True)
        return NaturalUnits(natural.value) >> plant.environment(aids)(window(agent))

    def update(self) -> Comb:
        steps = min(BATCH_EPISODES * self.plant.steps, MOST_BATCH_STEPS)
        return LeastSquares(steps, lookahead=max(2, self.scales.time / self.plant.dt / 20))
