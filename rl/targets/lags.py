"""Lags: boxes on the future wire that keep older values to bootstrap from. Each starts from the update's own."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Blank, Stateful
from optics.batching import Stride
from optics.iteration import is_blank
from optics.numbers import Number, fraction, positive
from optics.part import replace
from optics.wires import PyTree
from optics.xla.packing import Packed
from rl.heads.values import Values
from rl.wires import FUTURE, Setting

LONGEST = 2**30


class Copy(NamedTuple):
    """The arrays of the old parameters, and the environment steps until they are next renewed."""

    arrays: PyTree
    wait: Array


class Lag(Stateful):
    """(values, nothing) → (older values, nothing). A subclass defines `renewed`."""

    role = "target"
    dom = cod = (FUTURE,)
    accepts = (Values,)

    @abstractmethod
    def renewed(self, copy: Copy, present: Callable[[], PyTree]) -> Copy:
        """The copy for this step, given a function that gives the present arrays."""

    def initial(self, *_: object) -> Copy:
        return Copy(Blank(), jnp.int32(0))

    def forward(self, copy: Copy, future: Values) -> tuple[Copy, Values]:
        present = Packed.of(future.parameters)
        copy = copy._replace(arrays=present.arrays) if is_blank(copy.arrays) else copy
        copy = self.renewed(copy, lambda: Packed.of(future.parameters).arrays)
        return copy, replace(future, parameters=replace(present, arrays=copy.arrays).tree)

    def backward(self, copy: Copy, _: None) -> tuple[Copy, None]:
        return copy, None


def _period(given: Number) -> Number:
    period = positive("target_period")(given)
    if isinstance(period, float) and not 1 <= period <= LONGEST:
        raise ValueError(
            f"target_period must be from 1 to {LONGEST:,} steps, found {given}; to move by a share at each update, "
            "use rl.Polyak(rate)"
        )
    return period


class TargetNetwork(Lag):
    """θ⁻ ← θ at each multiple of `period` environment steps, or the first update after it (Mnih and others, 2015).

    >>> import rl, systems
    >>> lagging = rl.q_learning(systems.make("CliffWalking-v1")).swap(target=TargetNetwork(100))
    """

    period: Setting = eqx.field(converter=_period)
    stride: Setting = eqx.field(default_factory=Stride, kw_only=True)

    def renewed(self, copy: Copy, present: Callable[[], PyTree]) -> Copy:
        due, period = copy.wait <= 0, jnp.maximum(jnp.round(self.period), 1).astype(jnp.int32)
        wait = jnp.where(due, period - -copy.wait % period, copy.wait)
        return Copy(jax.lax.cond(due, present, lambda: copy.arrays), wait - self.stride)


class Polyak(Lag):
    """θ⁻ ← θ⁻ + rate·(θ − θ⁻) at each update (Lillicrap and others, 2016).

    >>> import rl, systems
    >>> lagging = rl.q_learning(systems.make("CliffWalking-v1")).swap(target=Polyak(0.01))
    """

    rate: Setting = eqx.field(converter=fraction("rate"))

    def renewed(self, copy: Copy, present: Callable[[], PyTree]) -> Copy:
        rate = jnp.where(copy.wait > 0, self.rate, 1)
        arrays = jax.tree.map(lambda old, new: (old + rate * (new - old)).astype(old.dtype), copy.arrays, present())
        return Copy(arrays, jnp.int32(1))
