"""Running an open diagram through the interpreter, with its noise and memory, on generated inputs and feedback."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import numpy as np
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from optics.counts import whole
from optics.diagram import Box, Diagram
from optics.interpreter import fold
from optics.interpreter.fold import Frame, Snapshot
from optics.interpreter.initialisation import init
from optics.interpreter.resolution import resolve
from optics.iteration import Stateful
from optics.laws.claims import inexact, magnitude
from optics.laws.search import Case, numeric, simplest, textual
from optics.laws.strategies import like
from optics.para import Para
from optics.sources import Noise, Schedule
from optics.wires import PyTree, Wires, pack, unpack

__tracebackhide__ = True

SEEDS = st.integers(0, 2**16).map(np.uint32)

LONGEST = 32
"""The most steps of an open diagram. Each is compiled, and has its own inputs to shrink."""


def as_diagram(given: object, argument: str) -> Diagram:
    """A diagram, or the optic of a `Para`, whose ports are its first inputs."""
    if not isinstance(given, Diagram | Para):
        raise TypeError(f"{argument} must be a diagram or a Para, found {given!r}")
    return given.optic if isinstance(given, Para) else given


def holds(diagram: object, *kinds: type) -> bool:
    """Whether there is an object of one of these kinds anywhere inside."""
    return any(isinstance(x, kinds) for x in jax.tree.leaves(diagram, is_leaf=lambda x: isinstance(x, kinds)))


def seeded(diagram: Diagram) -> dict[str, SearchStrategy[PyTree]]:
    """The part of a case that fixes the noise and the first memory, if there is any."""
    return {"seed": SEEDS} if holds(resolve(diagram), Noise, Stateful) else {}


class Asking(Box):
    """Plain wires, which make the requests that an environment would."""

    requests: tuple[PyTree, ...]
    dom: Wires = eqx.field(static=True, default=())

    @property
    def cod(self) -> Wires:
        return self.dom

    def request(self, *_: object) -> PyTree:
        return pack(self.requests)

    def forward(self, *inputs: PyTree) -> tuple[None, PyTree]:
        return None, pack(inputs)

    def backward(self, _: None, *feedback: PyTree) -> PyTree:
        return pack(feedback)


def asked(diagram: Diagram, requests: PyTree) -> Diagram:
    if requests is None:
        return diagram
    return diagram >> Asking(tuple(unpack(requests, diagram.cod, "requests")), diagram.cod)


def start(diagram: Diagram, case: Case) -> tuple[Diagram, Snapshot]:
    resolved = resolve(diagram)
    return resolved, init(resolved, case.get("seed", 0))


def split(
    resolved: Diagram, snapshot: Snapshot, inputs: PyTree
) -> tuple[PyTree, Callable[[PyTree], tuple[PyTree, dict[str, PyTree]]]]:
    """One step's outputs, and its backward pass, which gives what is sent back and the new memory."""
    samples = fold.samples_now(resolved, snapshot)
    frame, bound = Frame(snapshot, samples), fold.bind(resolved, snapshot.clock, samples)
    outputs, pull_back = fold.passes(bound, frame, unpack(inputs, resolved.dom, "the check"))
    return outputs, lambda feedback: (pull_back(*unpack(feedback, resolved.cod, "the check")), frame.written)


def behaviour(diagram: Diagram, case: Case, inputs: Sequence[PyTree], feedback: Sequence[PyTree]) -> dict[str, PyTree]:
    """All that can be seen of a diagram over one step for each input, and its memory at the end."""
    resolved, snapshot = start(diagram, case)
    outputs, sent = [], []
    for x, dy in zip(inputs, feedback, strict=True):
        y, pull_back = split(resolved, snapshot, x)
        dx, memory = pull_back(dy)
        snapshot = Snapshot(memory, snapshot.clock.plus(1), snapshot.stream)
        outputs.append(y)
        sent.append(dx)
    return {"forward": outputs, "backward": sent} | ({"memory": snapshot.memory} if snapshot.memory else {})


def generated_inputs(diagram: Diagram, examples: Sequence[PyTree]) -> SearchStrategy[PyTree]:
    """Inputs like the examples, or without any, of the types that a box declares."""
    declared = diagram.accepts if isinstance(diagram, Box) else ()
    if not examples and not any(kind is None or isinstance(kind, type) for kind in declared):
        examples = declared
    if len(examples) != len(diagram.dom):
        raise ValueError(
            f"inputs must be an example or a strategy for each of the wires {list(diagram.dom)} of {diagram}, "
            f"found {len(examples)}"
        )
    return like(pack(examples))


def generated_outputs(
    diagram: Diagram, inputs: SearchStrategy[PyTree], example: PyTree = None
) -> SearchStrategy[PyTree]:
    """Values like `example`, or without one, of the type of the diagram's outputs."""
    if example is not None:
        return like(example)

    def get(x: PyTree) -> PyTree:
        return split(*start(diagram, {}), x)[0]

    x = simplest(inputs)
    return like(get(x) if textual(x) else eqx.filter_eval_shape(get, numeric(x)))


def episodes(
    diagram: Diagram, examples: Sequence[PyTree], feedback: PyTree, steps: int | None, lasting: bool
) -> dict[str, SearchStrategy[PyTree]]:
    """The parts of a case for `behaviour`. By default there are three steps if time matters, and otherwise one."""
    length = (3 if lasting else 1) if steps is None else whole(steps, "steps")
    if length > LONGEST:
        raise ValueError(f"steps must be at most {LONGEST} for an open diagram, found {steps}")
    inputs = generated_inputs(diagram, examples)
    strategies = {"inputs": inputs, "feedback": generated_outputs(diagram, inputs, feedback)}
    return {name: st.tuples(*[strategy] * length).map(list) for name, strategy in strategies.items()}


def lasting(*diagrams: Diagram) -> bool:
    """Whether one step can differ from the next."""
    return holds([resolve(diagram) for diagram in diagrams], Noise, Stateful, Schedule)


def last_place(case: Case) -> list[PyTree]:
    """A scale at which the tolerance comes to about the last place of the generated numbers."""
    return [magnitude(x, jax.numpy) / 16 for x in jax.tree.leaves(case) if inexact(x)]


def cases(strategies: dict[str, SearchStrategy[PyTree]]) -> SearchStrategy[Case]:
    """A value from each strategy, in order."""
    return st.tuples(*strategies.values()).map(lambda values: dict(zip(strategies, values, strict=True)))
