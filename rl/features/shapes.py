"""Combs that show an agent something with a shape: an image, or a sequence. A `Perceptron` suits itself to either."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram
from optics.numbers import count
from rl.features.stacking import Plain, Recall
from systems.adapters.images import channels_first, image_of
from systems.environment import Environment
from systems.spaces import Continuous, Frames, Image


class Pixels(Recall):
    """Shows an agent a vector as the image that it was, with this `shape` and `dtype` and its channels last.

    The frames of a `Memory` around it become further channels. The learners with networks add it by themselves.

    >>> import rl, systems
    >>> screen = systems.from_functions(lambda _: jnp.zeros((8, 8), "uint8"), lambda x, a: (x, a, True), actions=2)
    >>> rl.dqn(screen)
    update >> model >> units >> replay >> Copies(environment(pixels(agent)), 16)
    """

    shape: tuple[int, ...] = eqx.field(static=True, converter=lambda shape: tuple(map(count("shape"), shape)))
    dtype: str = eqx.field(static=True, default="float32", converter=lambda kind: np.dtype(kind).name)
    role = "pixels"

    def __check_init__(self) -> None:
        if len(self.shape) not in (2, 3):
            raise ValueError(f"shape must have a height, a width and perhaps channels, found {self.shape}")

    def space(self, observations: Plain) -> Image:
        if not isinstance(observations, Continuous) or observations.size % math.prod(self.shape):
            raise TypeError(
                f"an observation is {observations}, which makes no image shaped {self.shape}; "
                "swap(pixels=rl.Memory(0)) leaves it as it is"
            )
        return Image(jax.eval_shape(self._image, observations.element).shape, self.dtype)

    def empty(self, observations: Plain) -> tuple[()]:
        return ()

    def _image(self, vector: Array) -> Array:
        frames = vector.astype(self.dtype).reshape(-1, *self.shape)
        frames = jnp.moveaxis(frames, 1, -1) if channels_first(self.shape) else frames
        return jnp.moveaxis(frames, 0, 2).reshape(*frames.shape[1:3], -1)

    def see(self, kept: tuple[()], observation: Array) -> tuple[Array, tuple[()]]:
        return self._image(observation), kept


def seeing(world: Environment, agent: Diagram) -> Diagram:
    """The agent in its environment, and inside `Pixels` if that shows images."""
    image = image_of(world.simulator)
    return world(agent if image is None else Pixels(image.shape, image.dtype)(agent))


class Recurrent(Recall):
    """Shows an agent the latest observation and the `length` before it as a sequence, which a GRU then reads.

    Each `Perceptron` gets a GRU of its own (Cho and others, 2014). It starts from zero at the oldest of those
    observations that is in the episode, both to act and to learn, so no state goes stale in a replay buffer.
    It has no carry: nothing older than the window is remembered.

    >>> import rl, systems
    >>> rl.with_memory(rl.ppo(systems.make("t-maze"))).swap(memory=Recurrent(8))
    update >> model >> units >> Unroll(Copies(environment(memory(agent)), 8), 128)
    """

    length: int = eqx.field(static=True, converter=count("length", least=0, most=10_000))
    role = "memory"

    def space(self, observations: Plain) -> Frames:
        return Frames(self.length + 1, observations.size)

    def empty(self, observations: Plain) -> Array:
        return jnp.zeros((self.length, observations.size + 1))

    def see(self, kept: Array, observation: Array) -> tuple[Array, Array]:
        vector = observation.ravel() if jnp.ndim(observation) else jax.nn.one_hot(observation, kept.shape[1] - 1)
        shown = jnp.vstack([kept, jnp.append(vector.astype(float), 1)])
        return shown, shown[1:]
