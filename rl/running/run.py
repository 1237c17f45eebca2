"""A run: a diagram, and the state that each seed has reached."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from optics import Diagram, Snapshot
from optics.wires import PyTree, keyless
from rl.running.budget import Seed, Watch, budget, extended, ticks_left
from rl.running.setup import Setup
from systems.returns import Curve, curve

if TYPE_CHECKING:
    import pandas

    from rl.running.controller import Controller
    from rl.running.holding import Judgement
    from rl.running.probes import Recording
    from rl.running.watching import History, Log

Location = str | os.PathLike[str]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A diagram and the state that each seed has reached. It never changes: `resume` gives another.

    >>> import rl, systems
    >>> rl.train(rl.value_iteration(systems.make("CliffWalking-v1")), steps=20).resume(steps=5).steps.tolist()
    [25]
    """

    setup: Setup
    seeds: tuple[int, ...]
    states: tuple[Seed, ...]
    seconds: float = 0.0
    settings: dict[str, Any] = field(default_factory=dict)
    """Saved with the run, as JSON. The command line keeps its arguments here."""

    defaults: int = 2
    """The format of the release that began the run, whose settings it keeps."""

    watch: Watch | None = None

    @property
    def diagram(self) -> Diagram:
        return self.setup.diagram

    @property
    def steps(self) -> np.ndarray:
        """The environment steps, or the sweeps, that each seed has taken."""
        return np.array([state.ticks for state in self.states]) * self.setup.steps_per_tick

    @property
    def episodes(self) -> np.ndarray:
        """The episodes that each seed has finished."""
        return np.array([state.episodes for state in self.states])

    @property
    def failures(self) -> dict[int, int]:
        """For each seed whose learner stopped being finite, or whose controller does not hold its plant, the step."""
        return {
            seed: int(steps) if state.failed_at is None else state.failed_at
            for seed, state, steps in zip(self.seeds, self.states, self.steps, strict=True)
            if state.failed_at is not None or seed in self._faults
        }

    @cached_property
    def _judgements(self) -> dict[int, Judgement]:
        if self.defaults == 1 or not any(self.setup.offers("must_hold")):
            return {}
        from rl.running.holding import judged

        return dict(zip(self.seeds, judged(self.setup, self.states), strict=True))

    @property
    def _faults(self) -> dict[int, str]:
        return {seed: found.fault for seed, found in self._judgements.items() if found.fault}

    def memory(self, path: str) -> PyTree:
        """The memory of one box, with an axis for the seeds in front."""
        known = self.states[0].snapshot.memory
        if path not in known:
            raise ValueError(f"no box with memory is at {path!r}; those with memory are: {', '.join(known)}")
        return _stacked([state.snapshot.memory[path] for state in self.states])

    @cached_property
    def values(self) -> PyTree:
        """The learnt parameters. A table is shaped (seeds, states, actions), or (seeds, states) for V.

        An action that is never available in a state is worth −inf there. Those of several updates are by path.
        """
        values = _stacked([self.setup.parameters(state.snapshot) for state in self.states])
        simulators = self.setup.simulators
        for report in self.setup.offers("reported")[: len(simulators) == 1]:
            values = report(values, simulators[0])
        return values

    @cached_property
    def error_bound(self) -> np.ndarray | None:
        """For a planner, how far each seed's values may be from where its sweeps lead. Otherwise None."""
        from rl.running.settling import error_bound

        return np.array([error_bound(self.setup, state) for state in self.states]) if self.setup.plans else None

    @property
    def remark(self) -> str:
        """What a planner's values are worth, or why a controller has failed, in words."""
        if self._faults:
            why = ", or ".join(dict.fromkeys(self._faults.values()))
            return f"the controller does not hold the plant ({why}); train for longer, or use rl.design"
        if self._judgements:
            return max(found.remark for found in self._judgements.values())
        if self.error_bound is None or self.failures:
            return "its values have not settled" * any(x.goal.settle and x.failed_at for x in self.states)
        bound = self.error_bound.max()
        return f"values within {bound:.2g}" if np.isfinite(bound) else "its values are still changing"

    @cached_property
    def curve(self) -> Curve:
        """The returns of the episodes while learning."""
        if len(self.setup.environments) != 1:
            raise ValueError(f"a curve needs one sampled environment, found {len(self.setup.environments)}")
        (path,) = self.setup.environments
        return curve([state.snapshot.memory[path].ledger for state in self.states])

    @cached_property
    def recorded(self) -> dict[str, Recording]:
        """What was seen on each wire that `train` was asked to record."""
        from rl.running.probes import recorded

        return recorded(self)

    @cached_property
    def history(self) -> History:
        """The evaluations on the way, and the returns and rewards of training between them."""
        from rl.running.watching import history

        if self.watch is None:
            raise ValueError("this run was not evaluated on the way; train it with evaluate_every=STEPS")
        return history(self)

    def as_frame(self) -> pandas.DataFrame:
        """Every curve of the run, in the columns seed, curve, axis ("episode" or "step"), at and value."""
        import pandas

        curves = [("return", "episode", *self.curve)] if len(self.setup.environments) == 1 else []
        if self.watch is not None:
            steps, *columns = self.history
            curves += [(name, "step", steps, x) for name, x in zip(self.history._fields[1:], columns, strict=True)]
        for name, wire in self.recorded.items():
            curves += [(f"{x} {name}", "step", wire.steps, getattr(wire, x)) for x in ("mean", "magnitude")]
        rows = [
            (self.seeds[i], name, axis, places[j], values[i, j])
            for name, axis, places, values in curves
            for i, j in np.argwhere(~np.isnan(values))
        ]
        return pandas.DataFrame(rows, columns=["seed", "curve", "axis", "at", "value"])

    @property
    def finished(self) -> bool:
        """Whether every seed has spent its budget or failed. A checkpoint may not have."""
        if self.watch is not None:
            from rl.running.watching import Watcher

            if Watcher(self, None).going(self.states):
                return False
        return not any(ticks_left(self.setup, x) or (x.goal.settle and x.failed_at is None) for x in self.states)

    def resume(
        self,
        steps: int | None = None,
        episodes: int | None = None,
        progress: bool | None = None,
        out: Location | None = None,
        log: Log | None = None,
    ) -> Run:
        """Train for this much more. The result is exactly that of one unbroken run.

        A run that was interrupted first finishes its budget, and given no other does only that.
        """
        from rl.running.training import complete

        run = self
        if self.finished or steps is not None or episodes is not None:
            more = budget(self.setup, steps, episodes)
            if not self.finished and (more[0] is None) != (self.states[0].goal.steps is None):
                return self.resume(progress=progress, out=out, log=log).resume(steps, episodes, progress, out, log)
            run = replace(self, states=tuple(extended(self.setup, state, steps, episodes) for state in self.states))
        return complete(run, progress, out, log)

    def save(self, path: Location, overwrite: bool = False) -> None:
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
            why = self.remark and f": {self.remark}"
            raise ValueError(f"seed {seed} failed at step {self.failures[seed]:,}, so it has no controller{why}")
        return Controller(self.setup, snapshot)

    def __repr__(self) -> str:
        failed = f", {len(self.failures)} failed" if self.failures else ""
        remark = self.remark and f"; {self.remark}"
        return f"Run({self.diagram}, seeds={len(self.seeds)}{failed}, steps={self.steps.max():,}{remark})"


def _stacked(trees: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack([keyless(leaf) for leaf in leaves]), *trees)
