"""Boxes that follow any approximator, and ask it for more outputs: quantiles, and a duelling head."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box
from optics.numbers import count
from rl.heads.values import value_shape
from systems.spaces import Discrete, Spaces


class Quantiles(Box):
    """Each action's return as `count` quantiles, at the levels (i + ½) / count (Dabney and others, 2018).

    The values are then shaped (quantiles, actions). The Bellman optic carries them as it carries a number, and a
    policy acts by their mean. `QuantileHuber` is the loss that makes them quantiles.

    >>> Quantiles(5).request(Spaces(Discrete(16), Discrete(4))).action.size, Quantiles(5).get(jnp.zeros(20)).shape
    (20, (5, 4))
    """

    count: int = eqx.field(static=True, default=16, converter=count("quantiles", least=2, most=1000))
    dom = cod = ("value",)

    def request(self, spaces: Spaces) -> Spaces:
        return spaces._replace(action=Discrete(self.count * value_shape(spaces, True)[0]))

    def forward(self, outputs: Array) -> tuple[None, Array]:
        if outputs.ndim != 1:
            raise TypeError(
                "rl.Quantiles follows a head with a value for each action, comes before rl.Duelling, and needs "
                "rl.SampledStep"
            )
        return None, outputs.reshape(self.count, -1)

    def backward(self, _: None, slope: Array) -> Array:
        return slope.ravel()


class Duelling(Box):
    """Q(s, a) = V(s) + A(s, a) − mean A(s, ·), so that every action's step teaches V (Wang and others, 2016).

    >>> Duelling().get(jnp.array([10.0, 1.0, 3.0])).tolist()
    [9.0, 11.0]
    """

    dom = cod = ("value",)

    def request(self, spaces: Spaces) -> Spaces:
        return spaces._replace(action=Discrete(1 + value_shape(spaces, True)[0]))

    def forward(self, outputs: Array) -> tuple[None, Array]:
        if not outputs.ndim:
            raise TypeError("rl.Duelling needs a head with a value for each action")
        return None, outputs @ _joining(outputs.shape[-1] - 1)

    def backward(self, _: None, slope: Array) -> Array:
        return slope @ _joining(slope.shape[-1]).T


def _joining(actions: int) -> Array:
    return jnp.vstack([jnp.ones(actions), jnp.eye(actions) - 1 / actions])


def normalised_relu(x: Array) -> Array:
    """An activation for `Perceptron`: the layer is given mean 0 and variance 1 (Ba and others, 2016), then rectified.

    >>> normalised_relu(jnp.array([10.0, 30.0])).round(3).tolist()
    [0.0, 1.0]
    """
    centred = x - x.mean()
    return jax.nn.relu(centred * jax.lax.rsqrt((centred**2).mean() + 1e-6))
