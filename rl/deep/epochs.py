"""The update that goes over a batch several times."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram
from optics.numbers import count
from optics.xla.sums import mean_and_variance
from rl.deep.advantages import Assessment, Predictor, Sample
from rl.deep.batches import rows_of
from rl.deep.losses import Prediction
from rl.deep.optimisers import Descent, Optimiser


class Epochs(Optimiser):
    """`epochs` times, shuffles the batch into `minibatches` and descends the mean `loss` of each.

    Each epoch has a shuffle of its own. Every batch is new, so the same shuffles serve them all.
    With `standardise`, the advantages of the batch are first given mean 0 and variance 1.
    """

    loss: Diagram = eqx.field(kw_only=True)
    epochs: int = eqx.field(static=True, kw_only=True, default=1, converter=count("epochs"))
    minibatches: int = eqx.field(static=True, kw_only=True, default=1, converter=count("minibatches"))
    standardise: bool = eqx.field(static=True, kw_only=True, default=False)
    accepts_back: ClassVar[tuple[Any, ...]] = (Assessment,)

    def mean_loss(self, parameters: Any, predictor: Predictor, samples: Sample) -> Array:
        policy = predictor.acting(parameters)

        def loss(sample: Sample) -> Array:
            prediction = Prediction(policy(sample.observation), predictor.value(parameters, sample.observation))
            return jnp.where(sample.valid, self.loss(prediction, sample)[0], 0)

        return jax.vmap(loss)(samples).mean()

    def backward(self, memory: Descent, assessment: Assessment) -> tuple[Descent, None]:
        samples, predictor = assessment
        if self.standardise:
            mean, variance = mean_and_variance(samples.advantage)
            samples = samples._replace(advantage=(samples.advantage - mean) / (jnp.sqrt(variance) + 1e-8))

        def descend(memory: Descent, rows: Any) -> tuple[Descent, None]:
            minibatch = samples if rows is None else rows_of(samples, rows)
            return self.descend(memory, jax.grad(self.mean_loss)(self.parameters(memory), predictor, minibatch)), None

        if self.epochs == self.minibatches == 1:
            return descend(memory, None)
        rows = self._rows(len(samples.target)) if self.minibatches > 1 else None
        return jax.lax.scan(descend, memory, rows, self.epochs * self.minibatches)

    def _rows(self, size: int) -> np.ndarray:
        """The samples of each minibatch of each epoch."""
        if size % self.minibatches:
            raise ValueError(f"minibatches must divide the batch of {size} steps, found {self.minibatches}")
        shuffles = [np.random.RandomState(epoch).permutation(size) for epoch in range(self.epochs)]
        return np.array(shuffles, np.int32).reshape(-1, size // self.minibatches)
