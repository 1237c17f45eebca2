"""Bandits. With no future, the target is the reward, and these differ only in their policy and their values."""

from typing import Any

from optics import Diagram
from optics.numbers import Number
from rl.agents import Agent
from rl.heads.beliefs import Averages, Ridge, belief
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy
from rl.policies.optimism import PosteriorSample, StandardErrors, UpperConfidence
from rl.targets.bellman import SampledStep, Zero, bellman
from rl.updates.steps import Revise
from systems.builtin.bandits import bandit
from systems.environment import System, environment


def _learner(system: System, values: Diagram, policy: Diagram) -> Diagram:
    return Revise() >> Model(values, policy, bellman(SampledStep(0), Zero())) >> environment(system)(Agent())


def _setting(name: str, given: Number | None, deviations: float) -> dict[str, Any]:
    """A number in the rewards' units if it is given, and otherwise in their deviations."""
    return {name: deviations if given is None else given, "relative": given is None}


def epsilon_greedy(system: System, epsilon: Number = 0.1) -> Diagram:
    """The arm with the best mean reward so far, or with probability ε any arm."""
    spaces = bandit(system, "epsilon_greedy")
    return _learner(system, belief(spaces), EpsilonGreedy(epsilon))


def ucb(system: System, confidence: Number | None = None) -> Diagram:
    """Every arm once, and then the one with the best mean + c √(ln t / n).

    Args:
        confidence: c, in the rewards' units. By default, twice their estimated deviation.
    """
    bandit(system, "ucb")
    return _learner(system, Averages(), UpperConfidence(**_setting("confidence", confidence, 2.0)))


def thompson(system: System, scale: Number | None = None) -> Diagram:
    """The arm that is best in one draw from a normal posterior over the means.

    Args:
        scale: the standard deviation that a reward is taken to have. By default it is estimated.
    """
    spaces = bandit(system, "thompson")
    return _learner(system, belief(spaces), PosteriorSample(arms=spaces.action.size, **_setting("scale", scale, 1.0)))


def linucb(system: System, confidence: Number | None = None, penalty: Number | None = None) -> Diagram:
    """The arm with the best upper bound from a ridge regression on the context.

    Args:
        confidence: as for `ucb`.
        penalty: on the weights of the context as it is. By default, 1 on a standardised one with an intercept.
    """
    bandit(system, "linucb")
    values = Ridge(standardise=True) if penalty is None else Ridge(penalty)
    return _learner(system, values, StandardErrors(**_setting("confidence", confidence, 2.0)))
