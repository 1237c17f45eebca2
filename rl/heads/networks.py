"""What can stand in place of the table: linear features, and any Equinox network."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Uniform
from optics.interpreter.streams import threefry
from optics.numbers import count, non_negative
from optics.xla.indexing import SHORT, read
from optics.xla.sums import total
from rl.features.view import View
from rl.heads.encoders import encoder
from rl.heads.values import Approximator, value_shape
from systems.spaces import Continuous, Discrete, Spaces
from systems.sweep import EVERY


class Differentiable(Approximator):
    """An approximator given by its function alone. Its backward pass is JAX's reverse derivative."""

    per_action: bool = eqx.field(static=True, kw_only=True, default=True)

    def apply(self, parameters: Any, observation: Any) -> Array:
        raise NotImplementedError

    def forward(self, parameters: Any, observation: Any) -> tuple[Callable[..., Any], Array]:
        if observation is EVERY:
            raise TypeError(
                "a sweep over every state needs a table; use rl.Table, or else rl.SampledStep in an environment"
            )
        value, pull_back = jax.vjp(self.apply, parameters, _plain(observation))
        return pull_back, value

    def backward(self, pull_back: Callable[..., Any], slope: Array) -> tuple[Any, Any]:
        parameters, observation = pull_back(slope)
        return parameters, None if observation.dtype == jax.dtypes.float0 else observation


def _plain(observation: Any) -> Array:
    if isinstance(observation, View):
        return observation.features
    return observation.ravel().astype(float) if getattr(observation, "ndim", 0) > 1 else observation


class LinearValues(Differentiable):
    """features(s) · w, with weights shaped (features, actions) that start at zero.

    >>> import rl, systems
    >>> row_and_column = LinearValues(lambda s: jnp.stack([1, s // 12, s % 12]))
    >>> diagram = rl.q_learning(systems.make("CliffWalking-v1"), step_size=1e-3).swap(values=row_and_column)
    >>> rl.train(diagram, steps=100).values.shape
    (1, 3, 4)

    Args:
        features: a JAX function from an observation to a vector. By default, an indicator of a
            finite observation, or a real one with a 1 appended.
    """

    features: Callable[[Array], Array] | None = None

    def __check_init__(self) -> None:
        if self.features is not None and not callable(self.features):
            raise TypeError(f"features must be a function of the observation, found {self.features!r}")

    def vector(self, observation: Array, size: int) -> Array:
        """The `size` features of one observation."""
        if self.features is not None:
            return jnp.asarray(self.features(observation), float)
        return jnp.append(observation, 1) if jnp.ndim(observation) else jax.nn.one_hot(observation, size)

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        shape = jax.eval_shape(
            lambda x: self.vector(_plain(x), spaces.observation.size), spaces.observation.element
        ).shape
        if len(shape) != 1:
            raise ValueError(f"features must give a vector, found the shape {shape}")
        return jnp.zeros(shape + value_shape(spaces, self.per_action))

    def regressors(self, weights: Array, observation: Any) -> Array:
        seen = _plain(observation)
        return seen if self.features is None and not jnp.ndim(seen) else self.vector(seen, len(weights))

    def apply(self, weights: Array, observation: Array) -> Array:
        if self.features is None and not jnp.ndim(observation):
            return read(weights, observation)
        features = self.vector(observation, len(weights))
        if weights.size <= SHORT:  # On a batch, XLA's matrix product is much slower at this size.
            return total(weights.T * features)
        return jnp.matmul(features, weights, precision="highest")


class NetworkWeights(eqx.Module):
    """A network's arrays, with all the rest of it static, so that it can be remembered and differentiated."""

    arrays: list[Any]
    rest: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)
    inputs: int = eqx.field(static=True)

    @staticmethod
    def of(network: Any, inputs: int) -> "NetworkWeights":
        leaves, structure = jax.tree.flatten(network)
        for leaf in leaves:
            if eqx.is_array(leaf) and not eqx.is_inexact_array(leaf):
                raise TypeError(f"a network's arrays must be floats, found one of {leaf.dtype}; make it a static tuple")
        arrays, rest = eqx.partition(leaves, eqx.is_array)
        return NetworkWeights(arrays, tuple(rest), structure, inputs)

    @property
    def network(self) -> Any:
        """The Equinox module itself."""
        return self.structure.unflatten(
            [x if x is not None else y for x, y in zip(self.arrays, self.rest, strict=True)]
        )


class Network(Differentiable):
    """Any Equinox network from a vector to a vector. A finite observation reaches it one-hot.

    >>> import rl, systems
    >>> from functools import partial
    >>> network = Network(partial(eqx.nn.MLP, width_size=8, depth=1))
    >>> run = rl.train(rl.q_learning(systems.make("FrozenLake-v1")).swap(values=network), steps=100)
    >>> run.values.network.layers[0].weight.shape
    (1, 8, 16)

    Args:
        build: `build(inputs, outputs, key=key)` makes the network, given its two sizes.
    """

    build: Callable[..., Any]

    def __check_init__(self) -> None:
        if not callable(self.build) or (isinstance(self.build, eqx.Module) and not isinstance(self.build, eqx.Partial)):
            raise TypeError(
                f"build must be a function (inputs, outputs, key=) that makes the network, such as "
                f"partial(equinox.nn.MLP, width_size=64, depth=2), found {type(self.build).__name__}"
            )

    def parameters(self, spaces: Spaces, key: Array) -> NetworkWeights:
        inputs, outputs = spaces.observation.size, math.prod(value_shape(spaces, self.per_action))
        network = self.build(inputs, outputs, key=key)
        found = jax.eval_shape(lambda x: network(x), jnp.zeros(inputs)).shape
        if found != (outputs,):
            raise ValueError(f"build must make a network whose output is shaped {(outputs,)}, found {found}")
        return NetworkWeights.of(network, inputs)

    def apply(self, weights: NetworkWeights, observation: Array) -> Array:
        output = weights.network(_encoded(observation, weights.inputs))
        return output if self.per_action else output[0]


class Perceptron(Differentiable):
    """The default network: `depth` hidden layers of `width` units. Its parameters are (weights, biases) pairs.

    Weights start uniform with variance 1 / inputs, and those of the last layer are then multiplied by `gain`.
    An image first goes through convolutions, and the sequence that `Recurrent` shows through a GRU. Their
    parameters then come first.
    """

    width: int = eqx.field(static=True, default=64, converter=count("width"))
    depth: int = eqx.field(static=True, default=2, converter=count("depth", least=0))
    activation: Callable[[Array], Array] = jnp.tanh
    gain: float = eqx.field(default=1.0, converter=non_negative("gain"))

    def parameters(self, spaces: Spaces, key: Array) -> list[Any]:
        first = encoder(spaces.observation, lambda layer, size: evenly(key, size, layer + 1))
        if first is not None:
            (size,) = jax.eval_shape(lambda: first(jnp.zeros(spaces.observation.size))).shape
            return [first, *self.parameters(spaces._replace(observation=Continuous(size)), key)]
        outputs = math.prod(value_shape(spaces, self.per_action))
        shapes = list(itertools.pairwise([spaces.observation.size, *[self.width] * self.depth, outputs]))
        *starts, size = itertools.accumulate(map(math.prod, shapes))
        draws = jnp.split(evenly(key, size), starts)
        fan_in = [1 if isinstance(spaces.observation, Discrete) else shapes[0][0], *[self.width] * self.depth]
        gains = [1.0] * self.depth + [self.gain]
        layers = zip(draws, shapes, fan_in, gains, strict=True)
        return [(gain / math.sqrt(n) * draw.reshape(shape), jnp.zeros(shape[1])) for draw, shape, n, gain in layers]

    def apply(self, layers: list[Any], observation: Array) -> Array:
        if callable(layers[0]):
            observation, layers = layers[0](observation), layers[1:]
        x = _product(observation, layers[0][0]) + layers[0][1]
        for weights, biases in layers[1:]:
            x = self.activation(x) @ weights + biases
        return x if self.per_action else x[0]


def evenly(key: Array, size: int, stream: int = 0) -> Array:
    """Uniform numbers with mean 0 and variance 1. JAX's own generator takes a dozen kernels to compile."""
    bits, _ = threefry(jax.random.key_data(key), jnp.arange(size, dtype=jnp.uint32), jnp.uint32(stream))
    return math.sqrt(12) * (Uniform((size,)).sample(bits) - 0.5)


def _product(observation: Array, weights: Array) -> Array:
    """The product with a one-hot vector is a row."""
    return observation @ weights if jnp.ndim(observation) else read(weights, observation)


def _encoded(observation: Array, size: int) -> Array:
    return observation if jnp.ndim(observation) else jax.nn.one_hot(observation, size)
