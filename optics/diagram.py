"""The syntax of string diagrams: boxes, and their sequential and parallel composition."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx

from optics.part import Part, replace, to_subclass
from optics.wires import PyTree, WireError, WireNames, Wires, misfit, pack, wires


class Diagram(Part):
    """An optic (X, X') → (Y, Y').

    `dom` and `cod` name its input and output wires. Each wire carries a pytree forward and a
    pytree backward, either of which may be None. `f >> g` joins f's outputs to g's inputs, and
    `f @ g` sets the two side by side.

    >>> from optics import Lens
    >>> double = Lens(lambda x: 2 * x, lambda x, dy: 2 * dy)
    >>> outputs, backward = ((double >> double) @ double).split(1, 10)
    >>> outputs, backward(1, 1)
    ((4, 20), (4, 2))
    """

    @property
    @abstractmethod
    def dom(self) -> Wires: ...

    @property
    @abstractmethod
    def cod(self) -> Wires: ...

    def __rshift__(self, other: Diagram) -> Diagram:
        if not isinstance(other, Diagram):
            return NotImplemented
        first, second = _factors(self, Sequential), _factors(other, Sequential)
        if (advice := misfit(self.cod, other.dom)) is not None:
            raise WireError(
                f"{first[-1]} gives the wires {list(self.cod)}, but {second[0]} takes {list(other.dom)}{advice}"
            )
        return replace(Sequential(), factors=first + second)

    def __matmul__(self, other: Diagram) -> Diagram:
        if not isinstance(other, Diagram):
            return NotImplemented
        return replace(Parallel(), factors=_factors(self, Parallel) + _factors(other, Parallel))

    def named(self, name: str) -> Diagram:
        return Part.named(self if self.name else Group(self), name)  # type: ignore[return-value]

    def insert(self, **following: Diagram) -> Diagram:
        """A copy with a diagram put on the outputs of each named part. No part changes its path.

        >>> from optics import Lens, State
        >>> (State(3) >> Lens(lambda x: 2 * x, name="double")).insert(state=Lens(lambda x: x + 1)).get()
        8
        """
        return self.edit(following, lambda part, new: part >> new)

    def admit(self, other: object) -> None:
        if not isinstance(other, Diagram):
            advice = to_subclass(self) if isinstance(self, Box) else "; to write your own, subclass optics.Box"
            raise TypeError(f"{self.name!r} must be swapped for a diagram, found {type(other).__name__}{advice}")
        if misfit(self.dom, other.dom) is not None or misfit(other.cod, self.cod) is not None:
            raise WireError(
                f"the slot {self.name!r} maps {list(self.dom)} to {list(self.cod)}, "
                f"but {other} maps {list(other.dom)} to {list(other.cod)}"
            )

    def split(self, *inputs: PyTree) -> tuple[PyTree, Callable[..., PyTree]]:
        """Run forward on `inputs`: the outputs, and the backward pass as a function.

        This is for diagrams without memory or noise; `optics.compile` runs those with.
        """
        from optics.interpreter.fold import split

        return split(self, inputs)

    def get(self, *inputs: PyTree) -> PyTree:
        """The outputs of the forward pass."""
        return self.split(*inputs)[0]

    def __call__(self, *inputs: PyTree) -> PyTree:
        """A continuation, which has no output wires, as the function X → X' that it is."""
        if self.cod:
            raise TypeError(f"only a continuation can be called, and {self} has the outputs {list(self.cod)}")
        return self.split(*inputs)[1]()

    def __repr__(self) -> str:
        return self.name


class Box(Diagram):
    """A primitive optic. Subclasses set `dom` and `cod` and define the two passes.

    One wire is passed and returned bare, several as a tuple, and none as None. Fields that are
    floats or arrays can change without compiling again. A field that holds a `Noise` or a
    `Schedule` holds its value for the current step by the time that a pass reads it. A field
    may hold a diagram without memory, which the box runs itself. A pass that is never run, as
    in a box that is only drawn, may be left out.

    >>> class Scale(Box):
    ...     factor: float
    ...     dom = cod = ("x",)
    ...     def forward(self, x):
    ...         return None, self.factor * x
    ...     def backward(self, residual, slope):
    ...         return self.factor * slope
    >>> Scale(3.0).get(2.0)
    6.0
    """

    rowwise: ClassVar[bool] = False
    """Whether it runs what it holds on each row of a batch. Noise there reaches it as `Drawn`, for `in_row`."""

    @property
    def name(self) -> str:
        return self.label or self.role or re.sub(r"(?<=.)([A-Z])", r"-\1", type(self).__name__).lower()

    @property
    def accepts(self) -> tuple[object, ...]:
        """The type of each input wire: a class, a pytree of shapes and dtypes, or None for any."""
        return ()

    @property
    def accepts_back(self) -> tuple[object, ...]:
        """The type of what comes back along each output wire."""
        return ()

    def forward(self, *inputs: PyTree, **_: Any) -> tuple[PyTree, PyTree]:
        """(*x) → (residual, y)"""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *residual_and_feedback: PyTree, **_: Any) -> PyTree:
        """(residual, *y') → x'"""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def request(self, *requests: PyTree, **_: Any) -> PyTree:
        """What this box needs on its input wires at the start, given what is asked of its outputs.

        Requests flow backward once, before the first step. This is how an update learns the
        initial parameters of whatever follows it. By default they pass straight through.
        Random initial values are left to the box that keeps them: request a function of a key.
        """
        return pack(requests if len(self.dom) == len(self.cod) else [None] * len(self.dom))


def _factors(diagram: Diagram, kind: type[Sequential | Parallel]) -> tuple[Diagram, ...]:
    return diagram.factors if isinstance(diagram, kind) else (diagram,)


class Sequential(Diagram):
    """`f >> g`. The factors are kept flat, so a long chain is no deeper than a short one."""

    factors: tuple[Diagram, ...] = ()

    @property
    def dom(self) -> Wires:
        return self.factors[0].dom

    @property
    def cod(self) -> Wires:
        return self.factors[-1].cod

    def __repr__(self) -> str:
        return " >> ".join(map(repr, self.factors))


class Parallel(Diagram):
    """`f @ g`."""

    factors: tuple[Diagram, ...] = ()

    @property
    def dom(self) -> Wires:
        return tuple(wire for factor in self.factors for wire in factor.dom)

    @property
    def cod(self) -> Wires:
        return tuple(wire for factor in self.factors for wire in factor.cod)

    def __repr__(self) -> str:
        return " @ ".join(f"({f})" if isinstance(f, Sequential) else repr(f) for f in self.factors)


class Permutation(Diagram):
    """Bare wires: output i is input `order[i]`."""

    dom: Wires = eqx.field(static=True, default=())
    order: tuple[int, ...] = eqx.field(static=True, default=())

    @property
    def cod(self) -> Wires:
        return tuple(self.dom[i] for i in self.order)

    def __repr__(self) -> str:
        kind = "identity" if list(self.order) == sorted(self.order) else "braid"
        return f"{kind}({', '.join(self.dom)})"


class Wrapper(Diagram):
    """A diagram with the wires of the one inside it."""

    inner: Diagram

    @property
    def dom(self) -> Wires:
        return self.inner.dom

    @property
    def cod(self) -> Wires:
        return self.inner.cod


class Group(Wrapper):
    """A composite with a name of its own."""

    def __repr__(self) -> str:
        return f"{self.name}[{self.inner}]"


def identity(names: WireNames = 1) -> Diagram:
    """Plain wires, given by name or by number. `identity(0)` is the unit of `@`.

    >>> identity(["x", "y"]).get(1, 2)
    (1, 2)
    """
    dom = wires(names)
    return Permutation(dom, tuple(range(len(dom))))


def braid(left: WireNames = 1, right: WireNames = 1) -> Diagram:
    """The symmetry, which takes the wires `left` across the wires `right`.

    >>> braid(1, 2).get("a", "b", "c")
    ('b', 'c', 'a')
    """
    first, second = wires(left), wires(right)
    size = len(first + second)
    return Permutation(first + second, (*range(len(first), size), *range(len(first))))
