"""Chains of Bellman optics under known dynamics: one policy swept again and again, and a finite horizon."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, Schedule
from optics.interpreter.initialisation import request
from optics.numbers import count
from optics.xla.indexing import largest
from rl.heads.values import Approximator, Table, Values
from rl.objective import Row
from rl.policies.distributions import NearlyGreedy
from rl.policies.policy import Policy
from rl.targets.bellman import ChoiceBox, ExpectedStep
from rl.wires import VALUES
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


class Followed(ChoiceBox):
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


class Lookahead(Box):
    """State values as action values, by one step of known dynamics: Q = K(step)(V).

    Values with a row for each step t of a horizon give those of the pairs (t, s), numbered as `Timer` numbers them.
    """

    step: Diagram
    dom = cod = (VALUES,)
    scopes = False

    def request(self, _: Any) -> None:
        return None

    def forward(self, values: Values) -> tuple[None, Values]:
        def ahead(table: Array) -> Array:
            return (self.step >> Values(Table(per_action=False), table))(Situation(EVERY))

        table, step = values(Situation(EVERY)), self.step
        if isinstance(values.approximator, Stages):
            return None, Values(Table(), jax.lax.collapse(jax.lax.map(ahead, table[1:]), 0, 2))
        if not isinstance(step, ExpectedStep):
            return None, Values(Table(), ahead(table))
        # This spares the sweep over values that are all zero, as they are at first.
        return None, Values(Table(), jax.lax.cond(table.any(), ahead, lambda _: step.dynamics.rewards, table))

    def backward(self, *_: Any) -> None:
        return None


class PolicyEvaluation(Box):
    """From a Bellman optic, a policy and values, the target for every state."""

    role = "evaluation"
    dom, cod = ("optic", "policy", "values"), ("targets",)

    def backward(self, *_: Any) -> tuple[None, None, None]:
        return None, None, None


class Sweeps(PolicyEvaluation):
    """The evaluation of a policy in `sweeps` sweeps, or fewer once they change nothing but rounding."""

    sweeps: int = eqx.field(static=True, converter=count("sweeps"))

    def forward(self, optic: Diagram, policy: Policy, values: Diagram) -> tuple[None, Array]:
        sweep = sweeper(optic, policy)

        def block(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            left, old, _ = carry
            new = sweep(jnp.minimum(left, PAIRS), old)
            return left - PAIRS, new, jnp.abs(new - old).max() > 4 * jnp.finfo(new.dtype).eps * jnp.abs(new).max()

        (pairs, odd), table = divmod(self.sweeps - 1, 2), values(Situation(EVERY))
        start = jnp.int32(pairs), swept(optic, policy, table) if odd else table, jnp.bool(True)
        _, table, _ = jax.lax.while_loop(lambda carry: (carry[0] > 0) & carry[2], block, start)
        return None, swept(optic, policy, table)


class Stages(Approximator):
    """A table for each step of a horizon and for its end, stacked. It is asked for every state at once."""

    values: Diagram
    horizon: int = eqx.field(static=True, converter=count("horizon"))
    role, scopes = "stages", False

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        return jnp.tile(request(self.values, spaces)[0](key), (self.horizon + 1, 1))

    def forward(self, stages: Array, observation: Any) -> tuple[None, Array]:
        return None, jax.vmap(lambda stage: self.values.get(stage, observation))(stages)

    def backward(self, _: None, slope: Array) -> tuple[Row, None]:
        return Row(EVERY, slope), None


class Induction(PolicyEvaluation):
    """The optic once for each of the `Stages`, from the last, which stays as it is: V[t] = K(optic)(V[t + 1]).

    `policy` makes each stage's policy of the values of the next.
    """

    policy: Diagram
    scopes = False

    def forward(self, optic: Diagram, _: Policy, values: Diagram) -> tuple[None, Array]:
        def earlier(later: Array, _: None) -> tuple[Array, Array]:
            return (swept(optic, self.policy.get(Values(Table(per_action=False), later)), later),) * 2

        stages = values(Situation(EVERY))
        targets = jax.lax.scan(earlier, stages[-1], length=len(stages) - 1, reverse=True)[1]
        return None, jnp.concatenate([targets, stages[-1:]])
