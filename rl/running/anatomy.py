"""Where an algorithm's diagram meets its environment, and what crosses there."""

from functools import cached_property
from typing import Any

import optics
import rl
from optics import Diagram, Discard, Part, Snapshot, State
from optics.batching import Batch, span
from optics.context import Filled
from optics.interpreter.fingerprint import fingerprint
from optics.interpreter.fold import peek
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import remembered, resolve
from optics.part import children, rewrite, walk
from rl.parts.updates import Update
from systems.adapters.host import hosted
from systems.environment import Environment, Observe, Simulator

PORT = "policy port"


class Anatomy:
    """An algorithm's compiled diagram, and the places in it that training and reports look at."""

    def __init__(self, diagram: Diagram, record: tuple[str, ...] = ()) -> None:
        self.diagram, self.record = diagram, record
        self.program = optics.Program(rl.probe(diagram, *record) if record else diagram)
        boxes = [part for _, part in walk(self.program.diagram)]
        self.steps_per_tick = span(self.program.diagram)
        self.environments = {box.name: box.simulator for box in boxes if isinstance(box, Observe)}
        self.updates = {box.name: box for box in boxes if isinstance(box, Update)}
        self.hosted = hosted(tuple(self.environments.values()))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.diagram)

    @cached_property
    def interaction(self) -> Any:
        """The environment, filled with its agent."""
        found = _interactions(self.diagram)
        if len(found) != 1 or not isinstance(found[0].comb, Environment):
            raise ValueError(f"this needs a diagram with exactly one environment, found {self.diagram}")
        return found[0]

    @property
    def simulator(self) -> Simulator:
        return self.interaction.comb.simulator

    @cached_property
    def learner(self) -> Diagram:
        """The resolved diagram with its agents and environments cut off, and without batching."""

        def cut(part: Any) -> Part:
            if _is_interaction(part):
                return Discard(tuple(map(str, range(len(part.dom))))).named(PORT)
            return part.inner if isinstance(part, Batch) else part

        return rewrite(resolve(rewrite(self.diagram, cut)), cut)

    @cached_property
    def watched(self) -> tuple[str, ...]:
        """The paths of the memory that must stay finite: the updates', or without any, all of the learner's."""
        return tuple(self.updates or remembered(self.learner))

    def nominal(self) -> Diagram:
        """The agent in its environment as that is evaluated, waiting for a policy."""
        return Environment(self.simulator.nominal())(self.interaction.inner)

    def with_policy(self, extra: Any) -> Compiled:
        """For compiled functions that take `((learner, extra), snapshot, ...)` and call `final_policy`."""
        return Compiled((self.learner, extra))


def final_policy(learner: Diagram, snapshot: Snapshot) -> State:
    """The state of what the learner would now hand to its agent, without exploration."""
    (port,) = (wires for path, wires in peek(learner, snapshot).forward.items() if path.endswith(PORT))
    return State(*(policy.greedy() for policy in port.values()))


def _is_interaction(part: Part) -> bool:
    """Whether this is a filled comb that is an environment, or is made from some."""
    return isinstance(part, Filled) and any(isinstance(inside, Environment) for _, inside in walk(part.comb))


def _interactions(part: Part) -> list[Any]:
    if _is_interaction(part):
        return [part]
    return [found for child in children(part) for found in _interactions(child)]
