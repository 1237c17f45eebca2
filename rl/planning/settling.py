"""Modified policy iteration toward a given accuracy, with as many sweeps of each policy as pay."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Diagram
from optics.xla.indexing import largest
from rl.planning.sweeps import PolicyEvaluation, extremes, sweeper
from rl.policies.policy import Policy
from systems.sweep import EVERY, Situation

ROUNDING = float(np.finfo(float).eps)

FORCING = 0.1


class Verdict(NamedTuple):
    """TV − V is at least `low`, and within `spread` of `middle`. A spread of `goal` will do. `noise` is a rounding."""

    low: Array | float
    middle: Array | float
    spread: Array | float
    goal: Array | float
    noise: Array | float


class Accuracy(NamedTuple):
    """When a change TV − V is small enough. V* − TV is between γ / (1 − γ) times its least and its greatest.

    >>> Accuracy(0.0, 10.0, 1e-6, 0.0, 4.0, 1.0).verdict(jnp.zeros(2), jnp.array([1.0, 2.0])).spread.item()
    0.5

    Args:
        ends: 1 if episodes can terminate. The end then counts as one more state, whose value never changes.
        reach: 1 / (1 − γ) where a step contracts by γ, and 0 where it need not.
        allowed: the spread that would do in exact arithmetic.
        allowance: the roundings that are taken off that.
        floor: the roundings below which a spread cannot be expected to fall.
        scale: the largest reward, in size.
    """

    ends: float
    reach: float
    allowed: float
    allowance: float
    floor: float
    scale: float

    def spread(self, low: Array, high: Array) -> tuple[Array, Array]:
        middle = (1 - self.ends) * (low + high) / 2
        return middle, jnp.maximum(high - middle, middle - low)

    def verdict(self, values: Array, improved: Array) -> Verdict:
        low, high, size = extremes(improved - values, jnp.abs(values))
        middle, spread = self.spread(low, high)
        noise = ROUNDING * (self.scale + size + jnp.abs(middle) * self.reach)
        goal = jnp.maximum(self.allowed - self.allowance * noise, self.floor * noise)
        return Verdict(low, middle, spread, goal, noise)


class _Progress(NamedTuple):
    sweeps: Array
    values: Array
    change: Array
    spread: Array | float
    forecast: Array | float
    leap: Array | float


class Settling(PolicyEvaluation):
    """The evaluation of a greedy policy, in blocks of `pairs` pairs of sweeps, and in about `most` sweeps at most.

    It starts from MacQueen's lower bound on the optimal values, from where they only rise. It stops early once
    its change is `FORCING` times what the improvement gained in an average state, since the next may gain as much.

    >>> Settling(Accuracy(1.0, 100.0, 1e-9, 0.0, 4.0, 1.0), pairs=2, most=24).cod
    ('targets',)
    """

    accuracy: Accuracy
    pairs: Array | int
    most: Array | int

    def forward(self, optic: Diagram, policy: Policy, values: Diagram) -> tuple[None, Array]:
        table, improved = values(Situation(EVERY)), largest(policy(EVERY).values)
        verdict = self.accuracy.verdict(table, improved)
        wanted = (verdict.spread > verdict.goal) & (self.most > 0)
        settled = jax.lax.cond(wanted, lambda: self._settle(optic, policy, table, improved, verdict), lambda: improved)
        return None, settled

    def _settle(self, optic: Diagram, policy: Policy, table: Array, improved: Array, verdict: Verdict) -> Array:
        sweep, accuracy, gain = sweeper(optic, policy), self.accuracy, improved - table
        least = jnp.minimum(verdict.low, jnp.where(accuracy.ends, 0, jnp.inf))
        enough = jnp.maximum(verdict.goal / 2, FORCING * (gain.mean() - least))

        def one_block(last: _Progress) -> _Progress:
            values, sweeps = sweep(self.pairs, last.values), last.sweeps + 2 * self.pairs
            change = values - last.values
            _, spread = accuracy.spread(*extremes(change))
            forecast = spread * jnp.minimum(spread / last.spread, 1) / 2
            noise, slow = accuracy.floor * verdict.noise, sweeps >= self.most
            leap = jax.lax.cond(slow, lambda: _leap(last.change, change, spread, noise), lambda: 0.0)
            return _Progress(sweeps, values, change, spread, forecast, leap)

        start = improved + jnp.maximum(accuracy.reach - 1, 0) * least
        first = _Progress(jnp.zeros_like(self.most), start, jnp.zeros_like(gain), verdict.spread, jnp.inf, 0.0)
        last = jax.lax.while_loop(lambda now: (now.sweeps < self.most) & (now.forecast > enough), one_block, first)
        return last.values + last.leap * last.change


def _leap(earlier: Array, change: Array, spread: Array, noise: Array | float) -> Array:
    """The multiple of the last change that is surely still to come, if taking it would halve the spread.

    Sweeps are monotone, so once a change is between λ and μ times the one before in every state, so are all that
    follow. Adding λ / (1 − λ) of it then never overshoots, and leaves (μ − λ) / (1 − λ) of it at most.
    """
    slowest = extremes(jnp.where(earlier > noise, (change - noise) / earlier, 1))[0].clip(0)
    left = extremes(change - slowest * earlier)[1]
    return jnp.where((slowest < 1) & (2 * left < (1 - slowest) * spread), slowest / (1 - slowest), 0)
