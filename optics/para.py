"""Parametrised optics."""

from __future__ import annotations

import equinox as eqx

from optics.diagram import Diagram, Permutation, braid, identity
from optics.optic import State
from optics.part import Part
from optics.wires import PyTree, WireError, Wires


class Bypass(Permutation):
    """The plain wires beside a reparametrisation. They tell a drawing that its outputs are parameters."""


class Para(Part):
    """An optic P ⊗ X → Y whose first `ports` input wires are its parameters.

    Composing two of them joins their ports, left one first. A plain diagram counts as a `Para`
    with no port, so `para >> continuation` is Para(K): a continuation that depends on P.

    >>> from optics import Continuation, Lens
    >>> scale = Para(Lens(lambda p, x: p * x, lambda p, x, dy: (x * dy, p * dy), dom=["p", "x"]))
    >>> (scale >> scale).at(2, 3).get(5)
    30
    >>> (scale >> Continuation(lambda y: 1)).at(2)(5)
    2
    """

    optic: Diagram
    ports: int = eqx.field(static=True, default=1)

    def __check_init__(self) -> None:
        if not 0 <= self.ports <= len(self.optic.dom):
            raise WireError(f"{self.optic} has the inputs {list(self.optic.dom)}, too few for {self.ports} ports")

    @property
    def port(self) -> Wires:
        return self.optic.dom[: self.ports]

    @property
    def dom(self) -> Wires:
        return self.optic.dom[self.ports :]

    @property
    def cod(self) -> Wires:
        return self.optic.cod

    def __rshift__(self, other: Para | Diagram) -> Para:
        after = _lift(other)
        crossing = braid(self.port, after.port) @ identity(self.dom)
        return Para(crossing >> identity(after.port) @ self.optic >> after.optic, self.ports + after.ports)

    def __matmul__(self, other: Para | Diagram) -> Para:
        right = _lift(other)
        crossing = identity(self.port) @ braid(right.port, self.dom) @ identity(right.dom)
        return Para(crossing >> self.optic @ right.optic, self.ports + right.ports)

    def __rrshift__(self, other: Diagram) -> Para:
        return _lift(other) >> self

    def __rmatmul__(self, other: Diagram) -> Para:
        return _lift(other) @ self

    def named(self, name: str) -> Para:
        return Para(self.optic.named(name), self.ports)

    def reparametrise(self, optic: Diagram) -> Para:
        """Precompose the port with an optic Q → P."""
        return Para(optic @ Bypass(self.dom, tuple(range(len(self.dom)))) >> self.optic, len(optic.dom))

    def close(self, iteration: Diagram) -> Diagram:
        """Close the port with a state or an iteration. The latter gives a box with memory."""
        if iteration.dom:
            raise WireError(f"a port is closed by a diagram without inputs, but {iteration} takes {iteration.dom}")
        return self.reparametrise(iteration).optic

    def at(self, *parameters: PyTree) -> Diagram:
        """The optic X → Y at fixed parameters."""
        return self.close(State(*parameters))

    def __repr__(self) -> str:
        return f"Para({self.optic}, ports={self.ports})"


def _lift(other: Para | Diagram) -> Para:
    if not isinstance(other, Para | Diagram):
        raise TypeError(f"a Para composes with a Para or a diagram, found {type(other).__name__}")
    return other if isinstance(other, Para) else Para(other, 0)
