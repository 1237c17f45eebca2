"""Newton's step, which for the squared loss is least squares."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from optics import Blank
from optics.batching import Axes
from optics.iteration import is_blank
from optics.numbers import Number, non_negative, optional, positive
from optics.wires import PyTree
from optics.xla.indexing import take
from rl.examples import Examples
from rl.losses import ValueLoss
from rl.objective import Objective, moved
from rl.updates.levenberg_marquardt import FIRST, SumOfSquares, damped_step
from rl.updates.steps import Update, differentiable
from rl.wires import Setting, Supplied
from systems.masks import bare
from systems.sweep import EVERY


class Fitted(NamedTuple):
    """The parameters, the batches so far, and what lasts from one solution to the next.

    That is the inverse for a dataset, which never changes, or the logarithm of the damping, from that at the start.
    """

    parameters: PyTree
    batches: Array
    inverse: PyTree = None


def dot(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _gram(rows: Array) -> Array:
    return jax.lax.dot_general(rows, rows, (((0,), (0,)), ((), ())), precision="highest")


def _solved(system: Array, ridge: Array) -> Array:
    """The solution of (G + ridge) x = b for each column b, where the `system` is a Gram matrix G and then those.

    Each column's own size adds to the ridge, to outweigh rounding. That can still leave G indefinite, so it is
    factored by LU and not by Cholesky, with the other columns going through the elimination too.
    """
    size, width = system.shape
    diagonal = jnp.eye(size, width, dtype=bool)
    factors, _, _ = jax.lax.linalg.lu(system + jnp.where(diagonal, ridge + 1e-5 * system + (ridge + system == 0), 0))
    return jax.lax.linalg.triangular_solve(factors[:, :size], factors[:, size:], left_side=True)


def regress(rows: Array, targets: Array, ridge: Array) -> tuple[Array, Array]:
    """The x of least |rows x − targets|² + ridge |x|², and |rows x|². One product reads the rows for both."""
    system = _gram(jnp.column_stack([rows, targets]))[:-1]
    found = _solved(system, ridge)[:, 0]
    return found, dot(found, dot(system[:, :-1], found))


def plus(parameters: PyTree, step: Array) -> PyTree:
    flat, unflatten = ravel_pytree(parameters)
    return unflatten(flat + step.ravel())


def linearised(objective: Objective) -> tuple[Array, Array]:
    """One example's error, and the gradient of its prediction as one vector."""
    error, direction = objective.on(objective.examples._replace(weight=None, axes=Axes())).correction()
    return error, ravel_pytree(moved(jax.tree.map(jnp.zeros_like, objective.parameters), 1, direction))[0]


class Newton(Update):
    """θ ← θ + (Jᵀ W J + ridge)⁻¹ Jᵀ W δ, where J is the gradient of the predictions and W has the weights.

    For a table or linear values, that is the least-squares fit to the batch. It is a step from the old parameters,
    so rounding shrinks as they converge, and one that no example bears on stays as it is.

    Under a `SumOfSquares` of residuals, such as a closed loop gives, the step is Levenberg and Marquardt's: it tries
    several dampings, and takes the one that lowers the objective most.

    >>> import rl, systems
    >>> cautious = rl.policy_search(systems.make("hutchinson")).swap(update=Newton(trust=0.5))

    Args:
        ridge: it shortens the step, and so does not bias where the steps lead.
        trust: the furthest that a step may move the predictions, in root mean square. A network needs one.
        patience: the number of batches after which the steps have halved.
    """

    ridge: Setting = eqx.field(default=0.0, converter=non_negative("ridge"))
    trust: Supplied[Number | None] = eqx.field(default=None, converter=optional(positive("trust")))
    patience: Supplied[Number | None] = eqx.field(default=None, converter=optional(positive("patience")))
    accepts_back: ClassVar[tuple[type, ...]] = (Objective,)
    relaxation = 1.0

    def initial(self, key: Array, parameters: Callable[[Array], PyTree]) -> Fitted:
        return Fitted(differentiable(parameters(key)), jnp.zeros(()), Blank())

    def parameters(self, memory: Fitted) -> PyTree:
        return memory.parameters

    def length(self, squares: Array, share: Array, batches: Array) -> Array:
        """How much to take of a step that moves the predictions by this weighted sum of squares."""
        distance = jnp.sqrt(jnp.abs(squares) / (share.sum() + 1e-30))
        length = jnp.ones(()) if self.trust is None else jnp.minimum(1, self.trust / (distance + 1e-30))
        return length if self.patience is None else length / (1 + (batches / self.patience) ** 2)

    def backward(self, memory: Fitted, objective: Objective) -> tuple[Fitted, None]:
        if isinstance(objective.loss, SumOfSquares):
            return self._damped(memory, objective, objective.loss), None
        if not isinstance(objective.loss, ValueLoss):
            raise TypeError(
                "least squares fits values or residuals, and not an actor's loss; use rl.Optimiser or rl.StepSize"
            )
        if objective.examples.observation is EVERY:
            return Fitted(moved(objective.parameters, *objective.correction()), memory.batches + 1), None
        examples, ridge = objective.examples.stacked(), self.ridge
        if examples.error.ndim > 1:
            raise TypeError(
                "least squares fits one value for each example; for rl.Quantiles, use rl.Optimiser or rl.StepSize"
            )
        share, rows, errors, groups = examples.weight / len(examples.weight), *self._problem(objective, examples)
        width = jnp.size(objective.parameters) // len(objective.parameters) if groups is not None else 1
        groups = groups if groups is not None and width > 1 else jnp.zeros(len(share), jnp.int32)
        problem = (_Cells if rows.ndim == 1 else _Blocks)(
            rows, groups, share, (ravel_pytree(memory.parameters)[0].size // width, width)
        )
        if "dataset" not in examples.axes or not hasattr(objective.head, "regressors") or is_blank(memory.inverse):
            inverse = problem.inverse(ridge)
        else:
            inverse = jax.lax.cond(memory.batches > 0, lambda: memory.inverse, lambda: problem.inverse(ridge))
        step = problem.step(inverse, errors)
        step *= self.length(dot(share, problem.shifts(step) ** 2), share, memory.batches)
        kept = inverse if "dataset" in examples.axes else None
        return Fitted(plus(objective.parameters, step), memory.batches + 1, kept), None

    def _damped(self, memory: Fitted, objective: Objective, loss: SumOfSquares) -> Fitted:
        if is_blank(memory.inverse):
            return memory._replace(inverse=jnp.zeros(()))
        step, damping, squares = damped_step(objective, loss, FIRST * jnp.exp(memory.inverse), self.ridge)
        step *= self.length(squares, jnp.ones(()), memory.batches)
        return Fitted(plus(objective.parameters, step), memory.batches + 1, jnp.log(damping / FIRST))

    def _problem(self, objective: Objective, examples: Examples) -> tuple[Array, Array, Array | None]:
        """Each example's regressors and error, and its action where each action has parameters of its own."""
        head, parameters = objective.head, objective.parameters
        if hasattr(head, "regressors"):

            def row(example: Examples) -> tuple[Array, Array]:
                seen = bare(example.observation)
                (error, _), _ = objective.loss.split(head.get(parameters, seen), example)[1](None)
                return head.regressors(parameters, seen), error

            return *jax.vmap(row)(examples), examples.action
        if self.trust is None:
            raise TypeError(
                "least squares fits a table or rl.LinearValues; for a network, use rl.Optimiser or rl.Newton(trust=), "
                "or run dqn on the dataset"
            )
        return *jax.vmap(lambda example: linearised(objective.on(example)))(examples)[::-1], None


class _Cells(NamedTuple):
    """Least squares on a table, where each cell is a problem of its own."""

    rows: Array
    groups: Array
    share: Array
    shape: tuple[int, int]

    def _sums(self, terms: ArrayLike) -> Array:
        cells = jnp.zeros(self.shape[0] * self.shape[1])
        return cells.at[self.rows * self.shape[1] + self.groups].add(self.share * terms, mode="promise_in_bounds")

    def inverse(self, ridge: Array) -> Array:
        return jnp.where((weights := self._sums(1.0)) > 0, 1 / (weights + ridge), 0)

    def step(self, inverse: Array, errors: Array) -> Array:
        return inverse * self._sums(errors)

    def shifts(self, step: Array) -> Array:
        return take(step, self.rows * self.shape[1] + self.groups)


class _Blocks(_Cells):
    """Least squares on features, where each action is a problem of its own.

    Where one feature is constant, the others are measured from their means. Single precision could not
    otherwise tell a feature that is far from zero from that constant.
    """

    def inverse(self, ridge: Array) -> PyTree:
        rows, first = self.rows, self.rows[0]
        constant = (rows == first).all(0)
        intercept = jax.nn.one_hot((constant & (first != 0)).argmax(), len(first)) * constant * (first != 0)
        mean = first + dot(self.share, rows - first) / (self.share.sum() + 1e-30)
        origin = mean * intercept.any() * (1 - intercept)
        back = jnp.eye(len(first)) - jnp.outer(intercept / jnp.where(intercept > 0, first, 1), origin)

        def block(group: Array) -> Array:
            weighted = (rows - origin) * jnp.sqrt(self.share * (self.groups == group))[:, None]
            return _solved(jnp.hstack([_gram(weighted), jnp.eye(len(first))]), ridge)

        return origin, back, jax.lax.map(block, jnp.arange(self.shape[1]))

    def step(self, inverse: PyTree, errors: Array) -> Array:
        (origin, back, blocks), own = inverse, self.groups == jnp.arange(self.shape[1])[:, None]
        moments = dot(jnp.where(own, self.share * errors, 0), self.rows - origin)
        return dot(back, jnp.einsum("aij,aj->ia", blocks, moments, precision="highest"))

    def shifts(self, step: Array) -> Array:
        return jnp.take_along_axis(dot(self.rows, step), self.groups[:, None], 1)[:, 0]
