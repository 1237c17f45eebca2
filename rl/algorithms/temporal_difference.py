"""Tabular temporal-difference control. The three differ only in their choice and their agent."""

from optics import Diagram, Schedule
from rl.parts.agents import Agent, CommittedAgent
from rl.parts.bellman import Expectation, Max, SampledStep, Taken, bellman
from rl.parts.models import Model
from rl.parts.policies import EpsilonGreedy
from rl.parts.updates import StepSize
from rl.parts.values import Table
from systems.environment import System, environment

Number = float | Schedule


def q_learning(system: System, discount: Number = 0.99, step_size: Number = 0.1, epsilon: Number = 0.1) -> Diagram:
    """Q(s, a) moves toward r + γ max Q(s', ·).

    >>> import systems
    >>> q_learning(systems.make("CliffWalking-v1"))
    update >> model >> environment(agent)
    """
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Max()))
    return StepSize(step_size) >> model >> environment(system)(Agent())


def expected_sarsa(system: System, discount: Number = 0.99, step_size: Number = 0.1, epsilon: Number = 0.1) -> Diagram:
    """Q(s, a) moves toward r + γ Σ π(a' | s') Q(s', a')."""
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Expectation()))
    return StepSize(step_size) >> model >> environment(system)(Agent())


def sarsa(system: System, discount: Number = 0.99, step_size: Number = 0.1, epsilon: Number = 0.1) -> Diagram:
    """Q(s, a) moves toward r + γ Q(s', a'), and a' is then taken."""
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Taken()))
    return StepSize(step_size) >> model >> environment(system)(CommittedAgent())
