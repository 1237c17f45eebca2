"""What no wire carries as an array, but follows from what one does: losses, entropy and KL divergence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from optics.iteration import is_blank
from rl.heads.actor import apart
from rl.objective import Objective
from rl.policies.distributions import DiagonalNormal, Distribution
from rl.policies.policy import Policy
from systems.experience import Transition


class Diagnostic(NamedTuple):
    """`measure(kept, forward, backward)` gives what to keep, and the numbers. `sign` is an array that its wire has."""

    sign: str
    measure: Callable[[Any, Any, Any], tuple[Any, Array]]


def _loss(part: int | None) -> Diagnostic:
    def measure(_kept: Any, _parameters: Any, objective: Objective) -> tuple[None, Array]:
        found = objective if part is None else apart(objective)[part]
        if found is None:
            raise ValueError("'policy_loss' needs an actor that shares its update with its critic; record 'loss'")
        return None, found.value(found.parameters)

    return Diagnostic("examples.error", measure)


def _inner(distribution: Distribution) -> Distribution | None:
    """The distribution that this one is a function of, if any."""
    return next((x for x in vars(distribution).values() if isinstance(x, Distribution)), None)


def entropy(distribution: Any) -> Array:
    """One that is a function of another distribution has that one's, unless it can `draw` with a log density.

    A real action's log density is a sum over its normal noises, so one Gauss–Hermite rule averages it for them all.
    """
    draws = hasattr(distribution, "draw")
    if not draws and (inner := _inner(distribution)) is not None:
        return entropy(inner)
    if not draws and not isinstance(distribution, DiagonalNormal):
        return distribution.entropy

    def log_density(node: Array) -> Array:
        noise = jnp.full_like(distribution.mode, node)
        return distribution.draw(noise)[1] if draws else distribution.log_probability(distribution.sample(noise))

    nodes, weights = np.polynomial.hermite_e.hermegauss(32)
    return -jax.vmap(log_density)(jnp.asarray(nodes)) @ jnp.asarray(weights / weights.sum())


def _entropy(_kept: Any, policy: Policy, experience: Transition) -> tuple[None, Array]:
    return None, jax.vmap(lambda x: entropy(policy(x)))(experience.flattened().observation)


def divergence(old: Any, new: Any) -> Array:
    """KL(old ‖ new). For normals the log-ratio is a quadratic in each noise, so its mean at ±1 is exact.

    >>> old, new = (DiagonalNormal(jnp.array([mean]), jnp.zeros(1)) for mean in (0.0, 1.0))
    >>> round(float(divergence(old, new)), 5)
    0.5
    """
    if (inner := _inner(old)) is not None:
        return divergence(inner, _inner(new))
    if hasattr(old, "probabilities"):
        return (old.probabilities * (old.log_probabilities - new.log_probabilities)).sum()
    draws = (old.sample(jnp.full_like(old.mode, noise)) for noise in (-1, 1))
    return jnp.stack([old.log_probability(x) - new.log_probability(x) for x in draws]).mean()


def _kl(kept: Any, policy: Policy, experience: Transition) -> tuple[Any, Array]:
    """Keeps the latest observations and the policy there, to compare with the next policy."""
    observations = experience.flattened().observation
    now = jnp.bool(True), observations, jax.vmap(policy)(observations)
    begun, earlier, old = now if is_blank(kept) else kept
    return now, jnp.where(begun, jax.vmap(lambda x, was: divergence(was, policy(x)))(earlier, old), jnp.nan)


DIAGNOSTICS = {
    "loss": _loss(None),
    "value_loss": _loss(0),
    "policy_loss": _loss(1),
    "entropy": Diagnostic("feedback.reward", _entropy),
    "kl": Diagnostic("feedback.reward", _kl),
}
