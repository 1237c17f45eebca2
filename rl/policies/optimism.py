"""Policies that explore by uncertainty: the best arm by its mean plus some multiple of its standard error."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Normal
from optics.counts import whole
from optics.numbers import Number, non_negative
from optics.wires import PyTree
from rl.heads.beliefs import Evidence, Tally, deviation
from rl.heads.values import Values
from rl.policies.distributions import NearlyGreedy
from rl.policies.greedy import GreedyPolicy
from rl.policies.policy import Policy, PolicyBox
from rl.wires import Sample, Setting
from systems.masks import bare, restricted


class Optimism(PolicyBox):
    """An arm that has no evidence at all comes before any that has.

    If it is `relative`, its number counts deviations of the rewards, as the values estimate them.
    """

    relative: bool = eqx.field(static=True, default=False, kw_only=True)

    @abstractmethod
    def multiple(self, belief: Evidence, context: Array) -> Array:
        """How many standard errors to add to each arm's mean."""

    def forward(self, values: Values) -> tuple[None, Policy]:
        if not isinstance(values.parameters, Evidence):
            raise TypeError("this policy needs values that know their evidence: rl.Averages() or rl.Ridge()")
        return None, OptimisticPolicy(values, self)


class OptimisticPolicy(Policy[NearlyGreedy]):
    values: Values
    optimism: Optimism

    def __call__(self, observation: PyTree) -> NearlyGreedy:
        belief, context = self.values.parameters, bare(observation)
        variance = belief.variance(context)
        untried = jnp.isinf(variance)
        bonus = self.optimism.multiple(belief, context) * jnp.sqrt(jnp.where(untried, 0, variance))
        bonus *= deviation(belief, context) if self.optimism.relative else 1
        hopes = jnp.where(untried, jnp.inf, self.values.of(context) + bonus)
        return NearlyGreedy(restricted(hopes, observation), 0.0)

    def greedy(self) -> Policy:
        return GreedyPolicy(self.values, 0.0)


class UpperConfidence(Optimism):
    """The mean plus c × √(ln t / n), with t pulls in this context and n of the arm (Auer and others, 2002).

    >>> import rl, systems
    >>> bandit = rl.epsilon_greedy(systems.make("ten-armed-testbed"))
    >>> ucb = bandit.swap(policy=UpperConfidence(2))
    """

    confidence: Setting = eqx.field(converter=non_negative("confidence"))

    def multiple(self, belief: Evidence, context: Array) -> Array:
        if not isinstance(belief, Tally):
            raise TypeError(
                "upper confidence counts pulls, so it needs rl.Averages(); for a regression, use rl.StandardErrors"
            )
        return self.confidence * jnp.sqrt(jnp.log(jnp.maximum(belief.pulls(context), 1)))


class StandardErrors(Optimism):
    """The mean plus c standard errors, which is c / √n after n pulls, or c × √(xᵀA⁻¹x) for a regression.

    >>> import rl, systems
    >>> bandit = rl.epsilon_greedy(systems.make("ten-armed-testbed"))
    >>> hopeful = bandit.swap(policy=StandardErrors(2))
    """

    confidence: Setting = eqx.field(converter=non_negative("confidence"))

    def multiple(self, belief: Evidence, context: Array) -> Array:
        return self.confidence


class PosteriorSample(Optimism):
    """A draw from each mean's posterior, if rewards are normal with the standard deviation `scale`.

    After n pulls, that is the mean + scale·N(0, 1) / √n (Thompson, 1933).

    >>> import rl, systems
    >>> bandit = rl.epsilon_greedy(systems.make("ten-armed-testbed"))
    >>> thompson = bandit.swap(policy=PosteriorSample(1, arms=10))
    """

    scale: Setting
    noise: Sample

    def __init__(self, scale: Number, arms: int, *, relative: bool = False) -> None:
        self.relative = relative
        self.scale, self.noise = non_negative("scale")(scale), Normal((whole(arms, "arms"),))

    def multiple(self, belief: Evidence, context: Array) -> Array:
        if len(self.noise) != len(belief.mean(context)):
            raise ValueError(f"arms must be the bandit's {len(belief.mean(context))}, found {len(self.noise)}")
        return self.scale * self.noise
