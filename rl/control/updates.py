"""Updates for continuous control: batched least squares, and a gradient step at every step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from optics import Comb, Diagram, Unroll
from optics.numbers import non_negative, positive
from optics.xla.indexing import total
from optics.xla.kernel import settled
from rl.control.models import Evidence, Weights
from rl.parts.updates import Update, moved


class GradientStep(Update):
    """Doya's updates, at every step: w ← w + η·δ·∇V for the critic, and w ← w + η·δ·(n / σ)·∇u for the actor."""

    step_size: Any = eqx.field(default=0.001, converter=non_negative("step_size"))
    actor_step_size: Any = eqx.field(default=0.01, converter=non_negative("actor_step_size"))
    accepts_back = (Evidence,)

    def backward(self, weights: Weights, evidence: Evidence) -> tuple[Weights, None]:
        evidence = _without_lost(evidence)
        critic = moved(weights.critic, self.step_size * evidence.error, evidence.gradient)
        if weights.actor is None:
            return Weights(critic), None
        score = jax.tree.map(lambda rows: (rows.T * evidence.stray).T, evidence.jacobian)
        return Weights(critic, moved(weights.actor, self.actor_step_size * evidence.error, score)), None


class LeastSquares(Comb):
    """Holds the weights still for `steps` steps, and then fits them to what those steps showed.

    The critic regresses on λ-returns that see `lookahead` steps. It does not solve for the fixed
    point, which diverges while the policy is poor. The actor takes a Newton step on the slope of
    the TD error along the exploration. Neither moves its output by more than `trust` natural units,
    and their steps have halved after `patience` and `patience / 2` batches. The ridge starts ten
    times larger than `ridge`, while the policy is poor, and falls to it.
    """

    steps: int = eqx.field(static=True)
    lookahead: Any = eqx.field(default=2.0, converter=positive("lookahead"))
    trust: Any = eqx.field(default=0.3, converter=positive("trust"))
    ridge: Any = eqx.field(default=1e-5, converter=positive("ridge"))
    patience: Any = eqx.field(default=200.0, converter=positive("patience"))
    role = "update"

    def around(self, inner: Diagram) -> Diagram:
        return Fit(self.lookahead, self.trust, self.ridge, self.patience).named(self.name) >> Unroll(inner, self.steps)


class Progress(NamedTuple):
    weights: Weights
    batches: Array


class Fit(Update):
    """The iteration inside `LeastSquares`."""

    lookahead: Any
    trust: Any
    ridge: Any
    patience: Any
    accepts_back = (Evidence,)

    def initial(self, key: Array, parameters: Callable[[Array], Weights]) -> Progress:
        return Progress(parameters(key), jnp.zeros(()))

    def parameters(self, memory: Progress) -> Weights:
        return memory.weights

    def backward(self, memory: Progress, evidence: Evidence) -> tuple[Progress, None]:
        (critic, actor), age = memory.weights, memory.batches / self.patience
        ridge = self.ridge * (1 + 10 / (1 + (20 * age) ** 2))
        given, evidence = evidence, jax.vmap(_without_lost)(evidence)
        error, share = evidence.error, evidence.weight / len(evidence.weight)
        if actor is not None:
            step, pull = _newton(evidence, share, ridge)
            shifts = jnp.where(share[:, None] > 0, _each(_rows(given.jacobian, 2), step), 0)
            step *= self._length(_dot(share, total(shifts**2)), share, 2 * age)
            actor, error = jax.vmap(_plus)(actor, step), error - total(pull * shifts)
        root = jnp.sqrt(share)
        rows = _rows(evidence.gradient, 1) * root[:, None]
        step = _regress(rows, self._traced(error, evidence) * root, ridge)
        critic = _plus(critic, step * self._length((_dot(rows, step) ** 2).sum(), share, age))
        return Progress(Weights(critic, actor), memory.batches + 1), None

    def _traced(self, error: Array, evidence: Evidence) -> Array:
        """Σ λᵏ δ(t + k), cut at an episode's end, and faded into steps that count for less."""
        fading = jnp.minimum(1, evidence.weight[1:] / (evidence.weight[:-1] + 1e-30)) * evidence.joined[1:]
        traces = jnp.maximum(1 - 1 / self.lookahead, 0) * jnp.append(fading, 0)

        def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            return (step[0] + step[1] * later,) * 2

        return jax.lax.scan(earlier, jnp.zeros(()), (error, traces), reverse=True)[1]

    def _length(self, squares: Array, share: Array, age: Array) -> Array:
        """How much to take of a step that moves the outputs by this weighted sum of squares."""
        distance = jnp.sqrt(squares / (share.sum() + 1e-30))
        return jnp.minimum(1, self.trust / (distance + 1e-30)) / (1 + age**2)


def _plus(weights: Any, step: Array) -> Any:
    flat, unflatten = ravel_pytree(weights)
    return unflatten(flat + step)


def _newton(evidence: Evidence, share: Array, ridge: Array) -> tuple[Array, Array]:
    """The step for each control's weights, and what each step's exploration earns for a unit shift of each control.

    If the best control is J · step away, straying by n earns 2 nᵀ curvature J · step, so regressing
    the TD error on that gives the step. Differencing in time removes the critic's slowly varying
    misfit, which would drown the signal.
    """
    curvature = 2 * evidence.curvature[0]
    unit, pull = jnp.diag(curvature), total(evidence.stray[:, None] * curvature)
    root = jnp.sqrt(jnp.minimum(share[1:], share[:-1]) * evidence.joined[1:])
    later, earlier = (settled(x / unit * root[:, None])[..., None] for x in (pull[1:], pull[:-1]))
    jacobian = _rows(evidence.jacobian, 2)
    rows = (jacobian[1:] * later - jacobian[:-1] * earlier).reshape(len(root), -1)
    return _regress(rows, jnp.diff(evidence.error) * root, ridge).reshape(len(unit), -1) / unit[:, None], pull


def _each(jacobian: Array, step: Array) -> Array:
    """Each control's Jacobian times its own step, as one product with a block-diagonal matrix."""
    blocks = step[:, :, None] * jnp.eye(len(step))[:, None]
    return _dot(jacobian.reshape(len(jacobian), step.size), blocks.reshape(step.size, -1))


def _without_lost(evidence: Evidence) -> Evidence:
    """A step of no weight may hold NaN, which multiplying by zero would keep."""
    cleared = jax.tree.map(lambda x: jnp.where(evidence.weight > 0, x, jnp.zeros_like(x)), evidence)
    return cleared._replace(curvature=evidence.curvature)


def _rows(tree: Any, axes: int) -> Array:
    return jnp.concatenate([x.reshape(*x.shape[:axes], -1) for x in jax.tree.leaves(tree)], axes)


def _dot(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _regress(rows: Array, targets: Array, ridge: Any) -> Array:
    """Ridge regression. Each column's own size adds to the ridge, to outweigh rounding.

    Rounding can still leave the Gram matrix indefinite, so it is factored by LU and not by Cholesky.
    The right-hand side goes through the elimination as one more column.
    """
    gram = jax.lax.dot_general(rows, rows, (((0,), (0,)), ((), ())), precision="highest")
    gram += jnp.eye(len(gram)) * (ridge + 1e-5 * gram)
    factors, _, _ = jax.lax.linalg.lu(jnp.column_stack([gram, _dot(targets, rows)]))
    return jax.lax.linalg.triangular_solve(factors[:, :-1], factors[:, -1:], left_side=True)[:, 0]
