"""Known dynamics as a context: every state at once, and no sampling."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp

from optics import Box, Diagram
from optics.wires import PyTree
from systems.environment import Environment, Feedback
from systems.experience import Transition
from systems.spaces import Spaces

EVERY: PyTree = ...
"""In place of an observation: all the states of a finite MDP at once."""


class Situation(NamedTuple):
    """An observation and the action taken there, or None to leave the action open.

    >>> Situation(EVERY).action is None
    True
    """

    observation: PyTree
    action: PyTree = None


class Sweep(Environment):
    """The context of dynamic programming. The agent never acts, and its experience is every state.

    The simulator only gives the spaces, and the episodes on which the policy is evaluated.
    A run that is given no budget takes `default_steps`, and then more until it has settled.

    >>> import rl, systems
    >>> Sweep(systems.make("windy-gridworld").sampler)(rl.Agent()).dom
    ('policy',)
    """

    default_steps: int = eqx.field(static=True, default=1000)

    def around(self, inner: Diagram) -> Diagram:
        return EveryState(self.simulator.spaces).named(self.name)

    def sides(self) -> tuple[Diagram, Diagram, int]:
        raise TypeError("a sweep has no agent inside it; join the whole diagrams with @ instead")


class EveryState(Box):
    spaces: Spaces = eqx.field(static=True)
    dom, cod = ("policy",), ()

    def request(self) -> Spaces:
        return self.spaces

    def forward(self, policy: object) -> tuple[None, None]:
        return None, None

    def backward(self, _: None) -> Transition:
        return Transition(EVERY, None, Feedback(jnp.zeros(()), None, jnp.bool(False), jnp.bool(False)))
