"""Tabular learning from one step at a time. The first three differ only in their choice and their agent."""

from typing import Any

from optics import Diagram
from optics.numbers import Number
from rl.agents import Agent, CommittedAgent
from rl.heads.values import Table
from rl.memory.dyna import Dyna
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy, Fixed
from rl.targets.bellman import Expectation, Max, SampledStep, Taken, bellman
from rl.updates.reward_rate import RewardRate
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


def dyna_q(
    system: System,
    discount: Number = 0.99,
    step_size: Number = 0.05,
    epsilon: Number = 0.1,
    planning_steps: int = 10,
    outcomes: int = 256,
) -> Diagram:
    """Q-learning on each real step, and on `planning_steps` more from the dynamics learnt so far (Sutton, 1990).

    >>> import systems
    >>> dyna_q(systems.make("CliffWalking-v1"))
    update >> model >> dyna >> environment(agent)

    Args:
        outcomes: how many of each state and action's latest are kept. If nothing is random, 1 is enough.
    """
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Max()), default_steps=200_000)
    return StepSize(step_size) >> model >> Dyna(planning_steps, outcomes) >> environment(system)(Agent())


def differential_q_learning(
    system: System, step_size: Number = 0.01, epsilon: Number = 0.1, rate_step_size: Number = 0.001
) -> Diagram:
    """For the most reward per step, with no discount: δ = r − r̄ + max Q(s', ·) − Q(s, a) (Wan and others, 2021).

    Q(s, a) moves by `step_size`·δ, and the reward rate r̄ by `rate_step_size`·δ.

    >>> import systems
    >>> differential_q_learning(systems.make("access-control"))
    update >> reward-rate >> model >> environment(agent)
    """
    world = environment(system)
    if world.simulator.terminates:
        raise TypeError("a reward per step is for a system that goes on for ever, and this one ends; use q_learning")
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(1), Max()))
    return StepSize(step_size) >> RewardRate(rate_step_size) >> model >> world(Agent())


def td(system: System, discount: Number = 0.99, step_size: Number = 0.01, policy: Any = None) -> Diagram:
    """V(s) moves toward r + γ V(s'), under a fixed policy.

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform.
    """
    model = Model(Table(per_action=False), Fixed(system, policy), SampledStep(discount))
    return StepSize(step_size) >> model >> environment(system)(Agent())
