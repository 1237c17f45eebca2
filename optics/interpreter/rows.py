"""Noise for a box that runs a diagram on each row of a batch, where one sample would serve every row."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics.diagram import Diagram
from optics.interpreter.streams import threefry
from optics.sources import Noise
from optics.wires import is_key


class Drawn(eqx.Module):
    """A noise with its sample for this step, which is the key of a sample for each row."""

    noise: Noise = eqx.field(static=True)
    sample: Array

    def in_row(self, row: Array) -> Array:
        sample = self.sample
        words = jax.random.key_data(sample) if is_key(sample) else sample.astype(jnp.float32).view(jnp.uint32)
        key = jnp.stack([words.ravel()[0], words.ravel()[-1]])
        return self.noise.sample(threefry(key, row.astype(jnp.uint32), jnp.arange(self.noise.words, dtype="uint32"))[0])


def in_row(diagram: Diagram, row: Array | None = None) -> Diagram:
    """The diagram with the noise of one row, or outside a batch with the step's own."""

    def value(leaf: object) -> object:
        return leaf if not isinstance(leaf, Drawn) else leaf.sample if row is None else leaf.in_row(row)

    return jax.tree.map(value, diagram, is_leaf=lambda x: isinstance(x, Drawn))
