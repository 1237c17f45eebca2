"""When a run in progress is copied, and when it is saved."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERVAL = 2.0
"""The fewest seconds between checkpoints."""

SPACING = 20
"""The next copy or checkpoint waits at least this many times as long as the last one took."""


class Throttle:
    """Spaces out a repeated task, so that it takes a small share of the time."""

    def __init__(self, interval: float = 0.0) -> None:
        self._interval, self._end = interval, 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._end

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._end = time.monotonic() + max(self._interval, SPACING * (time.monotonic() - began))


@contextmanager
def checkpoints(save: Callable[[], None] | None) -> Iterator[Callable[[], None]]:
    """Saves on entering and on leaving, and gives a function for any thread that saves if it is time to."""
    lock, throttle = threading.Lock(), Throttle(INTERVAL)

    def if_due() -> None:
        if save is not None and throttle.due and lock.acquire(blocking=False):
            try:
                with throttle.timing():
                    save()
            finally:
                lock.release()

    if_due()
    try:
        yield if_due
    finally:
        if save is not None:
            lock.acquire()
            save()
