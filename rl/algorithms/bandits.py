"""Bandits. With no future, the target is the reward, and these differ only in their policy and their values."""

import rl
from optics import Diagram
from optics.numbers import Number
from systems.builtin.bandits import bandit
from systems.environment import System, environment
from systems.spaces import Discrete, Spaces


def _learner(system: System, values: Diagram, policy: Diagram) -> Diagram:
    return (
        rl.Revise()
        >> rl.Model(values, policy, rl.bellman(rl.SampledStep(0), rl.Zero()))
        >> environment(system)(rl.Agent())
    )


def _belief(spaces: Spaces) -> Diagram:
    return rl.Averages() if isinstance(spaces.observation, Discrete) else rl.Ridge(standardise=True)


def epsilon_greedy(system: System, epsilon: Number = 0.1) -> Diagram:
    """The arm with the best mean reward so far, or with probability ε any arm (Sutton and Barto, 2018, section 2.2).

    >>> import systems
    >>> epsilon_greedy(systems.make("ten-armed-testbed"))
    update >> model >> environment(agent)
    """
    spaces = bandit(system, "epsilon_greedy")
    return _learner(system, _belief(spaces), rl.EpsilonGreedy(epsilon))


def ucb(system: System, confidence: Number | None = None) -> Diagram:
    """Every arm once, and then the one with the best mean + c √(ln t / n) (Auer and others, 2002).

    >>> import systems
    >>> ucb(systems.make("ten-armed-testbed")).parts["policy"].confidence
    2.0

    Args:
        confidence: c, in the rewards' units. By default, twice their estimated deviation.
    """
    bandit(system, "ucb")
    policy = rl.UpperConfidence(2, relative=True) if confidence is None else rl.UpperConfidence(confidence)
    return _learner(system, rl.Averages(), policy)


def thompson(system: System, scale: Number | None = None) -> Diagram:
    """The arm that is best in one draw from a normal posterior over the means (Thompson, 1933).

    After n pulls of an arm, its draw is its mean + scale·N(0, 1) / √n.

    >>> import systems
    >>> thompson(systems.make("contextual-bandit"))
    update >> model >> environment(agent)

    Args:
        scale: the standard deviation that a reward is taken to have. By default it is estimated.
    """
    spaces = bandit(system, "thompson")
    policy = rl.PosteriorSample(1 if scale is None else scale, spaces.action.size, relative=scale is None)
    return _learner(system, _belief(spaces), policy)


def linucb(system: System, confidence: Number | None = None, penalty: Number | None = None) -> Diagram:
    """The arm with the best upper bound from a ridge regression on the context (Li and others, 2010).

    The bound is θ·x + c √(xᵀA⁻¹x), where A is the arm's penalty × I + Σ xxᵀ.

    >>> import systems
    >>> linucb(systems.make("linear-bandit"), penalty=10).parts["values"].penalty
    10.0

    Args:
        confidence: as for `ucb`.
        penalty: on the weights of the context as it is. By default, 1 on a standardised one with an intercept.
    """
    bandit(system, "linucb")
    values = rl.Ridge(standardise=True) if penalty is None else rl.Ridge(penalty)
    policy = rl.StandardErrors(2, relative=True) if confidence is None else rl.StandardErrors(confidence)
    return _learner(system, values, policy)
