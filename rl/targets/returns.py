"""The Bellman step chained along time: through a trajectory, or back through a window."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from optics.numbers import fraction
from optics.part import replace
from optics.wires import PyTree
from rl.examples import Examples, taken
from rl.wires import SITUATION, Setting
from systems.experience import Earlier, Transition
from systems.sweep import Situation

C = TypeVar("C")

FAINTEST = 1e-6
"""A trace that has decayed below this is dropped."""


class GAE(Box):
    """The λ-return. Less V(s), it is the generalised advantage estimate (Schulman and others, 2016).

    G(t) = step(t) applied to (1 − λ)·V(s') + λ·G(t + 1), and to V(s') alone where the episode or
    the trajectory ends. So G − V = Σ (γλ)ᵏ δ(t + k), and nothing crosses an episode's end. Before a
    choice, V(s') is what that makes of the action values, so with `Max` this is Peng's Q(λ).

    (trajectory, λ-returns) → (each next situation, their values)

    >>> import rl, systems
    >>> q_learning = rl.q_learning(systems.make("CliffWalking-v1"))
    >>> q_lambda = rl.batched(q_learning.swap(step=GAE(rl.SampledStep(0.99), 0.8)), rollout_steps=16)
    """

    step: Diagram
    trace_decay: Setting = eqx.field(converter=fraction("trace_decay"))
    role = "advantage"
    dom, cod = ("experience",), (SITUATION,)
    accepts = (Transition,)

    def traces(self, trajectory: Transition) -> Array:
        """The share of G(t + 1) in each G(t). It is less than λ where the later step has less weight."""
        weights = trajectory.weights()
        weights = jnp.ones_like(trajectory.feedback.reward) if weights is None else weights
        fading = jnp.minimum(1, jnp.append(weights[1:], 0) / (weights + 1e-30))
        return jnp.where(trajectory.feedback.over, 0, self.trace_decay * fading)

    def forward(self, trajectory: Transition) -> tuple[Transition, Situation]:
        return trajectory, jax.vmap(self.step.get)(trajectory)

    def backward(self, trajectory: Transition, next_values: Array) -> Array:
        def earlier(onward: Array, now: tuple[Transition, Array, Array]) -> tuple[Array, Array]:
            transition, value, trace = now
            return (self.step.split(transition)[1](jnp.where(trace > 0, value + trace * (onward - value), value)),) * 2

        steps = trajectory, next_values, self.traces(trajectory)
        return jax.lax.scan(earlier, jnp.zeros_like(next_values[0]), steps, reverse=True)[1]


class Backed(eqx.Module):
    """The examples in a window, from the target of its newest step. The loop is only as long as there is work to do.

    A return of n steps is step >> ... >> step >> choice >> values.
    """

    earlier: Earlier
    step: Diagram
    values: Diagram | None

    @property
    def most(self) -> int:
        return 1 if self.earlier.due is None and self.earlier.decay is None else len(self.earlier.recent.rewards)

    def unjudged(self) -> Backed:
        return replace(self, values=None)

    def _back(self, step: Transition, value: Array) -> Array:
        return self.step.split(step._replace(feedback=step.feedback._replace(observation=step.observation)))[1](value)

    def each(self, latest: Examples, visit: Callable[[C, Examples], C], carry: C) -> C:
        """Newest first."""
        recent, due, decay = self.earlier

        def at(age: Array, **fields: PyTree) -> Examples:
            step = recent.at(age)
            return latest._replace(observation=step.observation, action=step.action, **fields)

        def before(age: Array, target: Array) -> Array:
            return self._back(recent.at(jnp.minimum(age + 1, recent.length - 1)), target)

        def returned(age: Array, state: tuple[C, Array]) -> tuple[C, Array]:
            carry, target = state
            example = at(age, target=target, error=jnp.zeros_like(target))
            if self.values is not None:
                values = self.values(Situation(example.observation))
                example = example._replace(error=target - taken(values, example.action, target))
            return visit(carry, example), before(age, target)

        def traced(state: tuple[Array, Array, C]) -> tuple[Array, Array, C]:
            age, trace, carry = state
            weight, step = trace if latest.weight is None else trace * latest.weight, recent.at(age)
            step = step._replace(feedback=step.feedback._replace(reward=jnp.zeros(())))
            return (
                age + 1,
                self._back(step, decay * trace),
                visit(carry, at(age, target=None, weight=weight, last=None)),
            )

        if decay is not None:
            start = jnp.int32(0), jnp.ones(()), carry
            return jax.lax.while_loop(lambda x: (x[0] < recent.length) & (x[1] >= FAINTEST), traced, start)[2]
        first = recent.length - (1 if due is None else due)
        target = jax.lax.fori_loop(0, jnp.where(first < recent.length, first, 0), before, latest.target)
        return jax.lax.fori_loop(first, recent.length, returned, (carry, target))[0]
