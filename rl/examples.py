"""Examples: what a head should have predicted."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from optics.batching import Axes
from optics.wires import PyTree
from optics.xla.indexing import read, write
from systems.experience import Transition as Transition

C = TypeVar("C")


class Pending(Protocol):
    """The examples that follow from one, of which there are up to `most`. They are made only when asked for."""

    @property
    def most(self) -> int: ...

    def each(self, latest: Examples, visit: Callable[[C, Examples], C], carry: C) -> C: ...

    def unjudged(self) -> Pending:
        """The same without their errors, which take the old parameters to find."""


class Examples(NamedTuple):
    """One example, or many along one axis, whose name is in `axes`.

    >>> two = Examples(jnp.array([0, 1]), jnp.array([1, 1]), None, error=jnp.array([0.5, 2.0]), axes=Axes(("batch",)))
    >>> two.each(lambda total, example: total + example.error, 0.0).item()
    2.5

    Attributes:
        target: for the value of the action at the observation. Without one, the `error` stands as it is.
        error: the target, less what was predicted.
        value: what was predicted.
        weight: how much the example counts, or None for 1.
        last: whether its episode ended with it, or None for a share of an example, as traces give.
        advantage, log_probability: for an actor: the error, and that of the action under the policy that took it.
        pending: the examples that this one stands for, if it ends a window.
        spans: names "time" if a target may hold the rewards of several steps.
    """

    observation: PyTree
    action: PyTree
    target: Array | None
    error: Array
    weight: PyTree = None
    last: Array | None = None
    exploration: PyTree = None
    advantage: Array | None = None
    log_probability: Array | None = None
    value: Array | None = None
    pending: Pending | None = None
    axes: Axes = Axes()
    spans: Axes = Axes()

    def each(self, visit: Callable[[C, Examples], C], carry: C) -> C:
        """`carry = visit(carry, example)`, for one example after another."""
        if self.pending is not None:
            return self.pending.each(self._replace(pending=None), visit, carry)
        if not self.axes:
            return visit(carry, self)
        rows = self._replace(axes=Axes())
        return jax.lax.fori_loop(
            0, len(self.error), lambda i, carry: visit(carry, jax.tree.map(lambda x: read(x, i), rows)), carry
        )

    def stacked(self) -> Examples:
        """Along one axis, with weights. The mean over a window is then the sum over the examples in it."""
        if self.axes:
            return self._replace(weight=jnp.ones(len(self.error)) if self.weight is None else self.weight)
        most = 1 if self.pending is None else self.pending.most

        def weighed(example: Examples) -> Examples:
            return example._replace(weight=most * jnp.asarray(1.0 if example.weight is None else example.weight))

        def keep(carry: tuple[Array, Examples], example: Examples) -> tuple[Array, Examples]:
            return carry[0] + 1, jax.tree.map(lambda rows, x: write(rows, carry[0], x), carry[1], weighed(example))

        kinds: list[Examples] = []
        jax.eval_shape(lambda: self.each(lambda _, example: kinds.append(weighed(example)), None))
        rows = jax.tree.map(lambda x: jnp.zeros((most, *jnp.shape(x)), jnp.result_type(x)), kinds[0])
        return self.each(keep, (jnp.int32(0), rows))[1]._replace(axes=Axes(("batch",)))


def taken(values: Array | Callable[[Array], Array], action: Array, like: Array) -> Array:
    """The value of the action, or `values` themselves where they are not by action."""
    if callable(values):
        return values(action)
    if values.size == jnp.size(like):
        return values.reshape(jnp.shape(like))
    return jax.lax.dynamic_index_in_dim(values, action, values.ndim - 1, False, allow_negative_indices=False)
