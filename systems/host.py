"""The Python side of a compiled run: it keeps the live copies of Gymnasium environments, and answers for them.

The compiled loop calls out at each step, which costs a seventh of returning from it and entering
again. An exception is kept aside while that loop unwinds, and then raised as itself. Every call to
an environment is made in the thread that started the run.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import numpy as np

from systems.loading import own_code
from systems.spaces import Discrete

if TYPE_CHECKING:
    from systems.source import Source

T = TypeVar("T")

_turn = threading.RLock()
_hosts: list[Host] = []


class OpenEpisode(NamedTuple):
    """All that is needed to bring a fresh copy to the same point, and the answer that it should then give.

    The first `size` bytes of `actions` count. A live episode goes on adding to them.
    """

    source: int
    seed: int
    actions: bytearray
    size: int
    answer: bytes


class _Live:
    def __init__(self, source: Source, env: Any, seed: int) -> None:
        self.source, self.env, self.actions = source, env, bytearray()
        self.finite = isinstance(source.spaces.action, Discrete)
        self.answer = source.reset(env, seed)

    def step(self, action: bytes) -> bytes:
        self.actions += action
        self.answer = self.source.step(self.env, int.from_bytes(action, "little") if self.finite else action)
        return self.answer


class _Elsewhere(Exception):
    """XLA has moved the loop to one of its own threads."""


class Host:
    def __init__(self, sources: list[Source]) -> None:
        self._sources, self._thread = sources, threading.get_ident()
        self._spare: dict[Source, list[Any]] = {source: [] for source in sources}
        self._live: dict[bytes, _Live] = {}
        self._requests: queue.SimpleQueue[Any] | None = None
        self._error: BaseException | None = None
        self.closing = ExitStack()

    def _begin(self, source: Source, seed: bytes) -> _Live:
        if not self._spare[source]:
            with own_code("the environment"):
                self._spare[source].append(source.make())
            self.closing.callback(self._spare[source][0].close)
        self._live[seed] = _Live(source, self._spare[source].pop(), int.from_bytes(seed, "little") % 2**32)
        return self._live[seed]

    def _end(self, *seeds: bytes) -> None:
        for live in filter(None, (self._live.pop(seed, None) for seed in seeds)):
            self._spare[live.source].append(live.env)

    def reset(self, source: Source, request: bytes) -> bytes:
        """The request is the new seed, whether the last episode is over, whether it was alone, and its seed."""
        if not request[8]:
            return bytes(4 * source.width)
        self._end(*(list(self._live) if request[12] else [request[16:]]))
        return self._begin(source, request[:8]).answer

    def step(self, source: Source, request: bytes) -> bytes:
        """The request is the episode's seed, a word that is not read, and the action."""
        live = self._live.get(request[:8])
        if live is None or live.answer[4]:
            raise RuntimeError("a step was asked of an episode that is not open")
        return live.step(request[12:])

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
            width = 4 if live.finite else 4 * live.source.spaces.action.size
            for start in range(0, episode.size, width):
                if not live.answer[4]:
                    live.step(bytes(episode.actions[start : start + width]))
            same &= live.answer == episode.answer
        return same

    def call(self, function: Callable[[], T]) -> T:
        """Run a compiled function to its end, serving the environments in it."""
        if not self._sources:
            return function()

        def finish() -> T:
            with jax.default_device(jax.devices("cpu")[0]):
                return jax.block_until_ready(function())

        before = self.position()
        with _turn:
            _hosts.append(self)
            try:
                return finish() if self._requests is None else self._relay(finish, self._requests)
            except Exception as failure:
                if self._error is None and "KeyboardInterrupt" not in str(failure):
                    raise
            finally:
                _hosts.pop()
        error, self._error = self._error or KeyboardInterrupt(), None
        if not isinstance(error, _Elsewhere):
            raise error
        self._requests = queue.SimpleQueue()
        self.restore(before)
        return self.call(function)

    def _relay(self, finish: Callable[[], T], requests: queue.SimpleQueue[Any]) -> T:
        """The compiled loop runs in another thread, and sends its requests to this one."""
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(finish)
            running.add_done_callback(lambda _: requests.put(None))
            reply: Future[None] = Future()
            while not running.done():
                try:
                    while task := requests.get():
                        work, reply = task
                        if self._error is None:
                            work()
                        reply.set_result(None)
                except BaseException as error:
                    self._error = error
                    if not reply.done():
                        reply.set_result(None)
            if self._error is not None:
                raise RuntimeError
            return running.result()

    def _serve(self, serve: Any, source: Source, out: Any, given: Any) -> None:
        requests, answers = np.asarray(given), np.asarray(out).data.cast("B")
        if requests.ndim == 1:
            answers[:] = serve(self, source, requests.tobytes())
        else:
            answers[:] = b"".join(
                [serve(self, source, row.tobytes()) for row in requests.reshape(-1, requests.shape[-1])]
            )


def answer(serve: Any, source: Source, _context: Any, out: Any, given: Any) -> None:
    """What the compiled loop calls, for one copy or for a batch of them."""
    if not _hosts:
        raise RuntimeError("a diagram with a Python environment runs in rl.train, or inside systems.host.serving")
    host = _hosts[-1]
    try:
        if host._requests is not None:
            reply: Future[None] = Future()
            host._requests.put((lambda: host._serve(serve, source, out, given), reply))
            reply.result()
        elif host._thread == threading.get_ident():
            host._serve(serve, source, out, given)
        else:
            host._error = _Elsewhere()
    except BaseException as error:
        host._error = error
    if host._error is not None:
        raise RuntimeError("the environment has stopped the run")


def _sources(tree: Any) -> list[Source]:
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
