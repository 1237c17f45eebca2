"""Bandits. With no future, the target is the reward, and these differ only in their policy and their values."""

from optics import Diagram
from optics.numbers import Number
from rl.parts.agents import Agent
from rl.parts.beliefs import Averages, Revise, Ridge, belief
from rl.parts.bellman import SampledStep, Zero, bellman
from rl.parts.exploration import PosteriorSample, StandardErrors, UpperConfidence
from rl.parts.models import Model
from rl.parts.policies import EpsilonGreedy
from systems.builtin.bandits import bandit
from systems.environment import System, environment


def _learner(system: System, values: Diagram, policy: Diagram) -> Diagram:
    return Revise() >> Model(values, policy, bellman(SampledStep(0), Zero())) >> environment(system)(Agent())


def epsilon_greedy(system: System, epsilon: Number = 0.1) -> Diagram:
    """The arm with the best mean reward so far, or with probability ε any arm."""
    spaces = bandit(system, "epsilon_greedy")
    return _learner(system, belief(spaces), EpsilonGreedy(epsilon))


def ucb(system: System, confidence: Number = 2.0) -> Diagram:
    """Every arm once, and then the one with the best mean + c √(ln t / n)."""
    bandit(system, "ucb")
    return _learner(system, Averages(), UpperConfidence(confidence))


def thompson(system: System, scale: Number = 1.0) -> Diagram:
    """The arm that is best in one draw from a normal posterior over the means.

    Args:
        scale: the standard deviation that a reward is taken to have.
    """
    spaces = bandit(system, "thompson")
    return _learner(system, belief(spaces), PosteriorSample(scale, spaces.action.size))


def linucb(system: System, confidence: Number = 2.0, penalty: float = 1.0) -> Diagram:
    """The arm with the best upper bound from a ridge regression on the context."""
    bandit(system, "linucb")
    return _learner(system, Ridge(penalty), StandardErrors(confidence))
