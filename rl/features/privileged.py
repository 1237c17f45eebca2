"""A second window, on the true state, which only the critic sees and only while training.

A critic that has to infer a hidden state is too inexact to guide an actor. The simulator knows
the state, so the critic is shown it. The actor, and so the controller, sees the measurements alone.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from optics import Box, Comb, Diagram
from optics.part import replace
from rl.features.history import History
from rl.features.view import View
from systems.delay.plant import Reading
from systems.delay.system import Earlier
from systems.environment import Feedback
from systems.spaces import Spaces


class StateHistory(History):
    role = "insight"

    def after(self, history: Earlier) -> History:
        return self


class Fork(Box):
    """A reading as its measurements and its state. Outside training there is no state, so it gives `blank`."""

    blank: np.ndarray
    dom, cod = ("observation",), ("measured", "state")

    def forward(self, observation: Reading | Array) -> tuple[None, Reading]:
        return None, observation if isinstance(observation, Reading) else Reading(observation, jnp.asarray(self.blank))

    def backward(self, *_: object) -> None:
        return None


class Merge(Box):
    """Both windows pass on the same action. Each gets back its own part of the next reading."""

    fork: Fork
    dom, cod = ("action", "action"), ("action",)

    def request(self, spaces: Spaces) -> tuple[Spaces, Spaces]:
        return spaces, spaces

    def forward(self, action: Array, _: Array) -> tuple[None, Array]:
        return None, action

    def backward(self, _: None, feedback: Feedback) -> tuple[Feedback, ...]:
        return tuple(feedback._replace(observation=part) for part in self.fork.get(feedback.observation))


class Join(Box):
    """The actor's view, with the critic's behind it."""

    dom, cod = ("measured", "state"), ("observation",)

    def forward(self, measured: View, state: View) -> tuple[None, View]:
        return None, replace(measured, behind=state, reach=state.reach)

    def backward(self, *_: object) -> tuple[None, None]:
        return None, None


class Share(Box):
    """One action for both windows, whose two next views come back as one."""

    dom, cod = ("action",), ("action", "action")

    def request(self, measured: Spaces, state: Spaces) -> Spaces:
        return measured._replace(observation=measured.observation._replace(behind=state.observation))

    def forward(self, action: Array) -> tuple[None, tuple[Array, Array]]:
        return None, (action, action)

    def backward(self, _: None, measured: Feedback, state: Feedback) -> Feedback:
        return measured._replace(observation=Join().get(measured.observation, state.observation))


class Adapter(Comb):
    """A comb with no residual."""

    before: Diagram
    after: Diagram

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return self.before, self.after, 0


def privileged(history: History, insight: StateHistory) -> Comb:
    """The two windows side by side, as one comb."""
    fork = Fork(insight.centre[: len(insight.centre) - insight.controls])
    return Adapter(fork, Merge(fork)) >> history @ insight >> Adapter(Join(), Share())
