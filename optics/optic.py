"""Optics, lenses, states and continuations, made from plain functions."""

from collections.abc import Callable, Iterable
from typing import Any

import equinox as eqx

from optics.diagram import Box, Diagram
from optics.wires import PyTree, WireNames, Wires, pack, wires

Map = Callable[..., PyTree]
"""A function of what is on some wires."""


class FromFunctions(Box):
    """A box whose passes are the user's functions.

    Args:
        dom, cod: the wires, by name or by number.
        noise: a `Noise`, or a pytree of them. The first function gets the sample as `noise=`.
        accepts, accepts_back: a type for each input wire, and for what returns along each output
            wire, as a class or as `jax.ShapeDtypeStruct`s.
    """

    maps: tuple[Any, ...]
    noise: PyTree
    dom: Wires = eqx.field(static=True, default=())
    cod: Wires = eqx.field(static=True, default=())
    accepts: tuple[object, ...] = eqx.field(static=True, default=())
    accepts_back: tuple[object, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        *maps: Map | None,
        dom: WireNames = 1,
        cod: WireNames = 1,
        name: str | None = None,
        noise: PyTree = None,
        accepts: Iterable[object] = (),
        accepts_back: Iterable[object] = (),
    ) -> None:
        for function in maps:
            if function is not None and not callable(function):
                raise TypeError(f"{type(self).__name__} is made from functions, found {function!r}")
        self.maps, self.noise, self.label = maps, noise, name
        self.dom, self.cod = wires(dom), wires(cod)
        self.accepts, self.accepts_back = tuple(accepts), tuple(accepts_back)

    def first(self, *inputs: PyTree) -> PyTree:
        return self.maps[0](*inputs) if self.noise is None else self.maps[0](*inputs, noise=self.noise)


class Optic(FromFunctions):
    """`forward(*x)` gives (residual, y), and `backward(residual, *y')` gives x'.

    >>> square = Optic(lambda x: (2 * x, x * x), lambda slope, dy: slope * dy)
    >>> y, backward = (square >> square).split(3)
    >>> y, backward(1)
    (81, 108)
    """

    def __init__(self, forward: Map, backward: Map, **options: Any) -> None:
        super().__init__(forward, backward, **options)

    def forward(self, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        return self.first(*inputs)

    def backward(self, residual: PyTree, *feedback: PyTree) -> PyTree:
        return self.maps[1](residual, *feedback)


class Lens(FromFunctions):
    """The optic whose residual is its input: `get(*x)` gives y, and `put(*x, *y')` gives x'.

    Without `put`, nothing is sent back.

    >>> first = Lens(lambda pair: pair[0], lambda pair, new: (new, pair[1]))
    >>> (first >> Continuation(str.upper))(("a", "b"))
    ('A', 'b')
    """

    def __init__(self, get: Map, put: Map | None = None, **options: Any) -> None:
        super().__init__(get, put, **options)

    def forward(self, *inputs: PyTree) -> tuple[PyTree, PyTree]:
        return inputs, self.first(*inputs)

    def backward(self, inputs: tuple[PyTree, ...], *feedback: PyTree) -> PyTree:
        put = self.maps[1]
        return pack([None] * len(inputs)) if put is None else put(*inputs, *feedback)


class Continuation(FromFunctions):
    """An optic into the unit, which is a function X → X'.

    >>> (Lens(abs, lambda x, y: (x, y)) >> Continuation(lambda x: 10 * x))(-2)
    (-2, 20)
    """

    def __init__(self, function: Map, **options: Any) -> None:
        super().__init__(function, cod=0, **options)

    def forward(self, *inputs: PyTree) -> tuple[PyTree, None]:
        return inputs, None

    def backward(self, inputs: tuple[PyTree, ...]) -> PyTree:
        return self.first(*inputs)


class State(Box):
    """An optic out of the unit, which is a value on each wire. It ignores what comes back.

    >>> (State(2, 3) >> Lens(pow, dom=2)).get()
    8
    """

    values: tuple[PyTree, ...]
    dom = ()

    def __init__(self, *values: PyTree) -> None:
        self.values = values

    @property
    def cod(self) -> Wires:
        return wires(len(self.values))

    def forward(self) -> tuple[None, PyTree]:
        return None, pack(self.values)

    def backward(self, *_: object) -> None:
        return None


class Discard(Box):
    """The continuation that sends nothing back.

    >>> (State(1, 2) >> Discard() @ Lens(str)).get()
    '2'
    """

    dom: Wires = eqx.field(static=True, default=("x",), converter=wires)
    cod = ()

    def forward(self, *_: object) -> tuple[None, None]:
        return None, None

    def backward(self, _: None) -> PyTree:
        return pack([None] * len(self.dom))


def K(optic: Diagram) -> Callable[[Diagram], Diagram]:
    """The continuation functor: it pulls continuations on Y back to continuations on X.

    It is contravariant: `K(f >> g)(k)` is `K(f)(K(g)(k))`.

    >>> discounting = Lens(lambda state: state + 1, lambda state, value: 1 + value / 2)
    >>> K(discounting)(Continuation(lambda state: 10 * state))(0)
    6.0
    """
    return lambda continuation: optic >> continuation
