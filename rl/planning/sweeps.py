"""Chains of Bellman optics under known dynamics: one policy swept again and again, and a finite horizon."""

from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from optics import Box, Diagram, Schedule
from optics.interpreter.initialisation import request
from optics.numbers import count
from optics.wires import PyTree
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


def ahead(step: Diagram, values: Array, actions: Array | None = None) -> Array:
    """K(step) on a table of state values: the value of every action, or of one in each state."""
    return (step >> Values(Table(per_action=False), values))(Situation(EVERY, actions))


def best_of(merits: Array, slack: Array | float = 0.0, turn: Array | int = 0) -> Array:
    """An action within `slack` of the best. Of several, the last, once they are moved round by `turn` places."""
    count = merits.shape[-1]
    ranks = (jnp.arange(count, dtype=jnp.int32) + turn) % count
    tied = jnp.where(merits + slack >= largest(merits)[..., None], ranks, 0)
    return (largest(tied) - turn) % count


def extremes(first: Array, *others: Array) -> tuple[Array, ...]:
    """The least of the first array and the greatest of each, in one pass."""
    arrays = first, first, *others
    starts = tuple(np.array(-np.inf if place else np.inf, first.dtype) for place in range(len(arrays)))
    return jax.lax.reduce(arrays, starts, lambda x, y: (jax.lax.min(x[0], y[0]), *map(jax.lax.max, x[1:], y[1:])), (0,))


def sweeper(optic: Diagram, policy: Policy) -> Callable[[Array | int, Array], Array]:
    """(n, values) ↦ the values after n pairs of sweeps. The optic runs forward once, and backward for each sweep.

    A sweep cannot write over what it reads, so a loop of single sweeps would copy the values each time.
    """
    _, pull_back = optic.split(policy, Situation(EVERY))

    def sweep(values: Array) -> Array:
        return pull_back(values)[1]

    def repeated(pairs: Array | int, values: Array) -> Array:
        # The condition always holds. It keeps XLA from fusing the two, and so sweeping again for each successor.
        return jax.lax.fori_loop(
            0, pairs, lambda i, v: sweep(jax.lax.cond(i < pairs, sweep, jnp.zeros_like, v)), values
        )

    return repeated


class Count(Schedule):
    """The number of the step."""

    def at(self, step: ArrayLike) -> Array:
        return jnp.asarray(step)


class Followed(ChoiceBox):
    """Q(s, a) for one action that the policy likes best. Under a greedy policy, this is `Expectation`.

    The action goes forward, so an expected step that follows works on that action alone. Actions take turns
    to win the ties, which rounding does not decide: any fixed order leads away from some goal.

    >>> from rl.policies.greedy import GreedyPolicy
    >>> greedy = GreedyPolicy(Values(Table(), jnp.array([[1.0, 3.0], [2.0, 0.0]])), 0.0)
    >>> Followed(turn=0).get(greedy, Situation(EVERY)).action.tolist()
    [1, 0]
    """

    turn: Schedule | Array = eqx.field(default_factory=Count)

    def forward(self, policy: Policy, situation: Situation) -> tuple[Array, Situation]:
        offer = policy(situation.observation)
        merits = offer.values if isinstance(offer, NearlyGreedy) else offer.probabilities
        rounding = 2 * jnp.finfo(merits.dtype).eps * jnp.abs(merits)
        action = best_of(merits, rounding, jnp.asarray(self.turn).astype(jnp.int32))
        return action, Situation(situation.observation, action)

    def backward(self, action: Array, values: Array) -> tuple[None, Array]:
        if values.ndim == action.ndim:
            return None, values
        return None, jnp.take_along_axis(values, action[..., None], -1)[..., 0]


class Lookahead(Box):
    """State values as action values, by one step of known dynamics: Q = K(step)(V).

    Values with a row for each step t of a horizon give those of the pairs (t, s), numbered as `Timer` numbers them.

    >>> from systems.finite.dynamics import Dynamics
    >>> step = ExpectedStep(Dynamics(rewards=jnp.array([[1.0, 2.0]]), weights=jnp.array([[1.0], [0.0]])), 0.5)
    >>> Lookahead(step).get(Values(Table(per_action=False), jnp.array([8.0]))).parameters.tolist()
    [[5.0, 2.0]]
    """

    step: Diagram
    dom = cod = (VALUES,)
    scopes = False

    def request(self, _: object) -> None:
        return None

    def forward(self, values: Values) -> tuple[None, Values]:
        table, step, look = values(Situation(EVERY)), self.step, partial(ahead, self.step)
        if isinstance(values.approximator, Stages):
            return None, Values(Table(), jax.lax.collapse(jax.lax.map(look, table[1:]), 0, 2))
        if not isinstance(step, ExpectedStep):
            return None, Values(Table(), look(table))
        # This spares the sweep over values that are all zero, as they are at first.
        low, high = extremes(table.ravel())
        return None, Values(
            Table(), jax.lax.cond((low != 0) | (high != 0), look, lambda _: step.dynamics.rewards, table)
        )

    def backward(self, *_: object) -> None:
        return None


class PolicyEvaluation(Box):
    """From a Bellman optic, a policy and values, the target for every state."""

    role = "evaluation"
    dom, cod = ("optic", "policy", "values"), ("targets",)

    def backward(self, *_: object) -> tuple[None, None, None]:
        return None, None, None


class Sweeps(PolicyEvaluation):
    """The evaluation of a policy by K(optic)ⁿ(V), for n `sweeps`, or fewer once they change nothing but rounding.

    >>> Sweeps(20).dom
    ('optic', 'policy', 'values')
    """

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
    """A table for each step of a horizon and for its end, stacked. It is asked for every state at once.

    >>> Stages(Table(per_action=False), horizon=2).get(jnp.zeros((3, 5)), EVERY).shape
    (3, 5)
    """

    values: Diagram
    horizon: int = eqx.field(static=True, converter=count("horizon"))
    role, scopes = "stages", False

    def parameters(self, spaces: Spaces, key: Array) -> Array:
        return jnp.tile(request(self.values, spaces)[0](key), (self.horizon + 1, 1))

    def forward(self, stages: Array, observation: PyTree) -> tuple[None, Array]:
        return None, jax.vmap(lambda stage: self.values.get(stage, observation))(stages)

    def backward(self, _: None, slope: Array) -> tuple[Row, None]:
        return Row(EVERY, slope), None


class Induction(PolicyEvaluation):
    """The optic once for each of the `Stages`, from the last, which stays as it is: V[t] = K(optic)(V[t + 1]).

    `policy` makes each stage's policy of the values of the next.

    >>> import rl, systems
    >>> step = rl.ExpectedStep(systems.make("windy-gridworld").dynamics, 1.0)
    >>> Induction(Lookahead(step) >> rl.EpsilonGreedy(0)).cod
    ('targets',)
    """

    policy: Diagram
    scopes = False

    def forward(self, optic: Diagram, _: Policy, values: Diagram) -> tuple[None, Array]:
        def earlier(later: Array, _: None) -> tuple[Array, Array]:
            return (swept(optic, self.policy.get(Values(Table(per_action=False), later)), later),) * 2

        stages = values(Situation(EVERY))
        targets = jax.lax.scan(earlier, stages[-1], length=len(stages) - 1, reverse=True)[1]
        return None, jnp.concatenate([targets, stages[-1:]])
