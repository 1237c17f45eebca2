"""A policy, and the kind of box that makes one of values."""

from __future__ import annotations

from abc import abstractmethod
from typing import Generic, TypeVar

import equinox as eqx

from optics import Box
from optics.wires import PyTree
from rl.heads.values import Values
from rl.policies.distributions import Distribution
from rl.wires import POLICY, VALUES

D = TypeVar("D", bound=Distribution, covariant=True)


class Policy(eqx.Module, Generic[D]):
    """s ↦ π(· | s): a function from an observation to a `Distribution` over actions. It travels on a wire.

    >>> import jax.numpy as jnp, rl
    >>> policy = rl.EpsilonGreedy(0.5).get(rl.Values(rl.Table(), jnp.array([[1.0, 2.0]])))
    >>> policy(0).probabilities.tolist(), policy.greedy()(0).probabilities.tolist()
    ([0.25, 0.75], [0.0, 1.0])
    """

    @abstractmethod
    def __call__(self, observation: PyTree) -> D:
        """It has `sample`, `log_probability`, `entropy` and `mode`; on finite actions also `probabilities`, and
        if it is greedy `values`.
        """

    @abstractmethod
    def greedy(self) -> Policy:
        """This policy without its exploration."""


class PolicyBox(Box):
    """A box from values to a policy. One that can serve an actor has `parameters(actions)`, which gives its own.

    >>> import jax.numpy as jnp, rl
    >>> class Proportional(rl.Policy):
    ...     values: rl.Values
    ...     def __call__(self, observation):
    ...         weights = self.values.of(observation)
    ...         return rl.Categorical(weights / weights.sum())
    ...     def greedy(self):
    ...         return rl.EpsilonGreedy(0).get(self.values)
    >>> class Matching(PolicyBox):
    ...     def forward(self, values):
    ...         return None, Proportional(values)
    >>> Matching().get(rl.Values(rl.Table(), jnp.array([[1.0, 3.0]])))(0).probabilities.tolist()
    [0.25, 0.75]
    """

    role = "policy"
    dom, cod = (VALUES,), (POLICY,)

    @abstractmethod
    def forward(self, values: Values, /) -> tuple[None, Policy]:
        """(None, the policy)"""

    def backward(self, *_: object) -> None:
        return None
