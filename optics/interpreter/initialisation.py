"""The fold that starts a run: requests flow backward, and then each stateful box makes its memory."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from optics.batching import Copies, Unroll
from optics.diagram import Box, Diagram, Group, Parallel, Permutation, Sequential
from optics.interpreter import fold, streams
from optics.interpreter.clock import Clock
from optics.interpreter.fold import Memories, Snapshot, firm, share
from optics.iteration import Stateful, has_blank, is_blank
from optics.sources import Schedule
from optics.wires import PyTree, unpack

Starter = Callable[[Array], Memories]
"""From a stream to the first memory of some boxes."""


def request(diagram: Diagram, *requests: PyTree) -> list[PyTree]:
    """What a diagram asks of its inputs. For boxes that hold one."""
    return _request(diagram, [], list(requests))


def init(diagram: Diagram, seed: ArrayLike) -> Snapshot:
    """The snapshot before the first step. A box is started with each of its schedules at step 0."""

    def first(leaf: object) -> object:
        return leaf.at(0.0) if isinstance(leaf, Schedule) else leaf

    starters: list[Starter] = []
    _request(
        jax.tree.map(first, diagram, is_leaf=lambda x: isinstance(x, Schedule)), starters, [None] * len(diagram.cod)
    )
    stream = streams.root(seed)
    snapshot = Snapshot(_started(starters, stream), Clock.at(0), stream)
    if diagram.dom or diagram.cod or not has_blank(snapshot.memory):
        return snapshot

    def filled(given: PyTree, written: PyTree) -> PyTree:
        return jax.tree.map(jnp.zeros_like, written) if is_blank(given) else given

    written = jax.eval_shape(partial(_written, diagram), snapshot)
    return snapshot._replace(memory=jax.tree.map(filled, snapshot.memory, written, is_leaf=is_blank))


def _written(diagram: Diagram, snapshot: Snapshot) -> Memories:
    """The memory once enough of a step has been taken to leave no blank."""
    frame = fold.Frame(snapshot, fold.samples_now(diagram, snapshot))
    bound = fold.bind(diagram, snapshot.clock, frame.samples)
    residual, feedback = fold.forward(bound, frame, [])
    passes = zip(bound.factors, residual, strict=True) if isinstance(bound, Sequential) else [(bound, residual)]
    for factor, kept in list(passes)[::-1]:
        if has_blank(snapshot.memory | frame.written):
            feedback = fold.backward(factor, frame, kept, feedback)
    return snapshot.memory | frame.written


def _started(starters: list[Starter], stream: Array) -> Memories:
    """In the order of the forward pass, so an update draws the parameters before a later box asks for them."""
    return {path: memory for starter in starters[::-1] for path, memory in starter(stream).items()}


def _start(box: Stateful, requests: list[PyTree], stream: Array) -> Memories:
    try:
        return {box.name: jax.tree.map(firm, box.initial(streams.initial_key(stream, box.name), *requests))}
    except (TypeError, AttributeError) as error:
        if requests and all(asked is None for asked in requests):
            error.add_note(f"Nothing made a request of {box.name!r}. A law check takes requests=.")
        raise


def _request(diagram: Diagram, starters: list[Starter], requests: list[PyTree]) -> list[PyTree]:
    """Pass requests backward, and note on the way how to start each memory."""
    match diagram:
        case Sequential():
            for factor in diagram.factors[::-1]:
                requests = _request(factor, starters, requests)
            return requests
        case Parallel():
            shares = share(requests, [len(factor.cod) for factor in diagram.factors])
            return [x for f, y in zip(diagram.factors, shares, strict=True) for x in _request(f, starters, y)]
        case Permutation():
            return [requests[diagram.order.index(i)] for i in range(len(requests))]
        case Group() | Unroll():
            return _request(diagram.inner, starters, requests)
        case Copies():
            own: list[Starter] = []
            starters.append(lambda stream: jax.vmap(partial(_started, own))(streams.branch(stream, diagram.copies)))
            return _request(diagram.inner, own, [])
        case Box():
            if isinstance(diagram, Stateful):
                starters.append(partial(_start, diagram, requests))
            return unpack(diagram.request(*requests), diagram.dom, diagram.name)
    raise TypeError(f"expected a diagram, found {type(diagram).__name__}")
