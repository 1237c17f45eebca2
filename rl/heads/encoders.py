"""The first layers of a network whose observation has a shape: convolutions for an image, and a GRU for a sequence."""

from __future__ import annotations

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from systems.spaces import Frames, Image, Space

CHANNELS, WIDEST, UNITS = 16, 16, 32
"""A convolution's channels, the longest side that is not halved first, and the size of a GRU's state."""

Draw = Callable[[int, int], Array]
"""(layer, size) → that many numbers with mean 0 and variance 1."""


def _weights(draw: Draw, layer: int, *shape: int) -> Array:
    return draw(layer, math.prod(shape)).reshape(shape) / math.sqrt(math.prod(shape[:-1]))


class Convolutions(eqx.Module):
    """Kernels of 4 × 4 at a stride of 2 until the image is small, and then one of 3 × 3, each with a ReLU."""

    layers: list[tuple[Array, Array]]
    space: Image = eqx.field(static=True)

    @staticmethod
    def of(space: Image, draw: Draw) -> Convolutions:
        (*sides, channels), kernels = space.shape, list[int]()
        while max(sides) > WIDEST and min(sides) >= 8:
            sides, kernels = [side // 2 - 1 for side in sides], [*kernels, 4]
        shapes = [(k, k, CHANNELS if n else channels, CHANNELS) for n, k in enumerate([*kernels, min(3, *sides)])]
        return Convolutions([(_weights(draw, n, *x), jnp.zeros(CHANNELS)) for n, x in enumerate(shapes)], space)

    def __call__(self, pixels: Array) -> Array:
        x = pixels.reshape(self.space.shape)
        for kernel, biases in self.layers:
            # As a product with the patches, since within a loop XLA's own convolution has a slow gradient on a CPU.
            # The barrier keeps each patch from computing its pixels again.
            x, size, stride = jax.lax.optimization_barrier(x), len(kernel), 2 if len(kernel) == 4 else 1
            rows, columns = (side - size + 1 for side in x.shape[:2])
            shifts = [(i, j, 0) for i in range(size) for j in range(size)]
            patches = [
                jax.lax.slice(x, at, (at[0] + rows, at[1] + columns, x.shape[2]), (stride, stride, 1)) for at in shifts
            ]
            x = jax.nn.relu(jnp.concatenate(patches, -1) @ kernel.reshape(-1, CHANNELS) + biases)
        return x.ravel()


class GRU(eqx.Module):
    """h ← z·h + (1 − z)·tanh(Wx + r·Uh), with the gates r and z. It gives the last h, and the latest observation."""

    inputs: Array
    recurrent: Array
    biases: Array
    space: Frames = eqx.field(static=True)

    @staticmethod
    def of(space: Frames, draw: Draw) -> GRU:
        """The units start out forgetting over times from 2 steps to the whole length (Tallec and Ollivier, 2018)."""
        keeping = jnp.log(jnp.linspace(1, max(space.steps - 1, 1), UNITS))
        biases = jnp.concatenate([jnp.zeros(UNITS), keeping, jnp.zeros(UNITS)])
        return GRU(_weights(draw, 0, space.width, 3 * UNITS), _weights(draw, 1, UNITS, 3 * UNITS), biases, space)

    def __call__(self, frames: Array) -> Array:
        def read(state: Array, frame: Array) -> tuple[Array, None]:
            now, past = jnp.split(frame[:-1] @ self.inputs + self.biases, 3), jnp.split(state @ self.recurrent, 3)
            reset, keep = jax.nn.sigmoid(now[0] + past[0]), jax.nn.sigmoid(now[1] + past[1])
            return frame[-1] * (keep * state + (1 - keep) * jnp.tanh(now[2] + reset * past[2])), None

        frames = frames.reshape(self.space.steps, -1)
        return jnp.concatenate([jax.lax.scan(read, jnp.zeros(UNITS), frames)[0], frames[-1, :-1]])


def encoder(space: Space, draw: Draw) -> Convolutions | GRU | None:
    """The first parameters of what suits this space, if it has a shape."""
    if isinstance(space, Image):
        return Convolutions.of(space, draw)
    return GRU.of(space, draw) if isinstance(space, Frames) else None
