"""The actor, whose outputs are a policy; and the box that lets one update serve it and its critic."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from optics.batching import Axes
from optics.interpreter.initialisation import request
from optics.part import replace
from optics.wires import PyTree
from rl.examples import Examples
from rl.heads.ascent import Ascent, Cloning
from rl.heads.head import Start, known, once
from rl.heads.values import Values
from rl.losses import Loss, PolicyGradient, PolicyLoss
from rl.objective import Objective
from rl.wires import PARAMETERS, POLICY
from systems.experience import Transition
from systems.spaces import Discrete, Spaces

ActorParameters = tuple[PyTree, PyTree]
"""Those of an actor's approximator, and the policy's own or None."""

PullBack = Callable[..., PyTree]


def another(key: Array) -> Array:
    """A second key, whose draws are unrelated to those of the first."""
    return jax.random.wrap_key_data(~jax.random.key_data(key), impl=jax.random.key_impl(key))


class WithOwn(Box):
    """An actor's outputs, with the policy's own parameters beside them if it has any."""

    actor: Diagram
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, parameters: ActorParameters, observation: PyTree) -> tuple[tuple[PullBack, bool], PyTree]:
        (outputs, pull_back), own = self.actor.split(parameters[0], observation), parameters[1]
        return (pull_back, own is None), outputs if own is None else (outputs, own)

    def backward(self, residual: tuple[PullBack, bool], slope: PyTree) -> tuple[ActorParameters, None]:
        pull_back, alone = residual
        by_outputs, by_own = (slope, None) if alone else slope
        return (pull_back(by_outputs)[0], by_own), None


class Actor(Box):
    """θ ↦ policy(actor(θ, ·)). Backward, each example's error is the advantage of its action.

    Its parameters are a pair: those of `actor`, and the policy's own.

    >>> import rl
    >>> policy = Actor(rl.Table(), rl.Softmax()).get((jnp.array([[1.0, 1.0]]), None))
    >>> policy(0).probabilities.tolist()
    [0.5, 0.5]
    """

    actor: Diagram
    policy: Diagram
    loss: Loss = eqx.field(default_factory=PolicyGradient)
    role = "actor-head"
    dom, cod = (PARAMETERS,), (POLICY,)
    accepts_back = (Examples,)
    scopes = False

    def request(self, spaces: Spaces | None) -> Start:
        policy: Any = self.policy
        if not hasattr(policy, "parameters"):
            raise TypeError(f"an actor's policy must be rl.Softmax or rl.Gaussian, found {type(policy).__name__}")
        if not isinstance(self.loss, PolicyLoss) or isinstance(self.loss, Ascent):
            raise TypeError(
                f"an actor's loss must be rl.PolicyGradient or rl.Clipped, found {type(self.loss).__name__}"
            )

        def start(key: Array) -> ActorParameters:
            observations, actions = known(spaces)
            request(policy, spaces)
            outputs = request(self.actor, Spaces(observations, Discrete(actions.size)))[0]
            return outputs(another(key)), policy.parameters(actions)

        return once(start)

    def forward(self, parameters: ActorParameters) -> tuple[tuple[ActorParameters, PyTree], PyTree]:
        policy = self.policy.get(Values(WithOwn(self.actor), parameters))
        return (parameters, policy), policy

    def backward(self, residual: tuple[ActorParameters, PyTree], examples: Examples) -> Objective:
        parameters, policy = residual
        if {"replay", "dataset"} & set(examples.axes) and not isinstance(self.loss, Cloning):
            raise TypeError(
                "an actor learns from the actions of its present policy, so it cannot stand behind rl.Replay or a "
                "dataset; use rl.Epochs to reuse a batch, or action values with rl.Max"
            )
        if examples.axes:
            chances = jax.vmap(lambda s, a: policy(s).log_probability(a))(examples.observation, examples.action)
            examples = examples._replace(advantage=examples.error, log_probability=chances)
        return Objective(WithOwn(self.actor), parameters, examples, replace(self.loss, policy=self.policy))


class Demonstrations(Box):
    """In place of a backup, for an actor without a critic. Each step is an example of what to do.

    >>> from systems import Feedback
    >>> steps = Transition(jnp.array([3, 4]), jnp.array([1, 0]), Feedback(jnp.zeros(2), None, None, None, jnp.ones(2)))
    >>> Demonstrations().backward(None, steps).action.tolist()
    [1, 0]
    """

    role = "backup"
    dom = cod = (POLICY,)
    accepts_back = (Transition,)

    def forward(self, policy: PyTree) -> tuple[None, PyTree]:
        return None, policy

    def backward(self, _: None, experience: Transition) -> Examples:
        rows = experience.flattened()
        axes = Axes(tuple(name for name in experience.batch_axes() if name in ("replay", "dataset")) or ("batch",))
        return Examples(rows.observation, rows.action, None, jnp.ones(len(rows.action)), rows.weights(), axes=axes)


class ActorAndCritic(NamedTuple):
    """The parameters of both, and the policy's own."""

    critic: PyTree
    actor: PyTree
    policy: PyTree


class _Both(Box):
    critic: Diagram
    actor: Diagram
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(
        self, parameters: ActorAndCritic, observation: PyTree
    ) -> tuple[tuple[PullBack, ...], tuple[Array, PyTree]]:
        value, by_critic = self.critic.split(parameters.critic, observation)
        outputs, by_actor = self.actor.split(parameters[1:], observation)
        return (by_critic, by_actor), (value, outputs)

    def backward(self, pull_backs: tuple[PullBack, ...], slopes: tuple[Array, PyTree]) -> tuple[ActorAndCritic, None]:
        critic, actor = (pull_back(slope)[0] for pull_back, slope in zip(pull_backs, slopes, strict=True))
        return ActorAndCritic(critic, *actor), None


class JointLoss(Loss):
    """The actor's loss, and `value_weight` times the critic's."""

    critic: Loss
    actor: Any

    def of(self, output: tuple[Array, PyTree], example: Examples) -> Array:
        return self.actor.value_weight * self.critic.get(output[0], example) + self.actor.get(output[1], example)


def apart(objective: Objective) -> tuple[Objective, Objective | None]:
    """The critic's objective, and the actor's if there is one."""
    head, parameters, examples, loss = objective.head, objective.parameters, objective.examples, objective.loss
    if not (isinstance(head, _Both) and isinstance(loss, JointLoss)):
        return objective, None
    critic = Objective(head.critic, parameters.critic, examples, loss.critic)
    return critic, Objective(head.actor, parameters[1:], examples, loss.actor)


class Split(Box):
    """One update's parameters as an actor's and a critic's. Backward, their objectives add.

    >>> Split().get(ActorAndCritic(critic=1.0, actor=2.0, policy=None))
    ((2.0, None), 1.0)
    """

    dom, cod = (PARAMETERS,), (PARAMETERS, PARAMETERS)
    accepts_back = (Objective, Objective)

    def request(self, actor: Start, critic: Start) -> Start:
        return lambda key: ActorAndCritic(critic(key), *actor(key))

    def forward(self, parameters: ActorAndCritic) -> tuple[ActorAndCritic, tuple[ActorParameters, PyTree]]:
        return parameters, (parameters[1:], parameters.critic)

    def backward(self, parameters: ActorAndCritic, actor: Objective, critic: Objective) -> Objective:
        return Objective(_Both(critic.head, actor.head), parameters, actor.examples, JointLoss(critic.loss, actor.loss))
