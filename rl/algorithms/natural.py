"""The parts that both signature learners share, sized from the plant's natural units."""

import math
from bisect import bisect_right
from typing import Any

import numpy as np

from optics import Comb, Diagram, Normal
from optics.numbers import non_negative, positive
from optics.part import replace
from rl.agents import ExploringAgent
from rl.features.history import History
from rl.features.lenses import Shape, Signature, word_counts
from rl.features.privileged import StateHistory, privileged
from rl.heads.polynomial import FEATURE_BUDGET, Cosines
from rl.memory.standardisation import NaturalUnits
from rl.policies.control import Controls
from rl.targets.bellman import SampledStep
from rl.targets.bounds import Attainable, Horizon, Unexplored
from rl.updates.least_squares import LeastSquares
from systems.delay.plant import Aids
from systems.delay.scales import scales
from systems.delay.system import DelaySystem

BATCH_EPISODES = 4

MOST_BATCH_STEPS = 10**5
"""A batch is kept whole in memory, so one of very long episodes is cut at this many steps."""


class PlantDefaults:
    """The parts that the signature learners share, sized for a plant. It takes the settings of `value_gradient`."""

    def __init__(
        self,
        plant: Any,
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
        if window is None:
            window = max(plant.delays.max(initial=0), 0 if plant.sensor.observe is None else self.scales.time / 4)
        self.window = non_negative("window")(window)
        self.foresight = positive("foresight")(2 * plant.horizon if foresight is None else foresight)
        self.noise = positive("exploration")(exploration) * self.scales.noise
        self.spread = non_negative("spread")(spread) * self.scales.state
        turns = plant.linearisation.turns
        self.clock = None if turns is None else Cosines(float(plant.steps), min(8 + 2 * turns, 48))

    def signature(self, channels: int, duration: float = 1.0) -> Signature:
        within_budget = bisect_right(word_counts(channels, channels + 1, 4), FEATURE_BUDGET)
        return Signature(max(2, within_budget) if self.depth is None else self.depth, duration=duration)

    def controls(self) -> Controls:
        limit = np.outer([-3, 3], self.scales.control + self.noise)
        return Controls(self.plant.control_bounds, limit, self.noise, self.plant.dt, self.noise, self.scales.value)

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
        plant, natural, sensor = self.plant, self.scales, self.plant.sensor
        # A hidden state has to be inferred from the fine detail of the window.
        signature = self.signature(sensor.size, duration=1.0 if sensor.observe is None else 2.0)
        history = History.of(plant, sensor.exact, signature, self.window, natural.observation)
        window: Comb = history
        if reveal:
            features: Any = self.signature(plant.states).named("critic-features")
            insight = StateHistory.of(plant, np.asarray, features, plant.delays.max(initial=0), natural.state)
            window = privileged(replace(history, derivative=history.derivative.named("actor-derivative")), insight)
        agent = ExploringAgent(Normal((plant.controls,)), math.exp(-plant.dt / natural.persistence))
        aids = Aids(self.spread, 6 * (natural.state + self.spread), reveal, unbounded=True)
        return NaturalUnits(natural.value) >> plant.environment(aids)(window(agent))

    def update(self) -> Comb:
        steps = min(BATCH_EPISODES * self.plant.steps, MOST_BATCH_STEPS)
        return LeastSquares(steps, lookahead=max(2, self.scales.time / self.plant.dt / 20))
