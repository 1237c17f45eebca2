"""The objective, which comes back to the update, and the first-order view of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from optics import Diagram
from optics.batching import Axes
from optics.part import replace
from optics.wires import PyTree
from optics.xla.indexing import UNCHECKED, read, write
from rl.examples import Examples
from rl.losses import Loss
from systems.masks import bare
from systems.sweep import EVERY

M = TypeVar("M")


class Row(NamedTuple):
    """A gradient with respect to a table, which is zero outside one row, or outside a vector of them.

    >>> moved(jnp.zeros(3), 1.0, Row(jnp.array([0, 2]), jnp.array([5.0, 7.0]))).tolist()
    [5.0, 0.0, 7.0]
    """

    index: PyTree
    entries: Array


class Correction(NamedTuple):
    """Minus a loss's gradient, as two factors: δ, and the prediction's gradient, which for a table is a `Row`.

    >>> error, direction = Correction(jnp.array(2.0), Row(0, jnp.ones(1)))
    >>> moved(jnp.zeros((2, 1)), 0.25 * error, direction).tolist()
    [[0.5], [0.0]]
    """

    error: Array
    direction: PyTree


def _is_row(node: object) -> bool:
    return isinstance(node, Row)


def moved(parameters: PyTree, distance: ArrayLike, direction: PyTree) -> PyTree:
    """parameters + distance × direction, touching only the rows that change.

    >>> moved(jnp.zeros((2, 2)), 0.5, Row(1, jnp.array([0.0, 4.0]))).tolist()
    [[0.0, 0.0], [0.0, 2.0]]
    """

    def leaf(change: Row | Array, x: Array) -> Array:
        if not isinstance(change, Row):
            return x + distance * change
        index, step = change.index, distance * change.entries
        if index is EVERY:
            return x + step
        return x.at[index].add(step, **UNCHECKED) if jnp.ndim(index) else write(x, index, read(x, index) + step)

    return jax.tree.map(leaf, direction, parameters, is_leaf=_is_row)


class Objective(eqx.Module):
    """The mean over the examples of weight × loss(head(θ, observation), example), at θ = `parameters`.

    The targets are held still. An update may differentiate it as it likes. For one that takes a step at a
    time, it unpacks as its `correction`.

    >>> import rl
    >>> example = Examples(observation=1, action=0, target=jnp.array(3.0), error=jnp.array(3.0))
    >>> objective = Objective(rl.Table(), jnp.zeros((2, 2)), example, rl.Squared())
    >>> objective.gradient().tolist()
    [[0.0, 0.0], [-3.0, 0.0]]
    """

    head: Diagram
    parameters: PyTree
    examples: Examples
    loss: Loss

    def on(self, examples: Examples, parameters: PyTree = None) -> Objective:
        """The same head and loss on other examples, and perhaps at other parameters."""
        return replace(self, examples=examples, parameters=self.parameters if parameters is None else parameters)

    def value(self, parameters: PyTree) -> Array:
        """The objective at any parameters."""

        def loss(example: Examples) -> Array:
            return example.weight * self.loss.get(self.head.get(parameters, bare(example.observation)), example)

        return jax.vmap(loss)(self.examples.stacked()).mean()

    def gradient(self) -> PyTree:
        """Of the objective, shaped as the parameters are."""
        if self.examples.axes:
            return jax.grad(self.value)(self.parameters)
        zeros = jax.tree.map(jnp.zeros_like, self.parameters)
        return self.fold(lambda total, x: moved(total, -x.error, x.direction), zeros, lambda _: self.parameters)

    def correction(self) -> Correction:
        """By the head's own backward pass, so that a table is touched only where there are examples."""
        examples = self.examples
        if examples.pending is not None:
            raise TypeError("a window gives several corrections, so take each in turn with objective.fold")
        if examples.axes:
            errors, rows = jax.vmap(lambda x: self.on(x).correction())(examples._replace(axes=Axes()))
            if not all(map(_is_row, jax.tree.leaves(rows, is_leaf=_is_row))):
                return Correction(jnp.asarray(-1.0), self.gradient())
            shares = jax.tree.map(lambda x: Row(x.index, (x.entries.T * errors).T), rows, is_leaf=_is_row)
            return Correction(jnp.asarray(1 / len(errors)), shares)
        output, pull_back = self.head.split(self.parameters, bare(examples.observation))
        error, slope = self.loss.split(output, examples)[1](examples.weight)[0]
        return Correction(error, pull_back(slope)[0])

    def fold(
        self, apply: Callable[[M, Correction], M], memory: M, parameters: Callable[[M], PyTree] = lambda x: x
    ) -> M:
        """`memory = apply(memory, correction)` for each. In a window, each is made at `parameters(memory)`."""
        if self.examples.pending is None:
            return apply(memory, self.correction())
        return self.examples.each(lambda now, x: apply(now, self.on(x, parameters(now)).correction()), memory)

    def __iter__(self) -> Iterator[PyTree]:
        return iter(self.correction())

    @property
    def error(self) -> Array:
        return self.correction().error

    @property
    def direction(self) -> PyTree:
        return self.correction().direction
