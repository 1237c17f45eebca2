"""Checks on the numbers that parts hold. A real one becomes a float, so that 1 and 1.0 compile alike."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import jax

from optics import LinearSchedule, Schedule
from optics.counts import whole

Number = float | Schedule


def _number(name: str, allowed: Callable[[float], bool], expected: str) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, LinearSchedule):
            convert(value.start)
            convert(value.end)
        if isinstance(value, Schedule | jax.core.Tracer):
            return value
        if isinstance(value, bool) or not (isinstance(value, Real) or getattr(value, "shape", None) == ()):
            raise TypeError(f"{name} must be a number or a schedule, found {value!r}")
        if not allowed(float(value)):
            raise ValueError(f"{name} must be {expected}, found {value}")
        return float(value)

    return convert


def fraction(name: str) -> Callable[[Any], Any]:
    return _number(name, lambda x: 0 <= x <= 1, "from 0 to 1")


def non_negative(name: str) -> Callable[[Any], Any]:
    return _number(name, lambda x: 0 <= x < math.inf, "finite and not negative")


def positive(name: str) -> Callable[[Any], Any]:
    return _number(name, lambda x: 0 < x < math.inf, "finite and positive")


def count(name: str, least: int = 1, most: int = 2**31 - 1) -> Callable[[Any], int]:
    return lambda value: whole(value, name, least, most)


def optional(check: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A check that also lets None through."""
    return lambda value: None if value is None else check(value)


def constant(value: Any, name: str) -> float:
    """A checked number, where a schedule would have no meaning."""
    if not isinstance(value, float):
        raise TypeError(f"{name} must be a number, found {value!r}")
    return value
