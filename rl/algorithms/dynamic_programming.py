"""Planning with known dynamics. One step of these diagrams is one sweep over the states."""

from optics import Diagram
from rl.parts.agents import Agent
from rl.parts.bellman import ExpectedStep, Max
from rl.parts.models import StateModel
from rl.parts.policies import EpsilonGreedy
from rl.parts.updates import StepSize
from rl.parts.values import Table
from systems.mdp import MDP, finite
from systems.sweep import Sweep


def value_iteration(system: MDP, discount: float = 0.99) -> Diagram:
    """V(s) becomes max over a of E[r + γ V(s')], at every state."""
    mdp = finite(system, "value_iteration")
    model = StateModel(Table(per_action=False), EpsilonGreedy(0), Max(), ExpectedStep(mdp.dynamics, discount))
    return StepSize(1) >> model >> Sweep(mdp.sampler)(Agent())
