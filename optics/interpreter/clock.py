"""A step counter of 64 bits, held in two words so that it works without JAX's 64-bit mode."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Clock(NamedTuple):
    high: Array
    low: Array

    @staticmethod
    def at(step: int) -> Clock:
        return Clock(jnp.uint32(step >> 32), jnp.uint32(step & 0xFFFFFFFF))

    def plus(self, steps: ArrayLike) -> Clock:
        low = self.low + jnp.asarray(steps, jnp.uint32)
        return Clock(self.high + (low < self.low).astype(jnp.uint32), low)

    def times(self, factor: int) -> Clock:
        by = jnp.uint32(factor)
        return Clock(self.high * by + jax.lax.mulhi(self.low, by), self.low * by)

    def approximately(self) -> Array:
        return self.high.astype(float) * 2.0**32 + self.low.astype(float)

    def __int__(self) -> int:
        return int(self.high) << 32 | int(self.low)
