"""Matrix products in the form that XLA's fast CPU library takes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jax.extend.core import Literal, Var
from jax.lax import optimization_barrier as barrier

from optics.wires import PyTree

T = TypeVar("T")

LONGEST = 2048
"""Over more rows than this, transposing costs more than it saves."""

LARGE = 10_000
"""A result with more elements is kept in memory, or each of its uses would transpose it again."""


def row_major(function: Callable[[], T]) -> T:
    """`function()`, with the narrower factor of each product AᵀB transposed in memory first.

    The gradient of each weight matrix is such a product, and JAX 0.10 leaves it to a library that is up to nine
    times slower.
    """
    if jax.default_backend() != "cpu" or jax.__version_info__ >= (0, 12):
        return function()
    closed, shapes = jax.make_jaxpr(function, return_shape=True)()
    known = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))

    def values(atoms: Sequence[Var | Literal]) -> list[PyTree]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    for equation in closed.jaxpr.eqns:
        inputs, primitive = values(equation.invars), equation.primitive
        if equation.params.get("dimension_numbers") == (((0,), (0,)), ((), ())) and all(map(_suits, inputs)):
            outputs = _product(inputs[0], inputs[1], equation.params)
        else:
            with equation.ctx.manager:
                outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
        known.update(zip(equation.outvars, outputs if primitive.multiple_results else [outputs], strict=True))
    results = [barrier(x) if np.size(x) > LARGE else x for x in values(closed.jaxpr.outvars)]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _suits(factor: Array) -> bool:
    return factor.ndim == 2 and factor.shape[1] > 1 and len(factor) <= LONGEST


def _product(left: Array, right: Array, settings: dict[str, object]) -> Array:
    """Without the barriers, XLA would fold the transposes back into the product."""
    narrow, wide = sorted([right, left], key=lambda factor: factor.shape[1])
    plain = settings | {"dimension_numbers": (((1,), (0,)), ((), ()))}
    product = barrier(jax.lax.dot_general_p.bind(barrier(narrow.T), wide, **plain))
    return product if narrow is left else product.T
