"""The result of a run, as numbers beside their yardsticks."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from optics.wording import printable
from rl.reporting.numerals import number, plain
from rl.running.evaluation import Evaluation, evaluate, prepare_evaluation
from rl.running.run import Run
from systems.data.dataset import Dataset
from systems.delay.refinement import Unresolved
from systems.delay.simulation import Trajectory, simulate
from systems.delay.system import DelaySystem

MOST_ROWS = 64
"""A longer table shows only its summary and its failed seeds."""


@dataclass(frozen=True)
class Result:
    """An evaluated run, and the system that it was on."""

    title: str
    system: Any
    evaluation: Evaluation

    @property
    def is_cost(self) -> bool:
        return isinstance(self.system, DelaySystem)

    @cached_property
    def yardsticks(self) -> dict[str, Trajectory]:
        """For a delay system, the trajectories without control and with the best, where they can be found."""
        if not self.is_cost:
            return {}
        from rl.solving.optimum import optimal_control
        from rl.solving.shooting import NoOptimum

        found: dict[str, Trajectory] = {}
        with suppress(NoOptimum, Unresolved):
            best = optimal_control(self.system)
            found[best.label] = best
        with suppress(Unresolved):
            found["uncontrolled"] = simulate(self.system)
        return found

    @property
    def scores(self) -> np.ndarray:
        """Each seed's mean cost, or its mean return."""
        return (self.evaluation.costs if self.is_cost else self.evaluation.returns).mean(1)

    def as_json(self) -> dict[str, Any]:
        """A failed seed has the return None."""
        evaluation, run = self.evaluation, self.evaluation.run
        return {
            "seeds": list(run.seeds),
            "returns": plain(evaluation.returns.mean(1)),
            "steps": run.steps.tolist(),
            "episodes": run.episodes.tolist(),
            "cut": evaluation.cut.sum(1).tolist(),
            "failures": {str(seed): where for seed, where in evaluation.failures.items()},
            "seconds": run.seconds,
            **({} if run.error_bound is None else {"error_bounds": plain(run.error_bound)}),
        } | {f"{name.replace(' ', '_')}_cost": plain(trajectory.cost) for name, trajectory in self.yardsticks.items()}

    def table(self) -> Table:
        evaluation, run, failures = self.evaluation, self.evaluation.run, self.evaluation.failures
        caption = f"Trained in {run.seconds:.1f} s, with compiling{run.remark and '; ' + run.remark}."
        table = Table(title=Text(self.title), caption=caption, min_width=48)
        steps = "steps" if run.anatomy.environments else "sweeps"
        for heading in "seed", "cost" if self.is_cost else "return", steps, "episodes":
            table.add_column(heading, justify="right")
        notes = {seed: f"failed {where}" for seed, where in failures.items()}
        for seed, cut in zip(run.seeds, evaluation.cut, strict=True):
            if cut.any():
                notes[seed] = f"{cut.sum()} of {cut.size} episodes cut at {evaluation.max_steps:,} steps"
        if notes:
            table.add_column("note")
        for seed, score, taken, episodes in zip(run.seeds, self.scores, run.steps, run.episodes, strict=True):
            if len(run.seeds) <= MOST_ROWS or seed in notes:
                cells = str(seed), number(score), f"{taken:,}", f"{episodes:,}"
                table.add_row(*cells, *([notes[seed]] if seed in notes else []))
        table.add_section()
        if len(run.seeds) > 1:
            table.add_row("mean", number(self.scores.mean()), style="bold")
            table.add_row("worst", number(self.scores.max() if self.is_cost else self.scores.min()))
        for name, trajectory in self.yardsticks.items():
            table.add_row(name, "blows up" if trajectory.failed_at else number(trajectory.cost))
        return table


@dataclass(frozen=True)
class Unevaluated:
    """A run on a dataset that has no system to try it on."""

    title: str
    run: Run
    is_cost = False

    def as_json(self) -> dict[str, Any]:
        failures = {str(seed): f"at step {step:,} of training" for seed, step in self.run.failures.items()}
        summary = {"seeds": list(self.run.seeds), "returns": [None] * len(self.run.seeds), "failures": failures}
        return summary | {"steps": self.run.steps.tolist(), "seconds": self.run.seconds}

    def table(self) -> Text:
        notes = [f"Seed {seed} failed at step {step:,}." for seed, step in self.run.failures.items()]
        advice = "The data cannot say what a policy would earn; --set system=NAME evaluates it."
        return Text("\n".join([self.title, advice, *notes, *filter(None, [self.run.remark.capitalize()])]))


def evaluations(run: Run) -> Table:
    """Up to ten of the evaluations on the way, averaged over the seeds."""
    (steps, returns, *_), costs = run.history, run.anatomy.simulator.costs
    table = Table("step", "cost" if costs else "return")
    for i in np.unique(np.linspace(0, len(steps) - 1, min(10, len(steps))).round().astype(int)):
        table.add_row(f"{steps[i]:,}", number((-1 if costs else 1) * returns[:, i].mean(), bool(run.failures)))
    return table


def recordings(run: Run) -> Table:
    """Each recorded wire in five stretches of the run, averaged over the seeds."""
    table = Table("wire", "from step", "mean", "mean magnitude")
    for name, (starts, *statistics, finite) in run.recorded.items():
        shared = np.isfinite(finite).all(0)
        starts, widths = starts[shared], np.diff(starts, append=run.steps.max())[shared]
        for stretch in np.unique(fifths := 5 * starts // (starts.max(initial=0) + 1)):
            bins = fifths == stretch
            means = (np.average(x[:, shared].mean(0)[bins], weights=widths[bins]) for x in statistics)
            table.add_row(shown(name), f"{starts[bins][0]:,}", *map(number, means))
        table.add_section()
    return table


def _evaluable(system: Any) -> bool:
    return not isinstance(system, Dataset) or system.system is not None


def prepare(system: Any, run: Run) -> None:
    """Compile what `result` will need. A run that cannot be evaluated is refused here, before it trains."""
    if _evaluable(system):
        prepare_evaluation(run.anatomy)


def result(title: str, system: Any, run: Run) -> Result | Unevaluated:
    return Result(title, system, evaluate(run)) if _evaluable(system) else Unevaluated(title, run)


def shown(name: str | int) -> Text:
    """Neither markup nor a terminal's control codes take effect."""
    return Text(printable(str(name)))
