"""Least squares on the steps of one long trajectory, which is how the signature learners learn."""

from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Comb, Diagram, Unroll
from optics.numbers import Number, positive
from optics.wires import PyTree
from optics.xla.indexing import total
from optics.xla.kernel import settled
from rl.features.view import View
from rl.heads.actor import apart
from rl.heads.head import Start
from rl.losses import Clipped, PolicyGradient
from rl.objective import Objective
from rl.targets.bellman import SampledStep
from rl.targets.returns import GAE
from rl.updates.newton import Fitted, Newton, dot, linearised, plus, regress
from rl.updates.steps import differentiable
from rl.wires import PARAMETERS, Setting
from systems.environment import Feedback
from systems.experience import Transition


class LeastSquares(Comb):
    """Holds the weights still for `steps` steps, and then fits them to what those steps showed.

    The critic regresses on λ-returns that see `lookahead` steps. It does not solve for the fixed
    point, which diverges while the policy is poor. The actor takes a Newton step on the slope of
    the TD error along the exploration. Neither moves its output by more than `trust` natural units,
    and their steps have halved after `patience` and `patience / 2` batches. The ridge starts ten
    times larger than `ridge`, while the policy is poor, and falls to it.

    >>> import rl, systems
    >>> walk = systems.make("random-walk")
    >>> model = rl.Model(rl.LinearValues(per_action=False), rl.Fixed(walk), SampledStep(1))
    >>> fitted_td = LeastSquares(steps=100)(model >> walk.environment()(rl.Agent()))
    """

    steps: int = eqx.field(static=True)
    lookahead: Number = eqx.field(default=2.0, converter=positive("lookahead"))
    trust: Number = eqx.field(default=0.3, converter=positive("trust"))
    ridge: Number = eqx.field(default=1e-5, converter=positive("ridge"))
    patience: Number = eqx.field(default=200.0, converter=positive("patience"))
    role = "update"

    def around(self, inner: Diagram) -> Diagram:
        fit = Fit(self.ridge, self.trust, self.patience, self.lookahead)
        return fit.named(self.name) >> Unroll(Linearise() >> inner, self.steps)


class Linearised(NamedTuple):
    """One step's objective to first order, which is all of it that a batch needs to keep.

    Attributes:
        gradient: of the critic's prediction.
        jacobian: of each control by its own weights, with a row for each control.
        stray, curvature: from the proposed control to the applied one; and what that costs, as a quadratic form.
    """

    error: Array
    gradient: Array
    weight: Array
    last: Array
    jacobian: PyTree = None
    stray: PyTree = None
    curvature: PyTree = None


class Linearise(Box):
    dom = cod = (PARAMETERS,)
    accepts_back = (Objective,)

    def forward(self, parameters: PyTree) -> tuple[None, PyTree]:
        return None, parameters

    def backward(self, _: None, objective: Objective) -> Linearised:
        (critic, actor), example = apart(objective), objective.examples
        if (
            example.axes
            or example.pending is not None
            or jnp.ndim(example.error)
            or (actor and not example.exploration)
        ):
            raise TypeError(
                "rl.LeastSquares makes its own batches, of single steps of values or of ctac; use rl.Newton for "
                "values in a batch, and rl.Optimiser for an actor"
            )
        weight = jnp.ones(()) if example.weight is None else example.weight
        if isinstance(example.observation, View):  # A step counts for less, the further its window strays.
            weight = jnp.where(weight > 0, weight / (1 + example.observation.reach**2), 0)
        step = Linearised(*linearised(critic), weight, jnp.asarray(example.last))
        if actor is None:
            return step
        if type(actor.loss) not in (PolicyGradient, Clipped):  # On one step of its own policy, they are the same.
            raise TypeError("rl.LeastSquares follows rl.PolicyGradient; for another loss, use rl.GradientStep")
        controls, pull_back = actor.head.split(actor.parameters, example.observation)
        rows = [x.reshape(len(controls), -1) for x in jax.tree.leaves(pull_back(jnp.ones_like(controls))[0])]
        (stray, _, curvature, free), jacobian = example.exploration, jnp.concatenate(rows, 1)
        jacobian = jacobian if free is None else jacobian * free[:, None]
        return step._replace(jacobian=jacobian, stray=stray, curvature=curvature)


class Fit(Newton):
    """The iteration inside `LeastSquares`."""

    lookahead: Setting = eqx.field(default=2.0)
    accepts_back: ClassVar[tuple[type, ...]] = (Linearised,)

    def initial(self, key: Array, parameters: Start) -> Fitted:
        return Fitted(differentiable(parameters(key)), jnp.zeros(()))

    def backward(self, memory: Fitted, given: Linearised) -> tuple[Fitted, None]:  # type: ignore[override]
        parameters, batches, _ = memory
        ridge = jnp.asarray(self.ridge) * (1 + 10 / (1 + (20 * batches / jnp.asarray(self.patience)) ** 2))
        steps = jax.vmap(_without_lost)(given)
        critic, error, share = parameters, steps.error, steps.weight / len(steps.weight)
        if steps.jacobian is not None:
            step, pull = _actor_step(steps, share, ridge)
            shifts = jnp.where(share[:, None] > 0, _each(given.jacobian, step), 0)
            step *= self.length(dot(share, total(shifts**2)), share, 2 * batches)
            parameters = parameters._replace(actor=jax.vmap(plus)(parameters.actor, step))
            critic, error = parameters.critic, error - total(pull * shifts)
        root = jnp.sqrt(share)
        rows = steps.gradient * root[:, None]
        step, squares = regress(rows, self._traced(error, steps) * root, ridge)
        critic = plus(critic, step * self.length(squares, share, batches))
        return Fitted(critic if steps.jacobian is None else parameters._replace(critic=critic), batches + 1), None

    def _traced(self, error: Array, steps: Linearised) -> Array:
        """Σ λᵏ δ(t + k), which is the λ-return of the errors."""
        feedback = Feedback(error, None, jnp.zeros_like(steps.last), steps.last, steps.weight > 0)
        chain = GAE(SampledStep(1), jnp.maximum(1 - 1 / self.lookahead, 0))
        return chain.backward(Transition(None, None, feedback, weight=steps.weight), 0 * steps.weight)


def _actor_step(steps: Linearised, share: Array, ridge: Array) -> tuple[Array, Array]:
    """The step for each control's weights, and what each step's exploration earns for a unit shift of each control.

    If the best control is J · step away, straying by n earns 2 nᵀ curvature J · step, so regressing
    the TD error on that gives the step. Differencing in time removes the critic's slowly varying
    misfit, which would drown the signal.
    """
    curvature = 2 * steps.curvature[0]
    unit, pull = jnp.diag(curvature), total(steps.stray[:, None] * curvature)
    root = jnp.sqrt(jnp.minimum(share[1:], share[:-1]) * ~steps.last[:-1])
    later, earlier = (settled(x / unit * root[:, None])[..., None] for x in (pull[1:], pull[:-1]))
    rows = (steps.jacobian[1:] * later - steps.jacobian[:-1] * earlier).reshape(len(root), -1)
    step, _ = regress(rows, jnp.diff(steps.error) * root, ridge)
    return step.reshape(len(unit), -1) / unit[:, None], pull


def _each(jacobian: Array, step: Array) -> Array:
    """Each control's Jacobian times its own step, as one product with a block-diagonal matrix."""
    blocks = step[:, :, None] * jnp.eye(len(step))[:, None]
    return dot(jacobian.reshape(len(jacobian), step.size), blocks.reshape(step.size, -1))


def _without_lost(step: Linearised) -> Linearised:
    """A step of no weight may hold NaN, which multiplying by zero would keep."""
    cleared = jax.tree.map(lambda x: jnp.where(step.weight > 0, x, jnp.zeros_like(x)), step)
    return cleared._replace(curvature=step.curvature)
