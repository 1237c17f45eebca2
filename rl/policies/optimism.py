"""Policies that explore by uncertainty: the best arm by its mean plus some multiple of its standard error."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Normal
from optics.counts import whole
from optics.numbers import non_negative
from rl.heads.beliefs import Evidence, Tally, deviation
from rl.heads.values import Values
from rl.policies.distributions import NearlyGreedy
from rl.policies.greedy import GreedyPolicy
from rl.policies.policy import Policy, PolicyBox
from systems.masks import bare, restricted
from systems.sweep import Situation


class Optimism(PolicyBox):
    """An arm that has no evidence at all comes before any that has.

    If it is `relative`, its number counts deviations of the rewards, as the values estimate them.
    """

    relative: bool = eqx.field(static=True, default=False, kw_only=True)

    def multiple(self, belief: Any, context: Any) -> Any:
        """How many standard errors to add to each arm's mean."""
        raise NotImplementedError

    def forward(self, values: Values) -> tuple[None, Policy]:
        if not isinstance(values.parameters, Evidence):
            raise TypeError("this policy needs values that know their evidence: rl.Averages() or rl.Ridge()")
        return None, OptimisticPolicy(values, self)


class OptimisticPolicy(Policy):
    values: Values
    optimism: Optimism

    def __call__(self, observation: Any) -> NearlyGreedy:
        belief, context = self.values.parameters, bare(observation)
        variance = belief.variance(context)
        untried = jnp.isinf(variance)
        bonus = self.optimism.multiple(belief, context) * jnp.sqrt(jnp.where(untried, 0, variance))
        bonus *= deviation(belief, context) if self.optimism.relative else 1
        hopes = jnp.where(untried, jnp.inf, self.values(Situation(context)) + bonus)
        return NearlyGreedy(restricted(hopes, observation), 0.0)

    def greedy(self) -> Policy:
        return GreedyPolicy(self.values, 0.0)


class UpperConfidence(Optimism):
    """The mean plus c × √(ln t / n), where t counts the pulls in this context and n those of the arm."""

    confidence: Any = eqx.field(converter=non_negative("confidence"))

    def multiple(self, belief: Any, context: Any) -> Array:
        if not isinstance(belief, Tally):
            raise TypeError(
                "upper confidence counts pulls, so it needs rl.Averages(); for a regression, use rl.StandardErrors"
            )
        return self.confidence * jnp.sqrt(jnp.log(jnp.maximum(belief.pulls(context), 1)))


class StandardErrors(Optimism):
    """The mean plus a fixed number of standard errors."""

    confidence: Any = eqx.field(converter=non_negative("confidence"))

    def multiple(self, belief: Any, context: Any) -> Any:
        return self.confidence


class PosteriorSample(Optimism):
    """A draw from each mean's posterior, if rewards are normal with the standard deviation `scale`."""

    scale: Any
    noise: Any

    def __init__(self, scale: Any, arms: int, *, relative: bool = False) -> None:
        self.relative = relative
        self.scale, self.noise = non_negative("scale")(scale), Normal((whole(arms, "arms"),))

    def multiple(self, belief: Any, context: Any) -> Array:
        if len(self.noise) != len(belief.mean(context)):
            raise ValueError(f"arms must be the bandit's {len(belief.mean(context))}, found {len(self.noise)}")
        return self.scale * self.noise
