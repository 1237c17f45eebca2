"""Batching, as combinators on continuations: many copies side by side, and n steps as one."""

import operator
from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp

from optics.diagram import Wrapper
from optics.part import Part, children
from optics.sources import Schedule
from optics.wires import PyTree, WireError


@jax.tree_util.register_static
class Axes(tuple[str, ...]):
    """The names of the leading axes of the value that holds it. A batch puts its own in front."""


def stacked(value: PyTree, axis: str) -> PyTree:
    """`value`, whose arrays have gained a leading axis, with that axis named."""
    return jax.tree.map(
        lambda x: Axes((axis, *x)) if isinstance(x, Axes) else x, value, is_leaf=lambda x: isinstance(x, Axes)
    )


class Batch(Wrapper):
    """Runs a continuation `size` times on the same inputs, and stacks what it sends back."""

    axis: ClassVar[str]

    @property
    @abstractmethod
    def size(self) -> int: ...

    def __check_init__(self) -> None:
        kind = type(self).__name__
        if self.inner.cod:
            raise WireError(f"{kind} takes a continuation, but {self.inner} has the outputs {list(self.cod)}")
        if self.size < 1:
            raise ValueError(f"{kind} needs a count of at least 1, found {self.size}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.inner}, {self.size})"


class Unroll(Batch):
    """`steps` steps as one. Memory and noise inside run on just as they would step by step.

    >>> import optics
    >>> doubling = optics.Iteration(1, name="number") >> optics.Continuation(lambda x: 2 * x)
    >>> program = optics.compile(Unroll(doubling, 5))
    >>> int(program.step(program.init()).memory["number"])
    32
    """

    steps: int = eqx.field(static=True, converter=operator.index)
    axis = "time"

    @property
    def size(self) -> int:
        return self.steps


class Copies(Batch):
    """`copies` copies side by side, each with memory and noise of its own.

    >>> import optics
    >>> walk = optics.Iteration(0.0, name="x") >> optics.Continuation(lambda x, noise: x + noise, noise=optics.Normal())
    >>> optics.compile(Copies(walk, 3)).shapes.memory["x"].shape
    (3,)
    """

    copies: int = eqx.field(static=True, converter=operator.index)
    axis = "copies"

    @property
    def size(self) -> int:
        return self.copies


class Stride(Schedule):
    """A source whose value is the number of innermost steps that this step stands for.

    A box that adds it up counts those steps exactly, however they are batched.
    """

    def at(self, step: float | jax.Array) -> jax.Array:
        """Outside any diagram, a step stands for itself."""
        return jnp.int32(1)


def span(part: Part) -> int:
    """How many innermost steps one step of `part` stands for."""
    inside = max(map(span, children(part)), default=1)
    return inside * part.size if isinstance(part, Batch) else inside
