"""When a run in progress is saved."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERVAL = 2.0
"""The fewest seconds between checkpoints."""

RESPITE = 20
"""The next checkpoint waits at least this many times as long as the last one took."""


@contextmanager
def checkpoints(save: Callable[[], None] | None) -> Iterator[Callable[[], None]]:
    """Saves on entering and on leaving, and gives a function for any thread that saves if it is time to."""
    lock, due = threading.Lock(), [0.0]

    def if_due() -> None:
        if save is not None and time.monotonic() >= due[0] and lock.acquire(blocking=False):
            try:
                began = time.monotonic()
                save()
                due[0] = time.monotonic() + max(INTERVAL, RESPITE * (time.monotonic() - began))
            finally:
                lock.release()

    if_due()
    try:
        yield if_due
    finally:
        if save is not None:
            lock.acquire()
            save()
