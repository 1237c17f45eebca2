"""Losses: lenses from a head's output and an example to a number."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from optics import Box, Continuation, Diagram
from optics.numbers import non_negative, positive
from optics.wires import PyTree
from rl.examples import Examples, taken
from rl.wires import Setting
from systems.masks import restricted
from systems.sweep import Situation


class Loss(Box):
    """What a head minimises. A subclass defines `of`.

    >>> class Absolute(Loss):
    ...     def of(self, output, example):
    ...         return abs(example.target - output[example.action])
    >>> Absolute().get(jnp.array([0.0, 5.0]), Examples(None, action=1, target=3.0, error=-2.0)).item()
    2.0
    """

    role = "loss"
    dom, cod = ("output", "example"), ("loss",)

    @abstractmethod
    def of(self, output: PyTree, example: Examples) -> Array:
        """The loss of one example."""

    def correction(self, output: PyTree, example: Examples) -> tuple[Array | float, PyTree]:
        """Minus its gradient by the output, as a number and a direction."""
        return -1.0, jax.grad(self.of)(output, example)

    def forward(self, output: PyTree, example: Examples) -> tuple[tuple[PyTree, Examples], Array]:
        return (output, example), self.of(output, example)

    def backward(
        self, residual: tuple[PyTree, Examples], weight: Array | None
    ) -> tuple[tuple[Array | float, PyTree], None]:
        error, slope = self.correction(*residual)
        return (error if weight is None else weight * error, slope), None


class ValueLoss(Loss):
    """A penalty on the error δ in the value of the action taken."""

    @abstractmethod
    def penalty(self, error: Array) -> Array:
        """Of each entry of δ."""

    def _slope(self, output: Array, example: Examples) -> Array:
        by_action = output.size != jnp.size(example.error)
        return jax.nn.one_hot(example.action, output.shape[-1]) if by_action else jnp.ones_like(output)

    def _error(self, prediction: Array, example: Examples) -> Array:
        if example.target is None:
            return example.error + (jax.lax.stop_gradient(prediction) - prediction)
        return example.target - prediction

    def of(self, output: Array, example: Examples) -> Array:
        # Under `vmap` and `grad`, picking by the action's index would be a gather and a scatter.
        prediction = (self._slope(output, example) * output).reshape(*jnp.shape(example.error), -1).sum(-1)
        return self.penalty(self._error(prediction, example)).sum()

    def correction(self, output: Array, example: Examples) -> tuple[Array | float, Array]:
        if output.ndim == 2 and jnp.ndim(example.error) == 1:  # Each quantile has an error of its own.
            return super().correction(output, example)
        error = (
            example.error
            if example.target is None
            else self._error(taken(output, example.action, example.error), example)
        )
        return jax.grad(lambda x: self.penalty(x).sum())(error), self._slope(output, example)


class Squared(ValueLoss):
    """½δ², where δ is the target less the value of the action taken.

    >>> Squared().penalty(jnp.array([0.5, 3.0])).tolist()
    [0.125, 4.5]
    """

    def penalty(self, error: Array) -> Array:
        return error**2 / 2


class Huber(ValueLoss):
    """½δ² up to |δ| = `width`, and a straight line beyond (Huber, 1964).

    >>> Huber(1).penalty(jnp.array([0.5, 3.0])).tolist()
    [0.125, 2.5]
    """

    width: Setting = eqx.field(default=1.0, converter=positive("width"))

    def penalty(self, error: Array) -> Array:
        near = jax.lax.stop_gradient(jnp.clip(error, -self.width, self.width))
        return near * (error - near / 2)


class QuantileHuber(Squared):
    """The mean over i and j of |τᵢ − [δᵢⱼ < 0]|·Huber(δᵢⱼ) / width (Dabney and others, 2018).

    δᵢⱼ is the target's quantile j less the head's quantile i, whose level is τᵢ. At `width` 0 this is quantile
    regression. A greater width is smoother, and draws the quantiles together. A head without `Quantiles` has only
    means, and for those the loss is ½δ².

    >>> example = Examples(None, 0, target=jnp.array([1.0, 1.0]), error=jnp.ones(2))
    >>> QuantileHuber(0).get(jnp.array([[0.0], [3.0]]), example).item()
    0.375

    Args:
        mean_weight: adds this many times ½δ² for the error in the mean. The loss alone makes little of a large error
            that is rare, such as at an episode's end, and a policy acts by the mean.
    """

    width: Setting = eqx.field(default=1.0, converter=non_negative("width"))
    mean_weight: Setting = eqx.field(default=0.0, converter=non_negative("mean_weight"))

    def of(self, output: Array, example: Examples) -> Array:
        if output.ndim != 2 or jnp.ndim(example.error) != 1:
            return super().of(output, example)
        if example.target is None:
            raise TypeError("quantiles need whole targets, which traces and two heads do not give; use rl.Window")
        predicted, count = (self._slope(output, example) * output).sum(-1), len(output)
        errors = example.target[:, None] - jax.lax.stop_gradient(predicted)
        levels = (jnp.arange(count) + 0.5) / count
        tilt = jnp.where(errors < 0, 1 - levels, levels)
        slopes = jnp.clip(errors / jnp.maximum(self.width, 1e-30), -1, 1)
        # Written around its slopes, so that the gradient takes one pass over the pairs.
        pull = (tilt * slopes).mean(0) * (predicted - jax.lax.stop_gradient(predicted))
        of_mean = self.mean_weight * self.penalty(example.target.mean() - predicted.mean())
        return (tilt * slopes * (errors - self.width * slopes / 2)).mean() - pull.mean() + of_mean


def _answer(output: PyTree, situation: Situation) -> PyTree:
    return restricted(output, situation.observation)


class PolicyLoss(Loss):
    """An actor's loss. Where one update serves both, the critic's loss counts `value_weight`.

    The actor that holds it fills in `policy`, the box that makes a policy of the output.
    """

    entropy_bonus: Setting = eqx.field(default=0.0, kw_only=True, converter=non_negative("entropy_bonus"))
    value_weight: Setting = eqx.field(default=1.0, kw_only=True, converter=non_negative("value_weight"))
    policy: Diagram | None = eqx.field(default=None, kw_only=True)


class Surrogate(PolicyLoss):
    """−surrogate − entropy_bonus × entropy, for an actor that learns from its own actions.

    >>> class Unclipped(Surrogate):
    ...     def surrogate(self, log_ratio, advantage):
    ...         return jnp.exp(log_ratio) * advantage
    >>> Unclipped(entropy_bonus=0.01).surrogate(jnp.zeros(()), 2.0).item()
    2.0
    """

    @abstractmethod
    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        """What the actor maximises, given log π(a | s) − log π_old(a | s)."""

    def of(self, output: PyTree, example: Examples) -> Array:
        assert self.policy is not None
        distribution = self.policy.get(Continuation(Partial(_answer, output)))(example.observation)
        now, old = distribution.log_probability(example.action), example.log_probability
        advantage = example.error if example.advantage is None else example.advantage
        gain = self.surrogate(now - (jax.lax.stop_gradient(now) if old is None else old), advantage)
        return -gain - self.entropy_bonus * distribution.entropy


class PolicyGradient(Surrogate):
    """The surrogate A·log π(a | s), whose gradient is the policy gradient (Williams, 1992).

    >>> jax.grad(PolicyGradient().surrogate)(0.0, 3.0).item()
    3.0
    """

    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        return advantage * log_ratio


class Clipped(Surrogate):
    """PPO's surrogate min(ρA, clip(ρ, 1 − clip, 1 + clip)·A), where ρ = π / π_old (Schulman and others, 2017).

    >>> Clipped(0.25).surrogate(jnp.log(2.0), advantage=4.0).item()
    5.0
    """

    clip: Setting = eqx.field(default=0.2, converter=non_negative("clip"))

    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        ratio = jnp.exp(log_ratio)
        return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - self.clip, 1 + self.clip) * advantage)
