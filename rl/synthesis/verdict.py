"""How good a controller is."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from optics.part import replace
from rl.reporting.tables import number, plain
from rl.running.holding import HORIZONS, Trial, Trials, running_on
from rl.running.run import Run
from rl.solving.optimum import Optimum, optimal_control
from rl.solving.shooting import NoOptimum
from systems.delay.integrator import Integrator, alterable
from systems.delay.linearity import at_equilibrium
from systems.delay.scales import scales
from systems.delay.scenario import Scenario, push
from systems.delay.simulation import Trajectory
from systems.delay.system import DelaySystem

STARTS, SPREAD = 16, 0.05
"""How many other starts are tried, and their standard deviation in natural units."""

MOST_GAIN = 1024.0

NEAR = 0.25
"""In natural units, how far apart two rests may be and still count as the same."""

FIGURES = "stable held starts cost optimum uncontrolled offset delay_margin gain_margin lower_gain_margin"


class Verdict:
    """What simulation in double precision says of a run's controller. It prints as a few plain lines.

    A controller holds the plant from a start if, over 20 horizons (one, if the plant depends on time), the state
    stays bounded, the cost per unit of time does not grow, and it costs at most 1% more than no control would.
    If the set point is an equilibrium, the state must not fall away from it for good, as a pendulum may. A plant that
    starts at rest is pushed first. The optimum and the margins are found when they are first asked for.

    Attributes:
        stable: whether it holds the plant from its own start, and from at least a quarter of the other `starts`.
        held: from how many of those it does.
        cost, uncontrolled: over the horizon, from the plant's own start. With noise, the first is a mean of 16 runs.
        long_run_cost: the same over all 20 horizons.
    """

    _remark = ""

    def __init__(self, plant: DelaySystem, run: Run) -> None:
        self._plant, self.run, self._trials, self.starts = plant, run, _trials(plant, run), STARTS
        self._push, follow, fault = push(plant), self._follow, self._trials.fault
        self._own, self._free = follow(self._push), follow(held=plant.rest)
        seeds = range(1, STARTS + 1) if plant.sensor.deviation is not None else [0]
        self.cost = float(np.mean([self._trajectory(follow(noise=seed)).cost for seed in seeds]))
        self.uncontrolled = self._trajectory(self._free).cost
        self.long_run_cost = float(np.mean([follow(self._push, seed).cost for seed in seeds]))
        shifts = SPREAD * np.random.default_rng(0).normal(size=(STARTS // 2, plant.states))
        trials = ((follow(x), follow(x, held=plant.rest)) for x in self._push + np.vstack([shifts, -shifts]))
        self.held = sum(fault(trial, trial.cost, free) is None for trial, free in trials)
        free = follow(self._push, held=plant.rest)
        self._why, self._remark = fault(self._own, self.long_run_cost, free), running_on(self._own, free, plant.steps)
        if self._why is None and 4 * self.held < STARTS:
            self._why = f"it holds it from only {self.held} of {STARTS} nearby starts"
        self.stable = self._why is None

    @staticmethod
    def prepare(plant: DelaySystem, run: Run) -> None:
        """Compile its trials on another core, while the run trains on."""
        _trials(plant, run).prepare(run.snapshot(None), shift=np.zeros(plant.states))

    def _follow(self, shift: np.ndarray | float = 0.0, noise: int = 0, held: np.ndarray | None = None) -> Trial:
        """From the plant's start, moved by `shift` natural units."""
        return self._trials.follow(self.run.snapshot(None), noise, held, shift=shift * self._trials.unit)

    @cached_property
    def _alterable(self) -> Trials:
        integrator = alterable(self._plant, self._plant.dead_time.max() + self._plant.horizon)
        return _trials(self._plant, self.run, integrator=integrator)

    def _altered(self, gain: float, later: float) -> Trial:
        """With a factor on the controls, and an extra dead time of up to one horizon."""
        trials, actuator = self._alterable, self._alterable.plant.integrator.actuator
        assert actuator is not None
        actuator = replace(actuator, gain=gain * actuator.gain, wait=actuator.wait + later / self._plant.dt)
        return trials.follow(self.run.snapshot(None), actuator=actuator, shift=self._push * trials.unit)

    def _trajectory(self, trial: Trial) -> Trajectory:
        plant = self._plant
        positions, actions, costs = (x[: plant.steps] for x in trial)
        states = np.vstack([plant.start, plant.set_point + positions * self._trials.unit])
        return Trajectory(np.arange(plant.steps + 1) * plant.dt, states, actions, costs)

    @cached_property
    def _optimum(self) -> Optimum | None:
        try:
            return optimal_control(self._plant)
        except NoOptimum:
            return None

    @cached_property
    def trajectories(self) -> dict[str, Trajectory]:
        """Over the horizon and without noise: "designed", "uncontrolled", and "optimum" if one is found."""
        found = {"designed": self._trajectory(self._follow()), "uncontrolled": self._trajectory(self._free)}
        if (best := self._optimum) is None:
            return found
        return found | {best.label: Trajectory(best.times, best.states, best.actions, best.costs)}

    @property
    def optimum(self) -> float | None:
        """The cost of `optimal_control`, which sees the whole state and may let go as the horizon ends."""
        return None if self._optimum is None else self._optimum.cost

    @property
    def settles(self) -> bool:
        """Whether the loop comes to rest. One that depends on time is never said to."""
        return self._trials.horizons > 1 and self._own.settles

    @property
    def astray(self) -> bool:
        """Whether a state ends more than a quarter of its natural unit from the set point."""
        return self._trials.horizons > 1 and not np.abs(self._own.positions[-1]).max() < NEAR

    @property
    def offset(self) -> float:
        """The furthest that a state with a cost ends from its set point, as a mean over a run's last twentieth."""
        ending = np.array_split(self._own.positions, min(20, len(self._own.positions)))[-1]
        with np.errstate(all="ignore"):
            offsets = np.abs(ending.mean(0) * self._trials.unit)[np.diag(self._plant.state_cost) > 0]
        return float(np.nan_to_num(offsets, nan=np.inf, posinf=np.inf).max())

    def _margin(self, altered: Callable[[float], Trial], tried: np.ndarray) -> float | None:
        """Where the loop stops coming to its own rest, as the argument of `altered` rises from 0 through those `tried`.

        A rest that needs a steady control moves with the gain, so it is followed in steps over which it moves little.
        """
        if not (self.stable and self.settles):
            return None
        moves = self._plant.duty is not None or not at_equilibrium(self._plant)
        good, rest, waiting = 0.0, altered(0.0).positions[-1], tried[::-1].tolist()
        while waiting:
            trial = altered(waiting[-1])
            if trial.settles and np.abs(trial.positions[-1] - rest).max() < NEAR * max(1, np.abs(rest).max()):
                good, rest = waiting.pop(), trial.positions[-1] if moves else rest
            elif waiting[-1] - good < 0.003 * max(good, tried[0]):
                return good
            else:
                waiting.append((good + waiting[-1]) / 2)
        return math.inf

    @cached_property
    def delay_margin(self) -> float | None:
        """The extra dead time, on every control, up to which the loop still settles; infinite beyond a horizon.

        A margin is None where the loop does not settle as it is.
        """
        return self._margin(partial(self._altered, 1.0), np.geomspace(self._plant.dt / 4, self._plant.horizon, 24))

    def _gain(self, sign: int) -> float | None:
        power = self._margin(lambda power: self._altered(MOST_GAIN ** (sign * power), 0.0), np.geomspace(0.02, 1, 14))
        return None if power is None else MOST_GAIN ** (sign * power)

    @cached_property
    def gain_margin(self) -> float | None:
        """The factor on every control up to which the loop still settles; infinite beyond 1,024."""
        return self._gain(1)

    @cached_property
    def lower_gain_margin(self) -> float | None:
        """The factor down to which it does, which is 0 for a plant that settles by itself."""
        return self._gain(-1)

    def as_json(self) -> dict[str, object]:
        """A figure that is infinite, or was not found, is None."""
        found = {name: getattr(self, name) for name in FIGURES.split()}
        return {name: plain(x) if isinstance(x, float) else x for name, x in found.items()}

    def __repr__(self) -> str:
        if not self.stable:
            return f"No controller was found that holds the plant. Under the best one, {self._why}."
        length = "its horizon" if self._trials.horizons == 1 else f"{self._trials.horizons} horizons"
        optimum, free = "no optimum was found", f"costs {number(self.uncontrolled)}"
        if self.uncontrolled == math.inf:
            free = "makes the dynamics give NaN" if self._free.undefined else "blows up"
        if (best := self._optimum) is not None:
            optimum = f"the {best.label} is {number(best.cost)}"
            optimum += f" ({self.cost / best.cost - 1:+.1%})" if best.cost > 1e-9 * scales(self._plant).value else ""
        lines = [
            f"The controller holds the plant over {length}, from its own start and {self.held} of {STARTS} nearby.",
            f"Cost          {number(self.cost)}; {optimum}; no control {free}",
            *[f"              {self._remark}"] * bool(self._remark),
            f"Offset        {self.offset:.2g}",
        ]
        if self.delay_margin is None or self.gain_margin is None:
            return "\n".join([*lines, "Margins       none are given, since the loop does not come to rest"])
        delay = f"{self.delay_margin:.3g}" if self.delay_margin < math.inf else f"over {self._plant.horizon:g}"
        gain = f"{self.gain_margin:.3g}" if self.gain_margin < math.inf else f"over {MOST_GAIN:,g}"
        margins = f"Delay margin  {delay}", f"Gain margin   {gain}, and down to {self.lower_gain_margin:.3g}"
        return "\n".join([*lines, *margins])


def _trials(plant: DelaySystem, run: Run, **changes: Integrator) -> Trials:
    scenario, horizons = Scenario.of(plant, plant.steps), HORIZONS if plant.linearisation.turns is None else 1
    return Trials(run.setup, replace(scenario, **changes), scales(plant).state, horizons, double=True)
