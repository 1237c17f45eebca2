"""Policies on finite actions, and the boxes that derive them from values."""

from __future__ import annotations

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from optics import Box, Diagram
from optics.numbers import fraction
from optics.wires import PyTree
from optics.xla.indexing import read, total
from rl.examples import Examples
from rl.heads.values import action_values
from rl.policies.distributions import Categorical, NearlyGreedy
from rl.policies.policy import Policy, PolicyBox
from rl.wires import POLICY, Setting
from systems.arguments import distributions, indices, reals
from systems.environment import System, advice, environment
from systems.masks import Masked, bare, restricted
from systems.naming import positions
from systems.spaces import Discrete, Spaces
from systems.sweep import EVERY


class GreedyPolicy(Policy[NearlyGreedy]):
    values: Diagram
    epsilon: Array | float

    def __call__(self, observation: PyTree) -> NearlyGreedy:
        masked = observation is EVERY or isinstance(observation, Masked)
        return NearlyGreedy(action_values(self.values, observation), self.epsilon, masked)

    def greedy(self) -> Policy:
        return GreedyPolicy(self.values, 0.0)


class EpsilonGreedy(PolicyBox):
    """A best action, or with probability ε any available one. Ties share their probability equally.

    π(a | s) = ε / actions + (1 − ε)·[a is best] / best actions

    >>> import rl
    >>> EpsilonGreedy(0.5).get(rl.Values(rl.Table(), jnp.array([[1.0, 2.0]])))(0).probabilities.tolist()
    [0.25, 0.75]
    """

    epsilon: Setting = eqx.field(converter=fraction("epsilon"))

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, GreedyPolicy(values, self.epsilon)


class Argmax(PolicyBox):
    """A best action."""

    role = "greedy"

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, GreedyPolicy(values, 0.0)


class Behave(Box):
    """Acts by the first policy, and gives the experience to the second, which is the one that is learnt about."""

    dom, cod = (POLICY, POLICY), (POLICY,)

    def request(self, spaces: Spaces | None) -> tuple[Spaces | None, Spaces | None]:
        return spaces, spaces

    def forward(self, behaviour: Policy, _: Policy) -> tuple[None, Policy]:
        return None, behaviour

    def backward(self, _: None, experience: Examples) -> tuple[None, Examples]:
        return None, experience


class GivenPolicy(Policy[Categorical]):
    """Probabilities shaped (S, A), or (A,) for the same in every state. None of its randomness is exploration."""

    probabilities: np.ndarray

    def __call__(self, observation: PyTree) -> Categorical:
        whole = observation is EVERY or self.probabilities.ndim == 1
        probabilities = jnp.asarray(self.probabilities) if whole else read(self.probabilities, bare(observation))
        if isinstance(observation, Masked):
            allowed = restricted(jnp.maximum(probabilities, 1e-30), observation, 0)
            probabilities = allowed / total(allowed)
        return Categorical(probabilities)

    def greedy(self) -> Policy:
        return self


class Fixed(PolicyBox):
    """The same policy, whatever the values are.

    >>> import systems
    >>> Fixed(systems.make("FrozenLake-v1"), [2] * 16).policy(0).probabilities.tolist()
    [0.0, 0.0, 1.0, 0.0]

    Args:
        policy: an action for each state, or probabilities shaped (S, A). By default, uniform over the
            available actions.
    """

    policy: GivenPolicy

    def __init__(self, system: System, policy: ArrayLike | None = None) -> None:
        simulator = environment(system).simulator
        (observations, actions), available = simulator.spaces, simulator.available
        if not isinstance(actions, Discrete) or not (policy is None or isinstance(observations, Discrete)):
            raise TypeError(
                f"a fixed policy needs finitely many states and actions, found {system!r}; {advice(system)}"
            )
        if policy is None:
            allowed = np.ones(actions.size) if available is None else available
            self.policy = GivenPolicy(allowed / allowed.sum(-1, keepdims=True))
            return
        shape = observations.size, actions.size
        expected = f"{shape[0]} actions, or probabilities shaped {shape}"
        policy = positions(policy, getattr(system, "action_names", None), "the actions of policy")
        given = reals(policy, "policy", expected, 1, 2)
        if given.shape != shape[: given.ndim]:
            raise ValueError(f"policy must be {expected}, found the shape {given.shape}")
        if given.ndim == 1:
            given = indices(given, "policy", actions.size)[:, None] == np.arange(actions.size)
        if available is not None and (wrong := np.argwhere((given > 0) & ~available)).size:
            raise ValueError(f"policy takes action {wrong[0, 1]} in state {wrong[0, 0]}, where it is unavailable")
        self.policy = GivenPolicy(distributions(given.astype(float), "policy"))

    def request(self, _: object) -> None:
        return None

    def forward(self, values: Diagram) -> tuple[None, Policy]:
        return None, self.policy
