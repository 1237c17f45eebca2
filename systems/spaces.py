"""What an environment shows and what it accepts."""

from typing import Any, NamedTuple


class Digit(NamedTuple):
    """One of the numbers that an index is made of: a quantity if it is `ordered`, and otherwise a category."""

    size: int
    ordered: bool


class Discrete(NamedTuple):
    """The integers from 0 to size − 1.

    If actions are `masked`, each observation is `Masked`. An index that stands for several numbers
    has them as `digits`, the most significant first.
    """

    size: int
    masked: bool = False
    digits: tuple[Digit, ...] = ()

    def __str__(self) -> str:
        return f"one of {self.size}"


class Continuous(NamedTuple):
    """Real vectors of this length. `low` and `high` bound each entry, or are None where there is no bound."""

    size: int
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None

    def __str__(self) -> str:
        return f"a real vector of length {self.size}"


class Spaces(NamedTuple):
    """An environment's request to its agent, from which the learner sizes its parameters.

    Each is a `Discrete` or a `Continuous`, unless a box on the way has put a space of its own there.
    """

    observation: Any
    action: Any
