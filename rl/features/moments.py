"""Features for a window that holds something in transit."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.legendre import legvander

from rl.features.lenses import HistoryWindow, Monomials, Shape


class Moments(Monomials):
    """Polynomials of `degree` in a few linear functionals of the window, such as x(t) and ∫ Pₖ(s) x(s) ds.

    The Legendre moments span the signature's words with one letter of x. The value of a plant with dead time is
    quadratic in them, and a signature of depth d holds their products only up to the orders j + k = d − 2.

    >>> latest_and_mean = Moments(1, weights=np.array([[[0.0], [1.0]], [[0.5], [0.5]]]))
    >>> latest_and_mean.get(HistoryWindow.of([[2.0], [3.0]])).tolist()
    [1.0, 3.0, 2.5]

    Attributes:
        weights: shaped (functionals, knots, channels).
    """

    weights: np.ndarray = eqx.field(kw_only=True)

    @staticmethod
    def of(ages: np.ndarray, orders: np.ndarray, pending: np.ndarray, zoom: np.ndarray) -> "Moments":
        """For knots of these `ages`, from 1 to 0, and with these numbers for each channel.

        Args:
            orders: how many moments to take.
            pending: where it is positive, x(t) is only on its way in, and counts as so long a stretch of the window.
                Otherwise it is a functional of its own.
            zoom: a factor.
        """
        rows = []
        for channel, (order, stretch) in enumerate(zip(orders, pending, strict=True)):
            own, shares = zoom[channel] * np.eye(len(orders))[channel], np.append(-np.diff(ages), stretch)
            order = min(order, len(ages) - 1)
            basis = legvander(2 * ages - 1, order)[:, :order] * np.sqrt(2 * np.arange(order) + 1) * shares[:, None]
            rows += [np.outer(column, own) for column in [ages == 0] * (not stretch) + list(basis.T)]
        return Moments(weights=np.array(rows))

    def size(self, shape: Shape) -> int:
        if self.weights.shape[1:] != (shape.knots, shape.channels):
            raise ValueError(f"these moments are for {self.weights.shape[1:]} knots and channels, found {shape[1::-1]}")
        return len(self.weights)

    def samples(self, window: HistoryWindow) -> Array:
        return jnp.tensordot(self.weights, window.knots, precision="highest")

    def differentiate(self, shape: Shape, weights: Array) -> Array:
        by_samples = self.by_samples(shape, weights, len(self.weights))
        return jnp.tensordot(self.weights[:, -1].T, by_samples, 1, precision="highest")
