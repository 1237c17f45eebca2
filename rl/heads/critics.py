"""Action values for real actions: critics, and the actor that stands in for their argmax."""

from collections.abc import Callable
from typing import Any, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram, Normal, Uniform
from optics.diagram import Parallel
from optics.interpreter.initialisation import request
from optics.interpreter.rows import Drawn
from optics.part import replace
from optics.wires import PyTree
from optics.xla.sums import mean_and_variance
from rl.examples import Examples
from rl.heads.actor import ActorParameters, WithOwn, another
from rl.heads.ascent import Ascent
from rl.heads.head import Head, Start, known, once
from rl.heads.values import Values
from rl.losses import Loss
from rl.objective import Objective
from rl.wires import FUTURE, PARAMETERS, POLICY, PREDICTION, VALUES, Sample
from systems.spaces import Continuous, Discrete, Spaces
from systems.sweep import Situation


def normal(uniforms: Array, shape: tuple[int, ...]) -> Array:
    """Normal noise of a shape that only a pass knows, from a box's two uniform numbers."""
    return Drawn(Normal(shape), uniforms).in_row(jnp.uint32(0))


class ByAction(eqx.Module):
    """The values of one observation's real actions, which are a function: the least of what the critics say.

    Attributes:
        best: on the future wire, gives the action of an actor that is as old as the critics.
    """

    parameters: "Panel"
    function: Callable[["Panel", Array], list[Array]] = eqx.field(static=True)
    best: Any = eqx.field(static=True, default=None)

    def each(self, action: Array) -> list[Array]:
        return self.function(self.parameters, action)

    def __call__(self, action: Array) -> Array:
        return jnp.stack(self.each(action)).min(0)

    def __jax_array__(self) -> NoReturn:
        raise TypeError("real actions cannot be gone through one by one, so the choice must be rl.Soft or rl.Smoothed")


class Panel(eqx.Module):
    """Each critic's parameters, and the number of observations if they are finite."""

    members: tuple[PyTree, ...]
    states: int = eqx.field(static=True)


def _members(values: Diagram) -> tuple[Diagram, ...]:
    return values.factors if isinstance(values, Parallel) else (values,)


class _Curried(Box):
    """(θ, s) ↦ (a ↦ values(θ, s joined to a))"""

    values: Diagram
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, panel: Panel, observation: Array) -> tuple[None, ByAction]:
        seen = observation.ravel().astype(float) if jnp.ndim(observation) else jax.nn.one_hot(observation, panel.states)

        def each(panel: Panel, action: Array) -> list[Array]:
            pairs = zip(_members(self.values), panel.members, strict=True)
            return [critic.get(own, jnp.concatenate([seen, action])).reshape(()) for critic, own in pairs]

        return None, ByAction(panel, each)

    def backward(self, _: None, slope: ByAction) -> tuple[Panel, None]:
        return slope.parameters, None


class _OfEach(Loss):
    inner: Loss

    def of(self, output: ByAction, example: Examples) -> Array:
        return sum((self.inner.get(value, example) for value in output.each(example.action)), jnp.zeros(()))


class Critics(Head):
    """The head for real actions. Its `values` are one approximator, or several joined by `@`.

    Each takes the observation joined to the action, and each is fitted to the same targets. An action is worth
    the least of their values (Fujimoto and others, 2018): Q(s, a) = minᵢ Qᵢ(s, a).

    >>> import rl
    >>> weights = jnp.array([[1.0], [2.0], [0.0]]), jnp.array([[1.0], [0.0], [5.0]])  # s + 2a, and s + 5
    >>> values, *_ = Critics(rl.LinearValues() @ rl.LinearValues()).get(Panel(weights, 1))
    >>> values.of(jnp.array([1.0]))(jnp.array([4.0])).item()
    6.0
    """

    def request(self, acting: Spaces | None, spaces: Spaces | None, _: object) -> Start:
        def start(key: Array) -> Panel:
            (seen, actions), members = known(spaces), _members(self.values)
            joined = Spaces(Continuous(seen.size + actions.size), Discrete(1))
            keys = jax.random.split(key, len(members))
            return Panel(tuple(request(x, joined)[0](own) for x, own in zip(members, keys, strict=True)), seen.size)

        return once(start)

    def forward(self, parameters: Panel) -> tuple[Panel, tuple[Values, ...]]:
        return parameters, (Values(_Curried(self.values), parameters),) * 3

    def backward(self, parameters: Panel, _values: None, examples: Examples, _future: None) -> Objective:
        return Objective(_Curried(self.values), parameters, examples.stacked(), _OfEach(self.loss))


class _Proposing(Box):
    critics: Diagram
    actor: Diagram
    policy: Diagram
    dom, cod = ("parameters", "observation"), ("value",)

    def forward(self, parameters: tuple[Panel, ActorParameters], observation: Array) -> tuple[None, ByAction]:
        def best() -> Array:
            return self.policy.get(Values(self.actor, parameters[1]))(observation).mode

        return None, replace(self.critics.get(parameters[0], observation), best=best)


class Maximiser(Box):
    """The actor that learns to pick what its critics value most, from any policy's experience.

    Forward, its policy takes the place of their values. It also joins their future, so that a lag delays both.
    Backward, it makes an objective of the examples' observations, with the critics held still: it
    ascends Q(s, π(s)), as its `loss` says.

    >>> import rl
    >>> actor = Maximiser(rl.Perceptron(), rl.Deterministic(), rl.DeterministicGradient())
    >>> actor.dom, actor.cod
    (('parameters', 'values', 'prediction', 'future'), ('policy', 'prediction', 'future'))
    """

    actor: Diagram
    policy: Diagram
    loss: Ascent
    noise: Sample = eqx.field(default_factory=lambda: Uniform((2,)))
    role = "actor-head"
    dom, cod = (PARAMETERS, VALUES, PREDICTION, FUTURE), (POLICY, PREDICTION, FUTURE)
    accepts_back = (Examples, Examples, None)
    scopes = False

    def request(self, spaces: Spaces | None, *others: Spaces | None) -> tuple[Start | Spaces | None, ...]:
        policy: Any = self.policy
        if not hasattr(policy, "outputs_per_action"):
            raise TypeError(
                f"this actor's policy must be rl.Squashed or rl.Deterministic, found {type(policy).__name__}"
            )
        if not isinstance(self.loss, Ascent):
            raise TypeError("this actor's loss must be rl.SoftGradient or rl.DeterministicGradient")
        request(policy, spaces)

        def start(key: Array) -> ActorParameters:
            seen, actions = known(spaces)
            outputs = request(self.actor, Spaces(seen, Discrete(policy.outputs_per_action * actions.size)))[0]
            return outputs(another(key)), policy.own()

        return once(start), spaces, *others

    def forward(
        self, parameters: ActorParameters, values: Values, prediction: Values, future: Values
    ) -> tuple[tuple[ActorParameters, Values], tuple[PyTree, Values, Values]]:
        actor = WithOwn(self.actor)
        future = Values(_Proposing(future.approximator, actor, self.policy), (future.parameters, parameters))
        return (parameters, values), (self.policy.get(Values(actor, parameters)), prediction, future)

    def backward(
        self, residual: tuple[ActorParameters, Values], examples: Examples, predicted: Examples, _: None
    ) -> tuple[Objective, None, Examples, None]:
        (parameters, critics), examples = residual, examples.stacked()
        values = jax.vmap(lambda s, a: critics(Situation(s)).each(a)[0])(examples.observation, examples.action)
        size = mean_and_variance(abs(values), examples.weight)[0]
        loss = replace(self.loss, policy=self.policy, critics=critics, size=size)
        examples = examples._replace(exploration=normal(self.noise, examples.action.shape))
        return Objective(WithOwn(self.actor), parameters, examples, loss), None, predicted, None
