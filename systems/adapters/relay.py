"""Calls from a compiled loop to the thread that started it.

The loop runs on XLA's threads and sends a request at each step, which is cheaper than leaving the
loop and entering it again. The thread that started it answers, so an environment that is bound to
a thread works, and an exception is raised as itself once the loop has unwound.
"""

import ctypes
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from optics.interpreter.settings import inheriting

T = TypeVar("T")


class Outside:
    """A leaf of a diagram that only Python can run. It is known without importing Gymnasium."""


class _Line:
    """Between the compiled loop and the host. None on either queue says that its writer has stopped."""

    def __init__(self) -> None:
        self.requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self.busy = threading.Lock()


_turn, _thread = threading.RLock(), threading.local()

_lines: list[_Line] = []


def relayed(function: Callable[[], T], host: Any) -> T:
    """Run a compiled function to its end, and meanwhile serve each request with `host`."""
    line = _Line()

    def finish() -> T:
        try:
            with jax.default_device(jax.devices("cpu")[0]):
                return jax.block_until_ready(function())
        finally:
            line.requests.put(None)

    with _turn, ThreadPoolExecutor(1) as pool:
        _lines.append(line)
        try:
            running = pool.submit(inheriting(finish))
            while request := line.requests.get():
                serve, source, asked, width = request
                line.answers.put(serve(host, source, asked, width))
        finally:
            line.answers.put(None)
            pool.shutdown()
            _lines.pop()
    return running.result()


def answer(serve: Any, source: Outside, _context: Any, out: Any, given: Any) -> None:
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
