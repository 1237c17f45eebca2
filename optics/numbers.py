"""Checks on the numbers that parts hold. A real one becomes a float, so that 1 and 1.0 compile alike."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, TypeVar

import jax

from optics import LinearSchedule, Schedule
from optics.counts import whole

Number = float | Schedule

N = TypeVar("N")
M = TypeVar("M")


def _number(name: str, allowed: Callable[[float], bool], expected: str) -> Callable[[N], N]:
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


def fraction(name: str) -> Callable[[N], N]:
    return _number(name, lambda x: 0 <= x <= 1, "from 0 to 1")


def non_negative(name: str) -> Callable[[N], N]:
    return _number(name, lambda x: 0 <= x < math.inf, "finite and not negative")


def positive(name: str) -> Callable[[N], N]:
    return _number(name, lambda x: 0 < x < math.inf, "finite and positive")


def count(name: str, least: int = 1, most: int = 2**31 - 1) -> Callable[[object], int]:
    return lambda value: whole(value, name, least, most)


def optional(check: Callable[[N], M]) -> Callable[[N | None], M | None]:
    """A check that also lets None through."""
    return lambda value: None if value is None else check(value)


def constant(value: object, name: str) -> float:
    """A checked number, where a schedule would have no meaning."""
    if not isinstance(value, float):
        raise TypeError(f"{name} must be a number, found {value!r}")
    return value
