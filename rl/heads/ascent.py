"""Losses of an actor that learns from another policy's experience: by its critics' gradient, or by imitation."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Continuation, Diagram
from optics.numbers import Number, non_negative, optional
from optics.wires import PyTree
from rl.examples import Examples
from rl.losses import PolicyLoss, Surrogate
from rl.wires import Supplied
from systems.arguments import real
from systems.sweep import Situation


class Ascent(PolicyLoss):
    """The actor that holds it fills in `critics`, and the `size` of their values, which is the batch's mean |Q(s, a)|.

    An example's `exploration` is fresh normal noise.
    """

    critics: Diagram | None = eqx.field(default=None, kw_only=True)
    size: Array | float = eqx.field(default=1.0, kw_only=True)

    def __check_init__(self) -> None:
        if isinstance(self.entropy_bonus, float) and self.entropy_bonus:
            raise ValueError("this loss has no entropy_bonus; use rl.SoftGradient with rl.Squashed(temperature)")

    def _at(self, output: PyTree, example: Examples) -> tuple[PyTree, PyTree]:
        """The distribution of actions, and their values."""
        assert self.policy is not None and self.critics is not None
        distribution = self.policy.get(Continuation(lambda _: output))(example.observation)
        return distribution, self.critics(Situation(example.observation))


class SoftGradient(Ascent):
    """SAC's loss α·log π(a | s) − Q(s, a), differentiated through a draw a of the policy (Haarnoja and others, 2018).

    The policy's temperature α descends log α·(−log π(a | s) − entropy × the length of an action).

    >>> import rl, systems
    >>> fixed = rl.sac(systems.make("Pendulum-v1")).swap(loss=SoftGradient(None), policy=rl.Squashed(0.05))

    Args:
        entropy: what the policy is to keep, for each entry of an action. With None, α is not learnt.
    """

    entropy: float | None = eqx.field(default=-1.0, converter=optional(lambda x: real(x, "entropy")))

    def of(self, output: PyTree, example: Examples) -> Array:
        distribution, values = self._at(output, example)
        if not hasattr(distribution, "temperature"):
            raise TypeError("rl.SoftGradient needs the policy rl.Squashed")
        (action, log_density), still = distribution.draw(example.exploration), jax.lax.stop_gradient
        loss = still(distribution.temperature) * log_density - values(action)
        if self.entropy is None:
            return loss
        return loss - jnp.log(distribution.temperature) * still(log_density + self.entropy * action.size)


class DeterministicGradient(Ascent):
    """−Q(s, π(s)) by the first critic, whose gradient is the deterministic policy gradient (Silver and others, 2014).

    With `cloning` c, it is −Q(s, π(s)) / mean|Q| + c·mean (π(s) − a)², which keeps the actor near the actions
    in the data. That is TD3+BC, whose α is 1 / c (Fujimoto and Gu, 2021).

    >>> import rl, systems
    >>> cautious = rl.td3(systems.make("Pendulum-v1")).swap(loss=DeterministicGradient(cloning=0.4))
    """

    cloning: Supplied[Number | None] = eqx.field(default=None, converter=optional(non_negative("cloning")))

    def of(self, output: PyTree, example: Examples) -> Array:
        distribution, values = self._at(output, example)
        value = values.each(distribution.mode)[0]
        if self.cloning is None:
            return -value
        return jnp.mean((distribution.mode - example.action) ** 2) * self.cloning - value / (self.size + 1e-8)


class Cloning(Surrogate):
    """−log π(a | s), whatever came of the action (Pomerleau, 1988). See `behaviour_cloning`.

    >>> Cloning().surrogate(log_ratio=-0.5, advantage=-100.0)
    -0.5
    """

    def surrogate(self, log_ratio: Array, advantage: Array) -> Array:
        return log_ratio
