"""The model lens, (parameters, change) → (policy, experience)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from optics import Box, Diagram
from optics.indexing import read
from optics.initialisation import request
from rl.parts.experience import Correction, Transition
from rl.parts.policies import Policy
from rl.parts.values import Table, Values
from systems.spaces import Spaces
from systems.sweep import EVERY, Situation


class Model(Box):
    """Forward, the policy that the values imply. Backward, how wrong they were on the experience.

    δ = (bellman >> values)(policy, experience) − values(s, a)
    """

    values: Diagram
    policy: Diagram
    bellman: Diagram
    role = "model"
    dom, cod = ("parameters",), ("policy",)

    def request(self, spaces: Spaces) -> Callable[[Array], Any]:
        return request(self.values, spaces)[0]

    def forward(self, parameters: Any) -> tuple[tuple[Any, Policy], Policy]:
        policy = self.policy.get(Values(self.values, parameters))
        return (parameters, policy), policy

    def backward(self, residual: tuple[Any, Policy], experience: Transition | Situation) -> Correction:
        return correction(self.values, self.bellman, *residual, experience)


class StateModel(Box):
    """The model of dynamic programming, which keeps a value for each state.

    Its Bellman optic has the two factors the other way round, and its policy looks one step ahead.

    δ = (choice >> step >> values)(policy, s) − values(s)
    """

    values: Diagram
    policy: Diagram
    choice: Diagram
    step: Diagram
    role = "model"
    dom, cod = ("parameters",), ("policy",)

    def request(self, spaces: Spaces) -> Callable[[Array], Any]:
        return request(self.values, spaces)[0]

    def forward(self, parameters: Any) -> tuple[tuple[Any, Policy], Policy]:
        action_values = (self.step >> Values(self.values, parameters))(Situation(EVERY))
        policy = self.policy.get(Values(Table(), action_values))
        return (parameters, policy), policy

    def backward(self, residual: tuple[Any, Policy], experience: Transition | Situation) -> Correction:
        return correction(self.values, self.choice >> self.step, *residual, Situation(experience.observation))


def correction(
    values: Diagram, bellman: Diagram, parameters: Any, policy: Policy, experience: Transition | Situation
) -> Correction:
    _, target = (bellman >> Values(values, parameters))(policy, experience)
    value, pull_back = values.split(parameters, experience.observation)
    if value.shape == target.shape:
        prediction, slope = value, jnp.ones_like(value)
    else:
        prediction, slope = read(value, experience.action), jax.nn.one_hot(experience.action, len(value))
    return Correction(jax.lax.stop_gradient(target) - prediction, pull_back(slope)[0])
