"""What an environment shows and what it accepts."""

import math
from typing import Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np


class Space(Protocol):
    """What an observation may be. A box on the way to the agent may put a space of its own in its place."""

    @property
    def size(self) -> int:
        """How many values there are, if each is an index; and otherwise how many numbers each has."""

    @property
    def element(self) -> jax.ShapeDtypeStruct:
        """The type of each value."""


class Digit(NamedTuple):
    """One of the numbers that an index is made of: a quantity if it is `ordered`, and otherwise a category."""

    size: int
    ordered: bool


class Discrete(NamedTuple):
    """The integers from 0 to size − 1.

    If actions are `masked`, each observation is `Masked`. An index that stands for several numbers
    has them as `digits`, the most significant first.

    >>> print(Discrete(4))
    one of 4
    """

    size: int
    masked: bool = False
    digits: tuple[Digit, ...] = ()

    @property
    def element(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((), np.int32)

    def __str__(self) -> str:
        return f"one of {self.size}"


class Continuous(NamedTuple):
    """Real vectors of this length. `low` and `high` bound each entry, or are None where there is no bound.

    >>> Continuous(2, low=(0.0, -1.0)).bounds
    (array([ 0., -1.]), array([inf, inf]))
    """

    size: int
    low: tuple[float, ...] | None = None
    high: tuple[float, ...] | None = None

    @property
    def element(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.size,), jax.dtypes.canonicalize_dtype(float))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """`low` and `high`, infinite where there is no bound."""
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        return np.full(self.size, low, float), np.full(self.size, high, float)

    def __str__(self) -> str:
        return f"a real vector of length {self.size}"


Seen = TypeVar("Seen", bound=Space, covariant=True)


class Spaces(NamedTuple, Generic[Seen]):
    """An environment's request to its agent, from which the learner sizes its parameters.

    >>> Spaces(observation=Continuous(3), action=Discrete(2)).observation.element.shape
    (3,)
    """

    observation: Seen
    action: Discrete | Continuous

    def masking(self, masked: bool) -> "Spaces[Seen]":
        """With its actions `masked` or not, if they are finite."""
        return self._replace(action=self.action._replace(masked=masked)) if isinstance(self.action, Discrete) else self


class Image(NamedTuple):
    """Arrays shaped (height, width, channels)."""

    shape: tuple[int, int, int]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def element(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, jax.dtypes.canonicalize_dtype(self.dtype))

    def __str__(self) -> str:
        return f"an image shaped {self.shape}"


class Frames(NamedTuple):
    """`steps` vectors of length `width` in rows, oldest first. A last column is 0 before the episode, and then 1."""

    steps: int
    width: int

    @property
    def size(self) -> int:
        return self.steps * (self.width + 1)

    @property
    def element(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.steps, self.width + 1), jax.dtypes.canonicalize_dtype(float))

    def __str__(self) -> str:
        return f"a sequence of {self.steps} vectors"
