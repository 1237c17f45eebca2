"""Training: running a closed diagram on several seeds."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Event
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from optics import Diagram, Snapshot
from optics.part import walk
from rl.running.anatomy import Anatomy
from rl.running.budget import Seed, budget, spend
from rl.running.progress import Pace, progress_bar
from rl.running.seeds import in_parallel, seed_list
from systems.ledger import Curve, curve

if TYPE_CHECKING:
    from rl.running.controller import Controller


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A diagram and the state that each seed has reached. It never changes: `resume` gives another."""

    anatomy: Anatomy
    seeds: tuple[int, ...]
    states: tuple[Seed, ...]
    seconds: float = 0.0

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

        A model that takes the parameters of several updates makes them one with its method `joined`.
        """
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

    def resume(self, steps: int | None = None, episodes: int | None = None, progress: bool | None = None) -> Run:
        """Train for this much more. The result is exactly that of one unbroken run."""
        anatomy, began = self.anatomy, time.perf_counter()
        steps, episodes = budget(anatomy, steps, episodes)
        pace, stop = Pace(max(1, 4096 // anatomy.steps_per_tick) if anatomy.environments else 1), Event()
        with progress_bar("Training", progress) as report:

            def work(state: Seed) -> Seed:
                return spend(anatomy, state, steps, episodes, pace, lambda x: report(x / len(self.seeds)), stop)

            try:
                states = in_parallel(work, self.states)
            finally:
                stop.set()
        return replace(self, states=tuple(states), seconds=self.seconds + time.perf_counter() - began)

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
) -> Run:
    """Run a closed diagram on each seed.

    >>> import rl, systems
    >>> train(rl.q_learning(systems.make("CliffWalking-v1")), episodes=50, seeds=3).values.shape
    (3, 48, 4)

    Args:
        steps, episodes: the budget of each seed. A diagram that works in batches finishes the
            last one. The default is 1,000 episodes of a delay system, 1,000 sweeps of known
            dynamics, and otherwise 1,000,000 steps, unless a part sets its own `default_steps`.
        seeds: a count, or a list.
        progress: whether to show a bar on long work. By default, in a terminal or a notebook.
    """
    began, listed, anatomy = time.perf_counter(), seed_list(seeds), Anatomy(diagram)
    budget(anatomy, steps, episodes)
    states = tuple(Seed(anatomy.program.init(seed)) for seed in listed)
    return Run(anatomy, listed, states, time.perf_counter() - began).resume(steps, episodes, progress)
