"""Looking ahead only where the best action is in doubt."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics import Stateful
from optics.part import replace
from optics.xla.indexing import UNCHECKED, largest, take
from optics.xla.listing import Listing
from rl.heads.values import Table, Values
from rl.planning.sweeps import ahead, extremes
from rl.targets.bellman import ExpectedStep
from rl.wires import VALUES
from systems.finite.dynamics import FiniteDynamics
from systems.sweep import EVERY, Situation

BLOCKS = 40
"""The pairs in doubt are swept in blocks, each this many times smaller than all the pairs."""


class Bounds(NamedTuple):
    """State values, and action values that are exact for the best actions under them, and too high for the rest."""

    values: Array
    action_values: Array


class Rows(NamedTuple):
    """The dynamics of some state-action pairs."""

    whole: FiniteDynamics
    rows: Array

    @property
    def rewards(self) -> Array:
        return take(self.whole.rewards.ravel(), self.rows)

    def expect(self, values: Array) -> Array:
        return self.whole.expect_at(self.rows, values)


class Elimination(Stateful):
    """`Lookahead` for a greedy policy, which passes over the actions that cannot be best (Hastings, 1976).

        Q(V′)(s, a) ≤ Q(V)(s, a) + γ max(0, V′ − V)

    In each state, it looks at the action whose bound is highest, and then at those whose bounds are above its value.

    >>> import rl, systems
    >>> step = rl.ExpectedStep(systems.make("windy-gridworld").dynamics, 0.9)
    >>> (Elimination(step) >> rl.EpsilonGreedy(0)).cod
    ('policy',)
    """

    step: ExpectedStep
    dom = cod = (VALUES,)
    role, episodic = "elimination", False

    def __check_init__(self) -> None:
        _even(self.step)

    def request(self, _: object) -> None:
        return None

    def initial(self, *_: object, **__: object) -> Bounds:
        rewards = jnp.asarray(self.step.dynamics.rewards)
        return Bounds(jnp.zeros(len(rewards), rewards.dtype), rewards)

    def forward(self, last: Bounds, values: Values) -> tuple[Bounds, Values]:
        table = values(Situation(EVERY))
        _, rise, size = extremes(table - last.values, jnp.maximum(abs(table), abs(last.values)))
        rounding = jnp.finfo(table.dtype).eps ** 0.5

        def recomputed(rows: Array, bounds: Array) -> Array:
            step = replace(self.step, dynamics=Rows(_even(self.step), rows))
            return bounds.at[rows].set(ahead(step, table), **UNCHECKED)

        def look(turn: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            bounds, exact = carry
            best = largest(jnp.where(exact | (turn == 0), bounds, -jnp.inf))[:, None]
            wanted = ~exact & (bounds + rounding * (size + abs(bounds)) >= best)
            return Listing.of(wanted.ravel(), BLOCKS).fold(recomputed, bounds.ravel()).reshape(bounds.shape), wanted

        bounds = last.action_values + (self.step.discount * jnp.maximum(rise, 0) + rounding * size)
        bounds, _ = jax.lax.fori_loop(0, 2 * (size > 0), look, (bounds, jnp.zeros(bounds.shape, bool)))
        return Bounds(table, bounds), Values(Table(), bounds)

    def backward(self, bounds: Bounds, _: object) -> tuple[Bounds, None]:
        return bounds, None


def _even(step: ExpectedStep) -> FiniteDynamics:
    if not (isinstance(dynamics := getattr(step, "dynamics", None), FiniteDynamics) and dynamics.width):
        raise TypeError("step must be the rl.ExpectedStep of an MDP whose rows are of like lengths; use rl.Lookahead")
    return dynamics
