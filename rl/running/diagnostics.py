"""What no wire carries as an array, but follows from what one does: losses, entropy and KL divergence."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from optics.iteration import is_blank
from optics.wires import PyTree
from rl.heads.actor import apart
from rl.objective import Objective
from rl.policies.distributions import DiagonalNormal, Distribution, Finite
from rl.policies.policy import Policy
from systems.experience import Transition


class Diagnostic(NamedTuple):
    """`measure(kept, forward, backward)` gives what to keep, and the numbers. `sign` is an array that its wire has."""

    sign: str
    measure: Callable[..., tuple[PyTree, Array]]


def _loss(part: int | None) -> Diagnostic:
    def measure(_kept: PyTree, _parameters: PyTree, objective: Objective) -> tuple[tuple[()], Array]:
        found = objective if part is None else apart(objective)[part]
        if found is None:
            raise ValueError("'policy_loss' needs an actor that shares its update with its critic; record 'loss'")
        return (), found.value(found.parameters)

    return Diagnostic("examples.error", measure)


def _inner(distribution: Distribution) -> Distribution | None:
    """The distribution that this one is a function of, if any."""
    return next((x for x in vars(distribution).values() if isinstance(x, Distribution)), None)


def entropy(distribution: Distribution) -> Array:
    """One that is a function of another has that one's, unless it can `draw` with a log density of its own."""
    inner = _inner(distribution)
    return distribution.entropy if inner is None or hasattr(distribution, "draw") else entropy(inner)


def _entropy(_kept: PyTree, policy: Policy, experience: Transition) -> tuple[tuple[()], Array]:
    return (), jax.vmap(lambda x: entropy(policy(x)))(experience.flattened().observation)


def divergence(old: Distribution, new: Distribution) -> Array:
    """KL(old ‖ new). For normals the log-ratio is a quadratic in each noise, so its mean at ±1 is exact.

    >>> old, new = (DiagonalNormal(jnp.array([mean]), jnp.zeros(1)) for mean in (0.0, 1.0))
    >>> round(float(divergence(old, new)), 5)
    0.5
    """
    if (was := _inner(old)) and (now := _inner(new)):
        return divergence(was, now)
    if isinstance(old, Finite) and isinstance(new, Finite):
        return (old.probabilities * (old.log_probabilities - new.log_probabilities)).sum()
    if not isinstance(old, DiagonalNormal):
        raise TypeError(f"{type(old).__name__} is neither finite nor normal")
    draws = (old.sample(jnp.full_like(old.mode, noise)) for noise in (-1, 1))
    return jnp.stack([old.log_probability(x) - new.log_probability(x) for x in draws]).mean()


def _kl(kept: PyTree, policy: Policy, experience: Transition) -> tuple[PyTree, Array]:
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
