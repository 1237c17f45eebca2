"""What travels between the agent, the model and the update."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jax import Array

from systems.environment import Feedback


class Transition(NamedTuple):
    """One step of experience, as the agent reports it.

    `next_action` is set by an agent that commits to it, and `exploration` by one that adds noise
    to the policy's action.
    """

    observation: Any
    action: Array
    feedback: Feedback
    next_action: Any = None
    exploration: Any = None


class Correction(NamedTuple):
    """The model's change, as its two factors: δ, and the prediction's gradient, which for a table is a `Row`."""

    error: Array
    direction: Any

    def fold(self, apply: Callable[[Any, "Correction"], Any], memory: Any) -> Any:
        """`apply(memory, correction)`. A change of several steps has this too, and applies each in turn."""
        return apply(memory, self)


@runtime_checkable
class Change(Protocol):
    """One correction or several, which an update takes one after another."""

    def fold(self, apply: Callable[[Any, Correction], Any], memory: Any) -> Any: ...
