"""Values that the interpreter supplies to a box afresh at every step."""

import math
from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array


class Noise(eqx.Module):
    """Randomness that a box declares by holding it in a field.

    The sample depends on the seed, the box's path and the step number, and on nothing else.

    >>> class Bits(Noise):
    ...     def sample(self, bits):
    ...         return (bits & 1).reshape(bits.shape[:-1] + self.shape)
    >>> Bits((3,)).sample(jnp.uint32([4, 7, 9])).tolist()
    [0, 1, 1]
    """

    shape: tuple[int, ...] = eqx.field(static=True, default=())
    label: str = eqx.field(static=True, kw_only=True, default="")

    @property
    def words(self) -> int:
        """How many random 32-bit words one sample takes."""
        return math.prod(self.shape)

    @abstractmethod
    def sample(self, bits: Array) -> Array:
        """Turn random words of shape (..., words) into samples of shape (..., *shape)."""


class Uniform(Noise):
    """Uniform strictly between 0 and 1: (k + ½) / 2²³, where k is the top 23 bits of a word.

    >>> Uniform((2,)).sample(jnp.uint32([2**30, 2**31])).round(3).tolist()
    [0.25, 0.5]
    """

    def sample(self, bits: Array) -> Array:
        unit = ((bits >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23
        return unit.reshape(bits.shape[:-1] + self.shape)


class Normal(Uniform):
    """Standard normal: Φ⁻¹(u), of a uniform u.

    >>> round(float(Normal().sample(jnp.uint32([int(0.975 * 2**32)]))), 2)
    1.96
    """

    def sample(self, bits: Array) -> Array:
        return math.sqrt(2) * jax.lax.erf_inv(2 * super().sample(bits) - 1)


class Key(Noise):
    """A JAX random key, for any other distribution. Slower in a tight loop than the others.

    >>> jax.random.key_data(Key().sample(jnp.uint32([0, 7]))).tolist()  # as jax.random.key(7)
    [0, 7]
    """

    @property
    def words(self) -> int:
        return 2 * math.prod(self.shape)

    def sample(self, bits: Array) -> Array:
        return jax.random.wrap_key_data(bits.reshape(*bits.shape[:-1], *self.shape, 2), impl="threefry2x32")


class Schedule(eqx.Module):
    """A number that changes with time. It can stand in any field that holds a float.

    >>> class Harmonic(Schedule):
    ...     def at(self, step):
    ...         return 1 / (1 + step)
    >>> Harmonic().at(3)
    0.25
    """

    @abstractmethod
    def at(self, step: float | Array) -> Array:
        """The value after `step` steps, counting every step inside a batch."""


def _number(value: float | Array) -> float | Array:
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

    def at(self, step: float | Array) -> Array:
        share = step / self.steps
        return jnp.where(share < 1, self.start + (self.end - self.start) * share, self.end)
