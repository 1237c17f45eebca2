"""Algorithms by their names on the command line."""

from collections.abc import Callable

import rl
from optics import Diagram

NAMES = ("q-learning", "sarsa", "expected-sarsa", "value-iteration", "value-gradient", "ctac")


def algorithm(name: str) -> Callable[..., Diagram]:
    if name not in NAMES:
        raise ValueError(f"no algorithm is named {name!r}; the algorithms are: {', '.join(NAMES)}")
    return getattr(rl, name.replace("-", "_"))
