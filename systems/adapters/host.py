"""The Python side of a compiled run: it keeps the live copies of Gymnasium environments, and answers for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax

from systems.adapters.relay import Outside, relayed
from systems.loading import own_code
from systems.spaces import Discrete

if TYPE_CHECKING:
    from systems.adapters.factory import Factory

T = TypeVar("T")


class OpenEpisode(NamedTuple):
    """All that is needed to bring a fresh copy to the same point, and the answer that it should then give.

    The first `size` bytes of `actions` count. A live episode goes on adding to them.
    """

    source: int
    seed: int
    actions: bytearray
    size: int
    answer: bytes


@dataclass(slots=True)
class _Live:
    source: Factory
    env: Any
    answer: bytes
    actions: bytearray


class Host:
    def __init__(self, sources: list[Factory]) -> None:
        self._sources = sources
        self._spare: dict[Factory, list[Any]] = {source: [] for source in sources}
        self._live: dict[bytes, _Live] = {}
        self.closing = ExitStack()

    def _begin(self, source: Factory, seed: bytes) -> _Live:
        if not self._spare[source]:
            with own_code("the environment"):
                self._spare[source].append(source.make())
            made = self._spare[source][0]
            if any(made.unwrapped is live.env.unwrapped for live in self._live.values()):
                raise ValueError(
                    f"the function for {source.name} gave the same environment twice; it must make a new one"
                )
            self.closing.callback(made.close)
        env = self._spare[source].pop()
        self._live[seed] = _Live(source, env, source.reset(env, int.from_bytes(seed[:4], "little")), bytearray())
        return self._live[seed]

    def _end(self, *seeds: bytes) -> None:
        for live in filter(None, (self._live.pop(seed, None) for seed in seeds)):
            self._spare[live.source].append(live.env)

    def reset(self, source: Factory, requests: bytes, width: int) -> bytes:
        """A request is the new seed, whether the last episode is over, whether it was alone, and its seed."""
        answers = [bytes(4 * source.width)] * (len(requests) // width)
        for row, over in enumerate(requests[8::width]):
            if over:
                request = requests[row * width : (row + 1) * width]
                self._end(*(list(self._live) if request[12] else [request[16:]]))
                answers[row] = self._begin(source, request[:8]).answer
        return b"".join(answers)

    def step(self, source: Factory, requests: bytes, width: int) -> bytes:
        """A request is the episode's seed, a word that is not read, and the action."""
        answers = b""
        for start in range(0, len(requests), width):
            live, action = self._live[requests[start : start + 8]], requests[start + 12 : start + width]
            live.actions += action
            live.answer = source.step(live.env, action)
            answers += live.answer
        return answers

    def position(self) -> tuple[OpenEpisode, ...]:
        return tuple(
            OpenEpisode(
                self._sources.index(x.source), int.from_bytes(seed, "little"), x.actions, len(x.actions), x.answer
            )
            for seed, x in self._live.items()
            if not x.answer[4]
        )

    def restore(self, position: tuple[OpenEpisode, ...]) -> bool:
        """Replay the open episodes, and say whether they all came out as before."""
        self._end(*self._live)
        same = True
        for episode in position:
            live = self._begin(self._sources[episode.source], episode.seed.to_bytes(8, "little"))
            space = live.source.spaces.action
            width, live.actions = 4 if isinstance(space, Discrete) else 4 * space.size, episode.actions[: episode.size]
            for start in range(0, episode.size, width):
                if not live.answer[4]:
                    live.answer = live.source.step(live.env, bytes(live.actions[start : start + width]))
            same &= live.answer == episode.answer
        return same

    def call(self, function: Callable[[], T]) -> T:
        """Run a compiled function to its end, serving the environments in it."""
        return relayed(function, self) if self._sources else function()


def _sources(tree: Any) -> list[Any]:
    return list(dict.fromkeys(leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Outside)))


def hosted(tree: Any) -> bool:
    """Whether a diagram or a simulator holds an environment that runs in Python."""
    return bool(_sources(tree))


@contextmanager
def serving(tree: Any) -> Iterator[Host]:
    """A host for the Python environments in a diagram or a simulator. It closes every copy at the end."""
    host = Host(_sources(tree))
    with host.closing:
        yield host
