"""Watching a run: evaluating it at intervals, and telling a tracker. Training only pauses, so no result changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from optics.part import walk
from rl.running.budget import Mark, Seed, ticks_left
from rl.running.chunks import is_unmade
from rl.running.evaluation import evaluate
from rl.running.probes import Probe
from rl.running.run import Run
from rl.running.setup import Setup

Log = Callable[[int, dict[str, float]], object]
"""`log(step, {name: value})`"""

CALLS = 100
"""Without an interval, a log is called about this many times."""


class History(NamedTuple):
    """A run by step. All but `steps` are shaped (seeds, steps), with NaN where a seed has nothing to show.

    Attributes:
        evaluation: the mean return of `rl.evaluate` at that step.
        learning: the mean return of the episodes of training that ended since the step before.
        reward: the mean reward of the steps of training since then, which a task without episodes has too.
    """

    steps: np.ndarray
    evaluation: np.ndarray
    learning: np.ndarray
    reward: np.ndarray


def history(run: Run) -> History:
    steps = [mark.step for mark in max((state.marks for state in run.states), key=len)]
    table = np.full((len(run.states), 1 + len(steps), len(Mark._fields)), np.nan)
    for rows, state in zip(table, run.states, strict=True):
        rows[: 1 + len(state.marks)] = [Mark(0, 0, 0, 0, 0), *state.marks]
    taken, _, episodes, returns, rewards = np.moveaxis(np.diff(table, axis=1), 2, 0)
    learning = returns / np.where(episodes, episodes, np.nan)
    return History(np.array(steps, int), table[:, 1:, 1], learning, rewards / taken)


def _sum(array: np.ndarray) -> float:
    return float(np.asarray(array).sum(dtype=float))


def _earned(setup: Setup, state: Seed) -> tuple[float, float]:
    """The sum of the finished episodes' returns, and that of all the rewards."""
    if len(setup.environments) != 1:
        return math.nan, math.nan
    ledger = state.snapshot.memory[next(iter(setup.environments))].ledger
    return _sum(ledger.totals), _sum(ledger.totals) + _sum(ledger.running)


class Watcher:
    """Says where training is to pause, and looks at the seeds there."""

    def __init__(self, run: Run, log: Log | None) -> None:
        if log is not None and not callable(log):
            raise TypeError(f"log must be a function of (step, values), found {log!r}")
        self.run, self.log = run, log
        self.step, self.sums = int(run.steps.max()), self._sums(run.states) if log else {}

    def _steps(self, state: Seed) -> int:
        return state.ticks * self.run.setup.steps_per_tick

    def _due(self, state: Seed) -> float:
        """The step of its next evaluation."""
        if self.run.watch is None or state.failed_at is not None:
            return math.inf
        return ((state.marks[-1].step if state.marks else 0) // self.run.watch.every + 1) * self.run.watch.every

    def going(self, states: Sequence[Seed]) -> list[Seed]:
        return [x for x in states if ticks_left(self.run.setup, x) or self._steps(x) >= self._due(x)]

    def pause(self, going: Sequence[Seed]) -> int | None:
        """The step at which to look next, if that is before the end."""
        if self.run.watch is not None:
            return int(min(map(self._due, going)))
        stride = (going[0].goal.steps or 0) // CALLS or max(1000, self.step // 20)
        return self.step + stride if self.log else None

    def seen(self, states: Sequence[Seed]) -> tuple[list[Seed], list[float]]:
        """The seeds, with a mark on each that is due, and the returns of those."""
        setup, states = self.run.setup, list(states)
        due = [number for number, state in enumerate(states) if self._steps(state) >= self._due(state)]
        if not due or self.run.watch is None:
            return states, []
        some = replace(self.run, seeds=tuple(self.run.seeds[n] for n in due), states=tuple(states[n] for n in due))
        scores = evaluate(some, self.run.watch.episodes, progress=False).returns.mean(1).tolist()
        for number, state, score in zip(due, some.states, scores, strict=True):
            mark = Mark(self._steps(state), score, state.episodes, *_earned(setup, state))
            states[number] = state._replace(marks=(*state.marks, mark))
        return states, scores

    @property
    def _unit(self) -> tuple[str, int]:
        costs = [simulator.costs for simulator in self.run.setup.simulators]
        return ("cost", -1) if costs and all(costs) else ("return", 1)

    def _sums(self, states: Sequence[Seed]) -> dict[str, np.ndarray]:
        """For each name, a total over the seeds so far, and the count that it is a total of."""
        setup, (unit, sign), sums = self.run.setup, self._unit, dict[str, np.ndarray]()
        probes = [box for _, box in walk(setup.program.diagram) if isinstance(box, Probe)]
        for state in (state for state in states if not is_unmade(state.snapshot)):
            own = {}
            if len(setup.environments) == 1:
                returns, rewards = _earned(setup, state)
                own[f"learning/{unit}"] = sign * returns, float(state.episodes)
                own["learning/reward"] = rewards, float(self._steps(state))
            for box in probes:
                total, size, finite = (_sum(ledger.totals) for ledger in state.snapshot.memory[box.name][:3])
                own |= {box.title: (total, finite), f"{box.title}/magnitude": (size, finite)}
            sums |= {name: sums.get(name, 0) + np.array(pair) for name, pair in own.items()}
        return sums

    def tell(self, states: Sequence[Seed], scores: list[float]) -> None:
        """Give the log the means over the seeds since it was last called. No mean hides a failed seed."""
        step = max(map(self._steps, states))
        if self.log is None or (step <= self.step and not scores):
            return
        sums, (unit, sign), failed = self._sums(states), self._unit, sum(x.failed_at is not None for x in states)
        values = {f"evaluation/{unit}": math.nan if failed else sign * float(np.mean(scores))} if scores else {}
        for name, pair in sums.items():
            total, count = (pair - self.sums.get(name, 0)).tolist()
            values |= {name: math.nan if failed else total / count} if count else {}
        self.step, self.sums = step, sums
        self.log(step, values | {"episodes": float(np.mean([x.episodes for x in states])), "failed": float(failed)})
