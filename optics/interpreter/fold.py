"""The interpreter: a fold from a resolved diagram to one step.

One step is one forward pass and one backward pass. All that lasts from step to step is the memory
of the stateful boxes and the clock. Everything here is ordinary JAX, eager or traced.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from optics.batching import Batch, Stride, Unroll, span, stacked
from optics.context import Filled
from optics.diagram import Box, Diagram, Group, Parallel, Permutation, Sequential
from optics.interpreter import streams
from optics.interpreter.clock import Clock
from optics.interpreter.resolution import remembered
from optics.interpreter.rows import Drawn
from optics.interpreter.settings import standard_promotion
from optics.iteration import Stateful, has_blank
from optics.sources import Noise, Schedule
from optics.wires import PyTree, Signal, WireError, check_types, describe, pack, same_type, unpack
from optics.xla.indexing import read, write
from optics.xla.kernel import one_kernel

T = TypeVar("T")

Memories = dict[str, PyTree]
"""What each stateful box remembers, by its path."""


class Snapshot(NamedTuple):
    """The whole state of a running diagram: each box's memory by its path, the steps so far, and the seed's stream.

    >>> import optics
    >>> memory, clock, stream = optics.compile(optics.Iteration(7, name="x") >> optics.Continuation(abs)).init()
    >>> int(memory["x"]), int(clock)
    (7, 0)
    """

    memory: Memories
    clock: Clock
    stream: Array


class Taps(NamedTuple):
    """What each box and named composite was given during one step, by its path and then by wire.

    A second wire of the same name is NAME#1.

    >>> import optics
    >>> program = optics.compile(optics.Iteration(1) >> optics.Continuation(lambda x: 2 * x, name="double"))
    >>> program.record(program.init(), 3, lambda taps: taps.forward["double"]["x"])[1].tolist()
    [1, 2, 4]
    """

    forward: dict[str, dict[str, PyTree]]
    backward: dict[str, dict[str, PyTree]]


class Tap(NamedTuple):
    """One pass of one box: what it met on its input wires and then its output wires, going forward or `back`.

    Unlike `Taps`, these also come from within a batch, and from the diagrams that a box runs itself. `holder` is then
    the outermost such box.
    """

    holder: str
    box: Box
    back: bool
    values: list[PyTree]


Listener = Callable[[Tap], None]
_within: ContextVar[tuple[str, list[Listener]] | None] = ContextVar("within", default=None)


@contextmanager
def listening(listeners: list[Listener], holder: str = "") -> Iterator[None]:
    """The listeners get a tap of each pass that is run or traced in this block."""
    token = _within.set((holder, listeners))
    try:
        yield
    finally:
        _within.reset(token)


def listen(listener: Listener) -> None:
    """For a box's forward pass. The listener gets a tap of each later pass of this step."""
    if within := _within.get():
        within[1].append(listener)


@dataclass
class Frame:
    """What the passes of one step share. Without a snapshot, there is no memory and no noise."""

    snapshot: Snapshot | None = None
    samples: dict[str, Array] = field(default_factory=dict)
    written: Memories = field(default_factory=dict)
    taps: Taps = field(default_factory=lambda: Taps({}, {}))

    def __post_init__(self) -> None:
        self.holder, inherited = _within.get() or ("", [])
        self.listeners = list(inherited)

    def tell(self, box: Box, back: bool, signals: list[Signal]) -> None:
        for listener in self.listeners:
            listener(Tap(self.holder, box, back, [signal.value for signal in signals]))

    def running(self, diagram: Diagram) -> Snapshot:
        if self.snapshot is None:
            raise TypeError(f"{diagram} has memory or a clock, so it runs only in optics.compile(...)")
        return self.snapshot


def _by_wire(wires: Sequence[str], signals: list[Signal]) -> dict[str, PyTree]:
    names = [f"{wire}#{n}" if (n := wires[:i].count(wire)) else wire for i, wire in enumerate(wires)]
    return {name: signal.value for name, signal in zip(names, signals, strict=True)}


def forward(diagram: Diagram, frame: Frame, inputs: list[Signal]) -> tuple[PyTree, list[Signal]]:
    """The residual, and the signals on the output wires."""
    match diagram:
        case Sequential():
            residuals = []
            for factor in diagram.factors:
                residual, inputs = forward(factor, frame, inputs)
                residuals.append(residual)
            return residuals, inputs
        case Parallel():
            shares = share(inputs, [len(factor.dom) for factor in diagram.factors])
            results = [forward(factor, frame, x) for factor, x in zip(diagram.factors, shares, strict=True)]
            return [residual for residual, _ in results], [y for _, outputs in results for y in outputs]
        case Permutation():
            return None, [inputs[i] for i in diagram.order]
        case Group():
            frame.taps.forward[diagram.name] = _by_wire(diagram.dom, inputs)
            return forward(diagram.inner, frame, inputs)
        case Filled():
            return forward(diagram.expand(), frame, inputs)
        case Batch():
            return inputs, []
        case Box():
            name = diagram.name
            check_types(name, diagram.dom, diagram.accepts, inputs)
            frame.taps.forward[name] = _by_wire(diagram.dom, inputs)
            memory = [frame.running(diagram).memory[name]] if isinstance(diagram, Stateful) else []
            with listening(frame.listeners, frame.holder or name):
                residual, given = _pair(name, _apply(name, diagram.forward, memory, inputs), "residual, output")
            outputs = [Signal(y, name) for y in unpack(given, diagram.cod, name)]
            frame.tell(diagram, False, inputs + outputs)
            return (residual, inputs), outputs
    raise TypeError(f"expected a diagram, found {type(diagram).__name__}")


def backward(diagram: Diagram, frame: Frame, residual: PyTree, feedback: list[Signal]) -> list[Signal]:
    """The signals sent back along the input wires. New memory goes into `frame.written`."""
    match diagram:
        case Sequential():
            for factor, kept in zip(diagram.factors[::-1], residual[::-1], strict=True):
                feedback = backward(factor, frame, kept, feedback)
            return feedback
        case Parallel():
            shares = share(feedback, [len(factor.cod) for factor in diagram.factors])
            passes = zip(diagram.factors, residual, shares, strict=True)
            return [x for factor, kept, y in passes for x in backward(factor, frame, kept, y)]
        case Permutation():
            return [feedback[diagram.order.index(i)] for i in range(len(feedback))]
        case Group():
            frame.taps.backward[diagram.name] = _by_wire(diagram.cod, feedback)
            return backward(diagram.inner, frame, residual, feedback)
        case Filled():
            return backward(diagram.expand(), frame, residual, feedback)
        case Batch():
            return [Signal(x, repr(diagram)) for x in stacked(_batch(diagram, frame, residual), diagram.axis)]
        case Box():
            name = diagram.name
            check_types(name, diagram.cod, diagram.accepts_back, feedback)
            frame.taps.backward[name] = _by_wire(diagram.cod, feedback)
            residual, inputs = residual
            with listening(frame.listeners, frame.holder or name):
                sent = _apply(name, diagram.backward, [residual], feedback, inputs)
            if isinstance(diagram, Stateful):
                memory, sent = _pair(name, sent, "memory, feedback")
                frame.written[name] = _conform(name, frame.running(diagram).memory[name], memory, feedback)
            returned = [Signal(x, name) for x in unpack(sent, diagram.dom, name)]
            frame.tell(diagram, True, returned + feedback)
            return returned
    raise TypeError(f"expected a diagram, found {type(diagram).__name__}")


def share(items: list[T], sizes: list[int]) -> list[list[T]]:
    remaining = iter(items)
    return [[next(remaining) for _ in range(size)] for size in sizes]


def _senders(signals: Sequence[Signal]) -> str:
    return " and ".join(describe(value) + (source and f" from {source!r}") for value, source in signals)


def _apply(
    name: str, function: Callable[..., T], own: list[PyTree], signals: list[Signal], earlier: Sequence[Signal] = ()
) -> T:
    """One pass of a box. An error in it is reported, and then what the box was sent, and by whom."""
    try:
        return function(*own, *(signal.value for signal in signals))
    except WireError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise WireError(
            f"{name!r} must be written with jax.numpy, since it is compiled: jnp.where for an `if` on a value, and "
            f"jnp in place of np or math. JAX says: {str(error).splitlines()[0]}"
        ).with_traceback(error.__traceback__) from None
    except (TypeError, ValueError, IndexError, AttributeError, AssertionError) as error:
        if not signals and not earlier:
            raise
        cause = str(error).rstrip(". \n") or type(error).__name__
        raise WireError(f"in {name!r}: {cause}. It was sent {_senders([*earlier, *signals])}") from error


def _pair(name: str, result: object, expected: str) -> tuple[PyTree, PyTree]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise WireError(f"{name!r} must return the pair ({expected}), but returned {describe(result)}")
    return result


def _conform(name: str, old: PyTree, new: PyTree, feedback: list[Signal]) -> PyTree:
    if not has_blank(old) and not same_type(old, new):
        raise WireError(
            f"{name!r} remembers {describe(old)}, but would remember {describe(new)} after {_senders(feedback)}"
        )
    return jax.tree.map(firm, new)


def firm(leaf: ArrayLike) -> Array:
    """An array whose dtype no longer adapts to its neighbours, as a loop's carry must be."""
    array = jnp.asarray(leaf)
    return jax.lax.convert_element_type(array, array.dtype) if jax.typeof(array).weak_type else array


def _batch(batch: Batch, frame: Frame, inputs: list[Signal]) -> list[PyTree]:
    memory, clock, stream = frame.running(batch)
    memory = {path: memory[path] for path in remembered(batch)}
    if isinstance(batch, Unroll) and has_blank(memory):  # Only the types matter, and a loop's carry cannot change.
        after, sent, _ = step(batch.inner, Snapshot(memory, clock, stream), None, inputs)
        frame.written.update(after.memory)
        return jax.tree.map(lambda x: jax.lax.broadcast(x, [batch.steps]), sent)
    if isinstance(batch, Unroll):
        start = Snapshot(memory, clock.times(batch.steps), stream)
        after, sent = scan(batch.inner, start, batch.steps, lambda sent, _: sent, inputs)
        frame.written.update(after.memory)
        return sent

    def one_copy(memory: Memories, stream: Array, samples: dict[str, Array]) -> tuple[Memories, list[PyTree]]:
        after, sent, _ = step(batch.inner, Snapshot(memory, clock, stream), samples, inputs)
        return after.memory, sent

    samples = {noise.label: frame.samples[noise.label] for noise, _ in streams.declared(batch, stream)}
    memory, sent = jax.vmap(one_copy)(memory, streams.branch(stream, batch.size), samples)
    frame.written.update(memory)
    return sent


def bind(diagram: Diagram, clock: Clock, samples: dict[str, Array]) -> Diagram:
    """The diagram with each noise and schedule replaced by its value at this step."""

    def bound(tree: Diagram, by_rows: bool) -> Diagram:
        def value(leaf: object) -> object:
            if isinstance(leaf, Stride):
                return span(diagram)
            if isinstance(leaf, Schedule):
                return leaf.at(clock.approximately() * span(diagram))
            if isinstance(leaf, Noise):
                return Drawn(leaf, samples[leaf.label]) if by_rows else samples[leaf.label]
            return bound(leaf, True) if isinstance(leaf, Box) else leaf

        def is_leaf(node: object) -> bool:
            return isinstance(node, Noise | Schedule | Batch) or (isinstance(node, Box) and node.rowwise > by_rows)

        return jax.tree.map(value, tree, is_leaf=is_leaf)

    return bound(diagram, False)


def step(
    diagram: Diagram, snapshot: Snapshot, samples: dict[str, Array] | None = None, inputs: Sequence[Signal] = ()
) -> tuple[Snapshot, list[PyTree], Taps]:
    """One step of a continuation: the next snapshot, what it sends back, and the taps.

    A loop draws the `samples` of many steps at once. Without them, this step draws its own.
    """
    samples = samples_now(diagram, snapshot) if samples is None else samples
    frame, bound = Frame(snapshot, samples), bind(diagram, snapshot.clock, samples)
    residual, _ = forward(bound, frame, list(inputs))
    sent = backward(bound, frame, residual, [])
    return Snapshot(frame.written, snapshot.clock.plus(1), snapshot.stream), [x.value for x in sent], frame.taps


def samples_now(diagram: Diagram, snapshot: Snapshot) -> dict[str, Array]:
    drawn = streams.draw(streams.declared(diagram, snapshot.stream), snapshot.clock, 1)
    return {label: sample[0] for label, sample in drawn.items()}


@standard_promotion()
def peek(diagram: Diagram, snapshot: Snapshot) -> Taps:
    """The taps of the next forward pass, which changes nothing."""
    samples = samples_now(diagram, snapshot)
    frame = Frame(snapshot, samples)
    forward(bind(diagram, snapshot.clock, samples), frame, [])
    return frame.taps


def scan(
    diagram: Diagram,
    snapshot: Snapshot,
    steps: int,
    pick: Callable[[list[PyTree], Taps], PyTree],
    inputs: Sequence[Signal] = (),
) -> tuple[Snapshot, PyTree]:
    """`steps` steps, stacking what `pick` takes from each one's feedback and taps."""
    samples = streams.draw(streams.declared(diagram, snapshot.stream), snapshot.clock, max(1, steps))
    numbers = jnp.arange(steps, dtype=jnp.int32)

    @jax.jit
    def one(snapshot: Snapshot, number: Array) -> tuple[Snapshot, PyTree]:
        snapshot, sent, taps = step(diagram, snapshot, jax.tree.map(lambda x: read(x, number), samples), inputs)
        return snapshot, pick(sent, taps)

    # `lax.scan` would stack outside the body's kernel. A `while_loop` inside another kernel never ends on JAX 0.12.
    def body(carry: tuple[Snapshot, PyTree], number: Array) -> tuple[tuple[Snapshot, PyTree], None]:
        snapshot, picked = one(carry[0], number)
        return (snapshot, jax.tree.map(lambda stack, x: write(stack, number, x), carry[1], picked)), None

    if steps <= 1:
        return jax.lax.scan(one, snapshot, numbers)
    stacks = jax.tree.map(lambda x: jnp.zeros((steps, *x.shape), x.dtype), one.eval_shape(snapshot, jnp.int32(0))[1])
    return one_kernel(partial(jax.lax.scan, xs=numbers), body, (snapshot, stacks))[0]


def split(diagram: Diagram, inputs: Sequence[PyTree]) -> tuple[PyTree, Callable[..., PyTree]]:
    """`Diagram.split`: the two passes of a diagram that needs no snapshot."""
    for leaf in jax.tree.leaves(diagram, is_leaf=lambda x: isinstance(x, Noise | Schedule)):
        if isinstance(leaf, Noise | Schedule):
            raise TypeError(f"{diagram} has noise or a schedule, so it runs only in optics.compile(...)")
    return passes(diagram, Frame(), inputs)


def passes(diagram: Diagram, frame: Frame, inputs: Sequence[PyTree]) -> tuple[PyTree, Callable[..., PyTree]]:
    """The outputs of the forward pass, and the backward pass as a function, for a caller outside any diagram."""

    def given(values: Sequence[PyTree], names: Sequence[str]) -> list[Signal]:
        if len(values) != len(names):
            raise WireError(f"{diagram} needs a value for each of {list(names)}, but got {len(values)}")
        return [Signal(value, "") for value in values]

    def pull_back(*feedback: PyTree) -> PyTree:
        return pack([x.value for x in backward(diagram, frame, residual, given(feedback, diagram.cod))])

    residual, outputs = forward(diagram, frame, given(inputs, diagram.dom))
    return pack([y.value for y in outputs]), pull_back
