"""Memory in front of an agent: combs that show it more than the latest observation."""

from __future__ import annotations

from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from optics.numbers import count
from optics.wires import PyTree
from systems.environment import Feedback, select
from systems.masks import bare, beneath
from systems.spaces import Continuous, Discrete, Frames, Image, Spaces

Plain = Discrete | Continuous

MOST_VIEWS = 2 * 10**7
"""The most things that a memory of finite observations may show, each of which is a row of a table."""


class Recall(Comb):
    """A comb that keeps something of the episode so far, and shows it to the agent with each observation."""

    @abstractmethod
    def space(self, observations: Plain) -> Plain | Image | Frames:
        """The space of what `see` shows."""

    @abstractmethod
    def empty(self, observations: Plain) -> PyTree:
        """What is kept when an episode starts."""

    @abstractmethod
    def see(self, kept: PyTree, observation: Array) -> tuple[Array, PyTree]:
        """What is shown with this observation, and what is kept after it."""

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return Show(self), Relay(self), 1


class Recollection(NamedTuple):
    kept: PyTree
    empty: PyTree


class Show(Stateful):
    """The side before the agent, which holds the memory and empties it when an episode is over."""

    recall: Recall
    dom, cod = ("observation",), ("observation", "kept")
    episodic = True

    def initial(self, key: Array, _: None, observations: Plain) -> Recollection:
        return Recollection(self.recall.empty(observations), self.recall.empty(observations))

    def forward(self, memory: Recollection, observation: PyTree) -> tuple[Recollection, tuple[PyTree, PyTree]]:
        shown, kept = self.recall.see(memory.kept, bare(observation))
        return memory._replace(kept=kept), (beneath(lambda _: shown, observation), kept)

    def backward(self, memory: Recollection, _: None, over: Array) -> tuple[Recollection, None]:
        return memory._replace(kept=select(over, memory.empty, memory.kept)), None


class Relay(Box):
    """The side after the agent. It shows the feedback's observation as the next step will show it."""

    recall: Recall
    dom, cod = ("action", "kept"), ("action",)
    accepts_back = (Feedback,)

    def request(self, spaces: Spaces) -> tuple[Spaces, Plain]:
        return spaces._replace(observation=self.recall.space(spaces.observation)), spaces.observation

    def forward(self, action: Array, kept: PyTree) -> tuple[PyTree, Array]:
        return kept, action

    def backward(self, kept: PyTree, feedback: Feedback) -> tuple[Feedback, Array]:
        shown = beneath(lambda observation: self.recall.see(kept, observation)[0], feedback.observation)
        return feedback._replace(observation=shown), feedback.over


class Numeral(NamedTuple):
    """A number written with the digits 0 to base − 1."""

    value: Array
    base: Array


class Memory(Recall):
    """Shows any agent the `length` observations before the latest too, back to the start of the episode.

    Real vectors are joined, the latest first, with zeros for what came before the episode. One of
    n observations becomes one of n × (n + 1)**length.

    >>> print(Memory(2).space(Continuous(3)), "or", Memory(2).space(Discrete(3)))
    a real vector of length 9 or one of 48
    """

    length: int = eqx.field(static=True, converter=count("length", least=0))
    role = "memory"

    def space(self, observations: Plain) -> Plain:
        if isinstance(observations, Continuous):
            (size, low, high), copies = observations, self.length + 1
            return Continuous(size * copies, low and low * copies, high and high * copies)
        if not isinstance(observations, Discrete):
            raise TypeError(f"a memory takes finite observations or real vectors, found {observations}")
        fitting = [size for n in range(32) if (size := observations.size * (observations.size + 1) ** n) <= MOST_VIEWS]
        if self.length >= len(fitting):
            raise ValueError(
                f"length must be at most {max(len(fitting) - 1, 0)} with {observations.size:,} observations, "
                f"to keep to {MOST_VIEWS:,} histories; found {self.length}"
            )
        return Discrete(fitting[self.length])

    def empty(self, observations: Plain) -> Array | Numeral:
        if isinstance(observations, Continuous):
            return jnp.zeros(observations.size * self.length)
        return Numeral(jnp.int32(0), jnp.int32(observations.size + 1))

    def see(self, kept: Array | Numeral, observation: Array) -> tuple[Array, Array | Numeral]:
        if not isinstance(kept, Numeral):
            shown = jnp.concatenate([observation, kept])
            return shown, shown[: len(kept)]
        digits = (kept.value * kept.base + observation + 1) % kept.base**self.length
        return kept.value * (kept.base - 1) + observation, kept._replace(value=digits)


class Timer(Recall):
    """Shows an agent the step t of its episode with the state s, as t × S + s. It stops at horizon − 1.

    >>> print(Timer(horizon=10).space(Discrete(16)))
    one of 160
    """

    horizon: int = eqx.field(static=True, converter=count("horizon"))
    role = "timer"

    def space(self, observations: Plain) -> Discrete:
        return Discrete(self.horizon * observations.size)

    def empty(self, observations: Plain) -> Numeral:
        return Numeral(jnp.int32(0), jnp.int32(observations.size))

    def see(self, kept: Numeral, observation: Array) -> tuple[Array, Numeral]:
        return kept.value * kept.base + observation, kept._replace(value=jnp.minimum(kept.value + 1, self.horizon - 1))
