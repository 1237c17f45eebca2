"""Tabular learning from several steps at a time. These differ in what they remember, and in their choice."""

from optics import Diagram, LinearSchedule
from optics.counts import whole
from optics.numbers import Number
from rl.agents import Agent, CommittedAgent
from rl.heads.values import Table
from rl.memory.window import LONGEST, Traces, Window
from rl.model import Model
from rl.policies.greedy import EpsilonGreedy
from rl.targets.bellman import SampledStep, Taken, Zero, bellman
from rl.updates.steps import StepSize
from systems.environment import System, environment

MONTE_CARLO_STEP_SIZE = LinearSchedule(0.006, 0.0001, 1_000_000)
MONTE_CARLO_EPSILON = LinearSchedule(1.0, 0.07, 200_000)
"""A return is that of the policy that explores, so ε must end low. Until then, every action gets its value."""


def n_step_sarsa(
    system: System, discount: Number = 0.99, step_size: Number = 0.025, epsilon: Number = 0.1, n: int = 4
) -> Diagram:
    """Q(s, a) moves toward the next n rewards, and the value of the action taken after them."""
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Taken()))
    window = Window(whole(n, "n", most=LONGEST))
    return StepSize(step_size) >> model >> window >> environment(system)(CommittedAgent())


def sarsa_lambda(
    system: System, discount: Number = 0.99, step_size: Number = 0.025, epsilon: Number = 0.1, trace_decay: Number = 0.8
) -> Diagram:
    """SARSA's error also moves the episode's earlier pairs, by γλ less for each step back."""
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Taken()))
    return StepSize(step_size) >> model >> Traces(trace_decay) >> environment(system)(CommittedAgent())


def monte_carlo(
    system: System,
    discount: Number = 0.99,
    step_size: Number = MONTE_CARLO_STEP_SIZE,
    epsilon: Number = MONTE_CARLO_EPSILON,
    horizon: int = 1000,
) -> Diagram:
    """Q(s, a) moves toward the return that followed it, at every visit.

    An episode that is cut short gives the rewards up to the cut, and nothing for what would follow.

    Args:
        horizon: in an episode of 2 × horizon steps or more, a return may stop after this many rewards.
    """
    model = Model(Table(), EpsilonGreedy(epsilon), bellman(SampledStep(discount), Zero()))
    window = Window(whole(horizon, "horizon", most=LONGEST), stride=horizon)
    return StepSize(step_size) >> model >> window >> environment(system)(Agent())
