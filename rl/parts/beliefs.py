"""Estimates of each arm's mean reward that know how much evidence they rest on.

Both are least squares, revised one reward at a time. The variance of an estimate is in units of
the variance of a reward, so after n pulls of an arm it is 1/n.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics.numbers import positive
from optics.xla.indexing import read, total, write
from rl.parts.experience import Correction
from rl.parts.updates import Update, moved
from rl.parts.values import Approximator, Row
from systems.spaces import Discrete, Spaces

MOST_ENTRIES = 10**8
"""The most entries in the covariance matrices of all the arms together."""


class Pull(NamedTuple):
    """The gradient of a belief's mean: a context, and 1 at the arm that was pulled."""

    context: Any
    arm: Array


class Tally(NamedTuple):
    """The mean reward and the number of pulls, each shaped (contexts, arms)."""

    means: Array
    counts: Array

    def mean(self, context: Array) -> Array:
        return read(self.means, context)

    def variance(self, context: Array) -> Array:
        counts = read(self.counts, context)
        return jnp.where(counts > 0, 1 / jnp.maximum(counts, 1), jnp.inf)

    def pulls(self, context: Array) -> Array:
        return total(read(self.counts, context).astype(float))

    def revised(self, error: Array, pull: Pull) -> Tally:
        counts = read(self.counts, pull.context)
        counted = write(self.counts, pull.context, counts + ((pull.arm > 0) & (counts < 2**31 - 1)))
        # Reading the new counts puts the two writes in order. With the old ones, XLA copies the table.
        shares = pull.arm / jnp.maximum(read(counted, pull.context), 1)
        return Tally(moved(self.means, error, Row(pull.context, shares)), counted)


class Regression(NamedTuple):
    """For each arm, the weights of its mean and the inverse of penalty × I + Σ xxᵀ."""

    means: Array
    covariances: Array

    def _features(self, context: Array) -> Array:
        return context if context.ndim else (jnp.arange(self.means.shape[1]) == context).astype(float)

    def mean(self, context: Array) -> Array:
        return total(self.means * self._features(context))

    def variance(self, context: Array) -> Array:
        x = self._features(context)
        return jnp.maximum(total(total(self.covariances * x) * x), 0)

    def revised(self, error: Array, pull: Pull) -> Regression:
        """The Sherman–Morrison formula."""
        x, arm = self._features(pull.context), pull.arm.argmax()
        covariance = read(self.covariances, arm)
        spread = total(covariance * x)
        scale = 1 + total(spread * x)
        return Regression(
            moved(self.means, error, Row(arm, spread / scale)),
            write(self.covariances, arm, covariance - spread[:, None] * spread / scale),
        )


class Belief(Approximator):
    """Values whose parameters are a `Tally` or a `Regression`."""

    def forward(self, belief: Tally | Regression, context: Any) -> tuple[Any, Array]:
        return context, belief.mean(context)

    def backward(self, context: Any, slope: Array) -> tuple[Pull, None]:
        return Pull(context, slope), None


class Averages(Belief):
    """The average reward of each arm in each context."""

    def parameters(self, spaces: Spaces, key: Array) -> Tally:
        if not isinstance(spaces.observation, Discrete):
            raise TypeError(
                f"averages need finitely many contexts, but here a context is {spaces.observation}; use linucb"
            )
        shape = spaces.observation.size, spaces.action.size
        return Tally(jnp.zeros(shape), jnp.zeros(shape, jnp.int32))


class Ridge(Belief):
    """A ridge regression on the context for each arm. One of several contexts counts as a one-hot vector."""

    penalty: Any = eqx.field(default=1.0, converter=positive("penalty"))

    def parameters(self, spaces: Spaces, key: Array) -> Regression:
        features, arms = spaces.observation.size, spaces.action.size
        if arms * features**2 > MOST_ENTRIES:
            raise ValueError(
                f"a regression on {features:,} features for {arms:,} arms needs over {MOST_ENTRIES:,} numbers; "
                "for finitely many contexts, use ucb"
            )
        return Regression(jnp.zeros((arms, features)), jnp.tile(jnp.eye(features) / self.penalty, (arms, 1, 1)))


def belief(spaces: Spaces) -> Belief:
    """Averages for finitely many contexts, and a regression for vectors."""
    return Averages() if isinstance(spaces.observation, Discrete) else Ridge()


class Revise(Update):
    """The exact update of a `Belief`. It emits the evidence along with the means, and a run reports the means."""

    accepts_back = (Correction,)

    def parameters(self, memory: Tally | Regression) -> Array:
        return memory.means

    def forward(self, memory: Tally | Regression) -> tuple[Any, Any]:
        return memory, memory

    def backward(self, memory: Tally | Regression, correction: Correction) -> tuple[Any, None]:
        if not isinstance(correction.direction, Pull):
            raise TypeError("only rl.Averages() and rl.Ridge() can be revised; for other values, use rl.StepSize")
        return memory.revised(correction.error, correction.direction), None
