"""The Bellman optic, in its two factors: a step, and a choice.

Forward, they follow the system: from a situation to where it leads. Backward, they carry a value
from there to here. `optic >> values` is therefore the Bellman operator applied to `values`.
"""

from abc import abstractmethod
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, identity
from optics.numbers import fraction
from optics.wires import PyTree
from optics.xla.indexing import largest, read, total
from rl.heads.values import are_quantiles
from rl.policies.distributions import Finite
from rl.policies.policy import Policy
from rl.wires import SITUATION, Setting
from systems.environment import Feedback
from systems.experience import Transition
from systems.finite.dynamics import SparseDynamics
from systems.sweep import EVERY, Situation


def discounted(reward: Array, discount: Array | float, value: Array) -> Array:
    """r + γ·v"""
    return reward + discount * value


class SampledStep(Box):
    """The step that was experienced: r + γ·v, or r alone if the episode terminated.

    (transition, value) → (next situation, next value)

    >>> feedback = Feedback(reward=1.0, observation=7, terminated=False, truncated=False)
    >>> situation, back = SampledStep(0.5).split(Transition(observation=6, action=0, feedback=feedback))
    >>> situation.observation, back(10.0).item()
    (7, 6.0)
    """

    discount: Setting = eqx.field(converter=fraction("discount"))
    role = "step"
    dom, cod = ("experience",), (SITUATION,)
    accepts = (Transition,)

    def forward(self, transition: Transition) -> tuple[Feedback, Situation]:
        if transition.observation is EVERY:
            raise TypeError("a sweep over every state samples no step; use rl.ExpectedStep")
        return transition.feedback, Situation(transition.feedback.observation, transition.next_action)

    def backward(self, feedback: Feedback, value: Array) -> Array:
        return discounted(feedback.reward, self.discount, jnp.where(feedback.terminated, 0, value))


class KnownDynamics(Protocol):
    """Expected rewards, and the expectation of a value function one step on, in the same representation.

    For a choice that commits to an action in every state, they also need `under(actions)`, which gives the
    dynamics of those actions alone.
    """

    @property
    def rewards(self) -> PyTree: ...

    def expect(self, values: Array) -> PyTree: ...


class ExpectedStep(Box):
    """The step under known dynamics, R(s, a) + γ Σ P(s' | s, a) V(s'). It asks for the value of every state.

    (situation, value) → (every state, their values)

    Given an action for every state, the residual is the dynamics of those actions. The backward pass is then
    cheap, however often it is run.

    >>> import systems
    >>> dynamics = systems.MDP.from_arrays([[[0.5, 0.5]], [[0.0, 1.0]]], [[1.0], [1.0]]).dynamics
    >>> ExpectedStep(dynamics, 0.5).split(Situation(0, 0))[1](jnp.array([4.0, 8.0])).item()
    4.0
    """

    dynamics: KnownDynamics
    discount: Setting = eqx.field(converter=fraction("discount"))
    role = "step"
    dom, cod = ("experience",), (SITUATION,)

    def forward(self, here: Situation | Transition) -> tuple[tuple[KnownDynamics, tuple[PyTree, ...]], Situation]:
        if here.observation is EVERY and here.action is not None:
            return (self.dynamics.under(here.action), ()), Situation(EVERY)  # type: ignore[attr-defined]
        return (self.dynamics, tuple(x for x in (here.observation, here.action) if x is not None)), Situation(EVERY)

    def backward(self, residual: tuple[KnownDynamics, tuple[PyTree, ...]], values: Array) -> Array:
        dynamics, index = residual

        def sweep() -> Array:
            return discounted(dynamics.rewards, self.discount, dynamics.expect(values))

        if not isinstance(dynamics, SparseDynamics) or dynamics.rewards.ndim == 1:
            return sweep()[index]
        # Outside a branch of its own, XLA copies all of the rows for whatever reads the result in columns.
        return jax.lax.cond(jnp.isnan(values[0]), lambda: dynamics.rewards + values[0], sweep)[index]


class ChoiceBox(Box):
    """A box with the wires of a `Choice`, and a backward pass of its own."""

    role = "choice"
    dom, cod = ("policy", SITUATION), (SITUATION,)
    accepts = (None, Situation)

    def forward(self, policy: Policy, situation: Situation) -> tuple[PyTree, Situation]:
        return (policy, situation), Situation(situation.observation)


class Choice(ChoiceBox):
    """How a situation's value follows from the values of its actions. A subclass defines `choose`.

    (policy ⊗ situation, value) → (the situation with its action open, a value for each action)

    >>> class Worst(Choice):
    ...     def choose(self, values, policy, situation):
    ...         return values.min(-1)
    >>> Worst().choose(jnp.array([1.0, 3.0]), None, Situation(0)).item()
    1.0
    """

    @abstractmethod
    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        """Reduce the last axis of `values`."""

    def backward(self, residual: tuple[Policy, Situation], values: Array) -> tuple[None, Array]:
        if not jnp.ndim(values):
            raise TypeError(
                "a choice needs a value for each action, and the head has one for each state; give rl.Model the "
                "step alone, without rl.bellman"
            )
        value = self.choose(values, *residual)
        if jnp.shape(value) != values.shape[:-1] and jnp.shape(value) in (values.shape, ()):
            raise TypeError(
                f"{type(self).__name__}.choose must reduce the last axis of `values` alone, as values.max(-1) does; "
                f"it made the shape {jnp.shape(value)} of {values.shape}"
            )
        return None, value


class Max(Choice):
    """max over a of Q(s, a). Of quantiles, those of the action whose mean is best.

    >>> Max().choose(jnp.array([1.0, 3.0]), None, Situation(0)).item()
    3.0
    """

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        if are_quantiles(values, situation.observation):
            return read(values.T, values.mean(0).argmax())
        return largest(values)


class Expectation(Choice):
    """Σ π(a | s) Q(s, a), under the policy on the wire. Of quantiles, those of that mixture of distributions.

    >>> import rl
    >>> even = rl.Categorical(jnp.array([0.5, 0.5]))
    >>> Expectation().choose(jnp.array([1.0, 3.0]), lambda _: even, Situation(0)).item()
    2.0
    """

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        return mixture(values, policy(situation.observation).probabilities, situation)


def mixture(values: Array, probabilities: Array, situation: Situation) -> Array:
    """The value of taking each action with its probability."""
    if not are_quantiles(values, situation.observation):
        return total(probabilities * values)
    atoms, masses = jax.lax.sort_key_val(values.ravel(), jnp.tile(probabilities, len(values)))
    return atoms[(masses.cumsum() < jnp.arange(len(values))[:, None] + 0.5).sum(1)]


class Greedy(Choice):
    """Q(s, a) for the policy's best action. This is `Max`, unless the values are older than the policy.

    Behind a lag, it makes Double DQN (van Hasselt and others, 2016).

    >>> import rl
    >>> policy = rl.EpsilonGreedy(0.1).get(rl.Values(rl.Table(), jnp.array([[5.0, 0.0]])))
    >>> Greedy().choose(jnp.array([1.0, 3.0]), policy, Situation(0)).item()
    1.0
    """

    @property
    def simpler(self) -> dict[str, Box]:
        return {"double": Max()}

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        return total(policy.greedy()(situation.observation).probabilities * values)


class Taken(Choice):
    """Q(s, a) for the action that the agent has committed to.

    >>> Taken().choose(jnp.array([1.0, 3.0]), None, Situation(0, action=0)).item()
    1.0
    """

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        if situation.action is None:
            raise TypeError("the next action is unknown; swap the agent for rl.CommittedAgent()")
        return read(values.T if are_quantiles(values, situation.observation) else values, situation.action)


class Zero(Choice):
    """0, whatever the values are. This is the zero continuation, so nothing is bootstrapped.

    >>> Zero().choose(jnp.array([1.0, 3.0]), None, Situation(0)).item()
    0.0
    """

    def choose(self, values: Array, policy: Policy[Finite], situation: Situation) -> Array:
        return jnp.zeros(values.shape[:-1], values.dtype)


def bellman(step: Diagram, choice: Diagram) -> Diagram:
    """The Bellman optic on action values: a step, then a choice, which also gets the policy.

    >>> bellman(SampledStep(0.9), Max())
    identity(policy) @ step >> choice
    """
    return identity("policy") @ step >> choice
