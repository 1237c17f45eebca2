"""Chains of Bellman optics under known dynamics: one policy swept again and again, and a finite horizon."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, Schedule
from optics.numbers import count
from optics.xla.indexing import largest
from rl.parts.bellman import Choice, ExpectedStep
from rl.parts.experience import Correction
from rl.parts.models import StateModel
from rl.parts.policies import NearlyGreedy, Policy
from rl.parts.values import Table, Values
from systems.spaces import Spaces
from systems.sweep import EVERY, Situation

PAIRS = 5
"""Pairs of sweeps between two looks at the change, each of which costs about as much as a pair."""


def swept(optic: Diagram, policy: Policy | None, values: Array) -> Array:
    """K(optic) on a table of state values."""
    return (optic >> Values(Table(per_action=False), values))(policy, Situation(EVERY))[1]


def sweeper(optic: Diagram, policy: Policy) -> Callable[[Any, Array], Array]:
    """(n, values) ↦ the values after n pairs of sweeps. The optic runs forward once, and backward for each sweep.

    A sweep cannot write over what it reads, so a loop of single sweeps would copy the values each time.
    """
    _, pull_back = optic.split(policy, Situation(EVERY))

    def sweep(values: Array) -> Array:
        return pull_back(values)[1]

    def repeated(pairs: Any, values: Array) -> Array:
        # The condition always holds. It keeps XLA from fusing the two, and so sweeping again for each successor.
        return jax.lax.fori_loop(
            0, pairs, lambda i, v: sweep(jax.lax.cond(i < pairs, sweep, jnp.zeros_like, v)), values
        )

    return repeated


class Count(Schedule):
    """The number of the step."""

    def at(self, step: Any) -> Array:
        return step


class Followed(Choice):
    """Q(s, a) for one action that the policy likes best. Under a greedy policy, this is `Expectation`.

    The action goes forward, so an expected step that follows works on that action alone. Actions take turns
    to win the ties, which rounding does not decide: any fixed order leads away from some goal.
    """

    turn: Any = eqx.field(default_factory=Count)

    def forward(self, policy: Policy, situation: Situation) -> tuple[Any, Situation]:
        offer = policy(situation.observation)
        merits = offer.values if isinstance(offer, NearlyGreedy) else offer.probabilities
        best, count = largest(merits)[..., None], merits.shape[-1]
        tied = merits >= best - 2 * jnp.finfo(merits.dtype).eps * jnp.abs(best)
        ranks = (jnp.arange(count, dtype=jnp.int32) + jnp.asarray(self.turn).astype(jnp.int32)) % count
        action = jax.lax.argmax(jnp.where(tied, ranks, -1), merits.ndim - 1, jnp.int32)
        return action, Situation(situation.observation, action)

    def backward(self, action: Any, values: Array) -> tuple[None, Array]:
        if values.ndim == action.ndim:
            return None, values
        return None, jnp.take_along_axis(values, action[..., None], -1)[..., 0]


class Sweeps(Box):
    """The evaluation of a policy in `sweeps` sweeps, or fewer once they change nothing but rounding.

    It gives the continuation that the last sweep, which is the model's own, starts from.
    """

    sweeps: int = eqx.field(static=True, converter=count("sweeps"))
    role = "evaluation"
    dom, cod = ("optic", "policy", "values"), ("values",)

    def forward(self, optic: Diagram, policy: Policy, values: Diagram) -> tuple[None, Values]:
        sweep = sweeper(optic, policy)

        def block(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            left, old, _ = carry
            new = sweep(jnp.minimum(left, PAIRS), old)
            return left - PAIRS, new, jnp.abs(new - old).max() > 4 * jnp.finfo(new.dtype).eps * jnp.abs(new).max()

        (pairs, odd), table = divmod(self.sweeps - 1, 2), values(Situation(EVERY))
        start = jnp.int32(pairs), swept(optic, policy, table) if odd else table, jnp.bool(True)
        _, table, _ = jax.lax.while_loop(lambda carry: (carry[0] > 0) & carry[2], block, start)
        return None, Values(Table(per_action=False), table)

    def backward(self, *_: Any) -> tuple[None, None, None]:
        return None, None, None


class PolicyModel(StateModel):
    """The `StateModel` of policy iteration. It spares the sweep over values that are all zero, as they are at first."""

    def forward(self, parameters: Any) -> tuple[tuple[Any, Policy], Policy]:
        step, values, here = self.step, Values(self.values, parameters), Situation(EVERY)
        if not isinstance(step, ExpectedStep):
            return super().forward(parameters)
        table = values(here)
        ahead = jax.lax.cond(table.any(), lambda: (step >> values)(here), lambda: step.dynamics.rewards)
        policy = self.policy.get(Values(Table(), ahead))
        return (parameters, policy), policy


class ChainModel(Box):
    """`horizon` Bellman optics in a row, and the values between them: V[t] = K(choice >> step)(V[t + 1]).

    The parameters are shaped (horizon + 1, S), and the last row stays as `values` starts it. The
    policy is on the pairs (t, s), numbered as `Timer` numbers them.
    """

    values: Table
    policy: Diagram
    choice: Diagram
    step: Diagram
    horizon: int = eqx.field(static=True, converter=count("horizon"))
    role = "model"
    dom, cod = ("parameters",), ("policy",)

    def request(self, spaces: Spaces) -> Callable[[Array], Array]:
        return lambda key: jnp.tile(self.values.parameters(spaces, key), (self.horizon + 1, 1))

    def _ahead(self, later: Array) -> Array:
        return (self.step >> Values(self.values, later))(Situation(EVERY))

    def forward(self, stages: Array) -> tuple[Array, Policy]:
        action_values = jax.lax.map(self._ahead, stages[1:])
        return stages, self.policy.get(Values(Table(), action_values.reshape(-1, action_values.shape[-1])))

    def backward(self, stages: Array, experience: Situation) -> Correction:
        def earlier(later: Array, _: None) -> tuple[Array, Array]:
            values = swept(self.choice >> self.step, self.policy.get(Values(Table(), self._ahead(later))), later)
            return values, values

        targets = jax.lax.scan(earlier, stages[-1], length=self.horizon, reverse=True)[1]
        return Correction(jnp.concatenate([targets, stages[-1:]]) - stages, 1.0)
