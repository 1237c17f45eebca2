"""What travels between the agent, the model and the update."""

from typing import Any, NamedTuple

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
    """The model's change, kept as its two factors: δ, and the gradient of the prediction."""

    error: Array
    direction: Any
