"""The model lens for action values, on a batch of experience."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from optics import Diagram
from optics.numbers import count
from rl.deep.batches import weighted
from rl.deep.target import Delayed
from rl.parts.experience import Correction, Transition
from rl.parts.models import Model
from rl.parts.policies import Policy
from rl.parts.values import Values
from systems.masks import bare


class BatchModel(Model):
    """`Model` on a batch: its change is the mean of δ·∇θ, so a repeated transition never overshoots.

    Behind a target network, the Bellman optic ends in the old values, and the policy is from the new.
    """

    default_steps: int = eqx.field(static=True, kw_only=True, default=1_000_000, converter=count("default_steps"))

    def forward(self, parameters: Any) -> tuple[tuple[Delayed, Policy], Policy]:
        both = parameters if isinstance(parameters, Delayed) else Delayed(parameters, parameters)
        _, policy = super().forward(both.online)
        return (both, policy), policy

    def loss(self, parameters: Delayed, policy: Policy, batch: Transition, weights: Any = 1.0) -> Array:
        """The mean of ½δ²."""
        values = jax.vmap(lambda observation: self.values.get(parameters.online, observation))(bare(batch.observation))
        predictions = jnp.where(batch.action[:, None] == jnp.arange(values.shape[1]), values, 0).sum(1)
        errors = targets(self.bellman >> Values(self.values, parameters.target), policy, batch) - predictions
        return jnp.mean(weights * jnp.where(batch.feedback.valid, errors, 0) ** 2) / 2

    def backward(self, residual: tuple[Delayed, Policy], experience: Any) -> Any:
        (parameters, policy), (batch, weights) = residual, weighted(experience)
        gradient = jax.grad(lambda online: self.loss(Delayed(online, parameters.target), policy, batch, weights))
        return Correction(-jnp.ones(()), gradient(parameters.online))


def targets(operator: Diagram, policy: Policy, batch: Transition) -> Array:
    """The continuation `bellman >> values` at each transition. No gradient flows through it."""
    return jax.lax.stop_gradient(jax.vmap(lambda transition: operator(policy, transition)[1])(batch))
