"""The parts that both signature learners share, sized from the plant's natural units."""

import math
from typing import Any

import numpy as np

from optics import Comb, Diagram, Normal, identity
from rl.control.features import Signature, word_counts
from rl.control.history import History
from rl.control.policies import Controls, ExploringAgent
from rl.control.scales import scales
from rl.control.targets import Attainable, Unexplored
from rl.control.updates import LeastSquares
from rl.parts.bellman import SampledStep
from rl.parts.numbers import non_negative, positive
from systems.delay import DelaySystem

FEATURE_BUDGET = 400
"""The default depth is the greatest, from 2 to 4, with no more features than this."""

BATCH_EPISODES = 4

MOST_BATCH_STEPS = 10**5
"""A batch is kept whole in memory, so one of very long episodes is cut at this many steps."""


class Defaults:
    """
    Args:
        depth: of the signature.
        window: its length in time. By default the longest delay, and if part of the state is hidden
            no less than the settling time.
        foresight: the discount's time constant τ. By default the horizon.
        exploration: the noise on the controls, as a multiple of its natural size.
        spread: of the training starts around the plant's own, in natural units.
    """

    def __init__(
        self,
        plant: Any,
        depth: int | None,
        window: float | None,
        foresight: float | None,
        exploration: float,
        spread: float,
    ) -> None:
        if not isinstance(plant, DelaySystem):
            raise TypeError(f"the signature learners need a DelaySystem, found {plant!r}; for an MDP, use q_learning")
        self.plant, self.scales = plant, scales(plant)
        if depth is None:
            depth = max(2, sum(count <= FEATURE_BUDGET for count in word_counts(plant.sensor.size + 1, 4)))
        if window is None:
            window = max(plant.delays.max(initial=0), 0 if plant.sensor.observe is None else self.scales.time)
        self.features, self.window = Signature(depth), non_negative("window")(window)
        self.foresight = positive("foresight")(plant.horizon if foresight is None else foresight)
        self.noise = positive("exploration")(exploration) * self.scales.noise
        self.spread = non_negative("spread")(spread) * self.scales.state

    def controls(self) -> Controls:
        limit = np.outer([-3, 3], self.scales.control + self.noise)
        return Controls(self.plant.control_bounds, limit, self.noise, self.plant.dt)

    def bellman(self) -> Diagram:
        """The sampled step with the discount exp(−dt / τ), kept within bounds and corrected for exploring."""
        step, bound = (
            SampledStep(math.exp(-self.plant.dt / self.foresight)),
            Attainable(3 * self.foresight * self.scales.rate),
        )
        return (identity("policy") @ bound >> Unexplored() >> step >> bound).named("bellman")

    def interaction(self) -> Diagram:
        """The plant, around a history window, around an exploring agent."""
        plant, natural = self.plant, self.scales
        history = History.of(plant, self.features, self.window, natural.observation)
        agent = ExploringAgent(Normal((plant.controls,)), math.exp(-plant.dt / natural.persistence))
        return plant.environment(self.spread, fence=6 * (natural.state + self.spread))(history(agent))

    def update(self) -> Comb:
        steps = min(BATCH_EPISODES * self.plant.steps, MOST_BATCH_STEPS)
        return LeastSquares(steps, lookahead=max(2, self.scales.time / self.plant.dt / 20))
