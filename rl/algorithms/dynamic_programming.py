"""Planning with known dynamics. One step of these diagrams is one improvement of the values at every state."""

from dataclasses import replace

from numpy.typing import ArrayLike

from optics import Diagram
from optics.counts import whole
from rl.agents import Agent
from rl.features.stacking import Timer
from rl.heads.values import Table
from rl.model import Model
from rl.planning.quadratic import LinearFeedback, Quadratic, QuadraticMax
from rl.planning.soonest import Soonest
from rl.planning.sweeps import Followed, Induction, Lookahead, Stages, Sweeps
from rl.policies.greedy import EpsilonGreedy, Fixed
from rl.targets.bellman import Expectation, ExpectedStep, Max, bellman
from rl.updates.steps import StepSize
from systems.builtin.linear import LinearQuadratic, linear
from systems.finite.mdp import MDP, finite
from systems.sweep import Sweep

MOST_SWEEPS = 10_000
"""Policy iteration gives up on the values of one policy after this many sweeps, and improves it."""

MOST_ACTION_VALUES = 2**31 - 1
"""A finite-horizon policy has a value for each step, state and action, and numbers them in 32 bits."""


def _greedy(mdp: MDP, discount: object) -> Diagram:
    """Without a discount, nothing in the values tells an action that gets on from one that dawdles."""
    return Soonest(mdp.dynamics) if isinstance(discount, int | float) and discount == 1 else EpsilonGreedy(0)


def _by_state(
    values: Diagram, policy: Diagram, choice: Diagram, step: Diagram, evaluation: Diagram | None = None
) -> Diagram:
    """With a value for each state, the choice comes before the step, and the policy looks one step ahead."""
    return Model(values, Lookahead(step) >> policy, choice >> step, evaluation=evaluation)


def value_iteration(system: MDP, discount: float = 0.99) -> Diagram:
    """V(s) becomes max over a of E[r + γ V(s')], at every state.

    >>> import systems
    >>> value_iteration(systems.make("random-walk")).parts["step"].discount
    0.99
    """
    mdp = finite(system, "value_iteration")
    model = _by_state(Table(per_action=False), _greedy(mdp, discount), Max(), ExpectedStep(mdp.dynamics, discount))
    return StepSize(1) >> model >> Sweep(mdp.sampler)(Agent())


def q_value_iteration(system: MDP, discount: float = 0.99) -> Diagram:
    """Q(s, a) becomes E[r + γ max Q(s', ·)], at every state and action.

    >>> import systems
    >>> q_value_iteration(systems.make("random-walk")).parts["values"].per_action
    True
    """
    mdp = finite(system, "q_value_iteration")
    model = Model(Table(), _greedy(mdp, discount), bellman(ExpectedStep(mdp.dynamics, discount), Max()))
    return StepSize(1) >> model >> Sweep(mdp.sampler)(Agent())


def policy_evaluation(system: MDP, discount: float = 0.99, policy: ArrayLike | None = None) -> Diagram:
    """V(s) becomes E[r + γ V(s')] under a fixed policy, at every state.

    >>> import systems
    >>> policy_evaluation(systems.make("random-walk"), 0.5).parts["step"].discount
    0.5

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform over the
            available actions.
    """
    mdp = finite(system, "policy_evaluation")
    model = _by_state(Table(per_action=False), Fixed(mdp, policy), Expectation(), ExpectedStep(mdp.dynamics, discount))
    return StepSize(1) >> model >> Sweep(mdp.sampler)(Agent())


def modified_policy_iteration(system: MDP, discount: float = 0.99, sweeps: int = 20) -> Diagram:
    """V becomes T_πⁿ V for its greedy policy π and n `sweeps`, where T_π V = E[r + γ V(s')] under π.

    >>> import systems
    >>> modified_policy_iteration(systems.make("random-walk"), sweeps=5).parts["evaluation"].sweeps
    5
    """
    mdp = finite(system, "modified_policy_iteration")
    step = ExpectedStep(mdp.dynamics, discount)
    model = _by_state(Table(per_action=False), _greedy(mdp, discount), Followed(), step, Sweeps(sweeps))
    return StepSize(1) >> model >> Sweep(mdp.sampler)(Agent())


def policy_iteration(system: MDP, discount: float = 0.99) -> Diagram:
    """V becomes the values of its greedy policy π, by sweeps until V = T_π V.

    >>> import systems
    >>> policy_iteration(systems.make("random-walk")).parts["evaluation"].sweeps
    10000
    """
    return modified_policy_iteration(finite(system, "policy_iteration"), discount, MOST_SWEEPS)


def backward_induction(system: MDP, discount: float = 1.0, horizon: int | None = None) -> Diagram:
    """V[t](s) = max over a of E[r + γ V[t + 1](s')], for each step of a finite horizon from the last to the first.

    One step solves the whole problem. The values are shaped (horizon + 1, S).

    >>> import systems
    >>> backward_induction(systems.make("random-walk"), horizon=3).parts["stages"].horizon
    3

    Args:
        horizon: by default the system's time limit, or else 100.
    """
    mdp = finite(system, "backward_induction")
    longest = MOST_ACTION_VALUES // (mdp.states * mdp.actions)
    timer = Timer(whole((mdp.time_limit or 100) if horizon is None else horizon, "horizon", most=longest))
    step, episodes = ExpectedStep(mdp.dynamics, discount), replace(mdp, time_limit=timer.horizon).sampler
    stages, policy = Stages(Table(per_action=False), timer.horizon), EpsilonGreedy(0)
    model = _by_state(stages, policy, Max(), step, Induction(Lookahead(step) >> policy))
    return StepSize(1) >> model >> Sweep(episodes, default_steps=1)(timer(Agent()))


def lqr(system: LinearQuadratic, discount: float = 1.0) -> Diagram:
    """Value iteration on quadratic values, which is the Riccati recursion.

    The values are the matrix W of V(x) = xᵀWx, which is minus the Riccati equation's solution.

    >>> lqr(LinearQuadratic([[1.0]], [[1.0]])).parts["choice"].states
    1
    """
    n = linear(system, "lqr").states
    model = _by_state(Quadratic(), LinearFeedback(n), QuadraticMax(n), ExpectedStep(system.dynamics, discount))
    return StepSize(1) >> model >> Sweep(system)(Agent())
