"""Contexts: diagrams with a hole."""

from __future__ import annotations

import weakref
from typing import Any, overload

import equinox as eqx

from optics.diagram import Diagram, braid, identity
from optics.iteration import Iteration
from optics.optic import Continuation, Map
from optics.para import Para
from optics.part import Part, replace
from optics.wires import PyTree, WireError, Wires


class Comb(Part):
    """A diagram with a hole, which `comb(diagram)` or `comb >> diagram` fills.

    Most combs are two sides joined by residual wires M: `before` ends in the wires X ⊗ M, and
    `after` starts from Y ⊗ M. Inputs of the filling beyond X, such as the port of a `Para`, become
    the first inputs of the result. `outer >> inner` nests two combs, and `left @ right` makes one
    comb with both holes side by side.

    >>> from optics import Lens
    >>> class Residual(Comb):  # x ↦ hole(x) + x
    ...     def sides(self):
    ...         return Lens(lambda x: (x, x), cod=2), Lens(lambda y, x: y + x, dom=2), 1
    >>> Residual()(Lens(lambda x: x * x)).get(3)
    12
    """

    def sides(self) -> tuple[Diagram, Diagram, int]:
        """`before`, `after`, and the number of residual wires."""
        raise TypeError(f"{self} has no two sides, so it cannot stand beside another comb")

    def scoped_sides(self) -> tuple[Diagram, Diagram, int]:
        before, after, residuals = self.sides()
        if not self.name:
            return before, after, residuals
        return (identity(0) @ before).named(self.name), (identity(0) @ after).named(self.name), residuals

    def around(self, inner: Diagram) -> Diagram:
        """The plain diagram that this comb makes with `inner` in its hole."""
        before, after, residuals = self.scoped_sides()
        given, residual = _cut(before.cod, residuals)
        taken, _ = _cut(after.dom, residuals)
        if len(inner.dom) < len(given) or len(inner.cod) != len(taken):
            raise WireError(
                f"the hole of {self} is for {list(given)} to {list(taken)}, "
                f"but {inner} maps {list(inner.dom)} to {list(inner.cod)}"
            )
        port, _ = _cut(inner.dom, len(given))
        return identity(port) @ before >> inner @ identity(residual) >> after

    def __call__(self, inner: Diagram | Para) -> Diagram:
        if not isinstance(inner, Diagram | Para):
            raise TypeError(f"the hole of {self} takes a diagram, found {type(inner).__name__}")
        return Filled(self, inner.optic if isinstance(inner, Para) else inner)

    @overload
    def __rshift__(self, other: Comb) -> Comb: ...
    @overload
    def __rshift__(self, other: Diagram | Para) -> Diagram: ...
    def __rshift__(self, other: Comb | Diagram | Para) -> Comb | Diagram:
        return Nested(self, other) if isinstance(other, Comb) else self(other)

    def __matmul__(self, other: Comb) -> Comb:
        return Beside(self, other) if isinstance(other, Comb) else NotImplemented

    def admit(self, other: object) -> None:
        if not isinstance(other, Comb) and not (isinstance(other, Diagram) and not other.dom):
            raise TypeError(f"{self.name!r} must be swapped for a context or an iteration, found {other}")

    def __repr__(self) -> str:
        return self.name or type(self).__name__


def _cut(names: Wires, last: int) -> tuple[Wires, Wires]:
    return names[: len(names) - last], names[len(names) - last :]


_expansions: dict[int, Diagram] = {}


class Filled(Diagram):
    """A comb and what is in its hole, kept apart so that either can be swapped.

    An iteration may stand in for the comb: its hole is whatever follows it.
    """

    comb: Comb | Diagram
    inner: Diagram

    def __check_init__(self) -> None:
        self.expand()

    def expand(self) -> Diagram:
        """Kept for as long as this object lives, since each hole would otherwise expand all those inside it again."""
        if id(self) not in _expansions:
            comb, inner = self.comb, self.inner
            _expansions[id(self)] = comb.around(inner) if isinstance(comb, Comb) else comb >> inner
            weakref.finalize(self, _expansions.pop, id(self), None)
        return _expansions[id(self)]

    @property
    def dom(self) -> Wires:
        return self.expand().dom

    @property
    def cod(self) -> Wires:
        return self.expand().cod

    def __repr__(self) -> str:
        return f"{self.comb}({self.inner})"


class Nested(Comb):
    outer: Comb
    inner: Comb

    def sides(self) -> tuple[Diagram, Diagram, int]:
        (before, after, m), (inner_before, inner_after, n) = self.outer.scoped_sides(), self.inner.scoped_sides()
        residual = identity(_cut(before.cod, m)[1])
        return before >> inner_before @ residual, inner_after @ residual >> after, n + m

    def __repr__(self) -> str:
        return f"({self.outer} >> {self.inner})"


class Beside(Comb):
    left: Comb
    right: Comb

    def sides(self) -> tuple[Diagram, Diagram, int]:
        (before_1, after_1, m), (before_2, after_2, n) = self.left.scoped_sides(), self.right.scoped_sides()
        (x_1, m_1), (x_2, m_2) = _cut(before_1.cod, m), _cut(before_2.cod, n)
        y_1, y_2 = _cut(after_1.dom, m)[0], _cut(after_2.dom, n)[0]
        before = before_1 @ before_2 >> identity(x_1) @ braid(m_1, x_2) @ identity(m_2)
        after = identity(y_1) @ braid(y_2, m_1) @ identity(m_2) >> after_1 @ after_2
        return before, after, m + n

    def __repr__(self) -> str:
        return f"({self.left} @ {self.right})"


class Context(Comb):
    """An environment for optics (X, X') → (Y, Y'), given by three maps.

    Args:
        initial: the first (m, x), or a function from a random key to it.
        respond: (m, y) → (m', y'). With `noise`, it gets the sample as `noise=`.
        iterate: (m', x') → the next (m, x).
        request: what the hole is asked for at the start, such as an environment's spaces. See `Box.request`.

    >>> import optics
    >>> total = Context((0, 1), lambda m, y: (m + y, y), lambda m, x: (m, x + 1), name="sum")
    >>> program = optics.compile(total(optics.identity()))
    >>> int(program.run(program.init(seed=0), steps=4).memory["sum/iterate"][0])
    10
    """

    initial: PyTree
    respond: Map
    iterate: Map
    noise: PyTree
    request: PyTree = eqx.field(static=True)
    role = "context"

    def __init__(
        self,
        initial: PyTree,
        respond: Map,
        iterate: Map,
        *,
        name: str | None = None,
        noise: PyTree = None,
        request: PyTree = None,
    ) -> None:
        self.initial, self.respond, self.iterate, self.noise, self.label = initial, respond, iterate, noise, name
        self.request = request

    def sides(self) -> tuple[Diagram, Diagram, int]:
        before = Iteration(self.initial, _flip, _Iterate(self.iterate), cod=["x", "m"], name="iterate")
        after = _Answer(_Respond(self.respond), dom=["y", "m"], name="respond", noise=self.noise)
        return before, replace(after, asked=self.request), 1


class _Answer(Continuation):
    asked: PyTree = eqx.field(static=True, default=None)

    def __init__(self, function: Map, **options: Any) -> None:
        super().__init__(function, **options)

    def request(self) -> tuple[PyTree, None]:
        return self.asked, None


def _flip(pair: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
    return pair[1], pair[0]


class _Iterate(eqx.Module):
    iterate: Map

    def __call__(self, _: object, x: PyTree, m: PyTree) -> PyTree:
        return self.iterate(m, x)


class _Respond(eqx.Module):
    respond: Map

    def __call__(self, y: PyTree, m: PyTree, **noise: PyTree) -> PyTree:
        return _flip(self.respond(m, y, **noise))
