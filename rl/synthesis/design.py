"""One call from a plant to a controller."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from optics import Diagram
from optics.counts import whole
from rl.algorithms.closed_loop import policy_search
from rl.running.controller import Controller
from rl.running.progress import progress_bar
from rl.running.run import Location, Run
from rl.running.training import train
from rl.synthesis.export import export
from rl.synthesis.process import ProcessVerdict, regulated
from rl.synthesis.verdict import Verdict
from rl.updates.newton import Newton
from systems.delay.system import DelaySystem

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ATTEMPTS: tuple[dict[str, float], ...] = (
    {},
    {"foresight": 1.5, "starts": 8, "noise": 2},
    {"foresight": 3, "starts": 8, "noise": 3, "width": 8},
)
"""The settings of `policy_search` that are tried in turn, until the loop holds and comes to rest."""

MOST_ROUNDS = 100

HARD = 8
"""A loop that takes more rounds than this to hold is near the edge of its limits, where a search may stick."""

PATIENCE, PROGRESS = 5, 5e-4
"""Training ends when so many rounds have not lowered the cost by this share. A loop that was hard to hold gets more."""


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A plant, the run that trained a controller for it, and the verdict on that.

    The run's `settings` are those that `policy_search` or `regulation` was given.
    """

    plant: DelaySystem
    run: Run
    verdict: Verdict

    @property
    def diagram(self) -> Diagram:
        return self.run.diagram

    @cached_property
    def controller(self) -> Controller:
        """`u = controller(y)`, once for each dt. It is refused unless it holds the plant."""
        return self._fresh_controller()

    def export(self, path: Location) -> None:
        """Write the controller as a `.c` file of C99, or a `.py` file that needs only NumPy."""
        export(self._fresh_controller(), path)

    def _fresh_controller(self) -> Controller:
        if not self.verdict.stable:
            raise ValueError(f"this design has no controller. {self.verdict}")
        return self.run.controller()

    def plot(self, path: Location | None = None) -> Figure:
        """The states, the controls and the cost over the horizon, beside the optimum's and those of no control.

        For a process, it is the outputs and the controls at every corner, beside the best PI's.
        """
        from rl.reporting.plots import plot, plot_responses

        if isinstance(self.verdict, ProcessVerdict) and self.plant.duty is not None:
            return plot_responses(self.verdict.responses(), self.plant.duty.set_point, self.plant.dt, path)
        return plot(self.verdict.trajectories, path)

    def __repr__(self) -> str:
        return repr(self.verdict)


def design(
    plant: DelaySystem, seed: int = 0, progress: bool | None = None, *, diagram: Diagram | None = None
) -> Design:
    """A controller for a plant, by `policy_search`, and a verdict on it.

    A plant with outputs to hold, loads or uncertainty gets the same diagram with the parts of `regulation`.

    >>> import systems
    >>> found = design(systems.make("hutchinson", control_bounds=(0, 1)))  # doctest: +SKIP
    >>> found.verdict.stable, round(found.verdict.cost, 3)  # doctest: +SKIP
    (True, 0.353)

    Args:
        diagram: to train in place of the default, such as `policy_search(plant)` with a part swapped.
        progress: as for `train`.
    """
    if not isinstance(plant, DelaySystem):
        raise TypeError(f"design takes a DelaySystem, found {type(plant).__name__}")
    seed, hard = whole(seed, "seed", least=0, most=2**32 - 1), False
    if plant.duty is not None:
        judged = regulated(plant, seed, progress, diagram)
        return Design(plant, judged.run, judged)
    found: list[Design] = []
    for number, settings in enumerate(ATTEMPTS if diagram is None else ATTEMPTS[:1]):
        if found:
            settings = settings | {"cost": min(found[0].verdict.optimum or 0.0, 1e30)}
        learner = policy_search(plant, **settings) if diagram is None else diagram  # type: ignore[arg-type]
        run, unheld = _fitted(plant, learner, (seed + number * 0x9E3779B1) % 2**32, progress)
        found.append(Design(plant, replace(run, settings=dict(settings)), Verdict(plant, run)))
        best, hard = min(found, key=lambda x: (not x.verdict.stable, x.verdict.long_run_cost)), hard or unheld > HARD
        if not _doubtful(plant, best.verdict, hard):
            break
    return best


def _doubtful(plant: DelaySystem, verdict: Verdict, hard: bool) -> bool:
    """Whether the loop fails or never comes to rest; or else gave cause to ask the optimum, and falls short of it."""
    if not verdict.stable or not (verdict.settles or plant.linearisation.turns is not None):
        return True
    return (hard or verdict.astray) and verdict.cost > (1.02 if hard else 1.25) * (verdict.optimum or 0)


def _fitted(plant: DelaySystem, diagram: Diagram, seed: int, progress: bool | None) -> tuple[Run, int]:
    """The run once its episodes stop getting cheaper, and how many of them were not held.

    A round's episode shows the policy from before that round.
    """
    if not isinstance(diagram, Diagram) or not isinstance(diagram.parts.get("update"), Newton):
        return train(diagram, seeds=[seed], progress=progress), 0
    runs = [train(diagram, episodes=0, seeds=[seed], progress=False)]
    Verdict.prepare(plant, runs[0])
    costs: list[float] = []
    with progress_bar("Designing", progress) as report:
        while len(costs) < MOST_ROUNDS and not runs[-1].failures:
            runs.append(run := runs[-1].resume(episodes=1, progress=False))
            lasted = run.memory("model").share[0] == 1
            costs.append(-run.curve.returns[0, -1] if lasted else np.inf)
            report(1 / MOST_ROUNDS)
            patience = max(PATIENCE, costs.count(np.inf))
            if min(costs[:-patience], default=np.inf) * (1 - PROGRESS) <= min(costs) < np.inf:
                break
    best = int(np.argmin(costs))
    return runs[best if costs[-1] > 1.002 * costs[best] else len(costs) - 1], costs.count(np.inf)
