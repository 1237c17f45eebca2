"""Tabular learning from one step at a time. The first three differ only in their choice and their agent."""

from typing import Any

from optics import Diagram
from optics.numbers import Number
from rl.agents import Agent, CommittedAgent
from rl.heads.values import Table
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy, Fixed
from rl.targets.bellman import Expectation, Max, SampledStep, Taken, bellman
from rl.updates.steps import StepSize
from systems.environment import System, environment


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


def double_q_learning(
    system: System, discount: Number = 0.99, step_size: Number = 0.1, epsilon: Number = 0.1
) -> Diagram:
    """Q-learning with two tables: one picks the best next action, and the other values it."""
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Expectation()), updates=2)
    updates = StepSize(step_size).named("first") @ StepSize(step_size).named("second")
    return updates >> model >> environment(system)(Agent())


def td(system: System, discount: Number = 0.99, step_size: Number = 0.01, policy: Any = None) -> Diagram:
    """V(s) moves toward r + γ V(s'), under a fixed policy.

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform.
    """
    model = Model(Table(per_action=False), Fixed(system, policy), SampledStep(discount))
    return StepSize(step_size) >> model >> environment(system)(Agent())
