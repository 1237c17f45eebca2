"""The update that goes over a batch several times."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.batching import Axes
from optics.iteration import has_blank
from optics.numbers import Number, count, non_negative, optional, positive
from optics.part import replace
from optics.wires import PyTree
from optics.xla.indexing import take
from optics.xla.sums import mean_and_variance
from rl.heads.actor import JointLoss
from rl.heads.head import Start
from rl.losses import Loss, PolicyLoss
from rl.objective import Objective
from rl.updates.optimiser import Method, Optimiser
from rl.updates.steps import Update


class Epochs(Update):
    """`epochs` times, shuffles the batch into `minibatches` and gives each to an update.

    Each epoch has a shuffle of its own. Every batch is new, so the same shuffles serve them all.

    >>> import rl
    >>> table, example = jnp.zeros((1, 1)), rl.Examples(0, 0, target=jnp.array(8.0), error=jnp.array(8.0))
    >>> objective = Objective(rl.Table(), table, example, rl.Squared())
    >>> Epochs(rl.StepSize(0.5), epochs=3).backward(table, objective)[0].item()
    7.0

    Args:
        optimiser: any update; or with `learning_rate` and `max_norm`, the arguments of `Optimiser`.
        loss: one to use in place of the model's.
        standardise: whether an actor's advantages are first given mean 0 and variance 1.
    """

    optimiser: Update | Method | str
    learning_rate: Number | None = eqx.field(default=None, converter=optional(non_negative("learning_rate")))
    max_norm: Number | None = eqx.field(default=None, converter=optional(positive("max_norm")))
    loss: Loss | None = eqx.field(kw_only=True, default=None)
    epochs: int = eqx.field(static=True, kw_only=True, default=1, converter=count("epochs"))
    minibatches: int = eqx.field(static=True, kw_only=True, default=1, converter=count("minibatches"))
    standardise: bool = eqx.field(static=True, kw_only=True, default=False)
    accepts_back = (Objective,)
    delegates = True

    def __check_init__(self) -> None:
        if self.update is self.optimiser and (self.learning_rate, self.max_norm) != (None, None):
            raise ValueError("an update has its own rate, so give Epochs no learning_rate or max_norm with one")

    @property
    def update(self) -> Update:
        given = self.optimiser
        return given if isinstance(given, Update) else Optimiser(given, self.learning_rate, self.max_norm)

    def initial(self, key: Array, parameters: Start) -> PyTree:
        return self.update.initial(key, parameters)

    def parameters(self, memory: PyTree) -> PyTree:
        return self.update.parameters(memory)

    def forward(self, memory: PyTree) -> tuple[PyTree, PyTree]:
        return memory, self.update.forward(memory)[1]

    def backward(self, memory: PyTree, objective: Objective) -> tuple[PyTree, None]:
        update, examples = self.update, objective.examples
        if self.loss is not None:
            objective = replace(objective, loss=_replaced(objective.loss, self.loss))
        if self.standardise and examples.advantage is not None:
            mean, variance = mean_and_variance(examples.advantage, examples.stacked().weight)
            examples = examples._replace(advantage=(examples.advantage - mean) / (jnp.sqrt(variance) + 1e-8))

        def descend(memory: PyTree, rows: Array | np.ndarray | None) -> tuple[PyTree, None]:
            some = examples
            if rows is not None:
                some = jax.tree.map(lambda x: take(x, rows), examples)._replace(axes=Axes(("batch",)))
            residual, parameters = update.forward(memory)
            return update.backward(residual, objective.on(some, parameters))

        if self.epochs == self.minibatches == 1:
            return descend(memory, None)
        rows = self._rows(len(examples.error) if examples.axes else 1) if self.minibatches > 1 else None
        if has_blank(memory):
            return descend(memory, None if rows is None else rows[0])
        return jax.lax.scan(descend, memory, rows, self.epochs * self.minibatches)

    def _rows(self, size: int) -> np.ndarray:
        """The examples of each minibatch of each epoch."""
        if size % self.minibatches:
            raise ValueError(
                f"minibatches must divide the batch of {size} steps, found {self.minibatches}; "
                "rl.batched and rl.Replay make batches"
            )
        shuffles = [np.random.RandomState(epoch).permutation(size) for epoch in range(self.epochs)]
        return np.array(shuffles, np.int32).reshape(-1, size // self.minibatches)


def _replaced(old: Loss, new: Loss) -> Loss:
    if isinstance(old, JointLoss):
        own = {"actor": _replaced(old.actor, new)} if isinstance(new, PolicyLoss) else {"critic": new}
        return replace(old, **own)
    if isinstance(old, PolicyLoss) != isinstance(new, PolicyLoss):
        raise TypeError("an actor takes rl.PolicyGradient or rl.Clipped, and values take rl.Squared or rl.Huber")
    return replace(new, policy=old.policy) if isinstance(old, PolicyLoss) else new
