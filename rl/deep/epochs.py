"""The update that goes over a batch several times."""

from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Diagram, Key
from rl.deep.advantages import Assessment, Predictor, Sample
from rl.deep.batches import whole
from rl.deep.losses import Prediction
from rl.deep.optimisers import Descent, Optimiser


class Epochs(Optimiser):
    """`epochs` times, shuffles the batch into `minibatches` and descends the mean `loss` of each.

    With `standardise`, the advantages of the batch are first given mean 0 and variance 1.
    """

    loss: Diagram = eqx.field(kw_only=True)
    epochs: int = eqx.field(static=True, kw_only=True, default=1, converter=whole("epochs"))
    minibatches: int = eqx.field(static=True, kw_only=True, default=1, converter=whole("minibatches"))
    standardise: bool = eqx.field(static=True, kw_only=True, default=False)
    noise: Any = eqx.field(kw_only=True, default_factory=Key)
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
            advantages = samples.advantage
            samples = samples._replace(advantage=(advantages - advantages.mean()) / (advantages.std() + 1e-8))

        def descend(memory: Descent, rows: Array) -> tuple[Descent, None]:
            minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), samples)
            return self.descend(memory, jax.grad(self.mean_loss)(memory.parameters, predictor, minibatch)), None

        return jax.lax.scan(descend, memory, self._rows(len(samples.target)))

    def _rows(self, size: int) -> Array:
        """The samples of each minibatch of each epoch."""
        if size % self.minibatches:
            raise ValueError(f"minibatches must divide the batch of {size} steps, found {self.minibatches}")
        if self.minibatches == 1:
            return jnp.tile(jnp.arange(size), (self.epochs, 1))
        return (
            jax.random.bits(self.noise, (self.epochs, size)).argsort(stable=False).reshape(-1, size // self.minibatches)
        )
