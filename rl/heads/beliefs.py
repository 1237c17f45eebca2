"""Estimates of each arm's mean reward that know how much evidence they rest on.

Both are least squares, revised one reward at a time. The variance of an estimate is in units of
the variance of a reward, so after n pulls of an arm it is 1/n. Their sums are compensated, since in
single precision a mean of some millions of rewards would otherwise stop moving.
"""

from __future__ import annotations

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics.numbers import positive
from optics.xla.indexing import read, total, write
from optics.xla.kernel import settled
from optics.xla.sums import compensated
from rl.heads.values import Approximator, value_shape
from rl.wires import Setting
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY

MOST_ENTRIES = 10**8
"""The most entries in the covariance matrices of all the arms together."""

WARM_UP = 16
"""The contexts from which a regression takes its origin and its units, before it learns."""

MEMORY = 2**16
"""The variance of the rewards is a mean over about this many of the latest."""


class Pull(NamedTuple):
    """The gradient of a belief's mean: a context, and 1 at the arm that was pulled."""

    context: Array
    arm: Array


class Scatter(NamedTuple):
    """The variance of the rewards about their means, and the number of them that bear on it."""

    variance: Array
    pulls: Array

    def including(self, square: Array, counts: Array) -> Scatter:
        pulls = jnp.minimum(self.pulls + counts, MEMORY)
        return Scatter(self.variance + counts * (square - self.variance) / jnp.maximum(pulls, 1), pulls)


def _added(totals: Array, excess: Array, row: Array, term: Array) -> tuple[Array, Array]:
    # Unless both rows are settled, each write reads the other array, which is then copied at each step.
    later, over = map(settled, compensated(settled(read(totals, row)), settled(read(excess, row)), term))
    return write(totals, row, later), write(excess, row, over)


class Tally(NamedTuple):
    """The mean reward and the number of pulls, each shaped (contexts, arms)."""

    means: Array
    counts: Array
    excess: Array
    scatter: Scatter

    def mean(self, context: Array) -> Array:
        return read(self.means, context)

    def variance(self, context: Array) -> Array:
        counts = read(self.counts, context)
        return jnp.where(counts > 0, 1 / jnp.maximum(counts, 1), jnp.inf)

    def pulls(self, context: Array) -> Array:
        return total(read(self.counts, context).astype(float))

    def reported(self) -> Array:
        return self.means

    def revised(self, error: Array, pull: Pull) -> Tally:
        error, counts = settled(error), read(self.counts, pull.context)
        counted = write(self.counts, pull.context, counts + ((pull.arm > 0) & (counts < 2**31 - 1)))
        # Reading the new counts puts the writes in order. With the old ones, XLA copies the table.
        shares = pull.arm / jnp.maximum(read(counted, pull.context), 1)
        means, excess = _added(self.means, self.excess, pull.context, error * shares)
        share = shares.sum()
        return Tally(means, counted, excess, self.scatter.including(error**2 * (1 - share), (share > 0) & (share < 1)))


class Frame(NamedTuple):
    """The range of each entry over the first contexts. One that had not varied by then gets that of its first move."""

    low: Array
    high: Array
    contexts: Array

    def features(self, context: Array) -> Array:
        offset, width = context - (self.low + self.high) / 2, self.high - self.low
        return jnp.append(jnp.where(width > 0, 4 * offset / jnp.where(width > 0, width, 1), 2 * jnp.sign(offset)), 1)

    def including(self, context: Array) -> Frame:
        low, high = (jnp.where(self.contexts > 0, side, context) for side in self[:2])
        move, early = jnp.where(low == high, jnp.abs(context - low), 0), self.contexts < WARM_UP
        low, high = (
            jnp.where(early, jnp.minimum(low, context), low - move),
            jnp.where(early, jnp.maximum(high, context), high + move),
        )
        return Frame(low, high, self.contexts + early)


class Regression(NamedTuple):
    """For each arm, the weights of its mean and the inverse of penalty × I + Σ xxᵀ."""

    means: Array
    covariances: Array
    excess: tuple[Array, Array]
    scatter: Scatter
    frame: Frame | None

    def _features(self, context: Array) -> Array:
        if self.frame is not None:
            return self.frame.features(context)
        return context if context.ndim else (jnp.arange(self.means.shape[1]) == context).astype(float)

    def mean(self, context: Array) -> Array:
        return total(self.means * self._features(context))

    def variance(self, context: Array) -> Array:
        x = self._features(context)
        return jnp.maximum(total(total(self.covariances * x) * x), 0)

    def reported(self) -> Array:
        """The slopes, in the contexts' own units."""
        if self.frame is None:
            return self.means
        width = (self.frame.high - self.frame.low)[..., None, :]
        return 4 * self.means[..., :-1] / (width + (width == 0))

    def revised(self, error: Array, pull: Pull) -> Regression:
        """The Sherman–Morrison formula."""
        counts = pull.arm.any() & (self.frame is None or self.frame.contexts >= WARM_UP)
        x, arm = counts * self._features(pull.context), pull.arm.argmax()
        spread = total(read(self.covariances, arm) * x)
        scale = 1 + total(spread * x)
        means, of_means = _added(self.means, self.excess[0], arm, error * (spread / scale))
        covariances, of_covariances = _added(self.covariances, self.excess[1], arm, -spread[:, None] * spread / scale)
        scatter, frame = (
            self.scatter.including(error**2 / scale, counts),
            self.frame and self.frame.including(pull.context),
        )
        return Regression(means, covariances, (of_means, of_covariances), scatter, frame)


Evidence = Tally | Regression


def deviation(belief: Evidence, context: Array) -> Array:
    """That of a reward about its mean, or that of the arms' means if it is greater, as it is before any has varied."""
    means = belief.mean(context)
    return jnp.sqrt(jnp.maximum(belief.scatter.variance, total((means - total(means) / len(means)) ** 2) / len(means)))


class Belief(Approximator):
    """Values whose parameters are a `Tally` or a `Regression`."""

    def forward(self, belief: Evidence, context: Array) -> tuple[Array, Array]:
        if context is EVERY:
            raise TypeError("a sweep over every state needs rl.Table and rl.StepSize")
        return context, belief.mean(context)

    def backward(self, context: Array, slope: Array) -> tuple[Pull, None]:
        return Pull(context, slope), None


class Averages(Belief):
    """The average reward of each arm in each context: Q ← Q + (r − Q) / n.

    >>> belief = Averages().parameters(Spaces(Discrete(1), Discrete(2)), None)
    >>> belief.revised(jnp.array(3.0), Pull(0, jnp.array([0.0, 1.0]))).means.tolist()
    [[0.0, 3.0]]
    """

    def parameters(self, spaces: Spaces, key: Array) -> Tally:
        if not isinstance(spaces.observation, Discrete):
            raise TypeError(
                f"averages need finitely many contexts, but here a context is {spaces.observation}; "
                "use linucb, or rl.Ridge"
            )
        zeros = jnp.zeros((spaces.observation.size, *value_shape(spaces, True)))
        return Tally(zeros, zeros.astype(jnp.int32), zeros, Scatter(jnp.zeros(()), jnp.int32(0)))


class Ridge(Belief):
    """A ridge regression on the context for each arm. One of several contexts counts as a one-hot vector.

    θ = (penalty × I + Σ xxᵀ)⁻¹ Σ r·x, over the arm's pulls.

    >>> import rl, systems
    >>> cautious = rl.linucb(systems.make("linear-bandit")).swap(values=Ridge(penalty=10))

    Args:
        penalty: the prior's precision. A prior is used once, so of a schedule only the start counts.
        standardise: whether real contexts get an intercept, and units from the first 16 of them.
    """

    penalty: Setting = eqx.field(default=1.0, converter=positive("penalty"))
    standardise: bool = eqx.field(static=True, default=False)

    def parameters(self, spaces: Spaces, key: Array) -> Regression:
        size, (arms,) = spaces.observation.size, value_shape(spaces, True)
        framed = self.standardise and not isinstance(spaces.observation, Discrete)
        features, frame = size + framed, Frame(jnp.zeros(size), jnp.zeros(size), jnp.int32(0)) if framed else None
        if arms * features**2 > MOST_ENTRIES:
            raise ValueError(
                f"a regression on {size:,} features for {arms:,} arms needs over {MOST_ENTRIES:,} numbers; "
                "for finitely many contexts, use ucb"
            )
        means, covariances = jnp.zeros((arms, features)), jnp.tile(jnp.eye(features) / self.penalty, (arms, 1, 1))
        return Regression(means, covariances, (means, 0 * covariances), Scatter(jnp.zeros(()), jnp.int32(0)), frame)
