"""Learning over several steps: boxes that remember an episode's latest steps, and the model that they feed.

    update >> model >> window >> environment(agent)

The model values the latest step with the Bellman optic, as ever. What the box remembers then
carries that target back through the earlier steps, in a loop only as long as there is work to do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Diagram, Stateful
from optics.numbers import count, fraction
from optics.xla.indexing import read, write
from rl.parts.bellman import bellman
from rl.parts.experience import Correction, Transition
from rl.parts.models import ValueModel, toward
from rl.parts.policies import Policy
from rl.parts.values import Values
from systems.environment import Feedback, select
from systems.masks import bare
from systems.spaces import Spaces
from systems.sweep import Situation

FAINTEST = 1e-6
"""A trace that has decayed below this is dropped."""

LONGEST = 10**7
"""The most steps that a window or a trace may be asked to span."""

Apply = Callable[[Any, Correction], Any]
"""One step of an update: (parameters, correction) → parameters."""


class Recent(NamedTuple):
    """The latest `length` steps of an episode, in a ring whose newest entry is at `head`."""

    observations: Array
    actions: Array
    rewards: Array
    head: Array
    length: Array

    @staticmethod
    def empty(spaces: Spaces, capacity: int) -> Recent:
        observations, actions = (jnp.zeros((capacity, *x.element.shape), x.element.dtype) for x in spaces)
        return Recent(observations, actions, jnp.zeros(capacity), jnp.int32(0), jnp.int32(0))

    def add(self, transition: Transition) -> Recent:
        capacity = len(self.rewards)
        head = jnp.where(self.head + 1 < capacity, self.head + 1, 0)
        return Recent(
            write(self.observations, head, bare(transition.observation)),
            write(self.actions, head, transition.action),
            write(self.rewards, head, transition.feedback.reward),
            head,
            jnp.minimum(self.length + 1, capacity),
        )

    def at(self, age: Array) -> tuple[Situation, Array]:
        """The situation and the reward of the step `age` steps before the newest."""
        slot = jnp.where(age > self.head, self.head + len(self.rewards), self.head) - age
        return Situation(read(self.observations, slot), read(self.actions, slot)), read(self.rewards, slot)


def earlier(step: Diagram, reward: Any, value: Array) -> Array:
    """The backward pass of `step` within an episode."""
    going_on = Feedback(reward, None, jnp.bool(False), jnp.bool(False))
    return step.split(Transition(None, jnp.int32(0), going_on))[1](value)


class Stretch(eqx.Module):
    """Experience of several steps: the latest transition, and the steps that led to it."""

    latest: Transition
    recent: Recent

    def spread(self, model: MultiStepModel, target: Array, apply: Apply, parameters: Any) -> Any:
        """`parameters` after each correction that follows from the latest step's `target`."""
        raise NotImplementedError


class Returns(Stretch):
    """The oldest `due` steps each move toward their return, newest first."""

    due: Array

    def spread(self, model: MultiStepModel, target: Array, apply: Apply, parameters: Any) -> Any:
        recent = self.recent

        def back(age: Array, target: Array) -> Array:
            return earlier(model.step, recent.at(jnp.minimum(age + 1, recent.length - 1))[1], target)

        def learn(age: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
            parameters, target = carry
            return apply(parameters, toward(target, model.values, parameters, recent.at(age)[0])), back(age, target)

        first = recent.length - self.due
        target = jax.lax.fori_loop(0, jnp.where(self.due > 0, first, 0), back, target)
        return jax.lax.fori_loop(first, recent.length, learn, (parameters, target))[0]


class Eligibility(Stretch):
    """The step k before the latest gets (γλ)**k of the latest one's error."""

    decay: Any

    def spread(self, model: MultiStepModel, target: Array, apply: Apply, parameters: Any) -> Any:
        error = toward(target, model.values, parameters, self.latest).error

        def learn(carry: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
            age, weight, parameters = carry
            direction = toward(target, model.values, parameters, self.recent.at(age)[0]).direction
            changed = apply(parameters, Correction(weight * error, direction))
            return age + 1, earlier(model.step, 0.0, self.decay * weight), changed

        def eligible(carry: tuple[Array, Array, Any]) -> Array:
            return (carry[0] < self.recent.length) & (carry[1] >= FAINTEST)

        return jax.lax.while_loop(eligible, learn, (jnp.int32(0), jnp.ones_like(error), parameters))[2]


class Recorder(Stateful):
    """A box on the policy wire that answers each transition with a `Stretch` of the same episode."""

    dom, cod = ("policy",), ("policy",)
    accepts_back = (Transition,)

    def forward(self, recent: Recent, policy: Policy) -> tuple[Recent, Policy]:
        return recent, policy


class Window(Recorder):
    """Holds each step until its return has `steps` rewards, or its episode is over.

    Steps are let go `stride` at a time, so a return has up to steps + stride − 1 rewards, and the
    work for each step is about steps / stride.
    """

    steps: int = eqx.field(static=True, converter=count("steps", most=LONGEST))
    stride: int = eqx.field(static=True, default=1, converter=count("stride", most=LONGEST))

    def initial(self, key: Array, spaces: Spaces) -> Recent:
        return Recent.empty(spaces, self.steps + self.stride - 1)

    def backward(self, recent: Recent, transition: Transition) -> tuple[Recent, Returns]:
        recent = recent.add(transition)
        full = recent.length == len(recent.rewards)
        due = jnp.where(transition.feedback.over, recent.length, jnp.where(full, self.stride, 0))
        return recent._replace(length=recent.length - due), Returns(transition, recent, due)


class Traces(Recorder):
    """Accumulating eligibility traces, kept as a list of the episode's latest `length` steps."""

    decay: Any = eqx.field(converter=fraction("trace_decay"))
    length: int = eqx.field(static=True, default=1000, converter=count("length", most=LONGEST))

    def initial(self, key: Array, spaces: Spaces) -> Recent:
        return Recent.empty(spaces, self.length)

    def backward(self, recent: Recent, transition: Transition) -> tuple[Recent, Eligibility]:
        recent = recent.add(transition)
        kept = select(transition.feedback.over, recent._replace(length=jnp.int32(0)), recent)
        return kept, Eligibility(transition, recent, self.decay)


class Corrections(eqx.Module):
    """Any number of corrections. Each is made from the parameters that the one before has left."""

    model: MultiStepModel
    stretch: Stretch
    target: Array

    def __iter__(self) -> Any:
        raise TypeError("there are several corrections, so take each in turn with change.fold(apply, memory)")

    error = direction = property(__iter__)

    def fold(self, apply: Apply, parameters: Any) -> Any:
        return self.stretch.spread(self.model, self.target, apply, parameters)


class MultiStepModel(ValueModel):
    """`Model`, for a `Stretch` of experience. A return of n steps is step >> ... >> step >> choice >> values."""

    step: Diagram
    choice: Diagram
    accepts_back = (Stretch,)

    def forward(self, parameters: Any) -> tuple[tuple[Values, Policy], Policy]:
        values = Values(self.values, parameters)
        policy = self.policy.get(values)
        return (values, policy), policy

    def backward(self, residual: tuple[Values, Policy], stretch: Stretch) -> Corrections:
        values, policy = residual
        return Corrections(self, stretch, (bellman(self.step, self.choice) >> values)(policy, stretch.latest)[1])
