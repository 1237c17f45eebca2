"""Values that the interpreter supplies to a box afresh at every step."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class Noise(eqx.Module):
    """Randomness that a box declares by holding it in a field.

    The sample depends on the seed, the box's path and the step number, and on nothing else.
    """

    shape: tuple[int, ...] = eqx.field(static=True, default=())
    label: str = eqx.field(static=True, kw_only=True, default="")

    @property
    def words(self) -> int:
        """How many random 32-bit words one sample takes."""
        return math.prod(self.shape)

    def sample(self, bits: Array) -> Array:
        """Turn random words of shape (..., words) into samples of shape (..., *shape)."""
        raise NotImplementedError


class Uniform(Noise):
    """Uniform strictly between 0 and 1."""

    def sample(self, bits: Array) -> Array:
        unit = ((bits >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23
        return unit.reshape(bits.shape[:-1] + self.shape)


class Normal(Uniform):
    """Standard normal."""

    def sample(self, bits: Array) -> Array:
        return math.sqrt(2) * jax.lax.erf_inv(2 * super().sample(bits) - 1)


class Key(Noise):
    """A JAX random key, for any other distribution. Slower in a tight loop than the others."""

    @property
    def words(self) -> int:
        return 2 * math.prod(self.shape)

    def sample(self, bits: Array) -> Array:
        return jax.random.wrap_key_data(bits.reshape(*bits.shape[:-1], *self.shape, 2), impl="threefry2x32")


class Schedule(eqx.Module):
    """A number that changes with time. It can stand in any field that holds a float."""

    def at(self, step: Any) -> Array:
        """The value after `step` steps, counting every step inside a batch."""
        raise NotImplementedError


def _number(value: Any) -> Any:
    return value if isinstance(value, jax.core.Tracer) else float(value)


class LinearSchedule(Schedule):
    """From `start` to `end` in a straight line over `steps` steps, and `end` from then on.

    >>> float(LinearSchedule(1.0, 0.0, steps=100).at(25))
    0.75
    """

    start: float = eqx.field(converter=_number)
    end: float = eqx.field(converter=_number)
    steps: float = eqx.field(converter=float)

    def __check_init__(self) -> None:
        if not self.steps > 0:
            raise ValueError(f"steps must be positive, found {self.steps}")

    def at(self, step: Any) -> Array:
        share = step / self.steps
        return jnp.where(share < 1, self.start + (self.end - self.start) * share, self.end)
