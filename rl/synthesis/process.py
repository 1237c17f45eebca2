"""The design of a controller for a process, beside the best PI, and the verdict on both."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from optics import Diagram
from optics.part import replace
from rl.algorithms.regulation import bold_gains, regulation
from rl.reporting.tables import number, plain
from rl.running.holding import HORIZONS, Trial, Trials
from rl.running.progress import progress_bar
from rl.running.run import Run
from rl.running.training import train
from rl.synthesis.verdict import Verdict
from rl.updates.newton import Newton
from systems.delay.scales import scales
from systems.delay.system import DelaySystem
from systems.delay.upsets import DEAD_TIME_MARGIN, GAIN_MARGIN, Upset, Upsets

ATTEMPTS = (1, 1), (4, 1), (16, 2), (0, 1)
"""The caution and the foresight that are tried in turn. The last gives up margins that cannot be had."""

MOST_ROUNDS = 80

CORNERS = "corners of the uncertainty and the load"

NO_OFFSET = 1e-3
"""As a share of an output's step, after five horizons."""


class PI(NamedTuple):
    """Δu[controls[k]] = gains[k] · (Δe + e dt / integral_times[k]), where e is the error in outputs[k]."""

    outputs: list[int]
    controls: list[int]
    gains: np.ndarray
    integral_times: np.ndarray
    score: float


class ProcessVerdict(Verdict):
    """The verdict on a plant with outputs to hold, loads or uncertainty.

    Its `starts` are the corners of the uncertainty, each with a load from halfway through the horizon.

    Attributes:
        stable: whether the loop comes to rest in all of them.
        score: the mean cost over them. `cost` is that of the model as it is, with no load, as `simulate` gives it.
        saturated: in how many of them a control ends on a bound. Those do not count towards the `offset`.
        keeps_margins: whether the loop still comes to rest with 1.5 times the gain, and with 1.4 times the dead time.
        recovers: whether it comes back from a spell on its bounds, where the plant is stable by itself.
        pi: the best PI controller by the same measure, or None if none was found to be stable.
    """

    def __init__(self, plant: DelaySystem, run: Run, rival: ProcessVerdict | None = None) -> None:
        self._plant, self.run, self.rival, self._upsets = plant, run, rival, (upsets := Upsets(plant))
        self._trials, corners = _trials(plant, run), upsets.corners(plant.steps // 2)
        self._free = self._follow(held=plant.rest)
        self.trials = noisy = list(map(self._within, corners))
        if plant.sensor.deviation is not None:
            noisy = [self._within(corner, seed) for seed, corner in enumerate(corners, 1)]
        self.cost, self.uncontrolled = (self._trajectory(x).cost for x in (self._follow(noise=1), self._free))
        self.score = self.long_run_cost = float(np.mean([self._trajectory(trial).cost for trial in noisy]))
        self.starts, self.held = len(corners), sum(map(self._rests, self.trials))
        self.stable = self.held == self.starts
        self._why = f"the loop comes to rest at only {self.held} of {self.starts} {CORNERS}"
        self.keeps_margins = self.stable and all(self._rests(self._within(x)) for x in upsets.margins())
        surges = upsets.surges(plant.steps) if self.settles and self._free.settles else []
        self.recovers = all(self._exact(self._errors([self._within(x)], HORIZONS - 1)) for x in surges)
        self._free_trials = [x for x in self.trials if not (x.actions[-1] == plant.control_bounds).any()]
        self.saturated = self.starts - len(self._free_trials)

    @staticmethod
    def prepare(plant: DelaySystem, run: Run) -> None:
        _trials(plant, run).prepare(run.snapshot(None), upset=Upsets(plant).nominal.as_arrays())

    def _within(self, upset: Upset, noise: int = 0, held: np.ndarray | None = None) -> Trial:
        return self._trials.follow(self.run.snapshot(None), noise, held, upset=upset.as_arrays())

    def _follow(self, shift: np.ndarray | float = 0.0, noise: int = 0, held: np.ndarray | None = None) -> Trial:
        return self._within(self._upsets.nominal, noise, held)

    def _altered(self, gain: float, later: float) -> Trial:
        return self._within(self._upsets.probe(gain)._replace(later=later))

    def _outputs(self, trial: Trial) -> np.ndarray:
        """At the end of each step."""
        states = self._plant.set_point + trial.positions * self._trials.unit
        with jax.enable_x64():
            return np.asarray(jax.vmap(self._plant.sensor)(states))[:, self._upsets.duty.outputs]

    def _rests(self, trial: Trial) -> bool:
        """A plant that depends on time may never rest, and need only stay near."""
        return trial.settles if self._plant.clock is None else trial.bounded and not trial.grows

    @property
    def settles(self) -> bool:
        return self.stable and self._plant.clock is None

    @cached_property
    def lower_gain_margin(self) -> float | None:
        """Below a hundredth of the gain, integral action is too slow to be seen to settle, so that counts as 0."""
        return found * (found > 0.01) if (found := self._gain(-1)) else found

    def _errors(self, trials: list[Trial], after: int) -> np.ndarray:
        """By output, the furthest from its set point in the horizon that comes `after` so many."""
        ends = [np.split(self._outputs(trial), HORIZONS)[after] for trial in trials]
        errors = np.abs(np.array(ends) - self._upsets.duty.set_point).max((0, 1))
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)

    def _exact(self, errors: np.ndarray) -> bool:
        """As far as that can be asked."""
        duty = self._upsets.duty
        small = errors < NO_OFFSET / 2 * duty.measurement_size[list(duty.outputs)]
        return bool(small.all() or not self.settles or len(duty.outputs) > len(duty.control))

    @property
    def offset(self) -> float:
        return float(self._errors(self._free_trials or self.trials, 5).max())

    @cached_property
    def merit(self) -> tuple[bool, ...]:
        """In order of importance."""
        return (
            self.stable,
            self.keeps_margins,
            self.recovers,
            self._exact(self._errors(self._free_trials or self.trials, 5)),
        )

    @property
    def pi(self) -> PI | None:
        if self.rival is None or not self.rival.stable:
            return None
        duty, (integral, proportional) = self._upsets.duty, np.split(gains(self.rival.run), 2, 1)
        controls, outputs = np.nonzero(integral)
        units = duty.control_size[controls] / duty.measurement_size[list(duty.outputs)][outputs]
        integral, proportional = integral[controls, outputs], proportional[controls, outputs]
        times = proportional / integral * self._plant.dt
        return PI(outputs.tolist(), controls.tolist(), proportional * units, times, self.rival.score)

    def responses(self) -> dict[str, list[tuple[np.ndarray, np.ndarray]]]:
        """The outputs and the controls over the horizon at each corner, the model's own first, by controller."""
        verdicts = {"designed": self} | ({"best PI": self.rival} if self.rival and self.pi else {})
        steps, outputs = self._plant.steps, self._outputs
        return {name: [(outputs(x)[:steps], x.actions[:steps]) for x in one.trials] for name, one in verdicts.items()}

    def as_json(self) -> dict[str, object]:
        return super().as_json() | plain(
            {name: getattr(self, name) for name in ("score", "keeps_margins", "recovers", "saturated", "pi")}
        )

    def __repr__(self) -> str:
        if not self.stable:
            return super().__repr__()
        lines = super().__repr__().splitlines()
        lines[0] = f"The controller holds the plant over {HORIZONS} horizons, at all {self.starts} {CORNERS}."
        if self.saturated:
            lines.append(
                f"At {self.saturated} of the corners a control ends on its bound, so the set point may be out of reach."
            )
        if not self.keeps_margins:
            lines.append(
                f"It lacks a margin: {GAIN_MARGIN} × the gain, {DEAD_TIME_MARGIN} × the dead time, or unequal gains."
            )
        if not self.recovers:
            lines.append("After a set point that is out of reach, the controls may stay on their bounds.")
        lines.append(f"Score         {number(self.score)}, the mean cost at the corners")
        if (pi := self.pi) is None:
            return "\n".join([*lines, "Best PI       none was found that holds the plant"])
        lines.append(f"Best PI       {number(pi.score)} ({pi.score / self.score - 1:+.1%})")
        loops = zip(*pi[:4], strict=True)
        return "\n".join(
            lines + [f"  y{i + 1} by u{j + 1}    gain {k:.4g}, integral time {t:.4g}" for i, j, k, t in loops]
        )


def _trials(plant: DelaySystem, run: Run) -> Trials:
    """Each dead time is exact. The natural units know only of the start, so they grow with the loads."""
    upsets, natural = Upsets(plant), scales(plant)
    unit = natural.state * max(1, (upsets.duty.measurement_size / natural.observation).max())
    return Trials(run.setup, replace(upsets.service(upsets.nominal), time_limit=plant.steps), unit, HORIZONS, True)


def gains(run: Run) -> np.ndarray:
    return np.asarray(run.memory("update").parameters[0], float)


def regulated(plant: DelaySystem, seed: int, progress: bool | None, diagram: Diagram | None) -> ProcessVerdict:
    """The best PI; and from there the best on a window, unless a `diagram` is given to train in its place."""
    pi = _best(plant, seed, progress, 0.0, None)
    if diagram is not None:
        return ProcessVerdict(plant, _fitted(plant, diagram, seed, progress), pi)
    found = max(_best(plant, seed, progress, None, pi), pi, key=_rank)
    found.rival = pi
    return found


def _rank(verdict: ProcessVerdict) -> tuple[float, ...]:
    return *verdict.merit, -verdict.score


def _best(
    plant: DelaySystem, seed: int, progress: bool | None, window: float | None, start: ProcessVerdict | None
) -> ProcessVerdict:
    found: list[ProcessVerdict] = []
    for caution, foresight in ATTEMPTS:
        if any(all(x.merit) or (x.keeps_margins and not caution) for x in found):
            break
        if len(found) > 1 and not any(x.stable for x in found) and window == 0 and caution:
            continue  # more caution will not find a PI where there is none
        start = max([*found, *filter(None, [start])], key=_rank, default=None)
        first = gains(start.run) if start and start.stable else bold_gains(plant) if found else None
        settings = plain({"window": window, "caution": caution, "foresight": foresight, "first": first})
        run = _fitted(plant, regulation(plant, **settings), seed, progress)
        found.append(ProcessVerdict(plant, dataclasses.replace(run, settings=settings)))
    return max(found, key=_rank)


def _fitted(plant: DelaySystem, diagram: Diagram, seed: int, progress: bool | None) -> Run:
    """Trained until the loop lasts, and its cost or its gains stand still."""
    if not isinstance(diagram.parts.get("update"), Newton):
        return train(diagram, seeds=[seed], progress=progress)
    run = train(diagram, episodes=0, seeds=[seed], progress=False)
    ProcessVerdict.prepare(plant, run)
    seen: list[np.ndarray] = []
    with progress_bar("Designing", progress) as report:
        while len(seen) < MOST_ROUNDS and not (later := run.resume(episodes=1, progress=False)).failures:
            run = later
            seen.append(np.append(-run.curve.returns[0, -1], ravel_pytree(run.memory("update").parameters)[0]))
            report(1 / MOST_ROUNDS)
            cost, *moves = np.ptp(seen[-4:], axis=0)
            still = cost < 1e-4 * seen[-1][0] or max(moves) < 1e-3 * np.abs(seen[-1][1:]).max()
            if len(seen) > 5 and still and run.memory("model").share[0] == 1:
                break
    return run
