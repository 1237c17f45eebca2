"""Approximators on the features of a window, in natural units."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Diagram
from optics.interpreter.initialisation import request
from optics.wires import PyTree
from rl.features.lenses import dot
from rl.features.view import View, Views
from rl.heads.networks import evenly
from rl.heads.values import Approximator
from systems.delay.system import DelaySystem
from systems.spaces import Discrete, Spaces

PullBack = Callable[[Array], tuple[PyTree, Array]]
"""From the slope by the output to those by the parameters and the features."""

FEATURE_BUDGET = 350
"""How many features a head takes, unless it is told otherwise."""

DAMPING = 0.15
"""A feature is scaled by this for each degree above `smooth`."""


class Cosines(eqx.Module):
    """The first `count` cosines over a horizon of `steps`. After the horizon they stand still."""

    steps: float
    count: int = eqx.field(static=True)

    @staticmethod
    def of(plant: DelaySystem) -> "Cosines | None":
        """Enough to follow the plant's changes with time, or None if it has none."""
        turns = plant.linearisation.turns
        return None if turns is None else Cosines(float(plant.steps), min(8 + 2 * turns, 48))

    def __call__(self, step: Array | int) -> Array:
        return jnp.cos(np.pi * np.arange(1, self.count + 1) * jnp.minimum(step / self.steps, 1))


class Polynomial(Approximator):
    """A number from the features up to `degree`: a critic's value, or one of an actor's controls.

    Features count for less as their degree rises above `smooth`, so that learning moves the
    simplest ones first, and such degrees are left out from the top while there are more than `budget`
    features. With a `clock`, the weights of the monomials in x(t) up to that degree vary
    in time. Its backward pass gives the derivative by the parameters and the features.
    """

    degree: int | None = eqx.field(static=True, default=None, kw_only=True)
    smooth: int = eqx.field(static=True, default=2, kw_only=True)
    budget: int = eqx.field(static=True, default=FEATURE_BUDGET, kw_only=True)
    clock: Cosines | None = eqx.field(default=None, kw_only=True)

    @abstractmethod
    def start(self, inputs: int, key: Array) -> PyTree:
        """The first parameters, for so many inputs."""

    @abstractmethod
    def apply(self, parameters: PyTree, inputs: Array) -> Array:
        """The number that they make of the inputs."""

    def _inputs(self, views: Views) -> Callable[[Array, Array | int], Array]:
        """The head's inputs, as a function of the features and the step."""
        degrees, channels, _ = views
        affordable = max(self.smooth, np.count_nonzero(np.bincount(degrees)[1:].cumsum() <= self.budget))
        used = np.flatnonzero(degrees <= min(self.degree or affordable, affordable))
        weights = DAMPING ** np.maximum(degrees[used] - self.smooth, 0)
        timed = np.concatenate([np.flatnonzero(degrees[used] == k)[: channels**k] for k in range(self.smooth + 1)])

        def inputs(features: Array, step: Array | int) -> Array:
            steady = _picked(features, used) * weights
            if self.clock is None:
                return steady
            return jnp.append(steady, _picked(steady, timed)[:, None] * self.clock(step))

        return inputs

    def parameters(self, spaces: Spaces, key: Array) -> PyTree:
        views = spaces.observation
        if not isinstance(views, Views):
            raise TypeError(
                f"rl.Linear and rl.MLP need the features of a plant's history, but an observation is {views}; "
                "use rl.LinearValues or rl.Perceptron"
            )
        return self.start(jax.eval_shape(self._inputs(views), np.zeros(len(views.degrees)), 0).size, key)

    def forward(self, parameters: PyTree, view: View) -> tuple[PullBack, Array]:
        inputs = self._inputs(view.space)
        value, pull_back = jax.vjp(lambda p, x: self.apply(p, inputs(x, view.step)), parameters, view.features)
        return pull_back, value

    def backward(self, pull_back: PullBack, slope: Array) -> tuple[PyTree, Array]:
        return pull_back(slope)


def _picked(vector: Array, places: np.ndarray) -> Array:
    """`vector[places]` for distinct places. Its derivative is a gather too, where JAX's is a scatter."""
    if np.array_equal(places, np.arange(len(places))):
        return vector[: len(places)]
    places, sources = places.astype(np.uint32), np.full(len(vector), len(places), np.uint32)
    sources[places] = np.arange(len(places))

    @jax.custom_vjp
    def gather(vector: Array) -> Array:
        return vector[places]

    gather.defvjp(lambda vector: (vector[places], None), lambda _, slope: (jnp.append(slope, 0)[sources],))
    return gather(vector)


class Linear(Polynomial):
    """θ · S, on the features S up to `degree` in x.

    Those above the degree `smooth` learn more slowly, and are left out from the top to keep to `budget`.
    With a `clock`, some weights vary in time.

    >>> Linear().apply(np.array([1.0, 2.0]), np.array([1.0, 3.0])).item()
    7.0
    """

    def start(self, inputs: int, key: Array) -> Array:
        return jnp.zeros(inputs)

    def apply(self, parameters: Array, inputs: Array) -> Array:
        return dot(parameters, inputs)


class Layers(NamedTuple):
    hidden: Array
    output: Array


class MLP(Polynomial):
    """w · (S, 0.15 tanh(H S)): `width` tanh units on the features S, and a linear layer on both. It starts at zero.

    >>> layers = Layers(hidden=np.ones((1, 2)), output=np.array([1.0, 2.0, 5.0]))
    >>> MLP(1).apply(layers, np.array([1.0, -1.0])).item()
    -1.0
    """

    width: int = eqx.field(static=True, default=8)

    def start(self, inputs: int, key: Array) -> Layers:
        hidden = evenly(key, self.width * inputs).reshape(self.width, inputs) / np.sqrt(inputs)
        return Layers(hidden, jnp.zeros(inputs + self.width))

    def apply(self, parameters: Layers, inputs: Array) -> Array:
        units = DAMPING * jnp.tanh((parameters.hidden * inputs).sum(-1))
        return (parameters.output * jnp.concatenate([inputs, units])).sum()


class Lifted(Box):
    """An approximator made of another."""

    inner: Diagram
    dom, cod = ("parameters", "observation"), ("value",)
    scopes = False


class Privileged(Lifted):
    """An approximator that is shown the view of the true state, where there is one.

    >>> import rl, systems
    >>> network_critic = rl.ctac(systems.make("hutchinson")).swap(privileged=Privileged(MLP(16)))
    """

    def request(self, spaces: Spaces) -> list[PyTree]:
        views = getattr(spaces.observation, "behind", None) or spaces.observation
        return request(self.inner, spaces._replace(observation=views))

    def forward(self, parameters: PyTree, view: View) -> tuple[PullBack, Array]:
        return self.inner.split(parameters, view.behind or view)[::-1]

    def backward(self, pull_back: PullBack, slope: Array) -> tuple[PyTree, Array]:
        return pull_back(slope)


class EachControl(Lifted):
    """A copy of an approximator for each control. Their parameters are stacked along a first axis.

    >>> import rl, systems
    >>> linear_law = rl.policy_search(systems.make("hutchinson")).swap(**{"each-control": EachControl(Linear())})
    """

    def request(self, spaces: Spaces) -> tuple[Callable[[Array], PyTree], None]:
        one = request(self.inner, spaces._replace(action=Discrete(1)))[0]
        return lambda key: jax.vmap(one)(jax.random.split(key, spaces.action.size)), None

    def forward(self, weights: PyTree, view: View) -> tuple[tuple[PyTree, View], Array]:
        return (weights, view), jax.vmap(lambda own: self.inner.get(own, view))(weights).ravel()

    def backward(self, residual: tuple[PyTree, View], slope: Array) -> tuple[PyTree, Array]:
        def pulled(own: PyTree, each: Array) -> tuple[PyTree, Array]:
            value, pull_back = self.inner.split(own, residual[1])
            return pull_back(each.reshape(value.shape))

        by_weights, by_features = jax.vmap(pulled)(residual[0], slope)
        return by_weights, by_features.sum(0)
