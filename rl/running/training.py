"""Training: running a closed diagram on several seeds."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from optics import Diagram, Snapshot
from optics.part import walk
from rl.parts.values import Table
from rl.running.anatomy import Anatomy
from rl.running.budget import Goal, Seed, budget, check, extended, spend, ticks_left
from rl.running.checkpoints import checkpoints
from rl.running.cohorts import batched, march
from rl.running.progress import Pace, progress_bar
from rl.running.seeds import check_room, in_parallel, seed_list
from systems.environment import Environment
from systems.ledger import Curve, curve

if TYPE_CHECKING:
    from rl.running.controller import Controller

Folder = str | os.PathLike[str]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A diagram and the state that each seed has reached. It never changes: `resume` gives another."""

    anatomy: Anatomy
    seeds: tuple[int, ...]
    states: tuple[Seed, ...]
    seconds: float = 0.0
    settings: dict[str, Any] = field(default_factory=dict)
    """Saved with the run, as JSON. The command line keeps its arguments here."""

    @property
    def diagram(self) -> Diagram:
        return self.anatomy.diagram

    @property
    def steps(self) -> np.ndarray:
        """The environment steps, or the sweeps, that each seed has taken."""
        return np.array([state.ticks for state in self.states]) * self.anatomy.steps_per_tick

    @property
    def episodes(self) -> np.ndarray:
        """The episodes that each seed has finished."""
        return np.array([state.episodes for state in self.states])

    @property
    def failures(self) -> dict[int, int]:
        """For each seed whose learner stopped being finite, the step at which it did."""
        return {seed: s.failed_at for seed, s in zip(self.seeds, self.states, strict=True) if s.failed_at is not None}

    def memory(self, path: str) -> Any:
        """The memory of one box, with an axis for the seeds in front."""
        known = self.states[0].snapshot.memory
        if path not in known:
            raise ValueError(f"no box with memory is at {path!r}; those with memory are: {', '.join(known)}")
        return jax.tree.map(lambda *leaves: np.stack(leaves), *(state.snapshot.memory[path] for state in self.states))

    @cached_property
    def values(self) -> Any:
        """The learnt parameters. A table is shaped (seeds, states, actions), or (seeds, states) for V.

        An action that is never available in a state is worth −inf there.
        """
        values, simulators = (
            self._parameters(),
            [part.simulator for part in self.diagram.parts.values() if isinstance(part, Environment)],
        )
        available = simulators[0].available if len(simulators) == 1 else None
        tabular = any(isinstance(part, Table) and part.per_action for part in self.diagram.parts.values())
        if available is None or not tabular:
            return values
        # A memory or a timer numbers its rows with the latest observation last.
        available = np.atleast_2d(available)
        return np.where(np.tile(available, (values.shape[-2] // len(available), 1)), values, -np.inf)

    def _parameters(self) -> Any:
        """A model that takes the parameters of several updates makes them one with its method `joined`."""
        updates = self.anatomy.updates
        learnt = [update.parameters(self.memory(path)) for path, update in updates.items()]
        for _, part in walk(self.diagram):
            if hasattr(part, "joined") and len(part.dom) == len(learnt):  # type: ignore[attr-defined]
                return part.joined(*learnt)
        if len(learnt) != 1:
            raise ValueError(f"of the updates {list(updates)}, pick one with run.memory(path)")
        return learnt[0]

    @cached_property
    def curve(self) -> Curve:
        """The returns of the episodes while learning."""
        if len(self.anatomy.environments) != 1:
            raise ValueError(f"a curve needs one sampled environment, found {len(self.anatomy.environments)}")
        (path,) = self.anatomy.environments
        return curve([state.snapshot.memory[path].ledger for state in self.states])

    @cached_property
    def recorded(self) -> dict[str, Any]:
        """What was seen on each wire that `train` was asked to record."""
        from rl.running.probes import recorded

        return recorded(self)

    @property
    def finished(self) -> bool:
        """Whether every seed has spent its budget or failed. A checkpoint may not have."""
        return not any(ticks_left(self.anatomy, state) for state in self.states)

    def resume(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        progress: bool | None = None,
        out: Folder | None = None,
    ) -> Run:
        """Train for this much more. The result is exactly that of one unbroken run.

        A run that was interrupted first finishes its budget, and given no other does only that.
        """
        run = self
        if self.finished or steps is not None or episodes is not None:
            more = budget(self.anatomy, steps, episodes)
            if not self.finished and (more[0] is None) != (self.states[0].goal.steps is None):
                return self.resume(progress=progress, out=out).resume(steps, episodes, progress, out)
            run = replace(self, states=tuple(extended(self.anatomy, state, *more) for state in self.states))
        return complete(run, progress, out)

    def save(self, path: Folder, overwrite: bool = False) -> None:
        """Write everything to a folder. Only an earlier state of the same run is replaced, unless `overwrite`."""
        from rl.running.storage import save

        save(self, path, overwrite)

    def snapshot(self, seed: int | None) -> Snapshot:
        """The state of one seed, by default the first."""
        if seed is not None and seed not in self.seeds:
            raise ValueError(f"seed must be one of this run's seeds, {list(self.seeds)}, found {seed!r}")
        return self.states[0 if seed is None else self.seeds.index(seed)].snapshot

    def controller(self, seed: int | None = None) -> Controller:
        """The final policy of one seed as a function, `u = control(x)`, for any Python loop."""
        from rl.running.controller import Controller

        snapshot, seed = self.snapshot(seed), self.seeds[0] if seed is None else seed
        if seed in self.failures:
            raise ValueError(f"seed {seed} failed at step {self.failures[seed]:,}, so it has no controller")
        return Controller(self.anatomy, snapshot)

    def __repr__(self) -> str:
        failed = f", {len(self.failures)} failed" if self.failures else ""
        return f"Run({self.diagram}, seeds={len(self.seeds)}{failed}, steps={self.steps.max():,})"


def train(
    diagram: Diagram,
    steps: int | None = None,
    episodes: int | None = None,
    seeds: int | Iterable[int] = 1,
    progress: bool | None = None,
    *,
    record: str | Iterable[str] = (),
    out: Folder | None = None,
) -> Run:
    """Run a closed diagram on each seed.

    >>> import rl, systems
    >>> train(rl.q_learning(systems.make("CliffWalking-v1")), episodes=50, seeds=3).values.shape
    (3, 48, 4)

    Args:
        steps, episodes: the budget of each seed. A diagram that works in batches finishes the
            last one. The default is 1,000 episodes of a delay system, 1,000 sweeps of known
            dynamics, 200,000 steps of a Python environment, and otherwise 1,000,000 steps, unless a
            part sets its own `default_steps`.
        seeds: a count, or a list.
        progress: whether to show a bar on long work. By default, in a terminal or a notebook.
        record: the names of wires to keep summaries of, in `run.recorded`.
        out: a folder for checkpoints, which `rl.load` opens. It must not hold a run already.
    """
    return complete(start(diagram, steps, episodes, seeds, record=record, out=out), progress, out)


def start(
    diagram: Diagram,
    steps: int | None,
    episodes: int | None,
    seeds: int | Iterable[int],
    record: str | Iterable[str] = (),
    out: Folder | None = None,
) -> Run:
    """A run that has its budget, and has not taken a step."""
    if out is not None:
        from rl.running.storage import check_vacant

        check_vacant(out)
    names = (record,) if isinstance(record, str) else tuple(record)
    began, listed, anatomy = time.perf_counter(), seed_list(seeds), Anatomy(diagram, names)
    more = budget(anatomy, steps, episodes)
    check_room(anatomy.program.shapes, len(listed))
    check(anatomy, compile_ahead=not batched(anatomy, len(listed), Goal(*more)))
    states = tuple(extended(anatomy, Seed(anatomy.program.init(seed)), *more) for seed in listed)
    return Run(anatomy, listed, states, time.perf_counter() - began)


def complete(run: Run, progress: bool | None, out: Folder | None) -> Run:
    """Take every seed to its goal. With `out`, the run is saved at the start, as it goes, and however it ends."""
    anatomy, states, began, stop = run.anatomy, list(run.states), time.perf_counter(), Event()
    pace = Pace(max(1, 4096 // anatomy.steps_per_tick) if anatomy.environments else 1)

    def current() -> Run:
        return replace(run, states=tuple(states), seconds=run.seconds + time.perf_counter() - began)

    def done(first: Seed, state: Seed) -> float:
        if first.goal.episodes is None:
            return (state.ticks - first.ticks) / ticks_left(anatomy, first)
        return (state.episodes - first.episodes) / (first.goal.episodes - first.episodes)

    def publish(number: int, state: Seed) -> None:
        report((done(run.states[number], state) - done(run.states[number], states[number])) / len(waiting))
        states[number] = state
        checkpoint()

    def work(number: int) -> None:
        for state in spend(anatomy, states[number], pace, stop):
            publish(number, state)

    waiting = [number for number, state in enumerate(states) if ticks_left(anatomy, state)]
    save = None if out is None else lambda: current().save(out)
    with progress_bar("Training", progress) as report, checkpoints(save) as checkpoint:
        try:
            if batched(anatomy, len(states), states[0].goal):
                for number, state in march(anatomy, run.states):
                    publish(number, state)
            in_parallel(work, waiting, threads=not anatomy.hosted)
        finally:
            stop.set()
    return current()
