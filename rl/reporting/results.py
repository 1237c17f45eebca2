"""What the command line says of a run: its scores beside their yardsticks, its policy, and its curves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import rl
import systems
from rl.reporting.tables import MOST_ROWS, Table, number, plain
from rl.running.controller import greedy_actions
from rl.running.evaluation import Evaluation, evaluate
from rl.running.run import Run
from systems.delay.refinement import Unresolved
from systems.masks import bare

MOST_COLUMNS = 8
"""The policies of this many seeds are listed."""


def evaluable(system: systems.System) -> bool:
    """A dataset may have no system to try a policy on."""
    return not isinstance(system, systems.Dataset) or system.system is not None


@dataclass(frozen=True)
class Result:
    """A trained run, and the system that it was on."""

    title: str
    system: systems.System
    run: Run

    @cached_property
    def evaluation(self) -> Evaluation | None:
        return evaluate(self.run) if evaluable(self.system) else None

    @property
    def failures(self) -> dict[int, str]:
        if self.evaluation is not None:
            return self.evaluation.failures
        return {seed: f"at step {step:,} of training" for seed, step in self.run.failures.items()}

    @cached_property
    def yardsticks(self) -> dict[str, systems.Trajectory]:
        """For a delay system, the trajectories without control and with the best, where they can be found."""
        found: dict[str, systems.Trajectory] = {}
        if isinstance(self.system, systems.DelaySystem):
            from rl.solving.shooting import NoOptimum

            with suppress(NoOptimum, Unresolved):
                best = rl.optimal_control(self.system)
                found[best.label] = best
            with suppress(Unresolved):
                found["uncontrolled"] = systems.simulate(self.system)
        return found

    @cached_property
    def policies(self) -> list[dict[str, str] | None]:
        """Where states or actions have names, or nothing is evaluated: each seed's action in each state that is left.

        It is None for a failed seed, and where states or actions are real.
        """
        system, run = self.system, self.run
        if not isinstance(system, systems.MDP | systems.Dataset):
            return []
        if not (system.state_names or system.action_names) and evaluable(system):
            return []
        if not all(isinstance(space, systems.Discrete) for space in run.setup.simulator.spaces):
            return [None] * len(run.seeds)
        if isinstance(system, systems.Dataset):
            left = np.unique(bare(system.log.observation))
        else:
            left = np.flatnonzero(~system.terminal).astype(np.int32)

        def policy(seed: int) -> dict[str, str]:
            actions = greedy_actions(run.setup, run.snapshot(seed), left)
            return dict(zip(_named(system.state_names, left), _named(system.action_names, actions), strict=True))

        return [None if seed in run.failures else policy(seed) for seed in run.seeds]

    def as_json(self) -> dict[str, object]:
        """A seed that failed, or was not evaluated, has the return None."""
        run, evaluation = self.run, self.evaluation
        found = {
            "seeds": run.seeds,
            "returns": [None] * len(run.seeds) if evaluation is None else evaluation.returns.mean(1),
            "steps": run.steps,
            "episodes": run.episodes,
            "cut": None if evaluation is None else evaluation.cut.sum(1),
            "failures": {str(seed): where for seed, where in self.failures.items()},
            "seconds": run.seconds,
            "error_bounds": run.error_bound,
            "policies": self.policies or None,
            "recorded": run.recorded if run.setup.record else None,
            "history": run.history if run.watch else None,
        } | {f"{name.replace(' ', '_')}_cost": trajectory.cost for name, trajectory in self.yardsticks.items()}
        return plain({name: value for name, value in found.items() if value is not None})

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._sections()))

    def _sections(self) -> Iterator[Table | str]:
        run = self.run
        if self.evaluation is None:
            notes = [f"Seed {seed} failed {where}." for seed, where in self.failures.items()]
            advice = "The data cannot say what a policy would earn; --set system=NAME evaluates it."
            yield "\n".join(filter(None, [self.title, advice, *notes, run.remark.capitalize()]))
        else:
            yield self._scores(self.evaluation)
        if policies := {seed: x for seed, x in zip(run.seeds[:MOST_COLUMNS], self.policies, strict=False) if x}:
            states, headings = list(next(iter(policies.values()))), ["state", *(f"seed {seed}" for seed in policies)]
            rows = [[state, *(policy[state] for policy in policies.values())] for state in states[:MOST_ROWS]]
            more = f"{len(states) - MOST_ROWS:,} more in --json" * (len(states) > MOST_ROWS)
            yield Table("The policy", headings, rows, more, range(len(headings)))
        if run.watch:
            (steps, returns, *_), costs = run.history, run.setup.simulator.costs
            shown = np.unique(np.linspace(0, len(steps) - 1, min(10, len(steps))).round().astype(int))
            means = (-returns if costs else returns).mean(0)
            rows = [[f"{steps[i]:,}", number(means[i], bool(run.failures))] for i in shown]
            yield Table("Evaluated on the way", ["step", "cost" if costs else "return"], rows, words=())
        if run.setup.record:
            yield Table("Recorded", ["wire", "from step", "mean", "mean magnitude"], list(_recordings(run)))

    def _scores(self, evaluation: Evaluation) -> Table:
        """Of many seeds, only those with a note are listed."""
        run, is_cost = self.run, isinstance(self.system, systems.DelaySystem)
        scores = (evaluation.costs if is_cost else evaluation.returns).mean(1)
        notes = {seed: f"failed {where}" for seed, where in self.failures.items()} | {
            seed: f"{cut.sum()} of {cut.size} episodes cut at {evaluation.max_steps:,} steps"
            for seed, cut in zip(run.seeds, evaluation.cut, strict=True)
            if cut.any()
        }
        rows = [
            [str(seed), number(score), f"{steps:,}", f"{episodes:,}", notes.get(seed, "")]
            for seed, score, steps, episodes in zip(run.seeds, scores, run.steps, run.episodes, strict=True)
            if len(run.seeds) <= MOST_ROWS or seed in notes
        ]
        worst = scores.max() if is_cost else scores.min()
        summary = [["mean", number(scores.mean())], ["worst", number(worst)]] if len(scores) > 1 else []
        summary += [[name, "blows up" if x.failed_at else number(x.cost)] for name, x in self.yardsticks.items()]
        steps = "steps" if run.setup.environments else "sweeps"
        headings = ["seed", "cost" if is_cost else "return", steps, "episodes", "note" if notes else ""]
        note = f"Trained in {run.seconds:.1f} s, with compiling{run.remark and '; ' + run.remark}."
        return Table(self.title, headings, [*rows, [], *summary] if rows and summary else rows + summary, note, (0, 4))


def _named(names: Sequence[str] | None, indices: np.ndarray) -> list[str]:
    return [str(index) if names is None else names[index] for index in indices.tolist()]


def _recordings(run: Run) -> Iterator[list[str]]:
    """Each recorded wire in five stretches of the run, averaged over the seeds."""
    for name, (starts, *statistics, finite) in run.recorded.items():
        shared = np.isfinite(finite).all(0)
        starts, widths = starts[shared], np.diff(starts, append=run.steps.max())[shared]
        for stretch in np.unique(fifths := 5 * starts // (starts.max(initial=0) + 1)):
            bins = fifths == stretch
            means = (np.average(x[:, shared].mean(0)[bins], weights=widths[bins]) for x in statistics)
            yield [name, f"{starts[bins][0]:,}", *map(number, means)]
