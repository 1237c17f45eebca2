"""Where an algorithm's diagram meets its environment, and what crosses there."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import optics
import rl
from optics import Context, Diagram, Discard, Part, Schedule, Snapshot, State, Stateful
from optics.batching import Batch, span
from optics.context import Filled
from optics.interpreter.fingerprint import fingerprint
from optics.interpreter.fold import Memories, peek
from optics.interpreter.program import Compiled
from optics.interpreter.resolution import remembered, resolve
from optics.part import children, inside, join, rebuild, rewrite, walk
from optics.wires import PyTree
from rl.running.freezing import Learnt, learnt
from systems.adapters.host import hosted
from systems.contexts import Scores, is_interaction, simulator_of
from systems.environment import Environment, Observe, Simulator

PORT = "policy port"


class Setup:
    """An algorithm's compiled diagram, and the places in it that training and reports look at.

    Attributes:
        environments: each sampled one, by the path of the memory that holds its returns.
        updates: the iterations outside the environments, by path.
    """

    def __init__(self, diagram: Diagram, record: tuple[str, ...] = ()) -> None:
        self.diagram, self.record = diagram, record
        probed = rl.probe(diagram, *record) if record else diagram
        self._interactions = list(_interactions(diagram, "")) if isinstance(diagram, Diagram) else []
        contexts = {
            join(scope, _scores(x).name): x.comb for scope, x in self._interactions if isinstance(x.comb, Context)
        }
        self.program = optics.Program(rewrite(probed, _scored) if contexts else probed)
        self.steps_per_tick = span(self.program.diagram)
        boxes = {box.name: box for _, box in walk(self.program.diagram) if isinstance(box, Stateful)}
        self.environments = {path: box.simulator for path, box in boxes.items() if isinstance(box, Observe)}
        self.environments |= {path: simulator_of(context) for path, context in contexts.items()}
        inner = {join(scope, path) for scope, x in self._interactions for path in remembered(resolve(x))}
        own = [path for path in boxes if path in self.program.shapes.memory and path not in inner]
        self.updates = {path: boxes[path] for path in own if boxes[path].cod and not boxes[path].dom}
        self.watched = tuple(self.updates or own)
        self.hosted = hosted(tuple(self.environments.values()))

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        return fingerprint(self.diagram)

    @cached_property
    def _parts(self) -> list[Part]:
        return [part for _, part in walk(self.diagram)]

    def offers(self, attribute: str) -> list[Any]:
        """What each named part that has this attribute gives for it."""
        return [found for part in self._parts if (found := getattr(part, attribute, None)) is not None]

    @cached_property
    def plans(self) -> bool:
        """Whether each step is a sweep toward a fixed point."""
        fixed = not any(isinstance(x, Schedule) for x in self.offers("relaxation") + self.offers("discount"))
        return fixed and bool(self._interactions and not self.environments and self.offers("relaxation"))

    @property
    def simulators(self) -> list[Simulator]:
        """That of each environment, sampled or swept."""
        return [simulator_of(x.comb) for _, x in self._interactions if isinstance(x.comb, Context | Environment)]

    @property
    def _interaction(self) -> tuple[str, Filled]:
        if len(self._interactions) != 1 or len(self.simulators) != 1:
            raise ValueError(f"this needs a diagram with exactly one environment, found {self.diagram}")
        return self._interactions[0]

    @cached_property
    def simulator(self) -> Simulator:
        return simulator_of(self._interaction[1].comb)

    @property
    def agent(self) -> Diagram:
        """All that is inside the one environment."""
        return self._interaction[1].inner

    @cached_property
    def learner(self) -> Diagram:
        """The resolved diagram with its agents and environments cut off, and without batching."""
        return resolve(cast(Diagram, _cut(self.diagram)))

    def parameters(self, snapshot: Snapshot) -> PyTree:
        """What has been learnt. A part that takes the parameters of two updates may make them one, with `joined`."""

        def emitted(update: Stateful, memory: PyTree) -> PyTree:
            return update.parameters(memory) if hasattr(update, "parameters") else update.forward(memory)[1]

        found = {path: emitted(box, snapshot.memory[path]) for path, box in self.updates.items()}
        if len(found) == 2 and len(joins := self.offers("joined")) == 1:
            return joins[0](*found.values())
        return next(iter(found.values())) if len(found) == 1 else found

    def with_policy(self, extra: PyTree) -> Compiled:
        """For compiled functions that take `((learner, extra), snapshot, ...)` and call `final_policy`."""
        return Compiled((self.learner, extra))

    @cached_property
    def _learning(self) -> dict[str, str]:
        """The boxes beside the agent that may learn, from their paths within it to those of their memories."""
        scope, agent = self._interaction[0], resolve(self.agent)
        paths = {x.name: join(scope, x.name) for _, x in walk(agent) if isinstance(x, Stateful) and not x.episodic}
        return {own: path for own, path in paths.items() if self.program.shapes.memory.get(path) is not None}

    def learnt(self, snapshot: Snapshot) -> Learnt:
        """What the boxes beside the agent have learnt."""
        trained = {own: snapshot.memory[path] for own, path in self._learning.items()}
        return trained and self.with_policy((self.agent, self.simulator)).call(_learnt, snapshot, trained)


def final_policy(learner: Diagram, snapshot: Snapshot) -> State:
    """The state of what the learner would now hand to its agent, without exploration."""
    (port,) = (wires for path, wires in peek(learner, snapshot).forward.items() if path.endswith(PORT))
    return State(*(policy.greedy() for policy in port.values()))


def _learnt(parts: tuple[Diagram, tuple[Diagram, Simulator]], snapshot: Snapshot, trained: Memories) -> Learnt:
    learner, (agent, simulator) = parts
    return learnt(final_policy(learner, snapshot), agent, simulator, trained)


def _cut(part: Part) -> Part:
    if is_interaction(part):
        return Discard(tuple(map(str, range(len(part.dom))))).named(PORT)
    if isinstance(part, Filled | Batch):
        return _cut(part.inner if isinstance(part, Batch) else part.expand())
    return rebuild(part, _cut)


def _scores(interaction: Filled) -> Diagram:
    return Scores().named(f"{interaction.comb.name} scores")


def _scored(part: Part) -> Part:
    return part.comb(part.inner >> _scores(part)) if is_interaction(part) and isinstance(part.comb, Context) else part


def _interactions(part: Part, scope: str) -> Iterator[tuple[str, Filled]]:
    """Each environment with its agent inside, and the scope that it is in."""
    if is_interaction(part):
        yield scope, part
    else:
        for child in children(part):
            yield from _interactions(child, inside(scope, part))
