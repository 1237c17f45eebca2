"""Generalised advantage estimation, and the model lens of an actor and a critic."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from optics.interpreter.initialisation import request
from optics.numbers import count, fraction
from rl.deep.batches import flattened, with_axes
from rl.deep.initial import another
from rl.deep.policies import ActorPolicy
from rl.parts.experience import Transition
from rl.parts.policies import Policy
from rl.parts.values import Values
from systems.masks import bare
from systems.spaces import Discrete, Spaces
from systems.sweep import Situation


class GAE(Box):
    """The Bellman step, chained along a trajectory. Less V(s), what it sends back is the advantage.

    G(t) = step(t) applied to (1 − λ)·V(s') + λ·G(t + 1), and to V(s') alone where the episode or
    the trajectory ends. So G − V = Σ (γλ)ᵏ δ(t + k), and nothing crosses an episode's end.

    (trajectory, λ-returns) → (each next situation, their values)
    """

    step: Diagram
    trace_decay: Any = eqx.field(converter=fraction("trace_decay"))
    role = "advantage"
    dom, cod = ("experience",), ("situation",)
    accepts = (Transition,)

    def forward(self, trajectory: Transition) -> tuple[Transition, Situation]:
        return trajectory, jax.vmap(self.step.get)(trajectory)

    def backward(self, trajectory: Transition, next_values: Array) -> Array:
        def earlier(later: tuple[Array, Array], now: tuple[Transition, Array]) -> tuple[tuple[Array, Array], Array]:
            (onward, known), (transition, value) = later, now
            future = jnp.where(known & ~transition.feedback.over, value + self.trace_decay * (onward - value), value)
            target = self.step.split(transition)[1](future)
            return (target, transition.feedback.valid), target

        return jax.lax.scan(earlier, (jnp.zeros(()), jnp.bool(False)), (trajectory, next_values), reverse=True)[1]


class ActorAndCritic(NamedTuple):
    """The parameters of `ActorCritic`."""

    critic: Any
    actor: Any
    policy: Any


class Predictor(eqx.Module):
    """The model's forward pass as a function of its parameters. It travels on a wire."""

    values: Diagram
    actor: Diagram
    policy: Diagram

    def acting(self, parameters: ActorAndCritic) -> Policy:
        return self.policy.get(Values(self.actor, parameters.actor), parameters.policy)

    def value(self, parameters: ActorAndCritic, observation: Any) -> Array:
        return self.values.get(parameters.critic, bare(observation)).reshape(())


class Sample(NamedTuple):
    """One step, as judged by the parameters that took it. `target` is the λ-return."""

    observation: Any
    action: Array
    log_probability: Array
    advantage: Array
    target: Array
    valid: Array


class Assessment(NamedTuple):
    """What `ActorCritic` sends back: a batch of samples, and the means to predict them afresh."""

    samples: Sample
    predictor: Predictor


class ActorCritic(Box):
    """Forward, the actor's policy. Backward, how much better each action was than the critic expected.

    A = (advantage >> values)(trajectory) − values(s)

    The first axis of the experience is time, as `Unroll` gives it, and any others are copies.
    """

    values: Diagram
    actor: Diagram
    policy: ActorPolicy
    advantage: Diagram
    default_steps: int = eqx.field(static=True, kw_only=True, default=1_000_000, converter=count("default_steps"))
    role = "model"
    dom, cod = ("parameters",), ("policy",)
    accepts_back = (Transition,)

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.values, self.actor, self.policy)

    def request(self, spaces: Spaces) -> Callable[[Array], ActorAndCritic]:
        if not isinstance(self.policy, ActorPolicy):
            raise TypeError(f"an actor's policy must be rl.Softmax or rl.Gaussian, found {type(self.policy).__name__}")
        critic = request(self.values, spaces._replace(action=Discrete(1)))[0]
        actor = request(self.actor, spaces._replace(action=Discrete(spaces.action.size)))[0]

        def parameters(key: Array) -> ActorAndCritic:
            return ActorAndCritic(critic(key), actor(another(key)), self.policy.parameters(spaces.action))

        return parameters

    def forward(self, parameters: ActorAndCritic) -> tuple[tuple[ActorAndCritic, Policy], Policy]:
        policy = self.predictor.acting(parameters)
        return (parameters, policy), policy

    def backward(self, residual: tuple[ActorAndCritic, Policy], experience: Transition) -> Assessment:
        (parameters, policy), rewards = residual, jnp.atleast_1d(experience.feedback.reward)
        values = jax.vmap(lambda observation: self.predictor.value(parameters, observation))

        def returns(trajectory: Transition, next_values: Array) -> Array:
            return self.advantage.split(trajectory)[1](next_values)

        shape = len(rewards), rewards[0].size
        trajectories = with_axes(experience, *shape)
        following = jax.vmap(self.advantage.get, 1, 1)(trajectories).observation
        next_values = values(jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), following))
        targets = jax.vmap(returns, 1, 1)(trajectories, next_values.reshape(shape)).ravel()
        observations, actions, feedback, *_ = flattened(experience)
        log_probabilities = jax.vmap(lambda s, a: policy(s).log_probability(a))(observations, actions)
        advantages = targets - values(observations)
        samples = Sample(observations, actions, log_probabilities, advantages, targets, feedback.valid)
        return Assessment(jax.lax.stop_gradient(samples), self.predictor)
