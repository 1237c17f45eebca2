"""Newton's step for a head that is far from linear, and whose output is a vector of residuals."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from optics.numbers import non_negative
from optics.wires import PyTree
from optics.xla.mapping import mapped
from rl.examples import Examples
from rl.losses import Loss
from rl.objective import Objective
from rl.wires import Setting

FIRST, LEAST, MOST = 1e-2, 1e-6, 1e2
"""The damping at the start, and its range."""

TRIED = np.array([1 / 16, 1 / 4, 1, 4, 16, 256])
"""The multiples of the last damping that each step tries."""


class SumOfSquares(Loss):
    """|r|², for an output r of residuals. A subclass may weigh an example by any increasing `penalty` of that.

    >>> SumOfSquares().get(np.array([3.0, 4.0]), None).item()
    25.0
    """

    def penalty(self, squares: Array) -> Array:
        return squares

    def of(self, output: Array, example: Examples | None) -> Array:
        return self.penalty((output**2).sum())


class LogSumOfSquares(SumOfSquares):
    """log(floor + |r|²). Each example counts by its relative error, so that a hopeless one does not rule the fit.

    >>> LogSumOfSquares(floor=0.75).get(np.array([0.5]), None).item()
    0.0
    """

    floor: Setting = eqx.field(default=1e-6, converter=non_negative("floor"))

    def penalty(self, squares: Array) -> Array:
        return jnp.log(squares + self.floor)


def damped_step(objective: Objective, loss: SumOfSquares, damping: Array, ridge: Array) -> tuple[Array, Array, Array]:
    """The best of several steps −(Jᵀ W J + damping)⁻¹ Jᵀ W r, or none if none helps (Marquardt, 1963).

    W is each example's weight times the slope of its penalty. The step comes with its damping, and with the
    weighted sum of squares by which it moves the residuals.
    """
    examples, (flat, unflatten) = objective.examples.stacked(), ravel_pytree(objective.parameters)
    seen, shares, size = examples.observation, examples.weight / len(examples.weight), len(flat)

    @jax.jit
    def along(point: Array, direction: Array, observation: PyTree) -> tuple[Array, Array]:
        return jax.jvp(lambda x: objective.head.get(unflatten(x), observation), (point,), (direction,))

    def add(sums: list[Array], example: tuple[PyTree, Array]) -> tuple[list[Array], None]:
        outputs, slopes = mapped(lambda direction: along(flat, direction, example[0]), jnp.eye(size, dtype=flat.dtype))
        residuals, rows = outputs[0].ravel(), jnp.where(jnp.isfinite(slopes), slopes, 0).reshape(size, -1)
        value, weight = jax.value_and_grad(loss.penalty)((residuals**2).sum())
        terms = weight * rows @ rows.T, weight * rows @ residuals, value
        return [total + example[1] * term for total, term in zip(sums, terms, strict=True)], None

    with jax.default_matmul_precision("highest"):
        zeros = [jnp.zeros(shape, flat.dtype) for shape in ((size, size), size, ())]
        (gram, slope, now), _ = jax.lax.scan(add, zeros, (seen, shares))
        dampings = jnp.maximum(damping * TRIED, LEAST)
        # Each column's own size adds to the damping, to outweigh rounding.
        damped = gram + jnp.eye(size) * (1e-6 * gram + ridge + dampings[:, None, None])
        steps = jax.vmap(lambda matrix: -jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(matrix), True), slope))(damped)

        def trial(number: Array) -> Array:
            observation = jax.tree.map(lambda x: x[number % len(shares)], seen)
            return along(flat + steps[number // len(shares)], flat, observation)[0]

        outputs = mapped(trial, jnp.arange(len(TRIED) * len(shares))).reshape(len(TRIED), len(shares), -1)
        values = jax.vmap(jax.vmap(lambda residuals: loss.get(residuals, None)))(outputs) @ shares
        helps = (values < now) & jnp.isfinite(steps).all(1)
        best = jnp.where(helps, values, jnp.inf).argmin()
        step = jnp.where(helps[best], steps[best], 0)
        return step, jnp.where(helps[best], dampings[best], jnp.minimum(64 * damping, MOST)), step @ gram @ step
