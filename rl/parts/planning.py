"""Chains of Bellman optics under known dynamics: one policy swept again and again, and a finite horizon."""

from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from rl.parts.experience import Correction
from rl.parts.policies import Policy
from rl.parts.values import Table, Values
from systems.arguments import whole
from systems.spaces import Spaces
from systems.sweep import EVERY, Situation


def swept(optic: Diagram, policy: Policy | None, values: Array) -> Array:
    """K(optic) on a table of state values."""
    return (optic >> Values(Table(per_action=False), values))(policy, Situation(EVERY))[1]


class Sweeps(Box):
    """The evaluation of a policy in `sweeps` sweeps, or fewer once they change nothing but rounding.

    It gives the continuation that the last sweep, which is the model's own, starts from.
    """

    sweeps: int = eqx.field(static=True, converter=partial(whole, argument="sweeps"))
    role = "evaluation"
    dom, cod = ("optic", "policy", "values"), ("values",)

    def forward(self, optic: Diagram, policy: Policy, values: Diagram) -> tuple[None, Values]:
        def sweep(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            done, old, _ = carry
            new = swept(optic, policy, old)
            return done + 1, new, jnp.abs(new - old).max() > 4 * jnp.finfo(new.dtype).eps * jnp.abs(new).max()

        start = jnp.int32(1), values(Situation(EVERY)), jnp.bool(True)
        _, table, _ = jax.lax.while_loop(lambda carry: (carry[0] < self.sweeps) & carry[2], sweep, start)
        return None, Values(Table(per_action=False), table)

    def backward(self, *_: Any) -> tuple[None, None, None]:
        return None, None, None


class ChainModel(Box):
    """`horizon` Bellman optics in a row, and the values between them: V[t] = K(choice >> step)(V[t + 1]).

    The parameters are shaped (horizon + 1, S), and the last row stays as `values` starts it. The
    policy is on the pairs (t, s), numbered as `Timer` numbers them.
    """

    values: Table
    policy: Diagram
    choice: Diagram
    step: Diagram
    horizon: int = eqx.field(static=True, converter=partial(whole, argument="horizon"))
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
