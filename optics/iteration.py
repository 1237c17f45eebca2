"""Iterations, and boxes with memory."""

from typing import Any, ClassVar

import jax
from jax import Array

from optics.diagram import Box
from optics.optic import FromFunctions, Map
from optics.wires import PyTree


@jax.tree_util.register_static
class Blank:
    """A first memory, or part of one, that is zeros of whatever type the box writes there.

    To find that type, one step is traced in which the box is given the `Blank` itself.

    >>> import optics
    >>> last = Iteration(Blank(), emit=lambda memory: 1, name="last") >> optics.Continuation(lambda x: (x, 0.5))
    >>> [x.item() for x in optics.compile(last).init().memory["last"]]
    [0, 0.0]
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blank)

    def __hash__(self) -> int:
        return 0


def is_blank(node: object) -> bool:
    return isinstance(node, Blank)


def has_blank(memory: PyTree) -> bool:
    return any(map(is_blank, jax.tree.leaves(memory, is_leaf=is_blank)))


class Stateful(Box):
    """A box with memory: a `Para` closed by an `Iteration`, written as one class.

    `forward(memory, *x)` gives (residual, y), and `backward(residual, *y')` gives
    (new memory, x'). With no input wires it is an iteration.

    >>> import optics
    >>> class Total(Stateful):
    ...     dom, cod = ("x",), ()
    ...     def initial(self, key):
    ...         return 0
    ...     def forward(self, total, x):
    ...         return total + x, None
    ...     def backward(self, total):
    ...         return total, None
    >>> program = optics.compile(optics.State(5) >> Total())
    >>> int(program.step(program.step(program.init())).memory["total"])
    10
    """

    episodic: ClassVar[bool | None] = None
    """Whether the memory is of one episode alone, and not learnt. By default, that is found by trying the box."""

    delegates: ClassVar[bool] = False
    """Whether it may hold a box with memory, and then keeps that memory as its own."""

    def initial(self, *key_and_requests: PyTree, **_: Any) -> PyTree:
        """(key, *requests) → the memory at the start; see `Box.request`."""
        raise NotImplementedError(f"{type(self).__name__} must define initial")


class Iteration(FromFunctions, Stateful):
    """An iteration context on (X, X'): it emits an X and absorbs the X' that comes back.

    `emit(memory)` gives x, and `absorb(memory, *x')` gives the next memory. By default it emits
    its memory and keeps what comes back. This is the triple (M, x0, i) with
    x0 = (initial, emit(initial)) and i = absorb, then emit. `iteration >> optic` and
    `iteration @ iteration` are iterations again.

    >>> import optics
    >>> doubling = Iteration(1, name="number") >> optics.Continuation(lambda x: 2 * x)
    >>> program = optics.compile(doubling)
    >>> int(program.run(program.init(seed=0), steps=10).memory["number"])
    1024

    Args:
        initial: the first memory, or a function from a random key to it.
    """

    start: PyTree = None

    def __init__(
        self,
        initial: PyTree,
        emit: Map | None = None,
        absorb: Map | None = None,
        **options: Any,
    ) -> None:
        super().__init__(emit or _itself, absorb or _latest, dom=0, **options)
        self.start = initial

    def initial(self, key: Array, *_: object) -> PyTree:
        return self.start(key) if callable(self.start) else self.start

    def forward(self, memory: PyTree) -> tuple[PyTree, PyTree]:
        return memory, self.first(memory)

    def backward(self, memory: PyTree, *feedback: PyTree) -> tuple[PyTree, None]:
        return self.maps[1](memory, *feedback), None


def _itself(memory: PyTree) -> PyTree:
    return memory


def _latest(_: object, *feedback: PyTree) -> PyTree:
    return feedback[0] if len(feedback) == 1 else feedback
