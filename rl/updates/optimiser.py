"""Any Optax optimiser as the update."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from optics.numbers import Number, non_negative, optional, positive
from optics.wires import PyTree
from optics.xla.packing import Packed, unpacked
from optics.xla.products import row_major
from rl.examples import Examples
from rl.heads.head import Start
from rl.objective import Objective
from rl.updates.steps import Update, differentiable
from rl.wires import Supplied

ENTRYWISE = (optax.adam, optax.adamw, optax.nadam, optax.radam, optax.adagrad, optax.rmsprop, optax.sgd)
"""These treat every number alike, so one packed vector gives the same result. Others may look at each layer."""

MOST_PACKED = 50_000
"""Beyond this many parameters, the copying costs more than packing saves."""

Method: TypeAlias = optax.GradientTransformation | Callable[..., optax.GradientTransformation]


class Descent(NamedTuple):
    parameters: PyTree
    state: optax.OptState


def _optimiser(given: object) -> Method:
    found: Any = getattr(optax, given, None) if isinstance(given, str) else given
    if isinstance(found, optax.GradientTransformation):
        return found
    try:
        made = found(1.0)
    except (TypeError, AttributeError, ValueError):
        made = None
    if not isinstance(made, optax.GradientTransformation):
        raise ValueError(f"optimiser must be one of Optax's, such as 'adam' or optax.rmsprop, found {given!r}")
    return found


class Optimiser(Update):
    """Descends the objective, with the targets held still. For the loss ½δ², the gradient is −δ·∇θ.

    >>> update = Optimiser(optax.sgd, 0.5, max_norm=1)
    >>> memory = update.initial(None, lambda key: jnp.zeros(2))
    >>> update.descend(memory, jnp.array([3.0, 4.0])).parameters
    Array([-0.3, -0.4], dtype=float32)

    Args:
        optimiser: a function from a learning rate to an Optax transformation, or its name in
            Optax. A finished transformation also serves, without `learning_rate`.
        learning_rate: a number or a schedule. Changing it compiles nothing.
        max_norm: a longer gradient is first shortened to this length.
    """

    optimiser: Method = eqx.field(converter=_optimiser)
    learning_rate: Supplied[Number | None] = eqx.field(default=None, converter=optional(non_negative("learning_rate")))
    max_norm: Supplied[Number | None] = eqx.field(default=None, converter=optional(positive("max_norm")))
    accepts_back: ClassVar[tuple[object, ...]] = (Objective,)

    def __check_init__(self) -> None:
        finished = isinstance(self.optimiser, optax.GradientTransformation)
        if finished != (self.learning_rate is None):
            expected = "None for a finished transformation; pass optax.adam itself" if finished else "a number"
            raise ValueError(f"found learning_rate={self.learning_rate}, but it must be {expected}")

    @property
    def transformation(self) -> optax.GradientTransformation:
        given = self.optimiser
        return given if isinstance(given, optax.GradientTransformation) else given(self.learning_rate)

    def initial(self, key: Array, parameters: Start) -> Descent:
        start = differentiable(parameters(key))
        sizes = [jnp.size(leaf) for leaf in jax.tree.leaves(start)]
        if self.optimiser in ENTRYWISE and len(sizes) > 1 and sum(sizes) <= MOST_PACKED:
            start = Packed.of(start)
        return Descent(start, self.transformation.init(start))

    def parameters(self, memory: Descent) -> PyTree:
        return unpacked(memory.parameters)

    def descend(self, memory: Descent, gradient: PyTree) -> Descent:
        """One step of the optimiser."""
        if isinstance(memory.parameters, Packed):
            gradient = Packed.of(gradient)
        if self.max_norm is not None:
            length = jnp.sqrt(sum(jnp.vdot(leaf, leaf) for leaf in jax.tree.leaves(gradient)))
            shortening = self.max_norm / jnp.maximum(length, self.max_norm)
            gradient = optax.tree.scale(shortening, gradient)
        state = memory.state
        if self.learning_rate is not None and (held := optax.tree.get(state, "learning_rate")) is not None:
            state = optax.tree.set(state, learning_rate=jnp.asarray(self.learning_rate, held.dtype))
        change, state = self.transformation.update(gradient, state, memory.parameters)
        return Descent(optax.apply_updates(memory.parameters, change), state)

    def backward(self, memory: Descent, objective: Objective) -> tuple[Descent, None]:
        def descended() -> Descent:
            return self.descend(memory, row_major(objective.gradient))

        examples = objective.examples
        if examples.weight is None and examples.pending is None:
            return descended(), None
        # With nothing to learn from, momentum must not move the parameters.
        weights = examples.weight if examples.pending is None else examples.each(_counted, jnp.zeros(()))
        return jax.lax.cond(jnp.any(weights > 0), descended, lambda: memory), None


def _counted(total: Array, example: Examples) -> Array:
    return total + (1 if example.weight is None else example.weight)
