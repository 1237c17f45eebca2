"""Updates for continuous control: batched least squares, and a gradient step at every step."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from optics import Comb, Diagram, Unroll
from rl.control.models import Evidence, Weights
from rl.parts.numbers import non_negative, positive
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
        score = jax.tree.map(lambda rows: sum(map(operator.mul, evidence.stray, rows)), evidence.jacobian)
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
        evidence = jax.vmap(_without_lost)(evidence)
        error, share = evidence.error, evidence.weight / len(evidence.weight)
        if actor is not None:
            jacobian = _rows(evidence.jacobian, 2)
            slope, explained = _slope(jacobian, evidence, share, ridge)
            wanted = jnp.linalg.solve(2 * evidence.curvature[0], _dot(jacobian, slope).T).T
            rows, shares = jacobian.reshape(-1, len(slope)), jnp.repeat(share, wanted.shape[1])
            step = _regress(rows, shares, wanted.ravel(), self.ridge / 10)
            actor, error = self._stepped(actor, step, jacobian, share, 2 * age), error - explained
        gradient = _rows(evidence.gradient, 1)
        step = _regress(gradient, share, self._traced(error, evidence), ridge)
        critic = self._stepped(critic, step, gradient[:, None], share, age)
        return Progress(Weights(critic, actor), memory.batches + 1), None

    def _traced(self, error: Array, evidence: Evidence) -> Array:
        """Σ λᵏ δ(t + k), cut at an episode's end, and faded into steps that count for less."""
        fading = jnp.minimum(1, evidence.weight[1:] / (evidence.weight[:-1] + 1e-30)) * evidence.joined[1:]
        traces = jnp.maximum(1 - 1 / self.lookahead, 0) * jnp.append(fading, 0)

        def earlier(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            return (step[0] + step[1] * later,) * 2

        return jax.lax.scan(earlier, jnp.zeros(()), (error, traces), reverse=True)[1]

    def _stepped(self, weights: Any, step: Array, jacobian: Array, share: Array, age: Array) -> Any:
        distance = jnp.sqrt(_dot(share, (_dot(jacobian, step) ** 2).sum(-1)) / (share.sum() + 1e-30))
        flat, unflatten = ravel_pytree(weights)
        return unflatten(flat + step * jnp.minimum(1, self.trust / (distance + 1e-30)) / (1 + age**2))


def _slope(jacobian: Array, evidence: Evidence, share: Array, ridge: Array) -> tuple[Array, Array]:
    """The TD error regressed on exploration × features, and the part of it that this explains.

    Differencing in time removes the critic's slowly varying misfit, which would drown the signal.
    """
    score = (jacobian * evidence.stray[..., None]).sum(1)
    pairs = jnp.minimum(share[1:], share[:-1]) * evidence.joined[1:]
    slope = _regress(jnp.diff(score, axis=0), pairs, jnp.diff(evidence.error), ridge)
    return slope, _dot(score, slope)


def _without_lost(evidence: Evidence) -> Evidence:
    """A step of no weight may hold NaN, which multiplying by zero would keep."""
    cleared = jax.tree.map(lambda x: jnp.where(evidence.weight > 0, x, jnp.zeros_like(x)), evidence)
    return cleared._replace(curvature=evidence.curvature)


def _rows(tree: Any, axes: int) -> Array:
    return jnp.concatenate([x.reshape(*x.shape[:axes], -1) for x in jax.tree.leaves(tree)], axes)


def _dot(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _regress(rows: Array, shares: Array, targets: Array, ridge: Any) -> Array:
    """Weighted ridge regression. Each column's own size adds to the ridge, to outweigh rounding."""
    weighted = rows.T * shares
    gram = _dot(weighted, rows)
    gram += jnp.diag(ridge + 1e-5 * jnp.diag(gram))
    return jnp.linalg.solve(gram, _dot(weighted, targets))
