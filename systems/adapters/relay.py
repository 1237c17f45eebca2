"""Calls from a compiled loop to Python, which are always answered in the thread that started the loop.

XLA runs a small loop in that thread itself, where a call takes 2 µs. A wider one moves to XLA's threads, and then each
call is relayed, in 40 µs. Leaving the loop and entering it again at each step would take 70.
"""

import ctypes
import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import TypeVar

import jax
from jax.experimental.buffer_callback import Buffer

from optics.interpreter.settings import inheriting
from optics.wires import PyTree
from optics.xla.packing import copied

T = TypeVar("T")

Serve = Callable[..., bytes]
"""A method of the host, from a source and a request to the answer."""

Line = Callable[[Serve, "Outside", bytes], bytes]

MOST_LOGGED = 2**24
"""About the most bytes of answers that are kept in case a loop moves."""


class Outside:
    """A leaf of a diagram that only Python can run. It is known without importing Gymnasium."""


class _Moved(Exception):
    """The loop has left the thread that started it."""


_turn, _thread = threading.RLock(), threading.local()

_lines: list[Line] = []
"""How the loop that is running gets its answers."""


class Relay:
    """Runs compiled functions to their end, and answers their requests. An exception is raised as itself."""

    _attempts = 3
    """Even a small loop moves now and then, so it is always relayed only after this many moves."""

    def run(self, function: Callable[..., T], *used_up: PyTree) -> T:
        """If the loop moves, it starts again with the answers that it had, so no request is served twice."""
        log: list[bytes] = []  # Requests and answers in turn.
        # Naming the device that is the default anyway would compile the function again.
        with _turn, nullcontext() if jax.default_backend() == "cpu" else jax.default_device("cpu"):
            while self._attempts and not log:
                with suppress(_Moved):
                    return self._direct(partial(function, *copied(used_up)), log)
                self._attempts -= 1
            return self._relayed(partial(function, *used_up), log)

    def _direct(self, function: Callable[[], T], log: list[bytes]) -> T:
        home, room, errors = threading.get_ident(), MOST_LOGGED, list[BaseException]()

        def line(serve: Serve, source: Outside, request: bytes) -> bytes:
            nonlocal room
            try:
                if threading.get_ident() != home or room < 0:
                    raise _Moved
                found = serve(self, source, request)
                log.extend((request, found))
                room -= len(found) + 100
                return found
            except BaseException as error:
                errors.append(error)
                raise

        try:
            return _finished(function, line)
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            # Ctrl-C may also land in JAX's own side of a call, which hands on only its text.
            errors.append(KeyboardInterrupt() if "KeyboardInterrupt" in str(error) else error)
        raise errors[0]

    def _relayed(self, function: Callable[[], T], log: list[bytes]) -> T:
        """None on either queue says that its writer has stopped."""
        requests, answers = queue.SimpleQueue[Callable[[], bytes] | None](), queue.SimpleQueue[bytes | None]()
        earlier, busy = defaultdict[bytes, deque[bytes]](deque), threading.Lock()
        for asked, found in zip(log[::2], log[1::2], strict=True):
            earlier[asked].append(found)

        def line(serve: Serve, source: Outside, request: bytes) -> bytes:
            if not hasattr(_thread, "kept"):
                # Otherwise Python builds and discards its state for this thread at every call.
                _thread.kept = ctypes.pythonapi.PyGILState_Ensure()
            with busy:
                if again := earlier.get(request):
                    return again.popleft()
                requests.put(partial(serve, self, source, request))
                found = answers.get()
            if found is None:
                answers.put(None)
                raise RuntimeError("the environment has stopped the run")
            return found

        with ThreadPoolExecutor(1) as pool:
            try:
                running = pool.submit(inheriting(_finished), function, line)
                running.add_done_callback(lambda _: requests.put(None))
                while request := requests.get():
                    answers.put(request())
            finally:
                answers.put(None)
        return running.result()


def _finished(function: Callable[[], T], line: Line) -> T:
    _lines.append(line)
    try:
        return jax.block_until_ready(function())
    finally:
        _lines.pop()


def answer(serve: Serve, source: Outside, _context: object, out: Buffer, given: Buffer) -> None:
    """What the compiled loop calls, for one copy or for a batch of them."""
    if not _lines:
        raise RuntimeError("a diagram with a Python environment runs in rl.train and rl.evaluate")
    out.__array__().data.cast("B")[:] = _lines[-1](serve, source, given.__array__().tobytes())
