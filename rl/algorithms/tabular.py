"""Tabular learning from samples. These differ in their choice, their agent and what they remember."""

from numpy.typing import ArrayLike

import rl
from optics import Diagram, LinearSchedule
from optics.counts import whole
from optics.numbers import Number
from rl.memory.window import LONGEST
from systems.environment import System, environment

MONTE_CARLO_EPSILON = LinearSchedule(1.0, 0.1, 200_000)
"""A return is that of the policy that explores, so ε must end low. Until then, every action gets its value."""


def _update(step_size: Number | None, default: float) -> Diagram:
    """A step size that is given is used as it is. The default is annealed, since a constant one leaves noise."""
    return rl.StepSize(default, annealing=15_000) if step_size is None else rl.StepSize(step_size)


def q_learning(
    system: System, discount: Number = 0.99, step_size: Number | None = None, epsilon: Number = 0.1
) -> Diagram:
    """Q(s, a) moves toward r + γ max Q(s', ·) (Watkins, 1989).

    >>> import systems
    >>> q_learning(systems.make("CliffWalking-v1"))
    update >> model >> environment(agent)

    Args:
        step_size: by default it starts at 0.1, falls to 0.005 over 15,000 steps for each entry of the table, and
            stays there. One that is given is not annealed.
    """
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(discount), rl.Max()))
    return _update(step_size, 0.1) >> model >> environment(system)(rl.Agent())


def expected_sarsa(
    system: System, discount: Number = 0.99, step_size: Number | None = None, epsilon: Number = 0.1
) -> Diagram:
    """Q(s, a) moves toward r + γ Σ π(a' | s') Q(s', a') (van Seijen and others, 2009).

    See `q_learning` for the step size.

    >>> import systems
    >>> type(expected_sarsa(systems.make("CliffWalking-v1")).parts["choice"]).__name__
    'Expectation'
    """
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(discount), rl.Expectation()))
    return _update(step_size, 0.1) >> model >> environment(system)(rl.Agent())


def sarsa(system: System, discount: Number = 0.99, step_size: Number | None = None, epsilon: Number = 0.1) -> Diagram:
    """Q(s, a) moves toward r + γ Q(s', a'), and a' is then taken (Rummery and Niranjan, 1994).

    See `q_learning` for the step size.

    >>> import systems
    >>> sarsa(systems.make("CliffWalking-v1")).parts["update"].step_size
    0.1
    """
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(discount), rl.Taken()))
    return _update(step_size, 0.1) >> model >> environment(system)(rl.CommittedAgent())


def double_q_learning(
    system: System, discount: Number = 0.99, step_size: Number | None = None, epsilon: Number = 0.1
) -> Diagram:
    """Q₁(s, a) moves toward r + γ Q₂(s', argmax Q₁(s', ·)), or by a coin's toss the reverse (van Hasselt, 2010).

    See `q_learning` for the step size.

    >>> import systems
    >>> double_q_learning(systems.make("maximisation-bias"))
    first @ second >> model >> environment(agent)
    """
    target = rl.bellman(rl.SampledStep(discount), rl.Expectation())
    model, update = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), target, updates=2), _update(step_size, 0.1)
    return update.named("first") @ update.named("second") >> model >> environment(system)(rl.Agent())


def n_step_sarsa(
    system: System, discount: Number = 0.99, step_size: Number | None = None, epsilon: Number = 0.1, n: int = 4
) -> Diagram:
    """Q(s, a) moves toward r₁ + γ r₂ + … + γⁿ⁻¹ rₙ + γⁿ Q(sₙ, aₙ) (Sutton and Barto, 2018, section 7.2).

    The default step size is a quarter of that of `q_learning`.

    >>> import systems
    >>> n_step_sarsa(systems.make("CliffWalking-v1"), n=8)
    update >> model >> window >> environment(agent)
    """
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(discount), rl.Taken()))
    window = rl.Window(whole(n, "n", most=LONGEST))
    return _update(step_size, 0.025) >> model >> window >> environment(system)(rl.CommittedAgent())


def sarsa_lambda(
    system: System,
    discount: Number = 0.99,
    step_size: Number | None = None,
    epsilon: Number = 0.1,
    trace_decay: Number = 0.8,
) -> Diagram:
    """SARSA's error δ also moves the pair of k steps ago, by α·(γλ)ᵏ·δ (Rummery and Niranjan, 1994).

    The default step size is a quarter of that of `q_learning`.

    >>> import systems
    >>> sarsa_lambda(systems.make("CliffWalking-v1"), trace_decay=0.9)
    update >> model >> traces >> environment(agent)
    """
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(discount), rl.Taken()))
    return _update(step_size, 0.025) >> model >> rl.Traces(trace_decay) >> environment(system)(rl.CommittedAgent())


def monte_carlo(
    system: System,
    discount: Number = 0.99,
    step_size: Number | None = None,
    epsilon: Number = MONTE_CARLO_EPSILON,
    horizon: int = 1000,
) -> Diagram:
    """Q(s, a) moves toward the return r₁ + γ r₂ + … that followed it (Sutton and Barto, 2018, chapter 5).

    Every visit counts. An episode that is cut short gives the rewards up to the cut, and nothing for what would follow.

    >>> import systems
    >>> monte_carlo(systems.make("FrozenLake-v1"))
    update >> model >> window >> environment(agent)

    Args:
        step_size: by default 0.006 at first, and annealed as for `q_learning`.
        horizon: in an episode of 2 × horizon steps or more, a return may stop after this many rewards.
    """
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(discount), rl.Zero()))
    window = rl.Window(whole(horizon, "horizon", most=LONGEST), stride=horizon)
    return _update(step_size, 0.006) >> model >> window >> environment(system)(rl.Agent())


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
    target = rl.bellman(rl.SampledStep(discount), rl.Max())
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), target, default_steps=200_000)
    return rl.StepSize(step_size) >> model >> rl.Dyna(planning_steps, outcomes) >> environment(system)(rl.Agent())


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
    model = rl.Model(rl.Table(), rl.EpsilonGreedy(epsilon), rl.bellman(rl.SampledStep(1), rl.Max()))
    return rl.StepSize(step_size) >> rl.RewardRate(rate_step_size) >> model >> world(rl.Agent())


def td(system: System, discount: Number = 0.99, step_size: Number = 0.01, policy: ArrayLike | None = None) -> Diagram:
    """V(s) moves toward r + γ V(s'), under a fixed policy (Sutton, 1988).

    >>> import systems
    >>> td(systems.make("random-walk"), discount=1)
    update >> model >> environment(agent)

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform.
    """
    model = rl.Model(rl.Table(per_action=False), rl.Fixed(system, policy), rl.SampledStep(discount))
    return rl.StepSize(step_size) >> model >> environment(system)(rl.Agent())
