"""A process that steps copies of a slow environment.

Gymnasium's `AsyncVectorEnv` has a process and a message for each copy, which costs more than a step of MuJoCo, and
imports the user's script again. A worker has one message for all of its copies.
"""

from __future__ import annotations

import io
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout, suppress
from itertools import count
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self, cast

if TYPE_CHECKING:
    from gymnasium import Env

    from systems.adapters.factory import Factory

PATIENCE = 5.0
"""The seconds that a worker has to close its copies."""


class Remote(NamedTuple):
    """A copy in a worker."""

    worker: Worker
    number: int

    def answer(self) -> bytes:
        """To what it was last sent. The copies of a worker are asked in the order of the message."""
        answers = self.worker.answers
        if not answers:
            answers += self.worker.receive()
        return answers.popleft()


class Worker:
    """It starts in the background, and ends when its input is closed."""

    def __init__(self) -> None:
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import main; main()"
        self._process = subprocess.Popen(
            [sys.executable, "-c", program, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._input, self._output = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        self._greeting = threading.Thread(target=self._output.readline, daemon=True)
        self._greeting.start()
        self._numbers, self._proposed, self.answers = count(), False, deque[bytes]()

    @property
    def started(self) -> bool:
        return not self._greeting.is_alive()

    def propose(self, source: Factory, env: Env, *episode: object) -> None:
        from systems.adapters.copying import pickled

        with suppress(Exception):  # An environment that cannot be sent stays where it is.
            self.send(pickled(source), source.footprint(env), *episode)
            self._proposed = True

    def agrees(self) -> bool:
        with suppress(RuntimeError):
            return self._proposed and self.receive()
        return False

    def copy(self) -> Remote:
        """It is made at its first reset."""
        return Remote(self, next(self._numbers))

    def send(self, *message: object) -> None:
        self._input.write(pickle.dumps(message))
        self._input.flush()

    def receive(self) -> Any:
        try:
            found = pickle.load(self._output)
        except EOFError:
            raise RuntimeError(
                f"a process that stepped the environment ended with the status {self._process.wait()}; "
                "from_gymnasium(..., processes=1) keeps it in this one"
            ) from None
        if isinstance(found, BaseException):
            raise found
        return found

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(PATIENCE * self._proposed)
        self._process.kill()
        self._process.wait()
        self._greeting.join()
        self._output.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _repeats(sent: bytes, footprint: str, seed: int, actions: bytes, checksum: int) -> Factory | None:
    """The environment, if it is the same one here and leaves no trace outside itself."""
    from systems.adapters.pool import Live

    with _confined() as traces, suppress(Exception):
        source = pickle.loads(sent)
        with closing(source.make()) as env:
            logging.root.setLevel(logging.DEBUG)
            episode = Live(source, env, seed, source.reset(env, seed))
            episode.replay(actions)
            same = (episode.checksum, source.footprint(env)) == (checksum, footprint)
        return source if same and not traces.tell() else None
    return None


@contextmanager
def _confined() -> Iterator[io.StringIO]:
    """Gathers what is printed or logged, and stops each attempt to write a file or reach a socket."""
    traces, handlers, level = io.StringIO(), logging.root.handlers, logging.root.level

    def audit(event: str, given: tuple[Any, ...]) -> None:
        writes = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR) and not isinstance(given[0], int)
        if not traces.closed and (writes or event in ("socket.connect", "socket.sendto", "sqlite3.connect")):
            traces.write(event)
            raise PermissionError(event)

    sys.dont_write_bytecode, logging.root.handlers = True, [logging.StreamHandler(traces)]
    sys.addaudithook(audit)
    with traces, redirect_stdout(traces):
        yield traces
    logging.root.handlers = handlers
    logging.root.setLevel(level)


def _portable(error: BaseException) -> BaseException:
    """The error with its traceback as a note, or its text alone if it cannot be rebuilt."""
    from systems.adapters.copying import pickled

    text = "".join(traceback.format_exception(error))
    error.add_note(f"In a worker process:\n{text}")
    try:
        return pickle.loads(pickled(error))
    except Exception:
        return RuntimeError(text)


def main() -> None:
    """Messages take the standard output, so what an environment prints goes to the standard error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    output = os.fdopen(os.dup(1), "wb", buffering=2**16)
    os.dup2(2, 1)
    from systems.adapters.copying import pickled

    def reply(message: bytes) -> None:
        output.write(message)
        output.flush()

    envs: dict[int, Env] = {}
    with ExitStack() as copies, suppress(EOFError, BrokenPipeError):
        reply(b"\n")
        source = _repeats(*pickle.load(sys.stdin.buffer))
        reply(pickle.dumps(source is not None))
        while source:
            method, calls = pickle.load(sys.stdin.buffer)
            try:
                envs |= {n: copies.enter_context(closing(source.make())) for n, _ in calls if n not in envs}
                message = pickle.dumps([getattr(source, method)(envs[n], argument) for n, argument in calls])
            except BaseException as error:
                message = pickled(_portable(error))
            reply(message)
