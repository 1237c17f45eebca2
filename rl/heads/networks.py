"""What can stand in place of the table: linear features, and any Equinox network."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import PyTreeDef

from optics import Uniform
from optics.interpreter.streams import threefry
from optics.numbers import count, non_negative
from optics.wires import PyTree
from optics.xla.indexing import SHORT, read
from optics.xla.sums import total
from rl.features.view import View
from rl.heads.encoders import encoder
from rl.heads.values import Approximator, value_shape
from systems.spaces import Continuous, Discrete, Spaces
from systems.sweep import EVERY

PullBack = Callable[[Array], tuple[PyTree, Array]]


class Differentiable(Approximator):
    """An approximator given by its function alone. Its backward pass is JAX's reverse derivative."""

    per_action: bool = eqx.field(static=True, kw_only=True, default=True)

    @abstractmethod
    def apply(self, parameters: PyTree, observation: Array, /) -> Array:
        """The values of one index or vector."""

    def forward(self, parameters: PyTree, observation: Array | View) -> tuple[PullBack, Array]:
        if observation is EVERY:
            raise TypeError(
                "a sweep over every state needs a table; use rl.Table, or else rl.SampledStep in an environment"
            )
        value, pull_back = jax.vjp(self.apply, parameters, _plain(observation))
        return pull_back, value

    def backward(self, pull_back: PullBack, slope: Array) -> tuple[PyTree, Array | None]:
        parameters, observation = pull_back(slope)
        return parameters, None if observation.dtype == jax.dtypes.float0 else observation


def _plain(observation: Array | View) -> Array:
    if isinstance(observation, View):
        return observation.features
    return observation.ravel().astype(float) if getattr(observation, "ndim", 0) > 1 else observation


class LinearValues(Differentiable):
    """features(s) · w, with weights shaped (features, actions) that start at zero.

    >>> row_and_column = LinearValues(lambda s: [1, s // 12, s % 12])
    >>> row_and_column.apply(jnp.array([[100.0], [10.0], [1.0]]), 38).tolist()
    [132.0]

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

    def regressors(self, weights: Array, observation: Array | View) -> Array:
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

    arrays: list[Array | None]
    rest: tuple[object, ...] = eqx.field(static=True)
    structure: PyTreeDef = eqx.field(static=True)
    inputs: int = eqx.field(static=True)

    @staticmethod
    def of(network: Callable[[Array], Array], inputs: int) -> "NetworkWeights":
        leaves, structure = jax.tree.flatten(network)
        for leaf in leaves:
            if eqx.is_array(leaf) and not eqx.is_inexact_array(leaf):
                raise TypeError(f"a network's arrays must be floats, found one of {leaf.dtype}; make it a static tuple")
        arrays, rest = eqx.partition(leaves, eqx.is_array)
        return NetworkWeights(arrays, tuple(rest), structure, inputs)

    @property
    def network(self) -> Callable[[Array], Array]:
        """The Equinox module itself."""
        return self.structure.unflatten([y if x is None else x for x, y in zip(self.arrays, self.rest, strict=True)])


class Network(Differentiable):
    """Any Equinox network from a vector to a vector. A finite observation reaches it one-hot.

    >>> from functools import partial
    >>> network = Network(partial(eqx.nn.MLP, width_size=8, depth=1))
    >>> weights = jax.eval_shape(lambda: network.parameters(Spaces(Discrete(16), Discrete(4)), jax.random.key(0)))
    >>> [layer.weight.shape for layer in weights.network.layers]
    [(8, 16), (4, 8)]

    Args:
        build: `build(inputs, outputs, key=key)` makes the network, given its two sizes.
    """

    build: Callable[..., Callable[[Array], Array]]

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
        output = weights.network(observation if jnp.ndim(observation) else jax.nn.one_hot(observation, weights.inputs))
        return output if self.per_action else output[0]


class Perceptron(Differentiable):
    """The default network: `depth` hidden layers of `width` units. Its parameters are (weights, biases) pairs.

    Each layer is x ↦ x·W + b, with `activation` between them. A finite observation is one-hot.
    Weights start uniform with variance 1 / inputs, and those of the last layer are then multiplied by `gain`.
    An image first goes through convolutions, and the sequence that `Recurrent` shows through a GRU. Their
    parameters then come first.

    >>> layers = [(jnp.array([[1.0, -1.0]]), jnp.zeros(2)), (jnp.ones((2, 1)), jnp.zeros(1))]
    >>> Perceptron(width=2, depth=1, activation=jax.nn.relu).apply(layers, jnp.array([-3.0])).tolist()  # |x|
    [3.0]
    """

    width: int = eqx.field(static=True, default=64, converter=count("width"))
    depth: int = eqx.field(static=True, default=2, converter=count("depth", least=0))
    activation: Callable[[Array], Array] = jnp.tanh
    gain: float = eqx.field(default=1.0, converter=non_negative("gain"))

    def parameters(self, spaces: Spaces, key: Array) -> list[PyTree]:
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

    def apply(self, layers: list[PyTree], observation: Array) -> Array:
        if callable(layers[0]):
            observation, layers = layers[0](observation), layers[1:]
        weights, biases = layers[0]
        x = (observation @ weights if jnp.ndim(observation) else read(weights, observation)) + biases
        for weights, biases in layers[1:]:
            x = self.activation(x) @ weights + biases
        return x if self.per_action else x[0]


def evenly(key: Array, size: int, stream: int = 0) -> Array:
    """Uniform numbers with mean 0 and variance 1. JAX's own generator takes a dozen kernels to compile."""
    bits, _ = threefry(jax.random.key_data(key), jnp.arange(size, dtype=jnp.uint32), jnp.uint32(stream))
    return math.sqrt(12) * (Uniform((size,)).sample(bits) - 0.5)
