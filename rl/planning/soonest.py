"""A greedy policy for discount 1, where an action that only waits is worth as much as one that gets on."""

import jax
import jax.numpy as jnp
from jax import Array

from optics import Diagram
from optics.xla.indexing import largest
from rl.heads.values import Table, Values
from rl.planning.sweeps import swept
from rl.policies.greedy import GreedyPolicy
from rl.policies.policy import Policy, PolicyBox
from rl.targets.bellman import ExpectedStep, Max
from systems.finite.dynamics import FiniteDynamics
from systems.masks import UNAVAILABLE
from systems.sweep import EVERY, Situation

TIED = 64
"""Actions whose values are within this many roundings of the best are all best."""

MOST_SWEEPS = 10_000
"""Where the best actions never end the episode, the search for the soonest end stops after this many sweeps."""


class SoonestPolicy(GreedyPolicy):
    dynamics: FiniteDynamics

    def greedy(self) -> Policy:
        """Value iteration on the time to the end, by the best actions alone. A state worth 0 may rest."""
        values = self.values(Situation(EVERY))
        best = largest(values)[:, None]
        slack = TIED * jnp.finfo(values.dtype).eps * jnp.abs(best)
        waiting = jnp.where(values >= best - slack, -1.0, UNAVAILABLE).astype(values.dtype)
        step = ExpectedStep(self.dynamics.earning(waiting), 1.0)

        def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, old, _ = carry
            new = jnp.where(best[:, 0] == 0, 0, swept(Max() >> step, None, old))
            return done + 1, new, (old - new).max() > 0.01

        start = jnp.int32(0), jnp.zeros(len(values), values.dtype), jnp.bool(True)
        _, times, _ = jax.lax.while_loop(lambda carry: (carry[0] < MOST_SWEEPS) & carry[2], sweep, start)
        haste = (step >> Values(Table(per_action=False), times))(Situation(EVERY))
        return GreedyPolicy(Values(Table(), haste), 0.0)


class Soonest(PolicyBox):
    """Greedy. When it is evaluated or used as a controller, it takes the best action that ends the episode soonest."""

    dynamics: FiniteDynamics

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, SoonestPolicy(values, 0.0, self.dynamics)
