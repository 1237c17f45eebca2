"""The Python side of a compiled run: it keeps the open episodes of Gymnasium environments, and answers for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import jax

from optics.wires import PyTree
from systems.adapters.pool import Live, Pool
from systems.adapters.relay import Outside, Relay
from systems.adapters.worker import Remote

if TYPE_CHECKING:
    from systems.adapters.factory import Factory

T = TypeVar("T")

RESET = 24
"""The bytes of a request to reset: the new seed, whether the last episode is over, whether it was alone, its seed."""


class OpenEpisode(NamedTuple):
    """All that is needed to bring a fresh copy to the same point, and the answer that it should then give.

    The first `size` bytes of `actions` count. A live episode goes on adding to them.
    """

    source: int
    seed: int
    actions: bytearray
    size: int
    answer: bytes


class Host(Relay):
    def __init__(self, sources: list[Factory]) -> None:
        self.closing = ExitStack()
        self._pools = {source: Pool(source, self.closing) for source in sources}
        self._live: dict[bytes, Live] = {}

    def _begin(self, source: Factory, seeds: list[bytes]) -> list[Live]:
        episodes = self._pools[source].begin([int.from_bytes(seed[:4], "little") for seed in seeds])
        self._live.update(zip(seeds, episodes, strict=True))
        return episodes

    def _end(self, *seeds: bytes) -> None:
        for seed in seeds:
            if episode := self._live.pop(seed, None):
                self._pools[episode.source].end(episode)

    def reset(self, source: Factory, requests: bytes) -> bytes:
        """A copy whose episode is not over gets zeros."""
        starts = [start for start in range(0, len(requests), RESET) if requests[start + 8]]
        for start in starts:
            self._end(*(list(self._live) if requests[start + 12] else [requests[start + 16 : start + RESET]]))
        answers = [bytes(4 * source.width)] * (len(requests) // RESET)
        for start, episode in zip(starts, self._begin(source, [requests[x : x + 8] for x in starts]), strict=True):
            answers[start // RESET] = episode.answer
        return b"".join(answers)

    def step(self, source: Factory, requests: bytes) -> bytes:
        """A request is the episode's seed, a word that is not read, and the action."""
        live = self._live
        if len(requests) == source.request.size and type((episode := live[requests[:8]]).env) is not Remote:
            return episode.step(requests[12:])
        return self._pools[source].step([(live[seed], action) for seed, action in source.request.iter_unpack(requests)])

    def position(self) -> tuple[OpenEpisode, ...]:
        sources = list(self._pools)
        return tuple(
            OpenEpisode(sources.index(x.source), int.from_bytes(seed, "little"), x.actions, len(x.actions), x.answer)
            for seed, x in self._live.items()
            if not x.over
        )

    def restore(self, position: tuple[OpenEpisode, ...]) -> bool:
        """Replay the open episodes, and say whether they all came out as before."""
        self._end(*self._live)
        same = True
        for saved in position:
            (episode,) = self._begin(list(self._pools)[saved.source], [saved.seed.to_bytes(8, "little")])
            episode.replay(bytes(saved.actions[: saved.size]))
            same &= episode.answer == saved.answer
        return same

    def call(self, function: Callable[..., T], *used_up: PyTree) -> T:
        """Run a compiled function to its end, serving the environments in it."""
        return self.run(function, *used_up) if self._pools else function(*used_up)


def _sources(tree: PyTree) -> list[PyTree]:
    return list(dict.fromkeys(leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Outside)))


def hosted(tree: PyTree) -> bool:
    """Whether a diagram or a simulator holds an environment that runs in Python."""
    return bool(_sources(tree))


@contextmanager
def serving(tree: PyTree) -> Iterator[Host]:
    """A host for the Python environments in a diagram or a simulator. It closes every copy at the end."""
    host = Host(_sources(tree))
    with host.closing:
        yield host
