"""Memory in front of an agent: combs that show it more than the latest observation."""

from __future__ import annotations

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from optics import Box, Comb, Diagram, Stateful
from optics.numbers import count
from systems.environment import Feedback, select
from systems.masks import bare, beneath
from systems.spaces import Continuous, Discrete, Spaces

MOST_VIEWS = 2 * 10**7
"""The most things that a memory of finite observations may show, each of which is a row of a table."""


class Recall(eqx.Module):
    """What is kept of an episode so far, and what the agent sees of it."""

    def space(self, observations: Any) -> Any:
        """The space of what `see` shows."""
        raise NotImplementedError

    def empty(self, observations: Any) -> Any:
        """What is kept when an episode starts."""
        raise NotImplementedError

    def see(self, kept: Any, observation: Any) -> tuple[Any, Any]:
        """What is shown with this observation, and what is kept after it."""
        raise NotImplementedError


class Recollection(NamedTuple):
    kept: Any
    empty: Any


class Show(Stateful):
    """The side before the agent, which holds the memory and empties it when an episode is over."""

    recall: Recall
    dom, cod = ("observation",), ("observation", "kept")
    episodic = True

    def initial(self, key: Array, _: Any, observations: Any) -> Recollection:
        return Recollection(self.recall.empty(observations), self.recall.empty(observations))

    def forward(self, memory: Recollection, observation: Any) -> tuple[Recollection, tuple[Any, Any]]:
        shown, kept = self.recall.see(memory.kept, bare(observation))
        return memory._replace(kept=kept), (beneath(lambda _: shown, observation), kept)

    def backward(self, memory: Recollection, _: Any, over: Array) -> tuple[Recollection, None]:
        return memory._replace(kept=select(over, memory.empty, memory.kept)), None


class Relay(Box):
    """The side after the agent. It shows the feedback's observation as the next step will show it."""

    recall: Recall
    dom, cod = ("action", "kept"), ("action",)
    accepts_back = (Feedback,)

    def request(self, spaces: Spaces) -> tuple[Spaces, Any]:
        return spaces._replace(observation=self.recall.space(spaces.observation)), spaces.observation

    def forward(self, action: Array, kept: Any) -> tuple[Any, Array]:
        return kept, action

    def backward(self, kept: Any, feedback: Feedback) -> tuple[Feedback, Array]:
        shown = beneath(lambda observation: self.recall.see(kept, observation)[0], feedback.observation)
        return feedback._replace(observation=shown), feedback.over


class Numeral(NamedTuple):
    """A number written with the digits 0 to base − 1."""

    value: Array
    base: Array


class Latest(Recall):
    length: int = eqx.field(static=True)

    def space(self, observations: Any) -> Any:
        if isinstance(observations, Continuous):
            size, *bounds = observations
            return Continuous(size * (self.length + 1), *(bound and bound * (self.length + 1) for bound in bounds))
        if not isinstance(observations, Discrete):
            raise TypeError(f"a memory takes finite observations or real vectors, found {observations}")
        fitting = [size for n in range(32) if (size := observations.size * (observations.size + 1) ** n) <= MOST_VIEWS]
        if self.length >= len(fitting):
            raise ValueError(
                f"length must be at most {max(len(fitting) - 1, 0)} with {observations.size:,} observations, "
                f"to keep to {MOST_VIEWS:,} histories; found {self.length}"
            )
        return Discrete(fitting[self.length])

    def empty(self, observations: Any) -> Any:
        if isinstance(observations, Continuous):
            return jnp.zeros(observations.size * self.length)
        return Numeral(jnp.int32(0), jnp.int32(observations.size + 1))

    def see(self, kept: Any, observation: Any) -> tuple[Any, Any]:
        if not isinstance(kept, Numeral):
            shown = jnp.concatenate([observation, kept])
            return shown, shown[: len(kept)]
        digits = (kept.value * kept.base + observation + 1) % kept.base**self.length
        return kept.value * (kept.base - 1) + observation, kept._replace(value=digits)


class Memory(Comb):
    """Shows any agent the `length` observations before the latest too, back to the start of the episode.

    Real vectors are joined, the latest first, with zeros for what came before the episode. One of
    n observations becomes one of n × (n + 1)**length.
    """

    length: int = eqx.field(static=True, converter=count("length", least=0))
    role = "memory"

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return Show(Latest(self.length)), Relay(Latest(self.length)), 1


class Elapsed(Recall):
    horizon: int = eqx.field(static=True)

    def space(self, observations: Discrete) -> Discrete:
        return Discrete(self.horizon * observations.size)

    def empty(self, observations: Discrete) -> Numeral:
        return Numeral(jnp.int32(0), jnp.int32(observations.size))

    def see(self, kept: Numeral, observation: Array) -> tuple[Array, Numeral]:
        return kept.value * kept.base + observation, kept._replace(value=jnp.minimum(kept.value + 1, self.horizon - 1))


class Timer(Comb):
    """Shows an agent the step t of its episode with the state s, as t × S + s. It stops at horizon − 1."""

    horizon: int = eqx.field(static=True, converter=count("horizon"))
    role = "timer"

    def sides(self) -> tuple[Diagram, Diagram, int]:
        return Show(Elapsed(self.horizon)), Relay(Elapsed(self.horizon)), 1
