"""The Python side of a compiled run: it keeps the live copies of Gymnasium environments, and answers for them.

The compiled loop runs on XLA's threads and sends a request at each step, which is cheaper than
leaving the loop and entering it again. The thread that started the run answers, so an environment
that is bound to a thread works, and an exception is raised as itself once the loop has unwound.
"""

from __future__ import annotations

import ctypes
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import numpy as np

from systems.loading import own_code
from systems.spaces import Discrete

if TYPE_CHECKING:
    from systems.source import Source

T = TypeVar("T")


class _Line:
    """Between the compiled loop and the host. None on either queue says that its writer has stopped."""

    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.busy = threading.Lock()


_turn, _thread = threading.RLock(), threading.local()
_lines: list[_Line] = []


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
    source: Source
    env: Any
    answer: bytes
    actions: bytearray


class Host:
    def __init__(self, sources: list[Source]) -> None:
        self._sources = sources
        self._spare: dict[Source, list[Any]] = {source: [] for source in sources}
        self._live: dict[bytes, _Live] = {}
        self.closing = ExitStack()

    def _begin(self, source: Source, seed: bytes) -> _Live:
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

    def reset(self, source: Source, requests: bytes, width: int) -> bytes:
        """A request is the new seed, whether the last episode is over, whether it was alone, and its seed."""
        answers = [bytes(4 * source.width)] * (len(requests) // width)
        for row, over in enumerate(requests[8::width]):
            if over:
                request = requests[row * width : (row + 1) * width]
                self._end(*(list(self._live) if request[12] else [request[16:]]))
                answers[row] = self._begin(source, request[:8]).answer
        return b"".join(answers)

    def step(self, source: Source, requests: bytes, width: int) -> bytes:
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
        if not self._sources:
            return function()

        line, double = _Line(), jax.enable_x64.value

        def finish() -> T:
            try:
                with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(double):
                    return jax.block_until_ready(function())
            finally:
                line.requests.put(None)

        with _turn, ThreadPoolExecutor(1) as pool:
            _lines.append(line)
            try:
                running = pool.submit(finish)
                while request := line.requests.get():
                    serve, source, asked, width = request
                    line.answers.put(serve(self, source, asked, width))
            finally:
                line.answers.put(None)
                pool.shutdown()
                _lines.pop()
        return running.result()


def answer(serve: Any, source: Source, _context: Any, out: Any, given: Any) -> None:
    """What the compiled loop calls, for one copy or for a batch of them."""
    if not _lines:
        raise RuntimeError("a diagram with a Python environment runs in rl.train, or inside systems.host.serving")
    if not hasattr(_thread, "kept"):
        # Otherwise Python builds and discards its state for this thread at every call, which takes ten times the call.
        _thread.kept = ctypes.pythonapi.PyGILState_Ensure()
    line, asked = _lines[-1], np.asarray(given)
    with line.busy:
        line.requests.put((serve, source, asked.tobytes(), 4 * asked.shape[-1]))
        answers = line.answers.get()
    if answers is None:
        line.answers.put(None)
        raise RuntimeError("the environment has stopped the run")
    np.asarray(out).data.cast("B")[:] = answers


def _sources(tree: Any) -> list[Source]:
    """They are told by their module, so that a compiled environment never imports Gymnasium."""
    return list(dict.fromkeys(leaf for leaf in jax.tree.leaves(tree) if type(leaf).__module__ == "systems.source"))


def hosted(tree: Any) -> bool:
    """Whether a diagram or a simulator holds an environment that runs in Python."""
    return bool(_sources(tree))


@contextmanager
def serving(tree: Any) -> Iterator[Host]:
    """A host for the Python environments in a diagram or a simulator. It closes every copy at the end."""
    host = Host(_sources(tree))
    with host.closing:
        yield host
