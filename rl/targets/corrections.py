"""λ-returns of steps that another policy took: Retrace, tree backup and V-trace."""

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from rl.targets.returns import GAE
from systems.experience import Transition


class Onward(NamedTuple):
    """Where a step led: V(s'), and of the action a' that was taken there Q(s', a'), π(a' | s') and log μ(a' | s')."""

    value: Array
    taken: Array
    probability: Array
    log_behaviour: Array | None = None


class Trace(Box):
    """What `OffPolicy` keeps of a later return, and what it compares that with. A subclass defines `of`."""

    role = "trace"
    dom, cod = ("onward",), ("share", "baseline")

    @abstractmethod
    def of(self, onward: Onward) -> tuple[Array, Array]:
        """c and b"""

    def forward(self, onward: Onward) -> tuple[None, tuple[Array, Array]]:
        return None, self.of(onward)

    def backward(self, *_: object) -> None:
        return None


def _truncated_ratio(onward: Onward) -> Array:
    if onward.log_behaviour is None:
        raise TypeError(
            "the probability of each action taken is unknown; use rl.CandidAgent() with no window, or rl.TreeBackup()"
        )
    return jnp.minimum(1, onward.probability / jnp.maximum(jnp.exp(onward.log_behaviour), 1e-30))


class Retrace(Trace):
    """c = min(1, π / μ) and b = Q(s', a'). It converges to π's values whatever μ is (Munos and others, 2016).

    >>> print(*Retrace().of(Onward(value=1.0, taken=2.0, probability=0.25, log_behaviour=jnp.log(0.5))))
    0.5 2.0
    """

    def of(self, onward: Onward) -> tuple[Array, Array]:
        return _truncated_ratio(onward), onward.taken


class TreeBackup(Trace):
    """c = π and b = Q(s', a'). It needs no μ, but cuts returns short even where μ = π (Precup and others, 2000).

    >>> TreeBackup().of(Onward(value=1.0, taken=2.0, probability=0.25))
    (0.25, 2.0)
    """

    def of(self, onward: Onward) -> tuple[Array, Array]:
        return onward.probability, onward.taken


class VTrace(Trace):
    """c = min(1, π / μ) and b = V(s'). Its values lie between π's and μ's (Espeholt and others, 2018).

    The target is the paper's r + γ·v(s'), with both of its ceilings at 1.

    >>> print(*VTrace().of(Onward(value=1.0, taken=2.0, probability=0.25, log_behaviour=jnp.log(0.5))))
    0.5 1.0
    """

    def of(self, onward: Onward) -> tuple[Array, Array]:
        return _truncated_ratio(onward), onward.value


class OffPolicy(GAE):
    """The λ-return for the policy π that the choice values, from the steps of a behaviour μ.

    G(t) = step(t) applied to V(s') + λ·c·(G(t + 1) − b), where the `trace` gives c and b. π is the derivative of the
    choice by the action values: the policy for `Expectation`, and the best action for `Max`.

    >>> import rl, systems
    >>> rl.retrace(systems.make("CartPole-v1")).swap(trace=TreeBackup())
    update >> model >> units >> replay >> Unroll(Copies(environment(agent), 2), 8)
    """

    trace: Diagram = eqx.field(default_factory=Retrace)

    def backward(self, trajectory: Transition, onward: Onward) -> Array:  # type: ignore[override]
        def earlier(later: Array, now: tuple[Transition, Array, Array, Array]) -> tuple[Array, Array]:
            transition, value, share, baseline = now
            return (self.step.split(transition)[1](value + jnp.where(share > 0, share * (later - baseline), 0)),) * 2

        if trajectory.log_probability is not None:
            onward = onward._replace(log_behaviour=jnp.roll(trajectory.log_probability, -1))
        shares, baselines = self.trace.get(onward)
        steps = trajectory, onward.value, self.traces(trajectory) * shares, baselines
        return jax.lax.scan(earlier, jnp.zeros_like(onward.value[0]), steps, reverse=True)[1]
