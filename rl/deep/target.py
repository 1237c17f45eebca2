"""The target network, as a box with memory on the parameter wire, and the choice that goes with it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Stateful
from optics.batching import Stride
from optics.numbers import positive
from optics.xla.indexing import total
from optics.xla.packing import Packed
from rl.parts.bellman import Choice
from rl.parts.policies import Policy
from systems.sweep import Situation


class Delayed(NamedTuple):
    """The parameters that act and learn, and an older copy of them for the Bellman target."""

    online: Any
    target: Any


class Copy(NamedTuple):
    """The arrays of the old parameters, and the environment steps until they are next replaced."""

    arrays: dict[str, Array]
    wait: Array


class TargetNetwork(Stateful):
    """Copies the parameters at each multiple of `period` environment steps, or at the first update after it.

    (parameters, change) → (parameters with their old copy, change)
    """

    period: Any = eqx.field(converter=positive("target_period"))
    stride: Any = eqx.field(default_factory=Stride, kw_only=True)
    role = "target"
    dom, cod = ("parameters",), ("parameters",)

    def initial(self, key: Array, parameters: Callable[[Array], Any]) -> Copy:
        return Copy(jax.tree.map(jnp.zeros_like, Packed.of(parameters(key)).arrays), jnp.zeros(()))

    def forward(self, copy: Copy, parameters: Any) -> tuple[Copy, Delayed]:
        online, due = Packed.of(parameters), copy.wait <= 0
        arrays = jax.tree.map(partial(jnp.where, due), online.arrays, copy.arrays)
        wait = jnp.where(due, self.period - -copy.wait % self.period, copy.wait)
        return Copy(arrays, wait - self.stride), Delayed(parameters, replace(online, arrays=arrays).tree)

    def backward(self, copy: Copy, change: Any) -> tuple[Copy, Any]:
        return copy, change


class Greedy(Choice):
    """Q(s, a) for the policy's best action. This is `Max`, unless the values are older than the policy."""

    def choose(self, values: Array, policy: Policy, situation: Situation) -> Array:
        return total(policy.greedy()(situation.observation).probabilities * values)
