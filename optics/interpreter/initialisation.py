"""The fold that starts a run: requests flow backward, and each stateful box makes its memory."""

from typing import Any

import jax
from jax import Array

from optics.batching import Copies, Unroll
from optics.diagram import Box, Diagram, Group, Parallel, Permutation, Sequential
from optics.interpreter import streams
from optics.interpreter.clock import Clock
from optics.interpreter.fold import Snapshot, firm, share
from optics.iteration import Stateful
from optics.wires import unpack


def request(diagram: Diagram, *requests: Any) -> list[Any]:
    """What a diagram without memory asks of its inputs. For boxes that hold one."""
    return _request(diagram, streams.root(0), {}, list(requests))


def init(diagram: Diagram, seed: Any) -> Snapshot:
    """The snapshot before the first step."""
    memory: dict[str, Any] = {}
    stream = streams.root(seed)
    _request(diagram, stream, memory, [None] * len(diagram.cod))
    return Snapshot(memory, Clock.at(0), stream)


def _request(diagram: Diagram, stream: Array, memory: dict[str, Any], requests: list[Any]) -> list[Any]:
    """Pass requests backward, and fill `memory` on the way."""
    match diagram:
        case Sequential():
            for factor in diagram.factors[::-1]:
                requests = _request(factor, stream, memory, requests)
            return requests
        case Parallel():
            shares = share(requests, [len(factor.cod) for factor in diagram.factors])
            return [x for f, y in zip(diagram.factors, shares, strict=True) for x in _request(f, stream, memory, y)]
        case Permutation():
            return [requests[diagram.order.index(i)] for i in range(len(requests))]
        case Group() | Unroll():
            return _request(diagram.inner, stream, memory, requests)
        case Copies():

            def one_copy(stream: Array) -> dict[str, Any]:
                own: dict[str, Any] = {}
                _request(diagram.inner, stream, own, [])
                return own

            memory.update(jax.vmap(one_copy)(streams.branch(stream, diagram.copies)))
            return _request(diagram.inner, stream, {}, [])
        case Box():
            if isinstance(diagram, Stateful):
                key = streams.initial_key(stream, diagram.name)
                try:
                    memory[diagram.name] = jax.tree.map(firm, diagram.initial(key, *requests))
                except (TypeError, AttributeError) as error:
                    if requests and all(asked is None for asked in requests):
                        error.add_note(f"Nothing made a request of {diagram.name!r}. A law check takes requests=.")
                    raise
            return unpack(diagram.request(*requests), diagram.dom, diagram.name)
    raise TypeError(f"expected a diagram, found {type(diagram).__name__}")
